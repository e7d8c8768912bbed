"""A project's build is made from what the user has now, and for the cell's interpreter."""

import json
import os
import shutil
import subprocess
import uuid

import pytest

from crashmatrix.config.settings import Settings

from support.project import Project, processes_holding, wait_until
from support.trees import NO_FURTHER_RUNS, clone, commit, edit, git

EXTENSION = """
    #include <Python.h>
    #include "v.h"
    static PyObject *value(PyObject *self, PyObject *unused) {
        Py_DECREF(PyList_New(0));
        return PyLong_FromLong(VALUE);
    }
    static PyMethodDef methods[] = {{"value", value, METH_NOARGS}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "v", 0, -1, methods};
    PyMODINIT_FUNC PyInit_v(void) { return PyModule_Create(&definition); }
"""
SOUND, CRASHING = "#define VALUE 1\n", "#define VALUE *(volatile int *)0\n"
DEBIANS_DEBUG = ("--python", "3.11", "--build", "debug", "--provider", "apt")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "v")
    project.write("v.c", EXTENSION)
    project.write("v.h", SOUND)
    project.write("tests/test_v.py", "import v\ndef test_value(): assert v.value() == 1\n")
    write_setup(project, is_unique=False)
    return project


def use_unittest(project):
    """For a comparison, which starts the tests a dozen times: pytest starts far more slowly."""
    shutil.rmtree(project.path / "tests")
    project.write(
        "tests.py",
        """
        import unittest, v
        class V(unittest.TestCase):
            def test_value(self): self.assertEqual(v.value(), 1)
        """,
    )


def write_setup(project, first="", options="", *, is_unique=True):
    """With a unique first line, no earlier test has left a build in the cache."""
    project.write(
        "setup.py",
        f"# {is_unique and uuid.uuid4()}\nimport os, subprocess\n"
        "from setuptools import Extension, setup\n"
        f"{first}\nsetup(name='v', version='1', ext_modules=[Extension('v', ['v.c'], {options})])",
    )


def run(project, **variables):
    """Return the outcome of the project's test, and whether the project was built for it."""
    done = project.crashmatrix("test", "--python", "3.12", NO_FURTHER_RUNS, "--json", env=variables)
    return json.loads(done.stdout)["cells"][0]["outcome"], "building" in done.stderr


def test_make_remakes_a_tracked_header_that_is_older_than_its_source(project):
    write_setup(project, "subprocess.run(['make'], check=True)")
    project.write("Makefile", "v.h: v.h.in\n\tcp v.h.in v.h\n")
    project.write("v.h.in", CRASHING)
    commit(project.path, "stale")
    os.utime(project.path / "v.h.in", (10**9, 10**9))
    assert run(project) == ("pass", True)
    (project.path / "v.h.in").touch()
    assert run(project) == ("segfault", True)


def test_the_outcome_follows_a_variable_and_its_value_is_not_stored(project):
    secret = uuid.uuid4().hex
    write_setup(
        project, f"if os.environ.get('PYTHON_V_BOOM'): open('v.h', 'w').write({CRASHING!r})"
    )
    assert run(project, TOKEN=secret) == ("pass", True)
    assert run(project, TOKEN=secret, PYTHON_V_BOOM="1") == ("segfault", True)
    second_shell = {"SHLVL": 7, "OLDPWD": "/", "TMUX_PANE": "%3", "SSH_AUTH_SOCK": "/none"}
    second_shell["PATH"] = f"{os.environ['PATH']}:{os.environ['PATH']}"
    assert run(project, TOKEN=secret, **second_shell) == ("pass", False)
    entries = Settings.from_environment().cache_dir / "store/projects"
    search = subprocess.run(["grep", "-rls", secret, entries], capture_output=True)
    assert search.stdout == b""


def test_a_file_that_the_build_read_elsewhere_counts(project, tmp_path):
    header, setting = project.write("../elsewhere.h", SOUND), project.write("../setting", "0")
    project.write("v.h", f'#include "{header}"\n')
    write_setup(project, f"if open('{setting}').read() == '1': open('v.h', 'w').write({SOUND!r})")
    assert run(project) == ("pass", True)
    header.write_text(CRASHING)
    assert run(project) == ("segfault", True)
    setting.write_text("1")
    assert run(project) == ("pass", True)
    assert run(project) == ("pass", False)


