"""`crashmatrix shell`, with commands piped in and on a real terminal."""

import json
import os
import re
import select
import subprocess
import termios
import time
from pathlib import Path

import pytest

from crashmatrix.runtimes.container.daemon import OWNER_LABEL

from support import ROOT

FRAME_GETBACK = ROOT / "repros" / "frame-getback"
CRASH = "import ctypes, os\nprint('seen', os.environ['WORD'], flush=True)\nctypes.string_at(8)\n"


@pytest.fixture(params=["host", "container"])
def place(request):
    if request.param == "host":
        return []
    request.getfixturevalue("engine")
    return ["--container"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(word):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in path.read_bytes():
                return True
        except OSError:
            continue
    return False


def test_piped_commands_run_in_the_cell(project, place):
    commands = """
        ls; echo "$WORD/$SECRET"; python -V; echo aside >&2
        python repro.py frame-new; echo "status $?"; exit 7
    """
    done = project.crashmatrix(
        *("shell", FRAME_GETBACK, "--case", "frame-new", "--python", "3.11.1", *place),
        *("--env", "WORD=two words"),
        env={"SECRET": "mine"},
        input=commands,
        status=7,
    )
    lines = done.stdout.splitlines()
    assert {"two words/", "Python 3.11.1", "status 139"} <= set(lines)
    assert any(line.startswith("hook.cpython-311-") for line in lines)
    assert "To run the case: python repro.py frame-new" in done.stderr
    assert "aside" in done.stderr


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (["--python", "latest", "--build", "debug"], "True"),
        (["--python", "3.12", "--arch", "arm64"], "False aarch64"),
    ],
)
def test_python_is_the_cells_own(project, place, environment, expected):
    project.write("a.py", "import os, sys\nprint('d' in sys.abiflags, os.uname()[4])")
    done = project.crashmatrix("shell", "a.py", *environment, *place, input="python a.py", status=0)
    assert done.stdout.startswith(expected)


def test_an_emulated_python_starts_programs_by_name_with_their_arguments_whole(project, place):
    project.write(
        "a.py",
        """
        import subprocess
        subprocess.run(["python3.12", "-c", "import sys; print(sys.argv[1:])", "x"])
        subprocess.run(["echo", "one", "two"])
        """,
    )
    arm64 = ("--python", "3.12", "--arch", "arm64", *place)
    done = project.crashmatrix("shell", "a.py", *arm64, input="python a.py", status=0)
    assert done.stdout == "['x']\none two\n"


def test_gdb_stops_at_the_crash(project, place):
    project.write("crash.py", CRASH)
    done = project.crashmatrix(
        *("shell", "crash.py", "--python", "3.12", "--gdb", "--env", "WORD=it's $HOME", *place),
        input="run\nbacktrace 4\npy-bt\n",
        status=0,
    )
    assert "seen it's $HOME" in done.stdout
    assert "SIGSEGV" in done.stdout
    assert "string_at" in done.stdout
    assert re.search(r'crash.py", line \d+ in <module>', done.stdout)


def test_a_terminal_has_its_size_and_ctrl_c_and_is_restored(project, place):
    project.write("a.py", "pass\n")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (31, 97))
    modes, screen = termios.tcgetattr(theirs), bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    def enter(keys, answer):
        screen.clear()
        os.write(ours, keys)
        wait_for(lambda: shows(answer))

    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with project.start("shell", "a.py", "--python", "3.12", *place, **streams) as process:
        try:
            enter(b"", b"(crashmatrix) $ ")
            enter(b"python -c 'import os; print(*os.get_terminal_size())'\n", b"97 31")
            enter(b"python -c 'import time; print(6 * 7); time.sleep(600)'\n", b"42\r")
            enter(b"\x03", b"(crashmatrix) $ ")
            os.write(ours, b"exit 5\n")
            wait_for(lambda: shows(b"never") or process.poll() is not None)
        finally:
            process.kill()
    assert process.returncode == 5
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_the_command(project, place, killed, request):
    project.write("a.py", "pass\n")
    marker = f"marker-{os.urandom(8).hex()}"
    sleeper = (
        f"import os, time; os.setsid(); print(os.getcwd(), flush=True); time.sleep(600) # {marker}"
    )
    arguments = ("shell", "a.py", "--python", "3.12", *place)
    with project.start(*arguments, stdin=subprocess.PIPE) as process:
        process.stdin.write(f"python -c {json.dumps(sleeper)} &\n")
        process.stdin.flush()
        folder = Path(process.stdout.readline().strip())
        assert is_running(marker)
        if killed:
            process.kill()
    wait_for(lambda: not is_running(marker) and not folder.exists())
    if place:
        engine = request.getfixturevalue("engine")

        def owners():
            found = engine.containers(all=True, filters={"label": OWNER_LABEL})
            return [entry["Labels"][OWNER_LABEL].rpartition("/")[2] for entry in found]

        wait_for(lambda: str(process.pid) not in owners())


def test_several_cells_are_listed_with_the_options_that_choose(project):
    versions = ("--python", "3.11.1", "--python", "3.11.2")
    done = project.crashmatrix("shell", FRAME_GETBACK, *versions, status=2)
    assert "--case, --python" in done.stderr
    assert "frame-getback/frame-new@3.11.2" in done.stderr


def test_a_cell_that_cannot_run_says_why(project):
    project.write("a.py", '# /// script\n# requires-python = ">=3.13"\n# ///\n')
    done = project.crashmatrix("shell", "a.py", "--python", "3.12", status=3)
    assert "unsupported: requires Python >=3.13" in done.stderr
