"""A cell ends as its program does when run directly, or says how the harness stood in its way."""

import json
import os
import signal
import time
import uuid
from pathlib import Path

import pytest

from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch

from support import SLOWDOWN
from support.project import (
    NO_NAMESPACES,
    Project,
    in_namespace,
    processes_holding,
    supervisor_of,
    wait_until,
)

HOST = ("--python", "3.12")
PLACES = {"host": HOST, "glibc": (*HOST, "--container")}
EPOLL_WHILE_A_CHILD_EXITS = """
import ctypes, os, select, time
def wait():
    poll = select.epoll()
    if os.fork() == 0:
        while ") S " not in open(f"/proc/{os.getppid()}/stat").read():
            time.sleep(0.01)
        os._exit(0)
    events = ctypes.create_string_buffer(16)
    return ctypes.CDLL(None).epoll_wait(poll.fileno(), events, 1, MILLISECONDS)
""".replace("MILLISECONDS", str(200 * SLOWDOWN))


@pytest.fixture(params=PLACES)
def place(request):
    if request.param != "host":
        request.getfixturevalue("engine")
    return PLACES[request.param]


@pytest.fixture
def name():
    yield (made := f"test-{uuid.uuid4().hex}")
    Path("/dev/shm", made).unlink(missing_ok=True)


def test_what_a_sound_program_takes_for_granted(project, place):
    project.write(
        "a.py",
        """
        import getpass, socket
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory(create=True, size=128 << 20)
        memory.buf[:] = b"x" * memory.size
        memory.unlink()
        assert getpass.getuser() and socket.gethostbyname(socket.gethostname())
        """,
    )
    cell = project.cell("a.py", *place, status=0)
    assert (cell["outcome"], cell["caveats"]) == ("pass", [])


def crashes_with_a_segment(project, name):
    for letter in "ab":
        project.write(
            f"repros/{letter}.py",
            f"""
            import ctypes, time
            from multiprocessing.shared_memory import SharedMemory
            memory = SharedMemory({name!r}, create=True, size=4096)
            time.sleep(0.2)
            ctypes.string_at(0)
            """,
        )


def test_a_crash_leaves_no_segment(project, place, name):
    crashes_with_a_segment(project, name)
    cells = project.cells(*place, "--repeat", 3, "-j2")
    assert [cell["counts"] for cell in cells] == [{"segfault": 3}] * 2
    assert not Path("/dev/shm", name).exists()


def test_nor_does_it_without_namespaces(project, name):
    crashes_with_a_segment(project, name)
    cells = in_namespace(project, NO_NAMESPACES).cells(*HOST, "--repeat", 3, "-j2")
    assert [cell["counts"] for cell in cells] == [{"segfault": 3}] * 2
    assert not Path("/dev/shm", name).exists()


def test_a_name_that_was_taken_at_the_start_is_still_removed(project, name):
    Path("/dev/shm", name).write_text("")
    crashes_with_a_segment(project, name)
    script = project.path / "repros/a.py"
    script.write_text(f"import os; os.unlink('/dev/shm/{name}')" + script.read_text())
    assert in_namespace(project, NO_NAMESPACES).cell(script, *HOST)["outcome"] == "segfault"
    assert not Path("/dev/shm", name).exists()


def test_a_segment_of_somebody_else_is_left_alone_and_is_named(project, name):
    Path("/dev/shm", name).write_text("theirs")
    crashes_with_a_segment(project, name)
    cell = in_namespace(project, NO_NAMESPACES).cell("repros/a.py", *HOST)
    assert "share this machine's /dev/shm" in cell["caveats"][0]
    assert Path("/dev/shm", name).read_text() == "theirs"


@pytest.mark.parametrize("options", [HOST, PLACES["glibc"]], ids=["separate", "glibc"])
def test_what_c_leaves_is_cleared(project, options, name, request):
    if "--container" in options:
        request.getfixturevalue("engine")
    else:
        in_namespace(project, "true")
    project.write(
        "a.py",
        f"""
        import ctypes, os
        libc, new = ctypes.CDLL(None), os.O_CREAT | os.O_EXCL
        os.open("/dev/shm/{name}", new)
        assert libc.shmget(77, 4096, 0o3600) >= 0 and libc.semget(77, 1, 0o3600) >= 0
        assert libc.msgget(77, 0o3600) >= 0
        """,
    )
    assert project.cell("a.py", *options, "--repeat", 2)["counts"] == {"pass": 2}
    assert not Path("/dev/shm", name).exists()


def test_other_users_do_not_exist_in_a_namespace(project):
    project.write("a.py", "import os; os.chown('.', 12345, 12345)")
    project = in_namespace(project, "true")
    project.command = ("unshare", "--map-user=1000", "--map-group=1000", *Project.command)
    assert "only your own user and group" in project.cell("a.py", *HOST)["caveats"][0]


def test_a_folder_in_shared_memory_stays_in_sight(project):
    project.write("a.py", "print(open('/dev/shm/work/input').read(), end='')")
    setup = "mount -t tmpfs none /dev/shm; mkdir /dev/shm/work; echo here > /dev/shm/work/input"
    cell = in_namespace(project, setup).cell("a.py", *HOST, "--repeat", 2)
    assert (cell["counts"], cell["stdout"]) == ({"pass": 2}, "here\n")


