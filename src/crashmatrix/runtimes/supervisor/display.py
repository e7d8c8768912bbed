"""An X server for one program.

The program's own process starts it just before its exec, so the server has the same confinement
and network, and is killed with the rest of the job. It has a session of its own, by which the
supervisor tells it from the program's children. It listens only on an abstract socket, and lets in
only those who can read the cookie in the scratch folder.
"""

import os
import socket
import struct
from contextlib import suppress
from typing import Any

# A descriptor of the server's folder. The keymap is compiled into it, since the cache is read-only.
FOLDER_DESCRIPTOR = 9
_READY_DESCRIPTOR = 8
_OPTIONS = (
    *("-screen", "0", "1280x1024x24", "-noreset"),
    *("-nolisten", "tcp", "-nolisten", "unix", "-listen", "local"),
    # This also keeps it from making a lock file in /tmp.
    *("-displayfd", str(_READY_DESCRIPTOR)),
)
# Far above those of real displays, and all of one length, since a variable moves a program's heap.
_NUMBERS = range(10_000, 50_000)
_ANY_HOST = 0xFFFF


def reserve(server: str, home: str) -> dict[str, Any]:
    """Choose a free display and write its cookie. Return what `start` and the program need."""
    number, folder = _free_number(), f"{home}/.display"
    os.mkdir(folder)
    fields = (b"", str(number).encode(), b"MIT-MAGIC-COOKIE-1", os.urandom(16))
    with open(f"{folder}/cookie", "wb") as file:
        file.write(struct.pack(">H", _ANY_HOST))
        file.writelines(struct.pack(">H", len(field)) + field for field in fields)
    return {
        "argv": [server, f":{number}", "-auth", f"{folder}/cookie", *_OPTIONS],
        "folder": folder,
        "address": _address(number),
        "env": {"DISPLAY": f":{number}", "XAUTHORITY": f"{folder}/cookie"},
    }


def start(display: dict[str, Any]) -> int:
    """Start the server as an orphan, and wait until it listens. Return its session's id."""
    reader, writer = os.pipe()
    log = f"{display['folder']}/log"
    if (session := os.fork()) == 0:
        try:
            os.setsid()
            _spawn(display["argv"], display["folder"], log, writer)
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(session, 0)
    with open(reader, "rb") as ready:
        if ready.readline():
            return session
    with open(log, errors="replace") as file:
        raise OSError(" ".join(file.read().replace("(EE)", "").split())[-300:] or "it said nothing")


def is_in_session(tid: int, session: int) -> bool:
    try:
        return bool(session) and os.getsid(tid) == session
    except OSError:
        return False


def _spawn(argv: list[str], folder: str, log: str, ready: int) -> None:
    os.set_inheritable(ready, True)  # in case it has the wanted number already
    with open(log, "w") as file:
        actions = [
            (os.POSIX_SPAWN_DUP2, file.fileno(), 1),
            (os.POSIX_SPAWN_DUP2, file.fileno(), 2),
            (os.POSIX_SPAWN_DUP2, ready, _READY_DESCRIPTOR),
            (os.POSIX_SPAWN_OPEN, FOLDER_DESCRIPTOR, folder, os.O_RDONLY, 0),
        ]
        try:
            os.posix_spawn(argv[0], argv, {"HOME": folder}, file_actions=actions, setsigmask=())
        except OSError as error:
            file.write(f"Xvfb, which needs glibc, cannot be executed: {error.strerror}")


def _free_number() -> int:
    with socket.socket(socket.AF_UNIX) as trial:
        for _ in range(100):
            number = _NUMBERS[int.from_bytes(os.urandom(4)) % len(_NUMBERS)]
            with suppress(OSError):
                trial.bind(_address(number))
                return number
    raise OSError("no X display is free")


def _address(number: int) -> str:
    return f"\0/tmp/.X11-unix/X{number}"
