"""Landlock, with which a process gives up its access to files, and to processes outside it."""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress

from ..kernel import system_call

# The versions of Landlock that added a feature.
WITH_LINKS, WITH_TRUNCATION, WITH_SCOPES, WITH_SOCKET_FILES = 2, 3, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_LINK, _TRUNCATE, _CONNECT = 1 << 13, 1 << 14, 1 << 16
_OF_VERSION_ONE = _LINK - 1
_READING = _EXECUTE | _READ_FILE | _READ_FOLDER
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 3


def version() -> int:
    """Return the version of this kernel's Landlock, or 0 if it has none."""
    try:
        return system_call(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION)
    except OSError:
        return 0


def restrict(version: int, readable: list[str], writable: list[str], hidden: list[str]) -> None:
    """Leave this process only these paths. A `hidden` folder in a readable one stays closed."""
    everything = _OF_VERSION_ONE
    added = {WITH_LINKS: _LINK, WITH_TRUNCATION: _TRUNCATE, WITH_SOCKET_FILES: _CONNECT}
    for since, access in added.items():
        if version >= since:
            everything |= access
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= WITH_SCOPES else 0
    attributes = struct.pack("QQQ", everything, 0, scopes)
    ruleset = system_call(_CREATE_RULESET, attributes, len(attributes), 0)
    for path in readable:
        for part in _without(os.path.realpath(path), hidden):
            _allow(ruleset, part, _READING)
    for path in writable:
        _allow(ruleset, path, everything)
    system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, access: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        access &= _OF_A_FILE
    system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    os.close(descriptor)


def _without(path: str, hidden: list[str]) -> Iterator[str]:
    """Yield the paths that cover all of `path` but the hidden folders in it."""
    if path in hidden:
        return
    if not any(folder.startswith(f"{path}/") for folder in hidden):
        yield path
        return
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_symlink():
                yield from _without(entry.path, hidden)
