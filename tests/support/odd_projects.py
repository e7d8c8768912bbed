"""Small extension projects with odd layouts, fixtures, links and clones, made from a seed.

Each has tests whose outcomes are planted, by a number that reaches them in different ways: from a
header, through a link, from a file that `make` turns into a header, and so on.
"""

import os
import random
import subprocess

from support.project import Project
from support.trees import CLONES, clone, commit, git

# What a planted test does, by the number that it is given.
OUTCOMES = ("pass", "fail", "segfault", "abort")
CRASHES = OUTCOMES[2:]
VARIABLE = "ODD_SETTING"
_LOCAL_SUBMODULES = ("-c", "protocol.file.allow=always")

_EXTENSION = """
#include <Python.h>
%(includes)s
static PyObject *act(PyObject *self, PyObject *given) {
    long number = PyLong_AsLong(given);
    if (number == 2) return PyLong_FromLong(*(volatile int *)0);
    if (number == 3) abort();
    return PyBool_FromLong(number == 0);
}
static PyMethodDef methods[] = {{"act", act, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "core", 0, -1, methods};
PyMODINIT_FUNC PyInit_core(void) {
    PyObject *module = PyModule_Create(&definition);
    %(constants)s
    return module;
}
"""
_SETUP = """
import os, subprocess
from setuptools import Extension, setup

if os.path.exists("Makefile"):
    subprocess.run(["make"], check=True)
macros = [("variable", os.environ.get("%(variable)s", "0"))]
core = Extension("odd.core", ["%(package)s/core.c"], include_dirs=["."], define_macros=macros)
setup(packages=["odd"], package_dir={"odd": "%(package)s"}, ext_modules=[core])
"""
_PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "odd"
version = "1.0"

