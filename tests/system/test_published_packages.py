"""`test --package`, on source distributions from a further index on loopback."""

import json
import textwrap

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.model.jobs import Job
from crashmatrix.model.limits import Limits
from crashmatrix.runtimes.host import host_runtime

from support.index import Index
from support.mirror import tarball
from support.project import NO_NAMESPACES, in_namespace, with_landlock
from support.trees import NO_FURTHER_RUNS

PYTHON = ("--python", "3.13")
EXTENSION = """
    #include <Python.h>
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast"};
    PyMODINIT_FUNC PyInit_fast(void) { %s; return PyModule_Create(&definition); }
"""
WITH_EXTENSION = "ext_modules=[Extension('fast', ['fast.c'])]"


@pytest.fixture
def index():
    with Index() as server:
        server.env = {"UV_INDEX": server.url}
        yield server


def publish_sdist(index, name, files, setup="", before="", version="1.0"):
    """Publish a setuptools project. `setup` has that call's arguments; `before` precedes it."""
    stem = f"{name.replace('-', '_')}-{version}"
    script = f"from setuptools import *\nsetup(name={name!r}, version={version!r}, {setup})\n"
    files = {path: textwrap.dedent(text) for path, text in files.items()}
    files["setup.py"] = textwrap.dedent(before) + script
    index.publish_file(name, f"{stem}.tar.gz", tarball(files, stem, "gz"))


def cells_of(project, index, *packages, **env):
    # Several packages would be tested on the previous series too.
    arguments = ("test", "--package", *packages, *PYTHON, "-k", "@3.13", NO_FURTHER_RUNS)
    cells = project.json(*arguments, env=index.env | env)["cells"]
    return {cell["repro"]: cell for cell in cells}


@pytest.mark.parametrize("has_namespaces", [True, False])
def test_no_build_or_test_reaches_what_is_the_users(project, index, has_namespaces):
    private = project.write("private/notes.txt", "mine")
    in_cache = Settings.from_environment().cache_dir / "store/packages/left-by-a-test"
    probe = f"""
        import os, socket
        def reached():
            found = [name for name in os.environ if name == "MY_TOKEN"]
            for name, attempt in dict(
                file=lambda: open({str(private)!r}).read(),
                cache=lambda: open({str(in_cache)!r}, "w"),
                server=lambda: socket.create_connection(("127.0.0.1", {index.server_port}), 5),
            ).items():
                try:
                    attempt()
                    found.append(name)
                except OSError:
                    pass
            return found
    """

    def recording(module):
        return f"""{probe}
        open("{module}.py", "w").write(f"reached = {{reached()}}")
        # The harness tidies this folder after a build.
        if not os.path.lexists("../build"):
            os.symlink({str(private.parent)!r}, "../build")
        """

    publish_sdist(index, "cm-needed", {}, "py_modules=['needed']", recording("needed"))
    test = """
        import needed, probe, prying
        def test_confined():
            assert (prying.reached, needed.reached, probe.reached()) == ([], [], [])
    """
    setup = "py_modules=['prying'], extras_require={'test': ['cm-needed']}"
    files = {"probe.py": probe, "test_it.py": test}
    publish_sdist(index, "cm-prying", files, setup, recording("prying"))
    if not has_namespaces:
        project = in_namespace(project, NO_NAMESPACES)

    cell = cells_of(project, index, "cm-prying", MY_TOKEN="hunter2-hunter2")["cm-prying"]

    assert cell["outcome"] == "pass", cell["message"]
    assert cell["tests"]["counts"] == {"pass": 1}
    assert private.read_text() == "mine"
    assert not in_cache.exists()


def test_nothing_is_built_where_it_cannot_be_confined(project, index):
    mark = project.path / "it-ran"
    publish_sdist(index, "cm-eager", {}, before=f"open({str(mark)!r}, 'w')\n")

    cell = cells_of(with_landlock(project, 0), index, "cm-eager")["cm-eager"]

    assert cell["outcome"] == "unavailable"
    assert "--container" in cell["message"]
    assert not mark.exists()


def test_the_built_extension_is_tested_with_what_its_tests_turn_out_to_need(project, index):
    # Only the old release can be installed from wheels alone, and pip would not take that.
    index.publish("cm-model", "1.0", "2024-01-01", {"cm_model.py": ""})
    index.publish("cm-model", "2.0", "2024-02-01", {"cm_model.py": "import core"}, ["cm-core"])
    publish_sdist(index, "cm-core", {"core.py": ""}, "py_modules=['core']")
    index.publish("helpers", "1.0", "2024-01-01", {"helpers.py": ""})
    files = {
        "fast.c": EXTENSION % "",
        "inner/__init__.py": "",
        "inner/tests.py": """
            import cm_model, fast
            def test_built():
                assert fast.__file__.endswith(".so") and cm_model.core
            def test_unshipped():
                import helpers
        """,
        "examples/test_example.py": "def test_not_its_own(): pass",
    }
    publish_sdist(index, "cm-inner", files, f"packages=['inner'], {WITH_EXTENSION}")

    cell = cells_of(project, index, "CM_Inner")["cm-inner"]

    assert cell["id"] == "cm-inner/tests@3.13"
    assert cell["published"] == {"requirement": "cm-inner", "version": "1.0", "has_tests": True}
    assert cell["rerun"].startswith("crashmatrix test --package cm-inner==1.0 --python 3.13.")
    assert cell["tests"]["counts"] == {"pass": 1, "fail": 1}
    assert cell["imported_extensions"] == ["fast"]
    assert cell["packages"]["cm-model"] == "2.0"
    assert "helpers" not in cell["packages"]
    assert "store/published" not in json.dumps(cell)


