"""Packages and native code, built against the cell's own interpreter."""

import shutil

import pytest

ONE = ("--python", "3.11.2")
MODULE = """
#include <Python.h>
#include "value.h"
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "probe", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_probe(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "value", VALUE);
    PyModule_AddStringConstant(module, "built_for", PY_VERSION);
    return module;
}
"""


def extension(project, source="probe.c", more=""):
    project.write(f"bug/{source}", MODULE)
    project.write("bug/repro.py", "import probe; print(probe.value, probe.built_for)")
    project.write("bug/repro.toml", f'[[native]]\nname = "probe"\nsources = ["{source}"]\n{more}')


@pytest.mark.parametrize("source", ["probe.c", "probe.cpp"])
def test_each_interpreter_gets_its_own_build(project, source):
    extension(project, source)
    project.write("bug/value.h", "#define VALUE 1")
    cells = project.cells("bug", *ONE, "--python", "3.11.1", status=0)
    assert sorted(cell["stdout"] for cell in cells) == ["1 3.11.1\n", "1 3.11.2\n"]


@pytest.mark.parametrize("folder", ["bug", "else where"])
def test_an_edited_header_is_rebuilt_and_nothing_else_is(project, folder):
    extension(project, more=f'cflags = ["-I{project.path}/else where"]')
    for value in (10, 200):
        project.write(f"{folder}/value.h", f"#define VALUE {value}")
        assert project.cell("bug", *ONE)["stdout"] == f"{value} 3.11.2\n"
    project.write("bug/repro.py", "import probe")
    assert "building" not in project.crashmatrix("run", "bug", *ONE, status=0).stderr


def test_code_that_does_not_compile_is_a_build_error(project):
    extension(project)
    project.write("bug/value.h", "#define VALUE nowhere")
    cell = project.cell("bug", *ONE, status=1)
    assert (cell["outcome"], cell["verdict"]) == ("build-error", "broken")
    assert "'nowhere'" in cell["message"]
    assert cell["environment"]["python"] == "3.11.2"


def test_a_broken_compiler_is_not_a_build_error(project):
    extension(project)
    project.write("bug/value.h", "#define VALUE 1")
    cell = project.cell("bug", *ONE, env={"CC": shutil.which("false")}, status=3)
    assert cell["outcome"] == "unavailable"


def test_with_no_compiler_on_the_machine_conda_forges_is_used(project):
    extension(project)
    project.write("bug/value.h", "#define VALUE 3")
    cell = project.cell("bug", *ONE, env={"PATH": project.path, "CC": ""}, status=0)
    assert cell["stdout"] == "3 3.11.2\n"
    assert "conda-forge" in cell["compiler"]


def test_an_extension_links_against_a_library_of_the_repro(project):
    extension(project)
    project.write("bug/seven.c", "int seven(void) { return 7; }")
    project.write("bug/value.h", "int seven(void);\n#define VALUE seven()")
    config = """
        [[native]]
        name = "seven"
        kind = "library"
        sources = ["seven.c"]
        [[native]]
        name = "probe"
        sources = ["probe.c"]
        ldflags = ["-lseven"]
        """
    project.write("bug/repro.toml", config)
    assert project.cell("bug", *ONE)["stdout"] == "7 3.11.2\n"


def test_a_cross_built_library_finds_its_compilers_runtimes(project):
    source = """
        #include <omp.h>
        #include <string>
        extern "C" int one() { return std::to_string(omp_get_thread_num()).size(); }
        """
    project.write("bug/one.cpp", source)
    project.write("bug/repro.py", "import ctypes; print(ctypes.CDLL('./libone.so').one())")
    native = 'name = "one"\nkind = "library"\nsources = "one.cpp"\ncflags = "-fopenmp"'
    project.write("bug/repro.toml", f"[[native]]\n{native}")
    cell = project.cell("bug", "--python", "latest", "--build", "debug", "--arch", "arm64")
    assert cell["stdout"] == "1\n", cell


def test_a_versions_axis_reaches_cython(project):
    project.write(
        "bug/src/fast.pyx",
        "cdef extern from *:\n    int CYTHON_HEX_VERSION\nv = CYTHON_HEX_VERSION",
    )
    project.write("bug/repro.py", "import quick; print(hex(quick.v >> 8))")
    config = """
        versions.Cython = ["3.0.0", "3.0.12"]
        [[native]]
        name = "quick"
        sources = ["src/fast.pyx"]
        """
    project.write("bug/repro.toml", config)
    seen = {cell["packages"]["cython"]: cell["stdout"] for cell in project.cells("bug", *ONE)}
    assert seen == {"3.0.0": "0x30000\n", "3.0.12": "0x3000c\n"}
    project.write("bug/src/fast.pyx", "cdef int x = nowhere")
    cell = project.cell("bug", *ONE, "--with", "cython==3.0.12")
    assert cell["outcome"] == "build-error"
    assert "nowhere" in cell["message"]


def test_packages_come_from_pypi_and_conda_forge(project):
    project.write("bug/repro.py", "import six, idna; print(six.__version__, idna.__version__)")
    config = """
        dependencies = ["six==1.16.0", "nothing-by-this-name; python_version < '3'"]
        conda = ["idna"]
        versions.idna = ["3.10"]
        """
    project.write("bug/repro.toml", config)
    cell = project.cell("bug", *ONE, status=0)
    assert cell["stdout"] == "1.16.0 3.10\n"
    assert cell["packages"] == {"idna": "3.10", "six": "1.16.0"}


def test_a_version_that_does_not_exist_is_unsupported(project):
    project.write("a.py", "")
    cell = project.cell("a.py", *ONE, "--with", "six==0.0.0.1", status=3)
    assert cell["outcome"] == "unsupported"
    assert "six==0.0.0.1" in cell["message"]


def test_packages_are_resolved_for_the_emulated_target(project):
    project.write(
        "a.py",
        """
        import os, markupsafe._speedups
        print(os.path.exists(markupsafe.__cached__), markupsafe._speedups.__file__)
        """,
    )
    cell = project.cell("a.py", "--python", "3.12", "--arch", "arm64", "--with", "markupsafe")
    assert cell["stdout"].endswith("cpython-312-aarch64-linux-gnu.so\n"), cell
    assert cell["stdout"].startswith("True "), "each start would compile the package, slowly"


@pytest.mark.parametrize("debug_information", ["-g", "-g0"])
def test_cpp_frames_are_demangled(project, debug_information):
    source = """
        namespace rows { struct Page { template <class T> T push(T *from) { return *from; } }; }
        extern "C" int enter() { return rows::Page().push<int>(nullptr); }
        """
    project.write("bug/rows.cpp", source)
    project.write("bug/repro.py", "import ctypes; ctypes.CDLL('./librows.so').enter()")
    native = (
        f'name = "rows"\nkind = "library"\nsources = "rows.cpp"\ncflags = "{debug_information}"'
    )
    project.write("bug/repro.toml", f"[[native]]\n{native}")
    assert project.cell("bug", *ONE)["signature"] == "segfault: rows::Page::push < enter"