def test_a_file_that_make_read_elsewhere_counts(project):
    template = project.write("../v.h.in", SOUND)
    write_setup(project, "subprocess.run(['make', '-B'], check=True)")
    project.write("Makefile", f"TOP = {template.parent}\nv.h:\n\tcp $(TOP)/v.h.in v.h\n")
    assert run(project) == ("pass", True)
    template.write_text(CRASHING)
    assert run(project) == ("segfault", True)


def test_setuptools_scm_sees_the_users_tags_and_edits(project):
    project.write(
        "pyproject.toml",
        """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "v"
        dynamic = ["version"]
        [tool.setuptools_scm]
        """,
    )
    edit(project.path / "setup.py", "version='1', ", "")
    commit(project.path, "v2.0")

    def version():
        return project.json("test", "--python", "3.12", status=0)["cells"][0]["packages"]["v"]

    assert version() == "2.0"
    git(project.path, "rm", "--cached", "v.h")
    assert version().startswith("2.1.dev0+")


def test_tracked_fixtures_of_any_name_and_links_to_the_parent(project):
    names = ["a.o", "a.pyc", "a.egg-info/PKG-INFO", "repros/a.txt", "tests/__pycache__/a.pyc"]
    for name in names:
        project.write(name, "").chmod(0o640)
    for name in ("a.egg-info/up", "a.egg-info/up2"):
        (project.path / name).symlink_to("..")
    project.write(
        "tests/test_v.py",
        f"""
        import os, pytest
        @pytest.mark.parametrize("name", {names})
        def test_file(name): assert os.stat(name).st_mode & 0o777 == 0o640
        def test_link(): assert os.readlink("a.egg-info/up") == ".."
        def test_folder(): assert os.listdir("empty") == []
        def test_times(): assert os.path.getmtime("a.o") == 10**9
        """,
    )
    project.write("pytest.ini", "[pytest]\ntestpaths = tests\n")
    commit(project.path, "odd")
    (project.path / "empty").mkdir()
    os.utime(project.path / "a.o", (10**9, 10**9))
    (cell,) = project.json("test", "--python", "3.12", status=0)["cells"]
    assert cell["tests"]["counts"] == {"pass": 8}


@pytest.mark.parametrize("kind", ["blobless", "shallow"])
def test_a_break_is_found_in_the_clones_of_ci(project, kind):
    use_unittest(project)
    commit(project.path, "old")
    project.write("v.h", "#define VALUE 2\n")
    commit(project.path, "new")
    folder, revision = clone(project.path, kind, "old")
    arguments = ("test", "--python", "3.12", NO_FURTHER_RUNS, "--against", revision)
    (difference,) = Project(folder).json(*arguments, status=1)["against"]["differences"]
    assert (difference["effect"], difference["test"]) == ("breaks", "tests.py::V::test_value")
    if kind == "blobless":
        done = Project(folder).crashmatrix(*arguments, "--offline", status=3)
        assert "cannot be checked out whole" in done.stdout + done.stderr
        assert "nothing got worse" not in done.stdout


@pytest.mark.parametrize("option", ["-I", "-isystem"])
def test_debians_debug_headers_give_a_debug_extension(project, option):
    """They are links to the release headers, all but pyconfig.h."""
    project.write("v.h", "#ifdef Py_DEBUG\n#define VALUE 1\n#else\n#define VALUE 0\n#endif\n")
    include = "__import__('sysconfig').get_path('include')"
    write_setup(project, options=f"extra_compile_args=['{option}', {include}]")
    (cell,) = project.json("test", *DEBIANS_DEBUG, "--check", "leaks", status=0)["cells"]
    assert cell["tests"]["counts"] == {"pass": 1}


def test_a_project_that_is_compiled_for_another_configuration_is_refused(project):
    write_setup(project, options="define_macros=[('Py_GIL_DISABLED', '1')]")
    (cell,) = project.json("test", "--python", "3.13", status=3)["cells"]
    assert cell["outcome"] == "error"
    assert "compiled with Py_GIL_DISABLED" in cell["message"]


def test_so_is_one_that_brings_its_own_compiler(project):
    release = "__import__('sysconfig').get_path('include').removesuffix('d')"
    options = f"include_dirs=[{release}], extra_compile_args=['-idirafter', {release} + '/..']"
    write_setup(project, f"os.environ['CC'] = {shutil.which('cc')!r}", options)
    (cell,) = project.json("test", *DEBIANS_DEBUG, status=3)["cells"]
    assert "compiled without Py_DEBUG" in cell["message"]


