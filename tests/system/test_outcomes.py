"""Every way to end must read the same on the host, emulated and in containers."""

import json
import os
import shutil
import uuid

import pytest

from support import DATA, ROOT, SLOWDOWN
from support.project import Project, processes_holding

PLACES = {
    "host": "--python 3.12",
    "emulated": "--python 3.12 --arch arm64",
    "glibc": "--python 3.12 --container",
    "musl": "--python 3.11.2 --libc musl --build debug --container --provider source",
    "arm64-container": "--python 3.12 --arch arm64 --container",
}
# Outcome, signal, exit code and message.
ENDINGS = {
    "exit_139": ("fail", None, 139, "exit status 139"),
    "exception": ("fail", None, 1, "KeyError: 'missing'"),
    "says_segfault": ("pass", None, 0, ""),
    "null_read": ("segfault", "SIGSEGV", None, ""),
    "null_read_at_exit": ("segfault", "SIGSEGV", None, ""),
    "null_read_in_thread": ("segfault", "SIGSEGV", None, ""),
    "null_call": ("segfault", "SIGSEGV", None, ""),
    "null_strlen": ("segfault", "SIGSEGV", None, ""),
    "with_faulthandler": ("segfault", "SIGSEGV", None, ""),
    "overflow": ("segfault", "SIGSEGV", None, "stack overflow"),
    "wide_overflow": ("segfault", "SIGSEGV", None, "stack overflow"),
    "overrun": ("segfault", "SIGSEGV", None, ""),
    "failed_assert": ("assert", "SIGABRT", None, "answer == 42 && (answer > 0)"),
    "assert_into_a_file": ("assert", "SIGABRT", None, "answer == 42 && (answer > 0)"),
    "os_abort": ("abort", "SIGABRT", None, ""),
    "fatal_error": ("abort", "SIGABRT", None, "fatal_error: the sky fell"),
    "kills_its_group": ("signal", "SIGKILL", None, ""),
    "makes_a_session": ("pass", None, 0, ""),
    "makes_a_group": ("pass", None, 0, ""),
    "never_ends": ("timeout", None, None, None),
    "child_holds_output": ("pass", None, 0, ""),
    "forked_child_crashes": ("segfault", "SIGSEGV", 0, ""),
    "spawned_child_asserts": ("assert", "SIGABRT", 0, "answer == 42 && (answer > 0)"),
    "starts_other_programs": ("pass", None, 0, ""),
    "one_gigabyte": ("fail", None, 3, "last"),
    "not_utf8": ("pass", None, 0, ""),
    "surroundings": ("pass", None, 0, ""),
}
SIGNATURES = {
    "null_read": "segfault: read_through < null_read",
    "with_faulthandler": "segfault: read_through < null_read",
    "forked_child_crashes": "segfault: read_through < null_read",
    "null_read_at_exit": "segfault: read_through < read_null_at_exit",
    "null_read_in_thread": "segfault: read_through < read_null_in_thread",
    "null_call": "segfault: null_call",
    "null_strlen": "segfault: null_strlen",
    "overflow": "segfault: stack overflow in ping, pong",
    "failed_assert": "assert: answer == 42 && (answer > 0)",
    "os_abort": "abort: os_abort",
    "fatal_error": "abort: the sky fell",
}
MEGABYTES = 1024 // SLOWDOWN
MARK = uuid.uuid4().hex
PLANTED = {"PYTHONSTARTUP": "x", "PYTHONHASHSEED": "1", "OMP_NUM_THREADS": "7", "LD_BIND_NOW": "1"}


@pytest.fixture(scope="module", params=PLACES)
def place(request):
    if "--container" in PLACES[request.param]:
        request.getfixturevalue("engine")
    return request.param


@pytest.fixture(scope="module")
def cells(place, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp(place))
    shutil.copytree(DATA / "outcomes", project.path / "endings")
    config = f'env.MARK = "{MARK}"\ntimeout = {30 * SLOWDOWN}\n'
    config += f'env.MEGABYTES = "{MEGABYTES}"\n'
    config += '[[native]]\nname = "faults"\nsources = ["faults.c"]\n'
    for name in ENDINGS:
        config += f'[cases.{name}]\nrun = ["programs.py", "{name}"]\n'
        if name == "never_ends":
            config += f"timeout = {0.6 if 'arm64' in PLACES[place] else 2 * SLOWDOWN}\n"
    project.write("endings/repro.toml", config)
    env = PLANTED | {"CRASHMATRIX_PROVIDERS": "source" if place == "musl" else "conda-forge"}
    found = project.cells("endings", *PLACES[place].split(), env=env, status=1)
    return {cell["case"]: cell for cell in found}


@pytest.mark.parametrize("name", ENDINGS)
def test_outcome(cells, name):
    cell = cells[name]
    outcome, signal, exit_code, message = ENDINGS[name]
    assert (cell["outcome"], cell["signal"], cell["exit_code"]) == (outcome, signal, exit_code), (
        cell
    )
    assert message in (None, cell["message"])
    assert cell["child"] == (name in ("forked_child_crashes", "spawned_child_asserts"))
    assert "qemu" not in cell["stderr"]


