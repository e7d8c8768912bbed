"""Planted faults in a small extension's repository."""

import subprocess

import pytest

from crashmatrix.environments.projects.commits import checked_out
from crashmatrix.investigate.axes.history import History
from crashmatrix.model.errors import UsageError

SETUP = """
from setuptools import Extension, setup
setup(name="tiny", version="1.0", ext_modules=[Extension("tiny", ["tiny.c", "steady.c"])])
"""
MODULE = """
#include <Python.h>
#include "value.h"
static PyObject *answer(PyObject *self, PyObject *unused) {
    static int fine = 42;
    int *volatile place = PLACE;
    return PyLong_FromLong(*place);
}
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny", NULL, -1, methods};
PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }
"""
# In a header, which setuptools would not notice in a folder that it had built in before.
FAULT = {"value.h": "#define PLACE NULL\n"}


class Repository:
    def __init__(self, project):
        self.project, self.path = project, project.path / "tiny é"
        self.path.mkdir()
        self.git("init", "--initial-branch=main")
        files = {"setup.py": SETUP, "tiny.c": MODULE, "steady.c": "int steady;\n"}
        self.first = self.commit("Start", files | {"value.h": "#define PLACE &fine\n"})

    def git(self, *arguments):
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        command = ["git", "-C", self.path, *who, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, subject, files=None):
        for name, content in (files or {}).items():
            self.project.write(self.path / name, content)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        files = filter(lambda path: path.is_file(), self.path.rglob("*"))
        return {path: path.read_bytes() for path in files}

    def bisect(self, good, bad, **options):
        self.project.write("use.py", "import tiny; tiny.answer()")
        arguments = ("--git", self.path.name, "--good", good, "--bad", bad, "--min-rate", "0.5")
        return self.project.json("bisect", "use.py", "--python", "3.12", *arguments, **options)


@pytest.fixture
def repository(project):
    return Repository(project)


def test_a_planted_fault_is_found_inside_a_merged_branch(repository, project):
    repository.git("remote", "add", "origin", "https://me:secret@github.com/example/tiny.git")
    repository.git("switch", "--create", "topic")
    before = repository.commit("Prepare")
    planted = repository.commit("Plant the fault", FAULT)
    repository.commit("Go on")
    repository.git("switch", "main")
    repository.commit("Meanwhile")
    repository.git("merge", "--no-ff", "--message", "Merge", "topic")
    merge = repository.git("rev-parse", "HEAD")
    repository.commit("Later")
    project.write(repository.path / "tiny.c", "an edit that is not committed")
    untouched = repository.snapshot()

    found = repository.bisect(repository.first, "main", status=0)

    (boundary,) = found["boundaries"]
    assert (boundary["before"], boundary["after"]) == (before, planted)
    assert (boundary["from"], boundary["to"]) == ("pass", "segfault")
    assert (boundary["subject"], boundary["merged_by"]) == ("Plant the fault", merge)
    assert boundary["compare"] == f"https://github.com/example/tiny/compare/{before}...{planted}"
    assert repository.snapshot() == untouched
    assert len({probe["id"] for probe in found["probes"]}) == len(found["probes"])
    (probe,) = (probe for probe in found["probes"] if planted in probe["id"])
    assert probe["frames"][0]["function"] == "answer"
    again = project.cell("use.py", "--python", "3.12", "--with", f"./tiny é@{planted}")
    assert (again["id"], again["outcome"]) == (probe["id"], "segfault")


def test_a_commit_that_does_not_build_is_neither_good_nor_bad(repository):
    broken = repository.commit("Break the build", {"value.h": "#error half done\n"})
    planted = repository.commit("Plant the fault", FAULT)
    found = repository.bisect(repository.first, "HEAD", status=0)
    (boundary,) = found["boundaries"]
    assert (boundary["after"], boundary["untested"]) == (planted, [broken])
    assert "half done" in found["cases"][0]["untested"][broken]


def test_ends_that_do_not_differ_are_no_answer(repository):
    between = repository.commit("One")
    repository.commit("Two")
    found = repository.bisect(repository.first, "HEAD", status=3)
    assert (found["boundaries"], list(found["cases"][0]["untested"])) == ([], [between])
    assert "the ends do not differ" in found["text"]


def test_the_line_of_commits_leads_from_one_end_to_the_other(repository, services):
    repository.git("switch", "--create", "topic")
    side = repository.commit("Side")
    repository.git("switch", "main")
    main = repository.commit("Main")
    repository.git("merge", "--no-ff", "--message", "Merge", "topic")
    history = History(services, repository.path)
    merge = history.commit("HEAD")

    assert history.path(repository.first, merge) == [repository.first, main, merge]
    assert history.path(side, merge) == [side, merge]
    assert history.ends("main", "topic") == (side, merge)
    assert history.ends(main, "topic") == (repository.first, side)
    for good, message in (("main", "the same commit"), ("--all", "has no commit")):
        with pytest.raises(UsageError, match=message):
            history.ends(good, "HEAD")


def test_a_project_in_a_subfolder_gets_its_submodule_as_it_was(repository, services):
    repository.git("clone", ".", "vendor")
    old = repository.commit("Add a submodule", {"python/setup.py": ""})
    repository.project.write(repository.path / "vendor/value.h", "newer")
    repository.git("-C", "vendor", "commit", "--all", "--message", "Move on")
    repository.commit("Update the submodule")
    with checked_out(services, repository.path / "python", old) as folder:
        assert folder.name == "python"
        assert (folder.parent / "vendor/value.h").read_text() == "#define PLACE &fine\n"