def test_too_little_shared_memory_is_no_crash(project):
    project.write(
        "a.py",
        """
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory(create=True, size=8 << 20)
        memory.buf[:] = b"x" * memory.size
        """,
    )
    small = in_namespace(project, f"mount -t tmpfs -o size=1m none /dev/shm; {NO_NAMESPACES}")
    cell = small.cell("a.py", *HOST, status=3)
    assert (cell["outcome"], cell["message"][:16]) == ("error", "/dev/shm is full")


def test_a_call_that_only_tracing_interrupts(project, place):
    project.write("a.py", f"{EPOLL_WHILE_A_CHILD_EXITS}assert wait() == 0")
    cell = project.cell("a.py", *place, "--repeat", 2, status=0)
    assert (cell["counts"], cell["disturbed_by"]) == ({"pass": 5}, "tracing")
    assert "an ignored signal interrupt a system call" in cell["caveats"][0]


def test_a_failure_beside_such_a_call_is_the_programs_own(project):
    project.write("a.py", f"{EPOLL_WHILE_A_CHILD_EXITS}wait(); ctypes.string_at(0)")
    cell = project.cell("a.py", *HOST)
    assert (cell["outcome"], cell["disturbed_by"], cell["caveats"]) == ("segfault", None, [])
    assert cell["frames"]


def test_a_program_that_traces_itself(project):
    project.write("a.py", "import ctypes; assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0")
    cell = project.cell("a.py", *HOST, status=0)
    assert "it uses ptrace" in cell["caveats"][0]


def test_signals_that_are_too_many_to_trace(project):
    project.write(
        "a.py",
        """
        import signal
        signal.signal(signal.SIGSEGV, lambda *_: None)
        for _ in range(300_000):
            signal.raise_signal(signal.SIGSEGV)
        """,
    )
    cell = project.cell("a.py", *HOST, "--timeout", 5, status=0)
    assert cell["outcome"] == "pass"
    assert "tracing slows down its many signals" in cell["caveats"][0]


def test_a_run_that_is_paused_loses_no_time(project):
    mark, go = uuid.uuid4().hex, project.path / "go"
    project.write(
        "a.py",
        f"""
        import os, time
        held = open({mark!r}, "w")
        while not os.path.exists({str(go)!r}):
            time.sleep(0.02)
        time.sleep(0.3)
        """,
    )
    with project.start("run", "a.py", *HOST, "--timeout", 3, "--json") as run:
        (program,) = wait_until(lambda: processes_holding(mark), "it runs")
        supervisor = supervisor_of(program, run)
        os.kill(supervisor, signal.SIGSTOP)
        time.sleep(4)
        go.touch()
        os.kill(supervisor, signal.SIGCONT)
        (cell,) = json.loads(run.communicate()[0])["cells"]
    assert (cell["outcome"], cell["disturbed_by"]) == ("pass", None)


def test_a_test_gets_no_supervisor_to_signal_without_ptrace(project):
    mark = uuid.uuid4().hex
    project.write("bug/repro.toml", "trace = false")
    project.write("bug/repro.py", f"import time; held = open({mark!r}, 'w'); time.sleep(600)")
    with project.start("run", "bug", *HOST) as run:
        (program,) = wait_until(lambda: processes_holding(mark), "it runs")
        with pytest.raises(pytest.skip.Exception, match="cannot use ptrace"):
            supervisor_of(program, run)
        run.communicate()
    assert run.returncode == 128 + signal.SIGTERM


def test_a_test_that_only_tracing_interrupts(project):
    project.write(
        "pyproject.toml",
        """
        [project]
        name = "thing"
        version = "1"
        [tool.setuptools]
        packages = []
        """,
    )
    project.write(
        "tests/test_a.py",
        f"{EPOLL_WHILE_A_CHILD_EXITS}def test_epoll(): assert wait() == 0\n"
        "def test_other(): pass\n",
    )
    (cell,) = project.json("test", *HOST, "--timeout", 2, status=0)["cells"]
    assert cell["tests"]["counts"] == {"pass": 2}
    assert [run["test"] for run in cell["excused"]] == ["tests/test_a.py::test_epoll"]


@pytest.mark.usefixtures("engine")
def test_many_threads_fit_in_a_container(project):
    project.write(
        "a.py",
        """
        import threading
        done = threading.Event()
        for _ in range(1500):
            threading.Thread(target=done.wait, daemon=True).start()
        """,
    )
    cell = project.cell("a.py", *PLACES["glibc"], status=0)
    assert cell["outcome"] == "pass"


@pytest.mark.skipif(host_arch() is Arch.AARCH64, reason="nothing is emulated here")
def test_under_emulation(project):
    project.write(
        "repros/by_descriptor.py",
        "import os, sys; os.execve(os.open(sys.executable, 0), ['python', '-V'], os.environ)",
    )
    project.write(
        "repros/limited.py",
        """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30,) * 2)
        try:
            bytes(2 << 30)
        except MemoryError:
            pass
        else:
            raise SystemExit("no limit")
        """,
    )
    by_descriptor, limited = project.cells(*HOST, "--arch", "arm64")
    assert (by_descriptor["outcome"], by_descriptor["stdout"][:11]) == ("pass", "Python 3.12")
    assert "the emulator ignores RLIMIT_AS" in limited["caveats"][0]


def test_an_interpreter_without_a_part_of_cpython_gives_no_result(project):
    project.write("a.py", "import sys; sys.path[:] = []; import _testcapi")
    cell = project.cell("a.py", *HOST)
    assert cell["outcome"] == "unsupported"
    assert "comes without _testcapi; try another --provider" in cell["message"]
