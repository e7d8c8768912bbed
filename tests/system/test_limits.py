"""A cell that passes a limit is ended. Each program here is small, and stops by itself."""

import json
import os
import re
import uuid
from pathlib import Path

import pytest

from support import SLOWDOWN
from support.project import NO_NAMESPACES, Project, in_namespace, processes_holding
from support.trees import kiln

PYTHON = ("--python", "3.12", "--timeout", 60 * SLOWDOWN)
LIMITS = (
    *("--memory-limit", "150M", "--process-limit", 30),
    *("--disk-limit", "250M", "--output-limit", "20M"),
)
MARK = uuid.uuid4().hex
START = f"""
import mmap, os, subprocess, sys, threading, time
MARK, MB, PAUSE = {MARK!r}, b"x" * 10**6, {SLOWDOWN}
def write(path, megabytes):
    with open(path, "wb") as file:
        for _ in range(megabytes):
            file.write(MB)
        time.sleep(PAUSE)
def in_children(count, work):
    for _ in range(count):
        if os.fork() == 0:
            work()
            time.sleep(PAUSE)
            os._exit(0)
    for _ in range(count):
        os.wait()
"""
MEMORY = ("out-of-memory", "it went over the memory limit of 150 MB; --memory-limit raises that")
PROCESSES = (
    "over-limit",
    "it went over the limit of 30 processes and threads; --process-limit raises that",
)
DISK = ("over-limit", "it went over the disk limit of 50 MB; --disk-limit raises that")
OUTPUT = ("over-limit", "it went over the output limit of 20 MB; --output-limit raises that")
PASS = ("pass", "")
PROGRAMS = {
    "allocates": ("held = [MB + b'.' for _ in range(600)]", MEMORY),
    "allocates_at_once": ("held = MB * 600", MEMORY),
    "children_together": ("in_children(5, lambda: globals().update(held=MB * 50))", MEMORY),
    "ignores_its_child": ("in_children(1, lambda: globals().update(held=MB * 600))", MEMORY),
    "fills_shm": ("write(f'/dev/shm/{MARK}', 300)", MEMORY),
    "fills_a_memfd": ("import ctypes; write(ctypes.CDLL(None).memfd_create(b'm', 0), 300)", MEMORY),
    "shared_mapping": ("m = mmap.mmap(-1, 3 * 10**8); [m.write(MB) for _ in range(300)]", MEMORY),
    "forks": ("held = open(MARK, 'w'); in_children(60, int)", PROCESSES),
    "threads": (
        "[threading.Thread(target=time.sleep, args=[PAUSE]).start() for _ in range(60)]",
        PROCESSES,
    ),
    "prints": ("[print(MB.decode()) for _ in range(30)]", OUTPUT),
    "below": ("held = MB * 100; print('x' * 10**6); time.sleep(0.2)", PASS),
    "shares_with_forks": ("held = MB * 90; in_children(8, int)", PASS),
    "spawns": ("held = MB * 100; [subprocess.run('true') for _ in range(300 // PAUSE)]", PASS),
    "forks_alike": ("os.fork(); held = MB * 100; time.sleep(PAUSE)", MEMORY),
    "reserves": ("m = mmap.mmap(-1, 10**9, mmap.MAP_PRIVATE); time.sleep(0.2)", PASS),
    "crashes_below": ("held = MB * 100; import ctypes; ctypes.string_at(0)", ("segfault", "")),
}


@pytest.fixture(params=["host", "host-without-namespaces", "glibc"])
def place(request, project):
    """A project, and the options that put its cells in this place."""
    if request.param == "glibc":
        request.getfixturevalue("engine")
        return project, (*PYTHON, "--container")
    is_usual = request.param == "host"
    return project if is_usual else in_namespace(project, NO_NAMESPACES), PYTHON


def endings(cells):
    return {cell["repro"]: (cell["outcome"], cell["message"]) for cell in cells}


def test_each_limit_ends_what_passes_it_and_nothing_below_it(place):
    project, options = place
    for name, (code, _) in PROGRAMS.items():
        project.write(f"repros/{name}.py", START + code)
    # One at a time, since without namespaces all cells write to the same /dev/shm.
    cells = project.cells(*options, *LIMITS, "-j1", status=1)
    assert endings(cells) == {name: ending for name, (_, ending) in PROGRAMS.items()}
    assert " ".join(map(str, LIMITS)) in cells[0]["rerun"]
    assert not processes_holding(MARK)
    assert not os.path.exists(f"/dev/shm/{MARK}")


def test_the_limit_on_the_scratch_folder(place):
    project, options = place
    programs = {
        "one_file": ("write('big', 80)", DISK),
        "and_exits": ("[open(f'f{n}', 'wb').write(MB) for n in range(80)]", DISK),
        "deleted": ("import tempfile; f = tempfile.TemporaryFile(); write(f.fileno(), 80)", DISK),
        "sparse": ("open('holes', 'wb').truncate(10**9); time.sleep(0.2)", PASS),
        "overwrites": ("PAUSE = 0; [write('same', 20) for _ in range(8)]", PASS),
    }
    for name, (code, _) in programs.items():
        project.write(f"repros/{name}.py", START + code)
    cells = project.cells(*options, "--disk-limit", "50M")
    assert endings(cells) == {name: ending for name, (_, ending) in programs.items()}


