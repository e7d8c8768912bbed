"""The user's environment, its clashes and a cell's libraries, as they are pasted."""

import pytest
from markdown_it import MarkdownIt

from crashmatrix.model.results import Library
from crashmatrix.model.user_environment import Clash, ClashKind, Package
from crashmatrix.reports.findings.environment import clash_sentence, environment_blocks
from crashmatrix.reports.markdown import markdown

from support.installed import public_environment
from support.results import cell, run_of

MARKUP = "<b>@someone</b> ``` [link](x)"
LIBRARIES = (Library("libc.so.6"), Library("libomp.so", "llvm-openmp"))


def test_the_blocks_give_the_python_the_packages_and_the_libraries():
    packages = (
        Package(name="mine", version="0.1", installer="uv", is_local=True),
        Package(name="a-b", conda_name="a_b", version="12", installer="conda", build="h0_1"),
    )
    environment = public_environment(
        is_debug=True, packages=packages, libraries=LIBRARIES, variables={"OMP_NUM_THREADS": "2"}
    )
    line, installed, loaded = environment_blocks(environment)
    assert line == (
        "Python 3.12.4 (venv, debug build) on Debian 12, glibc 2.36, x86_64, with 2 CPUs (Xeon). "
        "Variables: `OMP_NUM_THREADS=2`."
    )
    assert "mine  0.1  uv (local)\na_b   12   conda h0_1\n" in installed
    assert "libc.so.6\nlibomp.so  (llvm-openmp)\n" in loaded


def test_the_users_text_in_the_blocks_stays_text():
    environment = public_environment(
        cpu=MARKUP,
        packages=(Package(name="a", version=MARKUP, installer=f"\n```\n{MARKUP}"),),
        libraries=(Library(MARKUP),),
        variables={"LD_PRELOAD": f"\n\n{MARKUP}"},
    )
    rendered = MarkdownIt().render("\n\n".join(environment_blocks(environment)))
    assert "<b>" not in rendered
    assert "<a " not in rendered


@pytest.mark.parametrize("kind", ClashKind)
def test_every_kind_of_clash_has_a_sentence_in_which_names_stay_text(kind):
    clash = Clash(
        kind=kind,
        packages=(MARKUP, "b"),
        libraries=(Library(MARKUP, MARKUP),),
        installers=(MARKUP, ""),
        files=(MARKUP,),
    )
    rendered = MarkdownIt().render(clash_sentence(clash))
    assert "&lt;b&gt;@someone" in rendered
    assert "<b>" not in rendered


def test_a_runs_markdown_has_only_the_libraries_of_packages():
    text = markdown(run_of(cell("segfault", stack=["culprit"], libraries=LIBRARIES)))
    assert "libomp.so  (llvm-openmp)" in text
    assert "libc.so.6" not in text
