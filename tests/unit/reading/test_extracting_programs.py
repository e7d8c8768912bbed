"""Programs as people give them: tools, unfenced text, displays, conda, and what cannot be run."""

import ast

import pytest

from crashmatrix.reading.report import NoCode, read_report

CRASH = "import ctypes\nctypes.string_at(0)\n"
TYPED = "import attrs\nx: 'list[x]' = attrs.field()\n"
CYTHON = "cdef int twice(int n):\n    return 2 * n\n"


def fence(code):
    return f"\n```\n{code.strip()}\n```\n"


def first(*parts):
    return read_report("".join(parts)).programs[0]


def commands(*parts):
    programs = read_report("".join(parts)).programs
    return [" ".join([p.table.console_script or "python", *p.table.run]) for p in programs]


@pytest.mark.parametrize(
    "command",
    [
        fence("mypy loop.py --strict"),
        fence("$ .venv/bin/mypy loop.py --strict\nSegmentation fault"),
        fence("$ uvx mypy loop.py --strict"),
        "I ran `mypy src/loop.py --strict` on it.",
        "- Command-line flags: mypy loop.py --strict",
    ],
)
def test_a_block_is_the_input_of_the_tool_that_the_report_is_about(command):
    reading = read_report(f"# mypy dies\n{fence(TYPED)}\n{command}\n")
    (program,) = reading.programs
    assert (program.table.console_script, program.table.run) == ("mypy", ("loop.py", "--strict"))
    assert (program.files, program.modules, program.line) == ({"loop.py": TYPED}, (), 4)
    assert (list(reading.claim.packages), reading.unusable) == (["mypy"], ())


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("It passes `mypy a.py`." + fence(CRASH), ["python a.py", "mypy a.py"]),
        ("Crash\n\n- Mypy version used: 1.9.0\n" + fence(TYPED), ["mypy repro.py"]),
        ("# black dies" + fence(TYPED) + fence("black -q ."), ["black -q repro.py"]),
        (
            "# pylint dies" + fence(TYPED) + fence("pylint --jobs=2 pkg"),
            ["pylint --jobs=2 repro.py"],
        ),
        (fence("$ black\nSegmentation fault"), ["black"]),
        ("# A black screen" + fence(CRASH), ["python repro.py"]),
        (
            fence(CRASH) + fence("$ coverage run a.py\nAborted"),
            ["coverage run a.py", "python a.py"],
        ),
        (fence(CYTHON) + fence("$ cython x.pyx\nAborted"), ["cython x.pyx", "python repro.py"]),
        (fence(CYTHON) + fence("cython x.pyx") + fence("import x"), ["python repro.py"]),
        (fence("$ pip install frob\n$ frob --all\nAborted"), ["frob --all"]),
        ("With frob 1.2:" + fence("frob-build -x"), ["frob-build -x"]),
        (
            "# grep and ffmpeg" + fence(CRASH) + fence("$ grep -r a\n$ ffmpeg -y"),
            ["python repro.py"],
        ),
    ],
)
def test_which_commands_are_offered(report, expected):
    assert commands(report) == expected


def test_a_tool_that_starts_another_needs_both():
    table = first(fence("DD_PROFILING=1 ddtrace-run uvicorn --help")).table
    assert (table.console_script, table.run) == ("ddtrace-run", ("uvicorn", "--help"))
    assert (table.dependencies, table.env) == (("ddtrace", "uvicorn"), {"DD_PROFILING": "1"})


@pytest.mark.parametrize(
    ("command", "modules"),
    [("uvicorn main:app", ("attrs",)), ("python -m mypy main.py", ("mypy",))],
)
def test_imports_are_needed_only_where_the_input_runs(command, modules):
    program = first(fence(TYPED), fence(f"$ {command}\nAborted"))
    assert (list(program.files), program.modules) == (["main.py"], modules)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("git clone https://example.invalid/a", "checkout"),
        ("pip install -e .", "builds from source"),
        ("pip install '.[test]'", "builds from source"),
        ("pip install --no-binary :all: a", "builds from source"),
        ("pip install -i https://example.invalid/simple a", "outside the package index"),
        ("pip install -r needs.txt", "lacks that file"),
        ("make install", "builds from source"),
        ("./configure --with-pydebug", "builds from source"),
        ("python setup.py develop", "builds from source"),
        ("docker run --rm image", "container"),
        ("pytest tests/", "tests that the report does not show"),
        ("bash go.sh", "shell script"),
        ("./server --port 1", "program that the report does not provide"),
        ("frob --all\nSegmentation fault", "program that the report does not provide"),
        ("python absent.py", "file that the report does not show"),
    ],
)
def test_a_command_that_cannot_be_run_is_recorded(command, reason):
    report = "Title\n" + fence(f"$ {command}")
    (statement,) = read_report(report + fence(f"# a.py\n{CRASH}")).unusable
    assert reason in statement.name
    assert (statement.value, statement.line) == (command.partition("\n")[0], 4)
    with pytest.raises(NoCode) as refusal:
        read_report(report)
    assert refusal.value.unusable == (statement,)


