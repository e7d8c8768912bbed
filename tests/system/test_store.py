"""Nothing is lost by the lean store, and a run fits into a small one."""

import json
import os
import re
import shutil
import subprocess

import pytest

from crashmatrix.store.lean.shared_files import slim

from support.mirror import Mirror

ONE = ("--python", "3.11.2")
CRASH = "import ctypes\ndef read(): ctypes.string_at(0)\nread()\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CRASHMATRIX_CACHE_DIR", str(folder := tmp_path / ".cache"))
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("python", ["3.7", "3.9", "3.11.2", "3.14t", "3.15"])
def test_the_standard_library_finds_its_libraries_and_their_data(project, python):
    project.write(
        "a.py",
        """
        import curses, glob, importlib, os, ssl, subprocess, sys, sysconfig, tkinter, venv
        for path in glob.glob(sysconfig.get_config_var("DESTSHARED") + "/*.so"):
            print(importlib.import_module(os.path.basename(path).partition(".")[0]).__name__)
        import test.support
        curses.setupterm("xterm")
        assert tkinter.Tcl().eval("clock format 0 -format %Y -gmt 1") == "1970"
        assert ssl.create_default_context().get_ca_certs()
        if sys.version_info >= (3, 9):
            import zoneinfo
            zoneinfo.ZoneInfo("Europe/Oslo")
        assert os.path.exists(sysconfig.get_config_var("INCLUDEPY") + "/Python.h")
        assert os.path.exists(sys.prefix + "/include/openssl/ssl.h")
        venv.create("env")
        subprocess.run(["env/bin/python", "-c", "import sqlite3"], check=True)
        # With no name and no PATH to go by, it has only the prefix that is written into it.
        os.execve(sys.executable, ["other", "-c", "import json, _ssl"], {})
        """,
    )
    cell = project.cell("a.py", "--python", python, "--python-arg=-u")
    assert cell["outcome"] == "pass", cell["stderr"]
    assert {"_ctypes", "_lzma", "_sqlite3", "readline"} <= set(cell["stdout"].split())


def test_compressed_debug_information_reads_the_same(project):
    functions = (f"int function_{n}(int x) {{ return x + {n}; }}\n" for n in range(500))
    project.write("p/a.c", "".join(functions) + "int main(void) { return function_7(0); }")
    subprocess.run(["cc", "-g", "a.c"], cwd=project.path / "p", check=True)
    program = project.path / "p/a.out"

    def lines():
        return subprocess.check_output(["readelf", "--debug-dump=decodedline,info", program])

    before, size = lines(), program.stat().st_size
    slim(project.path, program.parent)
    assert lines() == before
    assert program.stat().st_blocks * 512 < program.stat().st_size == size
    assert subprocess.call([program]) == 7


@pytest.mark.parametrize(("flag", "env"), [("-O", {}), ("-OO", {}), ("-B", {"PYTHONOPTIMIZE": 1})])
def test_nothing_is_compiled_again_under_optimisation(project, flag, env):
    project.write(
        "a.py",
        """
        import decimal, json, os, six, sys
        cached = [getattr(module, "__cached__", None) for module in sys.modules.values()]
        print([path for path in cached if path and not os.path.exists(path)])
        """,
    )
    options = (f"--env={name}={value}" for name, value in env.items())
    cell = project.cell("a.py", *ONE, "--with=six", f"--python-arg={flag}", *options)
    assert cell["stdout"] == "[]\n"


@pytest.mark.parametrize("name", ["'libpython3.11.so.1.0'", "'lib' + 'python3.11.so.1.0'"])
def test_libpython_is_there_for_a_program_that_wants_it(project, name):
    project.write("a.py", f"import ctypes, sys; ctypes.CDLL(sys.prefix + '/lib/' + {name})")
    assert project.cell("a.py", *ONE)["outcome"] == "pass"


@pytest.mark.parametrize("python", ["3.7", "3.11.2", "3.13", "3.14t", "3.15"])
def test_one_run_gives_both_stacks(project, python):
    project.write("a.py", f"open({str(project.path / 'runs')!r}, 'a').write('x')\n{CRASH}")
    cell = project.cell("a.py", "--python", python)
    assert [(f["function"], f["line"]) for f in cell["python_stack"][1:]] == [
        ("read", 3),
        ("<module>", 4),
    ]
    assert (cell["signal"], cell["stderr"]) == ("SIGSEGV", "")
    if os.uname().machine == "x86_64":
        assert (project.path / "runs").read_text() == "x"


def test_lines_survive_offline_and_remembered_names_equal_fresh_ones(project, cache):
    project.write("a.py", "")
    project.cell("a.py", *ONE, status=0)
    project.write("b.py", CRASH)
    fresh, remembered = (project.cell("b.py", *ONE, "--offline")["frames"] for _ in range(2))
    assert fresh == remembered
    assert any(frame.get("file") == "_ctypes.c" and frame["line"] for frame in fresh)
    assert any(frame.get("file") == "ceval.c" and frame["line"] for frame in fresh)
    for names in (places := list(cache.glob("store/places/*/*"))):
        os.truncate(names, 10)
    assert places
    assert project.cell("b.py", *ONE, "--offline")["frames"] == fresh
    assert project.json("cache", "size")["kinds"]["interpreters"] < 100e6


def test_a_run_larger_than_the_cap_finishes(project, cache):
    project.write("a.py", "import ssl, sqlite3, curses; curses.setupterm('xterm')")
    pythons = [f"--python=3.12.{patch}" for patch in range(3)]
    env = {"CRASHMATRIX_CACHE_MAX": "180M"}
    done = project.crashmatrix("run", "a.py", *pythons, "-j1", "--json", env=env, status=0)
    assert [cell["outcome"] for cell in json.loads(done.stdout)["cells"]] == ["pass"] * 3
    assert "the cache is at its cap of 180 MB" in done.stderr
    assert project.json("cache", "size")["bytes"] < 181e6
    assert "installing" not in project.crashmatrix("run", "a.py", pythons[-1], env=env).stderr


@pytest.fixture
def small_python(monkeypatch):
    with Mirror() as mirror:
        for name, value in mirror.serve_packages(own_modules=("encodings", "json")).items():
            monkeypatch.setenv(name, value)
        yield


def test_verify_finds_a_changed_byte(project, small_python, cache):
    project.write("a.py", "import json; print(json.dumps(1))")
    project.cell("a.py", *ONE, status=0)
    assert project.json("cache", "verify", status=0)["damaged"] == []
    (module,) = cache.glob("store/interpreters/*/lib/python3.11/json/encoder.py")
    content, made = module.read_bytes(), module.stat().st_mtime
    module.write_bytes(content.replace(b"JSON", b"YAML"))
    os.utime(module, (made, made))
    assert re.match(
        r"interpreters/\w+ was damaged", project.crashmatrix("cache", "verify", status=1).stdout
    )
    assert project.cell("a.py", *ONE, status=0)["stdout"] == "1\n"
    assert module.read_bytes() == content
