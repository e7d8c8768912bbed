"""Tracing neither hides a thread's crash nor interrupts a system call."""

import re
import sys
from pathlib import Path

import pytest

from crashmatrix.engine.classify.python_stack import stack_in_dump
from crashmatrix.model.jobs import Job
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch
from crashmatrix.runtimes.host import host_runtime

HOST = ("--python", "3.12")
EMULATED = (*HOST, "--arch", "arm64")
only_on_x86_64 = pytest.mark.skipif(host_arch() is not Arch.X86_64, reason="done only on x86-64")

# The main thread exits as soon as the tracer holds the other thread at its fault.
EXITS_DURING_A_CRASH = """
import ctypes, faulthandler, os, threading
def race(with_faulthandler):
    if with_faulthandler:
        faulthandler.enable()
    go = threading.Event()
    def crash():
        go.wait()
        ctypes.CDLL(None).strlen(None)
    thread = threading.Thread(target=crash, daemon=True)
    thread.start()
    stat = os.open(f"/proc/self/task/{thread.native_id}/stat", os.O_RDONLY)
    go.set()
    while b") t " not in os.pread(stat, 100, 0):
        pass
    os._exit(0)
"""

# Three children exit, one after another, while the function is being called.
CALLS_WHILE_CHILDREN_EXIT = """
import ctypes, os, select, socket, struct, time
libc = ctypes.CDLL(None, use_errno=True)
poll, (reader, writer) = select.epoll(), socket.socketpair()
poll.register(reader, select.EPOLLIN)
buffer = ctypes.create_string_buffer(128)
def while_children_exit(function, *arguments, then_write=False):
    parent = os.getpid()
    for delay in (0.05, 0.1, 0.3):
        if os.fork() == 0:
            while ") S " not in open(f"/proc/{parent}/stat").read():
                time.sleep(0.01)
            time.sleep(delay)
            if then_write and delay == 0.3:
                writer.send(b"x")
            os._exit(0)
    started = time.monotonic()
    result = function(*arguments)
    seconds = time.monotonic() - started
    for _ in range(3):
        os.wait()
    return (result if result >= 0 else os.strerror(ctypes.get_errno())), seconds
"""


@pytest.mark.parametrize("with_faulthandler", [False, True])
def test_a_thread_cannot_exit_while_another_is_held_at_its_fault(project, with_faulthandler):
    project.write("a.py", f"{EXITS_DURING_A_CRASH}race({with_faulthandler})")
    assert project.cell("a.py", *HOST, "--repeat", 20)["counts"] == {"segfault": 20}


@pytest.mark.parametrize("with_faulthandler", [False, True])
def test_the_parent_of_such_a_process_sees_its_signal(project, with_faulthandler):
    project.write(
        "a.py",
        f"{EXITS_DURING_A_CRASH}"
        "for _ in range(20):\n"
        f"    os.fork() or race({with_faulthandler})\n"
        "    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)\n",
    )
    cell = project.cell("a.py", *HOST)
    assert (cell["outcome"], cell["stdout"].split()) == ("segfault", ["-11"] * 20)


def test_a_thread_that_recovers_from_its_faults_does_not_prevent_the_exit(project):
    project.write(
        "a.py",
        """
        import os, signal, threading
        signal.signal(signal.SIGSEGV, lambda *_: None)
        has_faulted = threading.Event()
        def fault():
            while True:
                signal.raise_signal(signal.SIGSEGV)
                has_faulted.set()
        threading.Thread(target=fault, daemon=True).start()
        has_faulted.wait()
        os._exit(0)
        """,
    )
    cell = project.cell("a.py", *HOST, status=0)
    assert (cell["outcome"], cell["disturbed_by"]) == ("pass", None)


@only_on_x86_64
@pytest.mark.parametrize("place", [HOST, EMULATED], ids=["host", "emulated"])
def test_ignored_signals_do_not_end_a_wait_for_data(project, place):
    project.write(
        "a.py",
        CALLS_WHILE_CHILDREN_EXIT
        + """
wait = libc.epoll_pwait, poll.fileno(), buffer, 1, -1, None
print(while_children_exit(*wait, then_write=True)[0])
reader.recv(1)
reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 600, 0))
print(while_children_exit(libc.recv, reader.fileno(), buffer, 1, 0, then_write=True)[0])
""",
    )
    cell = project.cell("a.py", *place, status=0)
    assert (cell["stdout"], cell["disturbed_by"], cell["caveats"]) == ("1\n1\n", None, [])


@only_on_x86_64
def test_emulated_waits_run_until_their_timeout(project):
    project.write(
        "a.py",
        CALLS_WHILE_CHILDREN_EXIT
        + """
no_signals, one_second = bytes(128), struct.pack("qq", 1, 0)
for call in [
    (libc.epoll_pwait, poll.fileno(), buffer, 1, 1000, None),
    (libc.sigtimedwait, no_signals, None, one_second),
]:
    result, seconds = while_children_exit(*call)
    print(result, seconds >= 1)
""",
    )
    cell = project.cell("a.py", *EMULATED, status=0)
    assert cell["stdout"] == "0 True\nResource temporarily unavailable True\n"
    assert cell["caveats"] == []


@only_on_x86_64
def test_a_signal_with_a_handler_still_interrupts_a_wait(project):
    project.write(
        "a.py",
        CALLS_WHILE_CHILDREN_EXIT
        + """
import signal
signal.signal(signal.SIGCHLD, lambda *_: None)
print(while_children_exit(libc.epoll_wait, poll.fileno(), buffer, 1, -1)[0])
""",
    )
    assert project.cell("a.py", *HOST, status=0)["stdout"] == "Interrupted system call\n"


@only_on_x86_64
def test_a_hung_run_gives_its_own_python_stack(services):
    code = "import threading\ndef stuck(): threading.Event().wait()\nstuck()"
    runtime = host_runtime(services)
    job = Job(
        argv=(sys.executable, "-S", "-c", code), env={}, timeout=3, trace=True, python_stack=True
    )
    report = runtime.run(runtime.unwinding(job, intrusive=False))
    stack = stack_in_dump(report.hung_python_dump, report.folder)
    assert [frame.function for frame in stack] == ["wait", "wait", "stuck", "<module>"]


@pytest.mark.parametrize("ending", ["os.abort()", "signal.pause()"])
def test_libraries_are_listed_in_load_order(services, ending):
    # The last library goes back into its old place, so the order of addresses is another.
    code = f"""
import _ctypes, os, signal
first = _ctypes.dlopen("libresolv.so.2")
_ctypes.dlopen("libanl.so.1")
_ctypes.dlclose(first)
_ctypes.dlopen("libresolv.so.2")
{ending}"""
    job = Job(argv=(sys.executable, "-S", "-c", code), env={}, timeout=2, trace=True)
    report = host_runtime(services).run(job)
    paths = report.crash.libraries if report.crash else report.hung_libraries
    names = [re.match(r"\w+", Path(path).name)[0] for path in paths]
    assert names[-2:] == ["libanl", "libresolv"]
    assert "libc" in names
    assert all(Path(path).is_file() for path in paths)