[tool.pytest.ini_options]
testpaths = ["%(tests)s"]
"""
# The file that holds each planted number, and the header by which the extension includes it.
_HEADERS = {
    "header": ("plain.h", "plain.h"),
    "generated": ("generated.h.in", "generated.h"),
    "linked": ("real/linked.h", "alias/linked.h"),
    "submodule": ("vendor/submodule.h", "vendor/submodule.h"),
    "neighbor": ("../neighbor/neighbor.h", "../neighbor/neighbor.h"),
}
# For each oddity: a shell command that makes it in the project, and what a test asserts of it.
_FIXTURES = {
    "object": ("echo x > data/a.o", "open('data/a.o').read() == 'x\\n'"),
    "bytecode": ("echo x > data/a.pyc", "os.path.isfile('data/a.pyc')"),
    "egg": ("mkdir data/a.egg-info; touch data/a.egg-info/P", "os.listdir('data/a.egg-info')"),
    "repros": ("mkdir repros; touch repros/one.txt", "os.listdir('repros') == ['one.txt']"),
    "venv": ("mkdir data/env; touch data/env/pyvenv.cfg", "os.listdir('data/env')"),
    "hidden": ("mkdir .data; touch .data/a", "os.listdir('.data')"),
    "link": ("ln -s keep data/link", "os.readlink('data/link') == 'keep'"),
    "dangling": ("ln -s nowhere data/dangling", "os.path.islink('data/dangling')"),
    "cycles": ("ln -s .. data/up; ln -s .. data/up2", "os.path.exists('data/up/data/up2/data')"),
    "outside": ('ln -s "$WORLD/shared" data/shared', "os.listdir('data/shared') == ['a']"),
    "script": ("echo true > data/run; chmod +x data/run", "os.system('data/run') == 0"),
    "spaces": ("touch 'data/a \"b\" é'", "os.path.exists('data/a \"b\" é')"),
    "bytes": ("touch \"$(printf 'data/caf\\351')\"", "os.path.exists(b'data/caf\\xe9')"),
    "exported": ("echo 'data export-ignore' > .gitattributes", "os.path.exists('data/keep')"),
    "docs": ("mkdir docs; touch docs/a.md", "os.path.exists('docs/a.md')"),
    "empty": ("true", "os.listdir('data/empty') == []"),
}


class OddProject:
    """A repository with a commit tagged `old`, and a user's clone of it with a change."""

    def __init__(self, world, seed):
        self.world, self._random = world, random.Random(seed)
        choice, sample = self._random.choice, self._random.sample
        # In turn, so that any few seeds in a row differ in this.
        self.kind = list(CLONES)[seed % len(CLONES)]
        self.subfolder = choice(["", "", "python", "bindings/py é"])
        self._package = choice(["odd", "src/odd"])
        self._tests = choice(["tests", "tests/unit", f"{self._package}/tests"])
        self._fixtures = sample(sorted(_FIXTURES), 9)
        ways = ["module", "data", *(way for way in _HEADERS if self.subfolder or way != "neighbor")]
        self.ways = [*sample(ways, 4), "variable"]
        self.old = {way: choice([0, 0, 0, 1, 2, 3]) for way in self.ways}
        self.new = dict(self.old)
        for way in sample(self.ways[:-1], choice([0, 1, 1, 2])):
            self.new[way] = 0 if self.old[way] > 1 else choice(list({0, 1, 2, 3} - {self.old[way]}))
        self._is_committed = choice([True, False])

        self.origin = world / "origin"
        self._write_old(Project(self.origin / self.subfolder))
        self.top, self.revision = self._clone_with_change()
        self.project = Project(self.top / self.subfolder)

    def __repr__(self):
        told = (
            "kind",
            "subfolder",
            "_package",
            "_tests",
            "_fixtures",
            "_is_committed",
            "old",
            "new",
        )
        return repr({name.strip("_"): getattr(self, name) for name in told})

    def plant(self, project, way, number):
        if way in _HEADERS:
            project.write(_HEADERS[way][0], f"#define {way} {number}\n")
        elif way == "module":
            project.write(f"{self._package}/__init__.py", f"module = {number}\n")
        elif way == "data":
            project.write(f"{self._tests}/number.txt", str(number))

    def plain_checkout(self):
        """Return the project's folder in an ordinary clone at the old commit."""
        top = self.world / "plain"
        git(self.world, "clone", "--branch=old", self.origin, top)
        self._finish_clone(top)
        return top / self.subfolder

    def _write_old(self, project):
        places = {"package": self._package, "tests": self._tests, "variable": VARIABLE}
        in_c = [way for way in self.ways if way in _HEADERS]
        code = {
            "includes": "\n".join(f'#include "{_HEADERS[way][1]}"' for way in in_c),
            "constants": "".join(
                f'PyModule_AddIntConstant(module, "{way}", {way});' for way in (*in_c, "variable")
            ),
        }
        project.write("pyproject.toml", _PYPROJECT % places)
        project.write("setup.py", _SETUP % places)
        project.write(f"{self._package}/core.c", _EXTENSION % code)
        project.write(f"{self._package}/__init__.py", "")
        project.write("data/keep", "")
        project.write(self.world / "shared/a", "")
        self._write_tests(project)
        for way in self.ways:
            self.plant(project, way, self.old[way])
        if "generated" in self.ways:
            project.write("Makefile", "generated.h: generated.h.in\n\tcp $< $@\n")
            project.write("generated.h", (project.path / "generated.h.in").read_text())
        if "linked" in self.ways:
            (project.path / "alias").symlink_to("real")
        for name in self._fixtures:
            env = os.environ | {"WORLD": str(self.world)}
            subprocess.run(["sh", "-ec", _FIXTURES[name][0]], cwd=project.path, env=env, check=True)
        git(self.origin, "init")
        if "submodule" in self.ways:
            library = (project.path / "vendor").rename(self.world / "library")
            commit(library, "old")
            git(project.path, *_LOCAL_SUBMODULES, "submodule", "add", library.as_uri(), "vendor")
        commit(self.origin, "old")

    def _write_tests(self, project):
        numbers = {"module": "odd.module", "data": f"int(open('{self._tests}/number.txt').read())"}
        lines = [f"def test_{name}(): assert {_FIXTURES[name][1]}" for name in self._fixtures]
        for way in self.ways:
            lines.append(f"def test_{way}(): assert core.act({numbers.get(way, f'core.{way}')})")
        lines.append("def test_skipped(): pytest.skip()")
        self._random.shuffle(lines)
        imports = "import os, pytest, odd\nfrom odd import core\n"
        for name, part in (("a", lines[:7]), ("b", lines[7:])):
            project.write(f"{self._tests}/test_{name}.py", imports + "\n".join(part) + "\n")
        if self._tests.startswith(self._package):
            project.write(f"{self._tests}/__init__.py", "")

    def _clone_with_change(self):
        project = Project(self.origin / self.subfolder)
        if self._is_committed:
            self._plant_change(project)
            if self.old.get("submodule") != self.new.get("submodule"):
                git(project.path / "vendor", "commit", "--all", "--message=new")
                git(project.path / "vendor", "push", "origin", "HEAD:refs/heads/new")
        project.write("NEWS", "")
        commit(self.origin, "new")
        top, revision = clone(self.origin, self.kind, "old")
        self._finish_clone(top)
        if not self._is_committed:
            self._plant_change(Project(top / self.subfolder))
        return top, revision

    def _plant_change(self, project):
        for way in self.ways:
            if self.new[way] != self.old[way]:
                self.plant(project, way, self.new[way])

    def _finish_clone(self, top):
        depth = ["--depth=1"] if self.kind == "shallow" else []
        git(top, *_LOCAL_SUBMODULES, "submodule", "update", "--init", *depth)
        (top / self.subfolder / "data/empty").mkdir()
        if "generated" in self.ways:  # a clone writes it at about the same time as its source
            os.utime(top / self.subfolder / "generated.h", (10**9, 10**9))
