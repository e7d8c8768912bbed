"""One function for each way that a program can end. `python programs.py NAME` calls it.

Most imports are in the functions, since each takes long under emulation.
"""

import os
import sys
import time

import faults


def exit_139():
    sys.exit(139)


def exception():
    raise KeyError("missing")


def says_segfault():
    print("Segmentation fault (core dumped)")
    print("x.c:1: f: Assertion `0' failed.", file=sys.stderr)


def null_read():
    faults.null_read()


def null_read_at_exit():
    faults.null_read_at_exit()
    print("the last line", flush=True)


def with_faulthandler():
    import faulthandler

    faulthandler.enable()
    faults.null_read()


def assert_into_a_file():
    os.dup2(os.open("captured", os.O_RDWR | os.O_CREAT), 2)
    faults.failed_assert()


def os_abort():
    os.abort()


def makes_a_session():
    os.setsid()
    assert os.getsid(0) == os.getpid()


def makes_a_group():
    os.setpgrp()
    assert os.getpgrp() == os.getpid()


def kills_its_group():
    import signal

    os.killpg(0, signal.SIGKILL)


def leave_a_child(new_session):
    """The child can be found by a file that it holds open, and holds the output open too."""
    ready, tell = os.pipe()
    if os.fork() == 0:
        if new_session:
            os.setsid()
        os.open(os.environ["MARK"], os.O_CREAT)
        os.write(tell, b"!")
        time.sleep(3600)
        os._exit(0)
    os.close(tell)
    assert os.read(ready, 1)
    print("child started", flush=True)


def never_ends():
    import signal

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    leave_a_child(new_session=False)
    leave_a_child(new_session=True)
    time.sleep(3600)


def child_holds_output():
    leave_a_child(new_session=True)


def forked_child_crashes():
    if os.fork() == 0:
        faults.null_read()
    os.wait()


def spawned_child_asserts():
    import subprocess

    subprocess.run([sys.executable, sys.argv[0], "failed_assert"])
    print("the parent goes on\n" * 10, file=sys.stderr)


def starts_other_programs():
    import subprocess

    assert subprocess.check_output("echo from a shell", shell=True) == b"from a shell\n"
    machine = [sys.executable, "-c", "import os; print(os.uname().machine)"]
    assert subprocess.check_output(machine, env={}, text=True).strip() == os.uname().machine
    by_name = ["python3", "-c", "import sys; print(*sys.argv[1:])", "one", "two"]
    assert subprocess.check_output(by_name) == b"one two\n"
    with open("script", "w") as script:
        script.write(f"#!{sys.executable} -S\nimport sys; sys.exit(int(sys.argv[1]))")
    os.chmod("script", 0o755)
    assert os.WEXITSTATUS(os.system("./script 7")) == 7


def one_gigabyte():
    os.write(1, b"first\n")
    block = b"x" * (1 << 20)
    for _ in range(int(os.environ["MEGABYTES"])):
        sys.stdout.buffer.write(block)
    sys.stdout.buffer.write(b"\nlast\n")
    sys.exit(3)


def not_utf8():
    os.write(2, b"\xff\xfe\x00 caf\xe9\n")


def surroundings():
    import json
    import resource

    facts = {
        "env": dict(os.environ),
        "stdin": sys.stdin.read(),
        "leads": os.getpid() in (os.getpgrp(), os.getsid(0)),
        "core_limit": resource.getrlimit(resource.RLIMIT_CORE)[0],
        "files": sorted(os.listdir()),
        "folder_length": len(os.getcwd()),
    }
    print(json.dumps(facts))


(globals().get(sys.argv[1]) or getattr(faults, sys.argv[1]))()
