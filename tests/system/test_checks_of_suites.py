"""`test --check`: every kind of test is examined, and one that cannot be is not a pass."""

import json
import shutil

import pytest

from support import DATA
from support.trees import NO_FURTHER_RUNS, edit, kiln

EMPTY_PROJECT = """
    [project]
    name = "empty"
    version = "1"

    [tool.setuptools]
    py-modules = []
"""


def suite(project, *options, **expected):
    arguments = ("test", "--python", "3.12", NO_FURTHER_RUNS, "--json", *options)
    done = project.crashmatrix(*arguments, **expected)
    (cell,) = json.loads(done.stdout)["cells"]
    return cell


def outcomes_of(cell):
    assert cell["tests"], cell["message"]
    return {test["id"].partition("::")[2]: test["outcome"] for test in cell["tests"]["results"]}


@pytest.mark.parametrize("packages", [("pytest==8.4.*", "pytest-subtests"), ("pytest==9.*",)])
def test_a_leak_is_found_in_each_kind_of_test(project, packages):
    project.write("pyproject.toml", EMPTY_PROJECT)
    shutil.copytree(DATA / "leaks", project.path / "tests")
    options = [f"--with={name}" for name in (*packages, "hypothesis", "pytest-asyncio")]
    cell = suite(project, "--check=leaks", *options, "--", "--doctest-modules", "tests", status=1)
    outcomes = outcomes_of(cell)
    assert len(outcomes) == 28
    leaking = {name for name in outcomes if "leak" in name.removeprefix("leaking.").lower()}
    assert {name for name in outcomes if outcomes[name] == "sanitizer"} == leaking
    assert cell["tests"]["counts"] == {"pass": 11, "sanitizer": 15, "xfailed": 1, "xpassed": 1}
    for failure in cell["tests"]["failures"]:
        assert list(failure["cause"]["types"]) == ["list"], failure["id"]


def test_a_test_that_cannot_be_repeated_is_unchecked(project):
    project.write("pyproject.toml", EMPTY_PROJECT)
    project.write(
        "tests/test_once.py",
        """
        import pytest

        seen = set()

        def is_repeated(name):
            repeated = name in seen
            seen.add(name)
            return repeated

        def test_fails(): assert not is_repeated("fails"), "only once"
        def test_skips(): is_repeated("skips") and pytest.skip()
        def test_exits(): is_repeated("exits") and pytest.exit("enough")
        def test_subtest(subtests):
            with subtests.test():
                assert not is_repeated("subtest")
        def test_sound(tmp_path): pass
        """,
    )
    cell = suite(project, "--check=leaks", "--with=pytest==9.*", status=3)
    assert cell["tests"]["counts"] == {"pass": 1, "unchecked": 4}
    assert cell["outcome"] == "unsupported"
    assert "could not examine 4 tests" in cell["message"]
    assert "only once" in cell["message"]


@pytest.mark.parametrize("check", ["address", "memory"])
def test_a_test_that_stops_the_tool_leaves_the_others_their_results(project, check):
    kiln(project).write(
        "tests/test_it.py",
        """
        import ctypes
        import pytest
        from kiln import faulty

        def test_too_big():
            with pytest.raises(MemoryError):
                bytearray(2**60)

        def test_new_cannot_throw():
            ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
            ctypes.CDLL(None)._Znwm(ctypes.c_size_t(2**60))

        def test_wrong(): assert False
        def test_faulty(): faulty.use_after_free(True)
        def test_sound(tmp_path): faulty.use_after_free(False)
        """,
    )
    cell = suite(project, "--check", check, status=1)
    assert outcomes_of(cell) == {
        "test_too_big": "pass",
        "test_new_cannot_throw": "unchecked",
        "test_wrong": "fail",
        "test_faulty": "sanitizer",
        "test_sound": "pass",
    }
    assert any("could not examine 1 test" in caveat for caveat in cell["caveats"])
    (finding,) = (found for found in cell["tests"]["failures"] if found["outcome"] == "sanitizer")
    assert finding["cause"]["kind"] == "use-after-free"
    assert "use_after_free" in [frame["function"] for frame in finding["frames"][:2]]


def test_a_child_without_the_preloaded_runtime_leaves_its_test_unchecked(project):
    kiln(project).write(
        "tests/test_it.py",
        """
        import subprocess, sys
        from kiln import faulty

        def python(code, **options):
            return subprocess.run([sys.executable, "-c", code], capture_output=True, **options)

        def test_own_environment(): assert python("import kiln", env={}).returncode == 0
        def test_expects_failure(): assert python("import kiln; 1 / 0", env={}).returncode == 1
        def test_no_extension(): assert python("1 / 0", env={}).returncode == 0
        def test_inherits(): assert python("import kiln; 1 / 0").returncode == 1
        def test_ldd(): subprocess.run(["ldd", faulty.__file__], check=True)
        """,
    )
    cell = suite(project, "--check=address", status=1)
    assert outcomes_of(cell) == {
        "test_own_environment": "unchecked",
        "test_expects_failure": "unchecked",
        "test_no_extension": "fail",
        "test_inherits": "pass",
        "test_ldd": "pass",
    }
    assert any("without the LD_PRELOAD" in caveat for caveat in cell["caveats"])
    assert not any("without the sanitizer" in caveat for caveat in cell["caveats"])


def test_code_that_went_round_the_compiler_wrapper_is_named(project):
    kiln(project).write("vendored.c", "int poke(char *block) { return block[10] = 1; }\n")
    project.write("tests/test_it.py", "def test_import(): import kiln\n")
    command = [shutil.which("cc"), "-fPIC", "-c", "vendored.c"]
    prelude = f"import os, subprocess; subprocess.check_call({command})\n"
    prelude += "os.environ['LDFLAGS'] = 'vendored.o'\n"
    edit(project.path / "setup.py", "from setuptools", f"{prelude}from setuptools")
    cell = suite(project, "--check=address")
    (caveat,) = (text for text in cell["caveats"] if "compiled without the sanitizer" in text)
    assert "vendored.c in boom." in caveat
    assert "boom.c " not in caveat