@pytest.mark.parametrize(
    ("first_lines", "told"),
    [("", ""), ("#include <pyconfig.h>\n#undef Py_DEBUG\n", "compiled without Py_DEBUG")],
)
def test_a_repros_module_is_checked_too(project, first_lines, told):
    project.write("bug/v.c", first_lines + EXTENSION)
    project.write("bug/v.h", SOUND)
    project.write("bug/repro.py", "import v\n")
    project.write("bug/repro.toml", '[[native]]\nname = "v"\nsources = ["v.c"]\n')
    cell = project.cell("bug", *DEBIANS_DEBUG, status=3 if told else 0)
    assert told in (cell["message"] or "")


@pytest.fixture
def optional(project):
    """A committed project whose test passes with or without its extension."""
    write_setup(project, options="optional=True")
    fallback = "try: from v import value\nexcept ImportError: value = lambda: 1\n"
    project.write("tests/test_v.py", fallback + "def test_value(): assert value() == 1\n")
    commit(project.path, "old")
    return project


def against_old(project, status, **variables):
    arguments = ("test", "--python=3.12", NO_FURTHER_RUNS, "--against=old")
    found = project.json(*arguments, status=status, env=variables)
    differences = found["against"]["differences"]
    return found["cells"][0], [(change["effect"], change["note"]) for change in differences]


def test_a_build_that_falls_back_on_python_is_no_pass(optional):
    optional.write("v.h", "#define VALUE undeclared\n")
    cell, ((effect, _),) = against_old(optional, status=1)
    assert (cell["outcome"], effect) == ("build-error", "breaks")
    assert "only by leaving out an extension" in cell["message"]
    assert "undeclared" in cell["message"]

    optional.write("v.h", "int nowhere(void);\n#define VALUE nowhere()\n")
    cell, effects = against_old(optional, status=3)
    assert cell["caveats"] == ["pytest imported none of the project's extensions: v"]
    assert effects == [("cannot tell", "the tests no longer import v")]

    optional.write("setup.py", "import setuptools\nsetuptools.setup(name='v', py_modules=[])\n")
    cell, effects = against_old(optional, status=1)
    assert "the build made no extension of 'v.c'" in cell["caveats"][0]
    assert effects == [("breaks", "the build no longer makes v")]


def test_a_probe_that_fails_and_a_library_that_is_missing_do_not_fail_the_build(project):
    project.write("probe.c", "#error this machine lacks something\n")
    project.write("w.c", "#include <Python.h>\n#include <no_such_library.h>\n")
    write_setup(project, "subprocess.run([os.environ['CC'], '-c', 'probe.c'])")
    edit(project.path / "setup.py", "=[Ext", "=[Extension('w', ['w.c'], optional=True), Ext")
    (cell,) = project.json("test", "--python", "3.12", status=0)["cells"]
    (caveat,) = cell["caveats"]
    assert "left out an extension: w.c:2:" in caveat


def test_a_commit_is_not_built_from_the_working_trees_headers(project):
    use_unittest(project)
    (project.path / "v.h").unlink()
    header = project.write("include/v.h", SOUND)
    commit(project.path, "old")
    header.write_text("#define VALUE 2\n")
    _, effects = against_old(project, status=1, CFLAGS=f"-I{header.parent}")
    assert effects == [("breaks", "")]

    write_setup(project, options=f"include_dirs=['{header.parent}']")
    git(project.path, "commit", "--message=absolute", "setup.py")
    git(project.path, "tag", "--force", "old")
    _, ((effect, note),) = against_old(project, status=3)
    assert effect == "cannot tell"
    assert "read the working tree's include/v.h" in note


def test_an_ignored_file_that_the_code_names_is_told(project):
    write_setup(project, "open('made.h', 'w').close()")
    project.write("v.h", f'#if __has_include("local.h")\n#include "local.h"\n#else\n{SOUND}#endif')
    project.write(".gitignore", "local.h\nmade.h\nunnamed.h\n")
    for name in ("local.h", "made.h", "unnamed.h"):
        project.write(name, CRASHING)
    commit(project.path, "old")
    (cell,) = project.json("test", "--python", "3.12", status=0)["cells"]
    assert cell["caveats"][0].startswith("the project's code names local.h, which git ignores")
    git(project.path, "add", "--force", "--intent-to-add", "local.h")
    assert run(project) == ("segfault", True)