def test_an_untraced_program_is_limited_too(project):
    header = "# /// script\n# [tool.crashmatrix]\n# trace = false\n# ///\n"
    for name in ("allocates", "forks"):
        project.write(f"repros/{name}.py", header + START + PROGRAMS[name][0])
    assert endings(project.cells(*PYTHON, *LIMITS)) == {"allocates": MEMORY, "forks": PROCESSES}


def test_a_control_group_catches_memory_that_no_process_shows(project):
    project.write("a.py", "print(open('/proc/self/cgroup').read())")
    groups = re.findall(r"crashmatrix-\d+", project.cell("a.py", *PYTHON)["stdout"])
    if not (groups or os.environ.get("CRASHMATRIX_REQUIRE_CGROUP")):
        pytest.skip("this user may make no control group")
    assert not list(Path("/sys/fs/cgroup").rglob(groups[0]))
    project.write(
        "a.py",
        """
        import ctypes, os, socket
        sender, receiver = socket.socketpair()
        for _ in range(16):
            with open(ctypes.CDLL(None).memfd_create(b"m", 0), "wb", 0) as file:
                file.write(b"x" * 40 * 10**6)
                socket.send_fds(sender, [b"."], [file.fileno()])
        """,
    )
    assert endings(project.cells("a.py", *PYTHON, *LIMITS)) == {"a": MEMORY}


def test_a_childs_crash_before_the_limit_is_told(project):
    crash = "subprocess.run([sys.executable, '-c', 'import os; os.abort()'])\n"
    project.write("a.py", START + crash + PROGRAMS["allocates"][0])
    cell = project.cell("a.py", *PYTHON, *LIMITS)
    assert (cell["outcome"], cell["frames"]) == ("out-of-memory", [])
    assert cell["caveats"] == ["before that, a child process died of SIGABRT"]


def test_a_sanitizer_works_below_the_limit(project):
    project.write("a.py", "import time; held = b'x' * 10**7; time.sleep(0.3)")
    cell = project.cell("a.py", *PYTHON, "--check", "address", "--memory-limit", "400M")
    assert cell["outcome"] == "pass"


def test_a_limit_is_not_the_bug_and_not_a_fix(project):
    code = "import sys\nif sys.version_info.micro > 1:\n    held = b'x' * 6 * 10**8\nelse:\n"
    project.write("a.py", f"{code}    import ctypes; ctypes.string_at(0)\n")
    options = ("--python", ">=3.12.1,<=3.12.2", "--memory-limit", "150M")
    found = project.json("bisect", "a.py", *options)
    assert not [boundary for boundary in found["boundaries"] if boundary["is_fix"]]
    options = ("--python", "3.12.2", "--memory-limit", "150M")
    done = project.crashmatrix("triage", "a.py", *options, status=3)
    assert done.stdout.startswith("**No answer**")
    assert "--memory-limit raises that" in done.stdout
    assert "--memory-limit raises that" in project.crashmatrix("reduce", "a.py", *options).stderr


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
def test_a_suite_names_the_test_at_the_limit_and_runs_the_rest(tmp_path, workers):
    project = kiln(Project(tmp_path))
    project.write(
        "tests/test_a.py",
        """
        import time
        def test_allocates(): held = [b"x" * 10**6 + bytes([n % 256]) for n in range(900)]
        def test_waits(): time.sleep(1)
        def test_writes_and_ends(tmp_path): (tmp_path / "big").write_bytes(b"x" * 8 * 10**7)
        def test_waits_too(): time.sleep(0.5)
        def test_prints():
            for _ in range(60):
                print("x" * 10**6)
            time.sleep(2)
        def test_last(): pass
        """,
    )
    limits = ("--memory-limit", "400M", "--output-limit", "30M", "--disk-limit", "70M")
    limits += ("--with", "pytest-xdist")
    done = project.crashmatrix("test", *PYTHON, *limits, "--json", "--", *workers, status=1)
    (cell,) = json.loads(done.stdout)["cells"]
    failures = {
        test["id"].rpartition(":")[2]: test["outcome"] for test in cell["tests"]["failures"]
    }
    assert failures == {
        "test_allocates": "out-of-memory",
        "test_writes_and_ends": "over-limit",
        "test_prints": "over-limit",
    }
    assert cell["tests"]["counts"]["pass"] == 3


def test_no_test_is_blamed_for_what_all_have_used_together(tmp_path):
    project = kiln(Project(tmp_path))
    project.write(
        "tests/test_a.py",
        """
        import pytest, time
        held = []
        @pytest.mark.parametrize("number", range(20))
        def test_keeps(number):
            held.append(b"x" * 4 * 10**7 + bytes([number]))
            time.sleep(0.1)
        """,
    )
    (cell,) = project.json("test", *PYTHON, "--memory-limit", "300M", status=1)["cells"]
    assert [(test["id"], test["outcome"]) for test in cell["tests"]["failures"]] == [
        ("(session)", "out-of-memory")
    ]
    assert "went over a limit together" in " ".join(cell["caveats"])


@pytest.mark.parametrize("size", ["lots", "-1G", "0", "4"])
def test_a_size_that_is_none(project, size):
    project.write("a.py", "")
    done = project.crashmatrix("run", "a.py", f"--memory-limit={size}", status=2)
    assert "--memory-limit: give a size such as 500M or 4G" in done.stderr