def test_a_missing_data_file_and_steps_in_prose_are_recorded():
    steps = "1. git clone https://example.invalid/a\n2. run `python a.py scan.h5 -o out.png`\n"
    assert [item.line for item in read_report(steps + fence(CRASH)).unusable] == [1, 2]


def test_harmless_commands_are_not_recorded():
    shown = """
$ cd /tmp && ls -l && uname -a
$ python3 -m venv env && . env/bin/activate
$ sudo apt install gdb make python3-dbg
$ python -V; pip list; make --version
$ pip install -U six
$ dmesg | tail
python[1]: segfault at 0
"""
    prose = "make sure that it runs with -X dev\n\npip install six fails on my machine, see `make`"
    reading = read_report(prose + fence(CRASH) + fence(shown))
    assert (reading.unusable, reading.programs[0].table.dependencies) == ((), ("six",))


def test_building_the_reports_own_extension_is_no_obstacle():
    report = fence(CYTHON) + fence("import fast") + fence("python setup.py build_ext --inplace")
    assert read_report(report).unusable == ()


@pytest.mark.parametrize(
    ("pasted", "code"),
    [
        (CRASH, CRASH),
        (CRASH.strip() + "Expected behavior", CRASH),
        (CRASH + "Fatal Python error: Aborted\nmain()\n", CRASH),
        (CRASH + "$ python x.py\nSegmentation fault", CRASH),
        ("import os\nand then\nos.abort()", "import os\n# and then\nos.abort()\n"),
        ("def f():\n    g = 1\n\n    print(g)\nf()", None),
        ('x = dict(\na=1,\n)\ny = """\nSome words\n"""\nprint(x, y)', None),
        ("def f[T](x: T):\n    pass\nf(1)", None),
        ("def f(n):\nif n:\nreturn 1\nelse:\nreturn 2\nf(1)", "def f(n):\n    if n:\n        return 1\n    else:\n        return 2\nf(1)\n"),  # noqa: E501
    ],
)  # fmt: skip
def test_code_is_cut_out_of_a_pasted_page(pasted, code):
    program = first(f"Skip to content\nIssues\nOS: Linux\nCode\n{pasted}\nActivity\nIt is bad\n")
    assert (list(program.files.values()), program.line) == ([code or f"{pasted}\n"], 5)


def test_code_outside_the_fence_that_holds_the_log_is_found():
    assert first(f"I ran\n{CRASH}and got", fence("Aborted")).files == {"repro.py": CRASH}


def test_pasted_cython_becomes_an_extension():
    reading = read_report("Code:\n#cython: cdivision=True\ncdef int f(int n):\nreturn nThen it\n")
    assert reading.programs[0].files == {
        "extension.pyx": "#cython: cdivision=True\ncdef int f(int n):\n    return n\n",
        "repro.py": "import extension\n",
    }
    assert (reading.programs[0].line, reading.unusable) == (2, ())


def test_indentation_that_could_be_otherwise_is_recorded():
    (statement,) = read_report(fence("import os\nfor n in (1, 2):\nprint(n)\nos.abort()")).unusable
    assert "indentation" in statement.name


@pytest.mark.parametrize("line", ["print 'a'", "f(1", "  x = 1", "x = \u201ca", "x = <path>"])
def test_code_that_no_python_parses_says_where(line):
    assert first(fence(f"import os\n{line}")).syntax_error.startswith("line 2 of the code: ")
    assert first("The tokenizer crashes.", fence(f"import os\n{line}")).syntax_error is None


@pytest.mark.parametrize(
    "line",
    [
        "type A = int",
        "class A[T]: pass",
        "x = t'{os}'",
        "lazy import sys",
        "x = f'{d['a']}'",
        "x = f'{\n1}'",
        "try: pass\nexcept OSError, KeyError: pass",
        "x = [*row for row in ()]",
        "x = " + "(" * 300 + ")" * 300,
    ],
)
def test_newer_syntax_is_not_called_broken(line):
    assert first(fence(f"import os\n{line}")).syntax_error is None


