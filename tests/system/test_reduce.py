"""`crashmatrix reduce`, on real crashes."""

import json
import re
import signal

import pytest

from support import ROOT

BUG = ROOT / "repros" / "exit-bytesio-view" / "repro.py"
UNRELATED = """
def total_{n}(prices):
    total = 0
    for position, price in enumerate(prices):
        if position % 2:
            total += price * {n}
    return total


print("total", total_{n}([3, 5, 8]))
"""


def unrelated(numbers):
    return "".join(UNRELATED.format(n=n) for n in numbers)


def test_a_bug_buried_in_200_lines_comes_to_under_15(project):
    setup, _, call = BUG.read_text().rpartition("\nprint")
    source = f"{unrelated(range(10))}{setup}{unrelated(range(10, 20))}print{call}"
    original = project.write("buried.py", source.encode())
    versions = ("--python", "3.11.2", "--python", "3.12.1")
    told = ""
    with project.start("reduce", "buried.py", *versions, "--json") as process:
        for line in process.stderr:
            told += line
            # The last few bytes would take most of the time.
            if re.search(r"down to (\d|1[0-4]) lines", line):
                process.send_signal(signal.SIGINT)
                break
        reduced = json.loads(process.communicate()[0])
    assert (process.returncode, reduced["ended"]) in ((0, "finished"), (130, "interrupted"))
    assert "using buried/default@3.12.1" in told
    assert original.read_text() == source
    assert reduced["before"]["lines"] > 200
    assert len((project.path / "buried.reduced.py").read_text().splitlines()) < 15
    again = project.cell("buried.reduced.py", "--python", "3.12.1")
    assert again["signature"] == reduced["signature"] == reduced["cells"][0]["signature"]
    assert "bytesiobuf_releasebuffer" in again["signature"]


def test_another_crash_is_not_taken_for_it(project):
    """Each line after the import would crash, and the last in another place."""
    project.write("bug/repro.toml", "")
    project.write("bug/repro.py", "import sites\nsites.first()\nsites.second()\n")
    project.write(
        "bug/sites.py",
        "import ctypes, faulthandler\nsecond = faulthandler._sigsegv\n"
        "def first(): ctypes.string_at(8)\n",
    )
    reduced = project.json("reduce", "bug", "--python", "3.12", status=0)
    assert reduced["source"] == "import sites\nsites.first()\n"
    assert project.cell("bug.reduced", "--python", "3.12")["signature"] == reduced["signature"]


@pytest.mark.parametrize(
    ("failure", "flags", "outcome"),
    [
        ("if os.urandom(1)[0] < 150: os.abort()", ["--repeat", "30"], "abort"),
        ("os.read(os.pipe()[0], 1)", ["--timeout", "2"], "timeout"),
    ],
)
def test_flaky_crashes_and_hangs_are_reduced(project, failure, flags, outcome):
    project.write("helper.py", f"import os\ndef f():\n    {failure}\n")
    project.write("a.py", "import helper\nhelper.f()\nprint(1)\n")
    reduced = project.json("reduce", "a.py", "--python", "3.12", *flags, status=0)
    assert reduced["source"] == "import helper\nhelper.f()\n"
    assert reduced["cells"][1]["outcome"] == outcome


def test_ctrl_c_keeps_the_best_so_far_and_the_scripts_block(project):
    block = b'# /// script\r\n# [tool.crashmatrix.cases.x]\r\n# run = ["a b.py"]\r\n# ///\r\n'
    source = f"{unrelated(range(50))}raise KeyError(7)\npass\n".replace("\n", "\r\n").encode()
    project.write("a b.py", b"\xef\xbb\xbf" + block + source)
    with project.start("reduce", "a b.py", "--python", "3.12", "-o", "é.py", "--json") as process:
        next(line for line in process.stderr if "down to" in line)
        process.send_signal(signal.SIGINT)
        reduced = json.loads(process.stdout.read())
    assert (process.returncode, reduced["ended"], reduced["verified"]) == (130, "interrupted", True)
    assert reduced["after"]["bytes"] < reduced["before"]["bytes"]
    assert (project.path / "é.py").read_bytes().startswith(block.replace(b"a b", "é".encode()))


def test_a_spent_budget_is_said(project):
    project.write("a.py", f"{unrelated(range(5))}raise KeyError(7)\n")
    done = project.crashmatrix("reduce", "a.py", "--python", "3.12", "--budget", "1e-9", status=0)
    assert "the time budget ran out" in done.stdout


@pytest.mark.parametrize(
    ("flags", "status", "told"),
    [
        ([], 2, "no cell fails"),
        (["-o", "a.py"], 2, "exists already"),
        (["-o", "a.py/b.py"], 2, "cannot write"),
        (["--no-backtrace"], 2, "needs backtraces"),
        (["--python-arg=-Zz", "--file", "b.py"], 2, "it has no file b.py"),
        (["--with", "pytest<0"], 3, "no cell ran"),
    ],
)
def test_refusals_write_nothing(project, flags, status, told):
    script = project.write("a.py", "pass\n")
    done = project.crashmatrix("reduce", "a.py", "--python", "3.12", *flags, status=status)
    assert told in done.stderr
    assert list(project.path.iterdir()) == [script]
    assert script.read_text() == "pass\n"


def test_imports_go_first_with_the_lines_that_use_them(project):
    project.write("app/repro.toml", "")
    project.write("app/theme.py", "import os\nos.environ['DARK'] = '1'\nNAME = 'dark'\n")
    project.write(
        "app/repro.py",
        """
        import csv, json, os, theme
        from fractions import Fraction
        def report():
            half = Fraction(1, 2)
            print(json.dumps([str(half), theme.NAME, csv.QUOTE_ALL]))
            if "DARK" in os.environ:
                os.abort()
        report()
        """,
    )
    with project.start("reduce", "app", "--python", "3.12", "--json") as process:
        told = next(line for line in process.stderr if "without importing" in line)
        process.terminate()
        reduced = json.loads(process.communicate()[0])
    assert told.strip().endswith("csv, json, fractions")
    assert reduced["removed_imports"] == ["csv", "json", "fractions"]
    assert reduced["verified"]