@pytest.mark.parametrize(
    "call",
    [
        *("os.setsid()", "os.setpgrp()", "os.kill(os.getppid(), 19)", "os.kill(os.getppid(), 9)"),
        "assert sorted(os.listdir('/proc/self/fd')) == ['0', '1', '2', '3']",
    ],
)
def test_an_untraced_program_starts_in_the_same_way(project, call):
    project.write("bug/repro.toml", "trace = false")
    project.write("bug/repro.py", f"import os; {call}; os._exit(7)")
    assert project.cell("bug", "--python", "3.12")["exit_code"] == 7


def test_environment_is_read_from_the_interpreter(cells, place):
    environment = cells["null_read"]["environment"]
    arm64 = "arm64" in PLACES[place]
    assert environment["arch"] == ("aarch64" if arm64 else os.uname().machine)
    assert environment["emulated"] == (environment["arch"] != os.uname().machine)
    assert environment["libc"] == ("musl" if place == "musl" else "glibc")
    assert environment["runtime"] == ("container" if "--container" in PLACES[place] else "host")


@pytest.mark.usefixtures("engine")
def test_the_musl_image_is_as_a_musl_machine(project):
    """Here, since the interpreter for it takes minutes to build."""
    machine = (ROOT / "src/crashmatrix/model/machine.py").read_text()
    project.write("machine.py", machine[machine.index("@cache\ndef host_libc") :])
    project.write(
        "a.py",
        """
        import ctypes, os, zlib
        from contextlib import suppress
        from functools import cache
        class Libc: GLIBC, MUSL = "glibc", "musl"
        exec(open("machine.py").read())
        packed, size = ctypes.create_string_buffer(64), ctypes.c_ulong(64)
        assert ctypes.CDLL("libz.so.1").compress(packed, ctypes.byref(size), b"text", 4) == 0
        print(host_libc(), zlib.decompress(packed.raw[: size.value]))
        """,
    )
    env = {"CRASHMATRIX_PROVIDERS": "source"}
    assert project.cell("a.py", *PLACES["musl"].split(), env=env)["stdout"] == "musl b'text'\n"


def test_no_process_is_left(cells):
    assert cells["never_ends"]["stdout"] == "child started\n" * 2
    assert cells["child_holds_output"]["stdout"] == "child started\n"
    assert processes_holding(MARK) == []


def test_output_keeps_its_head_and_tail(cells):
    output = cells["one_gigabyte"]["stdout"]
    assert output.startswith("first\nxxx")
    assert output.endswith("xxx\nlast\n")
    assert f"\n[... {(MEGABYTES << 20) + 12 - 16384:,} bytes left out ...]\n" in output
    assert len(output) < 17_000
    assert cells["not_utf8"]["stderr"] == "\ufffd\ufffd\x00 caf\ufffd\n"
    assert cells["null_read_at_exit"]["stdout"] == "the last line\n"


def test_surroundings(cells):
    seen = json.loads(cells["surroundings"]["stdout"])
    assert not seen["env"].keys() & {*PLANTED, "CRASHMATRIX_PROVIDERS"}
    assert seen["env"]["PYTHONNOUSERSITE"] == "1"
    assert (seen["stdin"], seen["leads"], seen["folder_length"]) == ("", False, 45)
    assert seen["core_limit"] in (0, 1)
    assert [name for name in seen["files"] if "cpython" not in name] == [
        "faults.c",
        "programs.py",
        "repro.toml",
    ]


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(cells, name):
    assert cells[name]["signature"] == SIGNATURES[name], cells[name]["frames"]


@pytest.mark.parametrize(
    ("name", "function", "source_line"),
    [
        ("null_read", "read_through", "return *pointer"),
        ("failed_assert", "failed_assert", "assert(answer"),
        ("spawned_child_asserts", "failed_assert", "assert(answer"),
        ("null_strlen", "null_strlen", "strlen(text)"),
    ],
)
def test_frames_have_file_line_and_module(cells, name, function, source_line):
    frames = cells[name]["frames"]
    (frame,) = (frame for frame in frames if frame["function"] == function)
    source = (DATA / "outcomes/faults.c").read_text().splitlines()
    assert source_line in source[frame["line"] - 1]
    assert frame["file"] == "faults.c"
    assert frame["module"].startswith("faults.cpython-3")
    assert "_PyEval_EvalFrameDefault" in [frame["function"] for frame in frames]


@pytest.mark.parametrize("name", ["null_read", "os_abort", "never_ends", "forked_child_crashes"])
def test_python_stack(cells, name):
    stack = [(frame["file"], frame["function"]) for frame in cells[name]["python_stack"]]
    assert stack == [("programs.py", name), ("programs.py", "<module>")], cells[name]["notes"]


def test_a_missing_python_stack_is_said(cells):
    assert cells["null_read_at_exit"]["python_stack"] == []
    assert any("no Python stack" in note for note in cells["null_read_at_exit"]["notes"])


def test_a_hang_has_its_native_stack(cells):
    assert "time_sleep" in [frame["function"] for frame in cells["never_ends"]["frames"]]
