"""`--with PATH`: the user's own extension project, built for each interpreter."""

import shutil
import tarfile

import pytest

from support import DATA
from support.trees import commit, edit, snapshot

PROJECTS = DATA / "projects"


def boom(project, system, name="my boom é"):
    folder = project.path / name
    shutil.copytree(PROJECTS / system, folder)
    shutil.copy(PROJECTS / "boom.c", folder)
    project.write("crash.py", "import boom\nboom.crash()\n")
    return folder


def assert_crashes_at_its_line(cell):
    assert cell["outcome"] == "segfault", cell["message"]
    top = cell["frames"][0]
    assert (top["function"], top["file"], top["line"]) == ("crash", "boom.c", 6)
    assert cell["packages"] == {"boom": "1.0"}


@pytest.mark.parametrize(
    ("system", "environment"),
    [
        ("setuptools", ["--python", "3.14t"]),
        ("meson", ["--python", "3.12"]),
        ("cmake", ["--python", "latest", "--build", "debug"]),
    ],
)
def test_a_project_builds_with_file_and_line_and_its_tree_stays_clean(project, system, environment):
    folder = boom(project, system)
    before = snapshot(folder)
    assert_crashes_at_its_line(project.cell("crash.py", *environment, "--with", folder))
    assert snapshot(folder) == before


def test_a_source_distribution_in_dependencies_builds_in_the_container(project, engine):
    folder = boom(project, "setuptools", "boom-1.0")
    inside = 'import os\nassert os.listdir("/crashmatrix") == ["supervisor"]\nfrom setuptools'
    edit(folder / "setup.py", "from setuptools", inside)
    with tarfile.open(project.path / "boom-1.0.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    project.write("bug/repro.py", "import boom\nboom.crash()\n")
    project.write("bug/repro.toml", 'dependencies = ["../boom-1.0.tar.gz"]\n')
    assert_crashes_at_its_line(project.cell("bug", "--python", "3.12", "--container"))


def test_content_decides_what_is_built_again(project):
    folder = boom(project, "setuptools")
    edit(folder / "setup.py", "from setuptools", f"# {project.path}\nfrom setuptools")
    suffix = "cpython-312-x86_64-linux-gnu.so"
    for stale in (f"boom.{suffix}", f"build/lib.linux-x86_64-cpython-312/boom.{suffix}"):
        project.write(folder / stale, "not a library")
    commit(folder, "v1")
    project.write("answer.py", "import boom\nprint(boom.answer())\n")

    def run():
        before = snapshot(folder)
        done = project.crashmatrix(
            "run", "answer.py", "--python", "3.12", "--with", folder, "--json", status=0
        )
        assert snapshot(folder) == before
        return '"42\\n"' in done.stdout, "building" in done.stderr

    assert run() == (True, True)
    (folder / "boom.c").touch()
    project.write(folder / "repros/new.py", "pass\n")
    commit(folder, "v2")
    assert run() == (True, False)
    edit(folder / "boom.c", "42", "43")
    assert run() == (False, True)


def test_a_project_that_does_not_compile_is_no_result_of_the_repro(project):
    folder = boom(project, "setuptools")
    edit(folder / "boom.c", "(42)", "(forty_two)")
    cell = project.cell("crash.py", "--python", "3.12", "--with", folder, status=3)
    assert (cell["outcome"], cell["verdict"]) == ("unsupported", "skipped")
    assert "boom.c:10:" in cell["message"]
    assert "forty_two" in cell["message"]


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("p/pyproject.toml", "[build-system", "pyproject.toml"),
        ("p/pyproject.toml", "[build-system]\nrequires = ['two words']", "two words"),
        ("p/setup.py", "raise RuntimeError('needs libfoo')", "RuntimeError: needs libfoo"),
        ("p.tar.gz", "not an archive", "p.tar.gz is not a whole tar archive"),
    ],
)
def test_a_broken_project_is_told_in_words(project, name, content, told):
    project.write(name, content)
    project.write("script.py", "pass\n")
    path = f"./{name.partition('/')[0]}"
    cell = project.cell("script.py", "--python", "3.12", "--with", path, status=3)
    assert cell["verdict"] == "skipped"
    assert told in cell["message"]
