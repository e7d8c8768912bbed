"""Runs as the supervisor's job, in the cell's scratch folder, and turns into the user's shell.

A job has no input and only pipes for output. So this takes the harness's own streams, or makes
a terminal and hands the harness its other end.
"""

import fcntl
import json
import os
import shutil
import signal
import socket
import sys
import termios

_FROM_THE_SUPERVISOR = ("HOME", "TMPDIR", "DISPLAY", "XAUTHORITY")


def main(address: str, programs: list[list[str]], env: dict[str, str]) -> None:
    """Replace this process with the first of `programs` that exists."""
    env = {name: os.environ[name] for name in _FROM_THE_SUPERVISOR if name in os.environ} | env
    argv = next((argv for argv in programs if shutil.which(argv[0], path=env["PATH"])), None)
    if argv is None:
        sys.exit(f"there is no {' or '.join(argv[0] for argv in programs)} in this environment")

    folder, name = os.path.split(address)
    with socket.socket(socket.AF_UNIX) as harness:
        harness.connect(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{name}")
        _, streams, _, _ = socket.recv_fds(harness, 1, 3)
        if not streams:
            os.setsid()
            outer, inner = os.openpty()
            fcntl.ioctl(inner, termios.TIOCSCTTY, 0)
            socket.send_fds(harness, [b"."], [outer])
            harness.recv(1)  # the harness has set the terminal's size
            streams = [inner] * 3
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for stream in set(streams):
        os.close(stream)
    # Python ignores these, and so would everything that it starts.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(argv[0], argv, env)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