@pytest.mark.parametrize(
    ("code", "env", "display"),
    [
        ("import pygame", {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}, False),
        ("from PySide6.QtWidgets import QWidget", {"QT_QPA_PLATFORM": "offscreen"}, False),
        ("from matplotlib import pyplot", {"MPLBACKEND": "Agg"}, False),
        ("plt.plot([1])", {"MPLBACKEND": "Agg"}, False),
        ("$ QT_QPA_PLATFORM=xcb python -c 'import PyQt5'", {"QT_QPA_PLATFORM": "xcb"}, True),
        ("import tkinter as tk", {}, True),
        ("from gi.repository import Gtk", {}, True),
        ("from gi.repository import GLib  # not pygame", {}, False),
    ],
)
def test_a_program_with_windows_gets_a_dummy_driver_or_a_display(code, env, display):
    program = first(fence(code))
    assert (program.table.env, program.table.display) == (env, display)
    assert display or all(name in " ".join(program.mends) for name in env)


@pytest.mark.parametrize(
    ("said", "specs"),
    [
        ("We use opencv 4.5.2, from conda-forge.", ("opencv=4.5.2",)),
        ("Everything is from conda-forge.", ("opencv", "pytorch")),
        (fence("mamba create -n torch -c conda-forge python=3.9 opencv=4.5 mkl"), ("opencv=4.5",)),
        (fence("conda install 'other::pytorch==2.1=cpu' 'opencv[url=x]'"), ("pytorch=2.1",)),
        (fence("dependencies:\n  - opencv>=4\n  - pip:\n    - torch"), ("opencv",)),
        (fence("opencv 4.5.2 py39_0 conda-forge\ntorch 2.1.0 pypi_0 pypi"), ("opencv=4.5.2",)),
        ("Python 3.9.7 | packaged by conda-forge | in /opt/miniconda3/lib", ()),
        ("It is the same with opencv from PyPI or from conda.", ()),
    ],
)
def test_packages_come_from_conda_only_where_the_report_says_so(said, specs):
    program = first(said, fence("import cv2, torch"))
    assert (program.table.conda, len(program.conda_modules)) == (specs, len(specs))


def test_every_exact_build_of_a_conda_command_is_installed_but_not_those_of_an_export():
    command = "conda create -n x python=3.9.15 opencv=4.5.2=py39_1 \\\n  'x264=1!161=h7f_1'"
    program = first(fence(command), fence("import cv2"))
    assert program.table.conda == ("opencv=4.5.2=py39_1", "x264=1!161=h7f_1")
    export = "dependencies:\n  - opencv=4.5.2=osx_1\n  - libcxx=16.0=osx_0"
    assert first(fence(export), fence("import cv2")).table.conda == ("opencv=4.5.2",)


SPIN = "def spin():\n    while True:\n        pass\n"


@pytest.mark.parametrize(
    ("code", "is_endless"),
    [
        ("while True:\n    print()", True),
        ("for n in range(10**9):\n    print()", True),
        (SPIN + "def main():\n    spin()\nmain()", True),
        (SPIN + "Thread(target=spin).start()", True),
        (SPIN + "Thread(target=spin, daemon=True).start()", False),
        (SPIN + "print()", False),
        ("while True:\n    raise OSError()", False),
        ("while True:\n    sys.exit()", False),
        (f"# helper.py\n{SPIN}\n# main.py\nimport helper\nhelper.spin()", True),
        (f"# helper.py\n{SPIN}\n# main.py\nimport helper\nprint()", False),
        ("# other.py\nprint()\n# unused.py\nwhile True:\n    print()", False),
    ],
)
def test_a_loop_is_endless_only_where_it_runs(code, is_endless):
    assert first(fence(code)).is_endless == is_endless


def test_a_huge_literal_is_read():
    """A search that is quadratic in the length of a word would take many minutes."""
    code = f"import os\nfor n in range(0x{'f' * 200_000}):\n    os.abort()\n"
    assert first(fence(code)).files == {"repro.py": code}


def test_the_work_on_uncalled_functions_grows_linearly(monkeypatch):
    def visits(count):
        visited = []
        children = ast.iter_child_nodes
        with monkeypatch.context() as patch:
            patch.setattr(ast, "iter_child_nodes", lambda n: visited.append(n) or children(n))
            first(fence("".join(f"def f{n}():\n    print({n})\n" for n in range(count))))
        return len(visited)

    assert visits(180) < 2.2 * visits(90)
    assert visits(990) < 12 * visits(90)