def test_unittest_runs_the_tests_that_pytest_would_not_find(project, index):
    loader = """
        import doctest, told
        def load_tests(loader, tests, pattern): return doctest.DocTestSuite(told)
    """
    files = {"told.py": "'>>> 1 + 1\\n2'", "tests.py": loader, "examples/tests.py": loader}
    publish_sdist(index, "cm-told", files, "py_modules=['told']")

    cell = cells_of(project, index, "cm-told")["cm-told"]

    assert (cell["outcome"], cell["tests"]["counts"]) == ("pass", {"pass": 1})


def test_each_package_that_cannot_be_tested_says_why(project, index):
    test = {"test_it.py": "def test_it(): pass"}
    publish_sdist(index, "cm-broken", {"fast.c": EXTENSION % "gone = 1"}, WITH_EXTENSION)
    publish_sdist(index, "cm-victim", test, "py_modules=[], install_requires=['cm-broken']")
    publish_sdist(index, "cm-untested", {"fast.c": EXTENSION % "abort()"}, WITH_EXTENSION)
    index.publish("cm-wheel", "1.0", "2024-01-01", {"cm_wheel.py": ""})
    publish_sdist(index, "cm-changed", test)
    page = "/simple/cm-changed/"
    index.answers[page] = index.answers[page].replace(b"{}", b'{"sha256": "00"}')

    cells = cells_of(project, index, *index.files)

    assert {name: cell["outcome"] for name, cell in cells.items()} == {
        "cm-broken": "build-error",
        "cm-victim": "unsupported",
        "cm-untested": "abort",
        "cm-wheel": "unsupported",
        "cm-changed": "error",
    }
    assert "gone" in cells["cm-broken"]["signature"]
    assert "cm-broken has no wheel" in cells["cm-victim"]["message"]
    assert cells["cm-untested"]["published"]["has_tests"] is False
    assert "no source distribution" in cells["cm-wheel"]["message"]
    assert "hash" in cells["cm-changed"]["message"]


def test_a_fallback_on_python_is_no_pass(project, index):
    test = """
        try:
            import fast
        except ImportError:
            pass
        def test_it(): pass
    """
    files = {"fast.c": EXTENSION % "extern void gone(void); gone()", "test_it.py": test}
    publish_sdist(index, "cm-fallback", files, WITH_EXTENSION)

    cell = cells_of(project, index, "cm-fallback")["cm-fallback"]

    assert cell["outcome"] == "unsupported"
    assert "passed without fast" in cell["message"]


def test_tests_inside_a_namespace_package_of_setuptools(project, index):
    files = {
        "src/space/__init__.py": "__import__('pkg_resources').declare_namespace(__name__)",
        "src/space/part/__init__.py": "",
        "src/space/part/tests.py": "def test_it(): pass",
    }
    setup = (
        "packages=['space', 'space.part'], package_dir={'': 'src'}, namespace_packages=['space']"
    )
    publish_sdist(index, "cm-space", files, setup)

    cell = cells_of(project, index, "cm-space")["cm-space"]

    assert (cell["outcome"], cell["tests"]["counts"]) == ("pass", {"pass": 1})


def test_the_disk_limit_counts_the_entry_that_a_build_fills(services, tmp_path):
    runtime = host_runtime(services)
    argv = ("/bin/sh", "-c", "head -c 30000000 /dev/zero > large")
    limits = Limits(disk=10**7)
    job = Job(argv=argv, env={}, cwd=str(tmp_path), timeout=60, limits=limits, entry=str(tmp_path))

    report = runtime.run_writing(runtime.confining(job, is_stranger=True), tmp_path)

    assert report.exceeded == "disk"


def test_a_download_that_cmake_or_meson_reports_is_not_the_packages_fault(project, index):
    before = """
        print("../source/meson.build:14:14: ERROR: Git command failed")
        raise SystemExit("fatal: Could not resolve host: example.org")
    """
    publish_sdist(index, "cm-fetching", {}, before=before)

    cell = cells_of(project, index, "cm-fetching")["cm-fetching"]

    assert cell["outcome"] == "unsupported"
    assert "needs the network" in cell["message"]
