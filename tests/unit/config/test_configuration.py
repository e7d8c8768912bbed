"""Wrong configuration is refused before anything runs; configuration as people save it is not."""

import pytest

from crashmatrix.config.matrix import load_matrix, requests_of
from crashmatrix.config.repros import load_repro, load_repros
from crashmatrix.model.errors import UsageError

from support import ROOT

CASE = '[cases.one]\nrun = ["repro.py"]\n'


def repro_with(project, config):
    project.write("bug/repro.py", "")
    project.write("bug/hook.c", "")
    return project.write("bug/repro.toml", config).parent


@pytest.mark.parametrize(
    ("config", "key", "remedy"),
    [
        ("timout = 3", "timout", "did you mean 'timeout'"),
        ('requires_python = ">=3.9"', "requires_python", "did you mean 'requires-python'"),
        (CASE + 'expect = [{ outcome = "segfualt" }]', "cases.one.expect[0].outcome", "'segfault'"),
        (CASE + 'expect = [{ python = "3.11" }]', "cases.one.expect[0].outcome", "missing"),
        (CASE + 'expect = [{ python = 3.10, outcome = "fail" }]', "expect[0].python", '"3.10"'),
        (CASE + 'expect = [{ python = "=>3", outcome = "fail" }]', "expect[0].python", "write one"),
        (CASE + 'expect = [{ python = "3.13t", outcome = "fail" }]', "python", "free-threaded"),
        ('check = "valgrind"', "check", "memory"),
        ('check = ["memory", "leaks"]', "check", "a case has one"),
        ('requires-python = "three"', "requires-python", "version specifier"),
        ('[[native]]\nname = "hook"\nsources = ["hok.c"]', "native[0].sources", "'hook.c'"),
        ('[[native]]\nname = "a-b"\nsources = ["hook.c"]', "native[0].name", "letters"),
        ('[[native]]\nname = "a"\nsources = ["../x.c"]', "native[0].sources", "no file"),
        ('[cases.one]\nrun = ["-X", "dev", "rpro.py"]', "cases.one.run", "'repro.py'"),
        (CASE + 'native = ["nope"]', "cases.one.native", "there are none"),
        ("[versions]\ncython = [3.0]", "versions.cython[0]", '"3.0"'),
        ('[versions]\ncython = ["newest"]', "versions.cython", '"latest"'),
        ('dependencies = ["numpy=1.2"]', "dependencies", "name==1.2"),
        ('dependencies = ["./nowhere"]', "dependencies", "pyproject.toml"),
        ('conda = ["other::numpy"]', "conda", "only conda-forge"),
        ("timeout = 0", "timeout", "above 0"),
        ("timeout = nan", "timeout", "above 0"),
        ('repeat = "3"', "repeat", "whole number"),
        ("env = 3", "env", "table"),
        ('title =\xa0"x"', "line 1", r"title =\xa0"),
        ("requires-python = 3.11.1", "line 1", "quotes"),
        ("#" * (1 << 20) + "\n", "larger than", "1 MiB"),
        ('title = "x"'.encode("utf-16"), "not UTF-8", "save it again"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_repro_names_the_file_the_key_and_the_remedy(project, config, key, remedy):
    with pytest.raises(UsageError) as refusal:
        load_repro(repro_with(project, config))
    assert all(part in str(refusal.value) for part in ("repro.toml", key, remedy)), refusal.value


def test_an_empty_matrix_is_not_taken_for_none(project):
    with pytest.raises(UsageError, match="the file is empty"):
        load_matrix(project.write("matrix.toml", ""))


def test_a_matrix_as_people_save_it(project):
    clean = '[[sets.default]]\npython = ["3.11"]\narch = ["aarch64"]\nbuild = ["debug"]\n'
    typed = '\ufeff[sets.default]\r\npython = " 3.11"\r\narch = "ARM64"\r\nbuild = "Debug"\r\n'
    (one,), (other,) = (
        load_matrix(project.write("matrix.toml", text.encode())).sets["default"]
        for text in (clean, typed)
    )
    assert requests_of(one, project.path) == requests_of(other, project.path)


def test_a_repro_as_people_save_it(project):
    clean = """env = { N = "1" }
        [cases.a]
        run = ["-X", "dev", "repro.py"]
        expect = [{ outcome = ["segfault"], arch = ["x86_64"] }]"""
    typed = """\ufeffenv = { N = 1 }
        [cases.a]
        run = "-X dev repro.py"
        expect = { outcome = "Segfault", arch = "amd64" }""".replace("\n", "\r\n")
    one, other = (load_repro(repro_with(project, text.encode())) for text in (clean, typed))
    assert one.cases == other.cases


def test_an_entry_is_the_product_of_its_lists_less_its_exclusions(project):
    text = """[[sets.s]]
        python = "3.11"
        libc = ["glibc", "musl"]
        arch = ["x86_64", "aarch64"]
        exclude = [{ libc = "musl", arch = "aarch64" }]"""
    (entry,) = load_matrix(project.write("matrix.toml", text)).sets["s"]
    labels = [request.label for request in requests_of(entry, project.path)]
    assert labels == ["3.11", "3.11-aarch64", "3.11-musl"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_script_carries_its_keys_in_a_pep_723_block(project, newline):
    text = """\ufeff# /// script
# dependencies = ["six"]
# requires-python = ">=3.10"
#
# [tool.crashmatrix]
# timeout = 5
# expect = [{ outcome = "abort" }]
# ///
import six
""".replace("\n", newline)
    repro = load_repro(project.write("bug.py", text.encode()))
    (case,) = repro.cases
    assert (repro.name, repro.dependencies, repro.files["bug.py"]) == (
        "bug",
        ("six",),
        text.encode(),
    )
    assert (case.run, case.timeout, case.requires_python) == (("bug.py",), 5, ">=3.10")
    assert case.expect[0].outcome == ("abort",)


@pytest.mark.parametrize(
    ("source", "taken"),
    [
        ("print('secret.txt')", ""),
        ("from helper import x", "helper.py inner.py"),
        ("subprocess.run([sys.executable, 'a-child.py'])", "a-child.py"),
        ("__import__('in' + 'ner')", "a-child.py helper.py inner.py"),
    ],
)
def test_a_script_takes_along_only_python_files_that_it_can_reach(project, source, taken):
    for name in ("a-child.py", "inner.py", "secret.txt", "deeper/other.py"):
        project.write(name, "")
    project.write("helper.py", "import inner")
    assert load_repro(project.write("bug.py", source)).files.keys() == {"bug.py", *taken.split()}


def test_too_many_files_are_refused(project):
    for number in range(1001):
        project.write(f"f{number}.py", "import importlib")
    with pytest.raises(UsageError, match="limit of 1000 files"):
        load_repro(project.path / "f0.py")


def test_a_repro_that_is_not_default_runs_when_named(project):
    folder = repro_with(project, "default = false")
    assert [repro.default for repro in load_repros([project.path])] == [False]
    assert [repro.default for repro in load_repros([folder])] == [True]


def test_two_repros_cannot_share_a_name(project):
    paths = [project.write("a/bug.py", ""), project.write("b/bug.py", "")]
    with pytest.raises(UsageError, match="both named 'bug'"):
        load_repros(paths)


def test_the_default_repros_are_the_founding_five():
    defaults = [repro for repro in load_repros([ROOT / "repros"]) if repro.default]
    assert [repro.name for repro in defaults] == [
        "ctypes-value-stack",
        "cython-linetrace",
        "frame-getback",
        "longjmp-frame-pop",
        "openmp-team-size",
    ]
    assert all(any(case.control for case in repro.cases) for repro in defaults)


def test_the_full_set_holds_the_default_one():
    sets = load_matrix(ROOT / "matrix.toml").sets
    default, full = (
        {request.label for entry in sets[name] for request in requests_of(entry, ROOT)}
        for name in ("default", "full")
    )
    assert default < full


@pytest.mark.parametrize("prose", ["# walk", "'walk'", '"""We\nwalk."""'])
def test_a_word_outside_the_code_takes_no_files_along(project, prose):
    for number in range(1100):
        (project.path / f"f{number}.py").touch()
    script = project.write("bug.py", f"{prose}\nimport f7")
    assert load_repro(script).files.keys() == {"bug.py", "f7.py"}
