"""Binding generators, Rust, and programs that embed Python."""

import shutil
import socket

import pytest

from support import ROOT
from support.trees import edit, git


@pytest.mark.parametrize(
    ("example", "function", "file", "line"),
    [
        ("pybind11", "shapes::Polygon::first_corner", "shapes.cpp", 6),
        ("nanobind", "shapes::Polygon::first_corner", "shapes.cpp", 6),
        ("cffi", "first_corner", "corners.c", 2),
        ("maturin", "shapes::Polygon::first", "lib.rs", 12),
    ],
)
def test_each_example_crashes_at_a_line_with_a_readable_name(
    project, example, function, file, line
):
    # Optimised, the two C++ examples take several times as long to compile.
    env = {"CXXFLAGS": "-O0", "CMAKE_ARGS": "-DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"}
    arguments = ("test", ROOT / "examples" / example, "--python", "3.12")
    found = project.json(*arguments, env=env, status=1)
    (cell,) = found["cells"]
    assert cell["tests"] and cell["tests"]["counts"] == {"pass": 1, "segfault": 1}, cell["message"]
    places = [(frame["function"], frame["file"], frame["line"]) for frame in cell["frames"]]
    assert (function, file, line) in places[:4]
    assert cell["signature"].startswith(f"segfault: {function}")


def test_crates_out_of_reach_are_the_networks_fault(project):
    shutil.copytree(ROOT / "examples/maturin", project.path, dirs_exist_ok=True)
    edit(project.path / "Cargo.toml", "[lib]", '[dependencies]\nlibc = "0.2"\n\n[lib]')
    project.write("crash.py", "import shapes\n")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        project.write(
            ".cargo/config.toml",
            f"""
            source.crates-io.replace-with = "deaf"
            source.deaf.registry = "sparse+http://127.0.0.1:{deaf.getsockname()[1]}/"
            """,
        )
        project.write(".gitignore", "")
        git(project.path, "init")
        env = {"CARGO_NET_RETRY": 0, "no_proxy": "127.0.0.1"}
        cell = project.cell("crash.py", "--python", "3.12", "--with", ".", env=env, status=3)
    assert cell["outcome"] == "error"
    assert "network" in cell["message"]


def test_a_cffi_module_that_the_repro_compiles_has_lines(project):
    project.write(
        "crash.py",
        """
        import cffi
        builder = cffi.FFI()
        builder.cdef("int first(int *);")
        builder.set_source("made", "int first(volatile int *all) { return all[0] + 1; }")
        builder.compile()
        import made
        made.lib.first(made.ffi.NULL)
        """,
    )
    cell = project.cell("crash.py", "--python", "3.12", "--with", "cffi", "--with", "setuptools")
    top = cell["frames"][0]
    assert (cell["outcome"], top["function"], top["file"]) == ("segfault", "first", "made.c")
    assert top["line"]


def test_the_embedding_bug_of_the_catalogue(project):
    versions = ("--python", "3.12.4", "--python", "3.12.5")
    cells = project.cells(ROOT / "repros/embed-ssl-restart", *versions, status=0)
    crashed = [cell for cell in cells if cell["outcome"] != "pass"]
    assert [(cell["environment"]["python"], cell["outcome"]) for cell in crashed] == [
        ("3.12.4", "segfault")
    ]
    assert ("main", "host.c") in [(e["function"], e["file"]) for e in crashed[0]["frames"]]


@pytest.mark.parametrize(
    "environment",
    [
        ["--python", "3.14t"],
        ["--python", "3.11", "--provider", "apt"],
        ["--python", "3.12", "--arch", "arm64"],
    ],
)
def test_a_program_embeds_the_cells_python_and_sees_its_packages(project, environment):
    project.write(
        "bug/host.c",
        """
        #include <Python.h>
        int main(int count, char **words) {
            Py_Initialize();
            return PyRun_SimpleString(words[1]) || Py_FinalizeEx();
        }
        """,
    )
    project.write(
        "bug/repro.toml",
        """
        dependencies = ["six"]
        native = [{ name = "host", kind = "executable", sources = ["host.c"] }]
        [cases.version]
        program = "host"
        run = ["import platform, six, ssl; print(platform.python_version())"]
        """,
    )
    cell = project.cell("bug", *environment, status=0)
    assert cell["stdout"].strip() == cell["environment"]["python"]