def test_a_makefile_that_names_its_own_compiler_gets_the_sanitizer(project):
    project.write("Makefile", "CC=gcc\nCFLAGS=-O1 -fPIC\nlib.o: lib.c\n")
    project.write("lib.c", "int poke(char *block) { return block[10] = 1; }\n")
    project.write("v.h", "int poke(char *);\n#define VALUE poke(malloc(10))\n")
    write_setup(project, "subprocess.run(['make'], check=True)", "extra_objects=['lib.o']")
    arguments = ("test", "--python", "3.12", NO_FURTHER_RUNS, "--check", "address")
    (cell,) = project.json(*arguments, status=1)["cells"]
    assert (cell["outcome"], cell["frames"][0]["function"]) == ("sanitizer", "poke")


def test_a_weakened_test_is_no_fix_and_ignored_test_data_is_on_both_sides(project):
    project.write(".gitignore", "*.dat\n")
    project.write("tests/corpus/a.dat", "")
    data = "import v\ndef test_data(): open('tests/corpus/a.dat').close()\n"
    project.write("tests/test_v.py", data + "def test_value(): assert v.value() == 2\n")
    commit(project.path, "old")
    edit(project.path / "tests/test_v.py", "== 2", "> 0")
    cell, ((effect, note),) = against_old(project, status=0)
    assert (cell["tests"]["counts"], effect) == ({"pass": 2}, "changes")
    assert "passes on the commit's build too" in note


def test_an_edit_that_cython_never_translated_is_not_called_harmless(project):
    project.write("v.c", "/* Generated by Cython 3.0 */" + EXTENSION)
    project.write("v.pyx", "def value(): return 1\n")
    commit(project.path, "old")
    project.write("v.pyx", "def value(): return 2\n")
    cell, ((effect, note),) = against_old(project, status=3)
    assert cell["caveats"][0].startswith("the build did not run Cython on v.pyx")
    assert (effect, note[:17]) == ("cannot tell", "v.pyx has changed")


def files_holding(folder, *texts):
    patterns = [f"--regexp={text}" for text in texts]
    return subprocess.run(["grep", "-rlsF", *patterns, folder], capture_output=True).stdout.split()


@pytest.fixture
def private(project):
    """Give the project a `.env` and a link to data that its build and its test both read.

    Return the texts of the two files.
    """
    secret, data = uuid.uuid4().hex, uuid.uuid4().hex
    (project.path / "data").symlink_to(project.write("../corpus/data.bin", data).parent)
    write_setup(
        project,
        "import shutil, time; shutil.copytree('data', 'staged', dirs_exist_ok=True)\n"
        f"if 'BOOM' in open('.env').read(): open('v.h', 'w').write({CRASHING!r})\n"
        "if 'HANG' in os.environ: held = open(os.environ['HANG'], 'w'); time.sleep(600)",
    )
    edit(project.path / "setup.py", "name='v', ", "name='v', packages=[], ")
    project.write(
        "tests/test_v.py",
        """
        import v
        def test_value():
            assert open(".env").read().startswith("TOKEN=")
            assert len(open("data/data.bin").read()) == 32
            assert v.value() == 1
        """,
    )
    commit(project.path, "old")
    project.write(".env", f"TOKEN={secret}")
    return secret, data


def test_untracked_and_linked_files_are_read_but_not_kept(project, private):
    store = Settings.from_environment().cache_dir / "store"
    assert run(project) == ("pass", True)
    assert run(project) == ("pass", False)
    project.write(".env", f"TOKEN={private[0]} BOOM")
    assert run(project) == ("segfault", True)
    assert files_holding(store / "projects", *private) == []
    assert files_holding(store / "scratch", *private) == []


def test_the_next_run_removes_the_copy_that_a_killed_build_left(project, private):
    builds, mark = Settings.from_environment().cache_dir / "store/projects", uuid.uuid4().hex
    with project.start("test", "--python", "3.12", env={"HANG": mark}) as killed:
        wait_until(lambda: processes_holding(mark), "the build runs")
        project.crashmatrix("run", "setup.py", "--python=3.12", "--python-arg=-V", status=0)
        assert files_holding(builds, *private)
        killed.kill()
        killed.communicate()
    project.crashmatrix("run", "setup.py", "--python=3.12", "--python-arg=-V", status=0)
    assert files_holding(builds, *private) == []
