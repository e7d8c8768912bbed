"""Requirements as people have them: files, extras, and those of a build."""

import json

import pytest

from support.trees import kiln


def test_a_requirements_file_is_read_and_with_points_to_its_option(project):
    project.write("freeze.txt", "six==1.16.0\r\n".encode("utf-16"))
    project.write("use.py", "import six\n")
    said = project.crashmatrix("run", "use.py", "--with", "freeze.txt", status=2).stderr
    assert "give it to --with-requirements" in said
    cell = project.cell("use.py", "--python", "3.12", "--with-requirements", "freeze.txt", status=0)
    assert cell["packages"] == {"six": "1.16.0"}


def test_a_project_with_an_extra(project):
    kiln(project, '[project.optional-dependencies]\ntest = ["six"]')
    project.write("repros/use.py", "import kiln, six\n")
    cell = project.cell("--python", "3.12", "--with", ".[test]", status=0)
    assert cell["packages"].keys() == {"kiln", "six"}


@pytest.fixture
def swallowing(project):
    """Before Cython 3, an exception in a `cdef int` function is printed and lost."""
    project.write(
        "proj/pyproject.toml",
        """
        [build-system]
        requires = ["setuptools", "cython"]
        build-backend = "setuptools.build_meta"
        """,
    )
    project.write(
        "proj/setup.py",
        """
        import os
        from Cython.Build import cythonize
        from setuptools import setup
        os.environ["CFLAGS"] = "-O0"  # it compiles sooner
        setup(name="swallow", version="1", ext_modules=cythonize("swallow.pyx"))
        """,
    )
    project.write(
        "proj/swallow.pyx",
        """
        cdef int inner():
            raise ValueError("seen")

        def outer():
            inner()
        """,
    )
    project.write("use.py", "import swallow\nswallow.outer()\n")
    return ("use.py", "--python", "3.12", "--with", "./proj")


def test_build_with_pins_a_build_requirement(project, swallowing):
    cell = project.cell(*swallowing, "--build-with", "cython==0.29.37", status=0)
    assert cell["build_packages"]["cython"] == "0.29.37"
    assert "cython" not in cell["packages"]
    assert "--build-with cython==0.29.37" in cell["rerun"]


def test_bisecting_a_build_requirement_builds_with_each_version(project, swallowing):
    found = project.json("bisect", *swallowing, "--package", "cython>=0.29.37,<=3.0.0")
    (boundary,) = found["boundaries"]
    assert [boundary[key] for key in ("axis", "before", "after")] == ["cython", "0.29.37", "3.0.0"]


def test_the_constraints_of_a_file_that_test_finds_are_applied(project):
    kiln(project)
    project.write("requirements/test.txt", "-c ../constraints.txt\nsix\n")
    project.write("constraints.txt", "six==1.15.0\n")
    project.write("tests/test_it.py", "def test_import():\n    import six\n")
    for more, version in (((), "1.15.0"), (("--with", "six==1.16.0"), "1.16.0")):
        arguments = ("--python", "3.12", *more, "--", "tests/test_it.py")
        said = project.crashmatrix("test", "--json", *arguments, status=0)
        assert json.loads(said.stdout)["cells"][0]["packages"]["six"] == version
