"""Several published packages in one run: what does the newer Python break?"""

import json

import pytest

from support.index import Index, wheel_of
from support.mirror import tarball
from support.trees import NO_FURTHER_RUNS

# A build back end that needs nothing, and hands over the wheel that the archive holds.
BACKEND = """
import glob, shutil, sys
def build_wheel(folder, *_, **__):
    if sys.version_info >= (3, 13) and glob.glob("removed"):
        sys.exit(open("removed").read())
    return shutil.copy(glob.glob("*.whl")[0], folder).rpartition("/")[2]
"""
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
CRASHES = """
import ctypes, sys
def test_fine(): pass
def test_always(): assert False
def test_newly():
    if sys.version_info >= (3, 13): ctypes.string_at(0)
"""
FINE = "def test_fine(): pass"


def publish(index, name, version, files):
    stem = f"{name}-{version}"
    files = files | {"pyproject.toml": PYPROJECT, "backend.py": BACKEND}
    files[f"{stem}-py3-none-any.whl"] = wheel_of(name, version, {f"{name}.py": ""})
    index.publish_file(name, f"{stem}.tar.gz", tarball(files, stem, "gz"))


@pytest.fixture
def index():
    with Index() as index:
        publish(index, "kilnone", "1.0", {"tests/test_it.py": CRASHES})
        for name in ("kilntwo", "kilnthree"):
            error = f"{name}.c:1:2: error: 'PyEval_CallObject' undeclared (first use)"
            publish(index, name, "1.0", {"tests/test_it.py": FINE, "removed": error})
        publish(index, "kilnfive", "1.0", {"tests/test_it.py": f"import cgi\n{FINE}"})
        publish(index, "kilnfour", "1.0", {})
        yield index


def test_shards_of_a_set_tell_what_a_python_breaks(project, index):
    def crashmatrix(*arguments, status):
        return project.crashmatrix(*arguments, env={"UV_INDEX": index.url}, status=status).stdout

    project.write(
        "matrix.toml",
        """
        [[sets.kilns]]
        python = ["3.13"]
        packages = ["KilnOne", "kilntwo", "kilnthree", "kilnfour", "kilnfive"]
        """,
    )
    listed = crashmatrix("list", "--set", "kilns", "--write-pins", "pins.json", status=0)
    assert "kilnone/tests@3.12 " in listed
    publish(index, "kilnone", "2.0", {"tests/test_it.py": FINE})
    shared = ("test", "--set", "kilns", "--pins", "pins.json", "--results", "shards", "--refresh")
    shared += (NO_FURTHER_RUNS,)
    crashmatrix(*shared, "--shard", "2/2", status=1)
    (found,) = json.loads(crashmatrix(*shared, "--shard", "1/2", "--json", status=1))["breakage"]
    assert len(found["packages"]) == 3

    report = " ".join(crashmatrix("report", "shards", "--strict", status=0).split())
    assert " breaks 4 of 4 packages compared with 3.12." in report[:60]
    assert "kilnone 1.0: tests/test_it.py::test_newly" in report
    assert "PyEval_CallObject is not defined (2 packages)" in report
    assert "kilnfive 1.0: tests/test_it.py - ModuleNotFoundError" in report
    assert "too - kilnone (1 test)" in report
    assert "Not compared - kilnfour 1.0: it ships no tests" in report
