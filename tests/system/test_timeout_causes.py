"""What the supervisor measures about a job that runs out of time."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from crashmatrix.model.jobs import Job
from crashmatrix.runtimes.host import host_runtime

from support.project import wait_until

TIMEOUT = 4
# For programs that keep a core busy all that time.
SHORT_TIMEOUT = 1.5
DEADLOCK = "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()"


@pytest.fixture(params=[True, False], ids=["traced", "untraced"])
def trace(request):
    return request.param


def time_out(services, code, *, trace=True, timeout=TIMEOUT):
    job = Job(argv=(sys.executable, "-S", "-c", code), env={}, timeout=timeout, trace=trace)
    report = host_runtime(services).run(job)
    assert report.timed_out, report.output
    return report


def test_a_deadlock_is_blocked(services, trace):
    report = time_out(services, DEADLOCK, trace=trace)
    assert report.all_blocked
    assert report.seconds_starved < TIMEOUT / 2


def test_a_wait_for_a_spinning_child_is_not_blocked(services, trace):
    code = "import os\nif os.fork(): os.wait()\nwhile True: pass"
    assert not time_out(services, code, trace=trace, timeout=SHORT_TIMEOUT).all_blocked


def test_a_program_that_waits_for_its_tracer_is_not_blocked(services):
    code = "import signal as s; s.signal(11, lambda *_: 0)\nwhile True: s.raise_signal(11)"
    assert not time_out(services, code, timeout=SHORT_TIMEOUT).all_blocked


def test_a_job_whose_core_is_taken_is_starved(services, trace):
    pin = f"import os; os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])"
    spin = "while True: pass"
    with subprocess.Popen([sys.executable, "-c", f"{pin}\n{spin}"]) as rival:
        try:
            report = time_out(services, f"{pin}; os.nice(19)\n{spin}", trace=trace, timeout=2)
        finally:
            rival.kill()
    assert not report.all_blocked
    # Where the kernel shares a core by session, `nice` does nothing and each gets half.
    assert 2 / 3 < report.seconds_starved < 3


def test_a_program_that_stops_itself_is_blocked(services, trace):
    report = time_out(services, "import os; os.kill(os.getpid(), 19)", trace=trace)
    assert report.all_blocked
    assert report.seconds_starved < TIMEOUT / 2


def test_a_stop_from_outside_is_lost_time(services, tmp_path):
    file = tmp_path / "pid"
    code = f"import os; open({str(file)!r}, 'w').write(str(os.getpid())); {DEADLOCK}"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(time_out, services, code)
        pid = wait_until(lambda: file.exists() and file.read_text(), "the program has started")
        os.kill(int(pid), signal.SIGSTOP)
        report = running.result()
    assert not report.all_blocked
    assert report.seconds_starved > TIMEOUT / 2
