"""Builds and installs seccomp filters, which decide what becomes of a system call."""

import ctypes
import os
import struct
from collections.abc import Mapping

from . import kernel

# What a rule does. FAIL takes an error number, and TRACE a message for the tracer.
FAIL, ASK, TRACE, ALLOW = 0x00050000, 0x7FC00000, 0x7FF00000, 0x7FFF0000

# The kernel's name for each machine's calling convention, in the order of the numbers below.
_CONVENTIONS = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "chmod": (90, None), "chown": (92, None), "clone": (56, 220),
    "connect": (42, 203), "exit_group": (231, 94), "fchmod": (91, 52), "fchmodat": (268, 53),
    "fchmodat2": (452, 452), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25),
    "file_setattr": (469, 469), "fremovexattr": (199, 16), "fsetxattr": (190, 7),
    "futimesat": (261, None), "io_uring_setup": (425, 425), "keyctl": (250, 219),
    "kill": (62, 129), "lchown": (94, None), "lremovexattr": (198, 15), "lsetxattr": (189, 6),
    "pidfd_send_signal": (424, 424), "prlimit64": (302, 261), "removexattr": (197, 14),
    "removexattrat": (466, 466), "request_key": (249, 218), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "seccomp": (317, 277), "setxattr": (188, 5),
    "setxattrat": (463, 463), "socket": (41, 198), "socketpair": (53, 199), "tgkill": (234, 131),
    "tkill": (200, 130), "utime": (132, None), "utimensat": (280, 88), "utimes": (235, None),
}  # fmt: skip

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
# Where a filter finds these in the description of a call.
_NUMBER, _CONVENTION, _ARGUMENTS = 0, 4, 16
_X32_CALL = 0x40000000
_SET_MODE_FILTER, _ALLOW_SPECULATION, _NEW_LISTENER = 1, 4, 8

# An operation, how many instructions to skip if it is true and if it is false, and its operand.
_Instruction = tuple[int, int, int, int]


def knows_this_machine() -> bool:
    return os.uname().machine in _CONVENTIONS


def number_of(name: str) -> int | None:
    """Return a system call's number, or None if this machine lacks the call."""
    return _NUMBERS[name][list(_CONVENTIONS).index(os.uname().machine)]


def name_of(number: int) -> str:
    return next(name for name in _NUMBERS if number_of(name) == number)


class Filter:
    """A seccomp filter. The first rule that fits a call decides, and other calls are allowed."""

    def __init__(self) -> None:
        self._program: list[_Instruction] = []
        self._asks = False

    def add(
        self,
        call: str | int,
        action: int,
        arguments: Mapping[int, int] = {},
        masks: Mapping[int, int] = {},
    ) -> None:
        """Add a rule for calls whose `arguments`, by position and under `masks`, are as given."""
        if (number := number_of(call) if isinstance(call, str) else call) is None:
            return
        # Built from the end, since a test that fails skips all that follows it.
        rule: list[_Instruction] = [(_RETURN, 0, 0, action)]
        for position, value in arguments.items():
            rule[:0] = [
                (_LOAD, 0, 0, _ARGUMENTS + 8 * position),
                (_AND, 0, 0, masks.get(position, 0xFFFFFFFF)),
                (_JUMP_IF_EQUAL, 0, len(rule), value),
            ]
        self._program += [(_LOAD, 0, 0, _NUMBER), (_JUMP_IF_EQUAL, 0, len(rule), number), *rule]
        self._asks |= action == ASK

    def install(self, other_conventions: int) -> int | None:
        """Filter this process and its descendants. Return the listener, if a rule asks."""
        program = [
            (_LOAD, 0, 0, _CONVENTION),
            (_JUMP_IF_EQUAL, 0, 2, _CONVENTIONS[os.uname().machine]),
            (_LOAD, 0, 0, _NUMBER),
            (_JUMP_IF_SET, 0, 1, _X32_CALL),
            (_RETURN, 0, 0, other_conventions),
            *self._program,
            (_RETURN, 0, 0, ALLOW),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        description = struct.pack("HP", len(program), ctypes.addressof(code))
        # Before Linux 5.16, a filter otherwise turns on a mitigation that slows the whole program.
        flags = _ALLOW_SPECULATION | (_NEW_LISTENER if self._asks else 0)
        call = (number_of("seccomp") or 0, _SET_MODE_FILTER, flags, description)
        try:
            listener = kernel.system_call(*call)
        except PermissionError:
            # Setuid programs are given up only if the kernel insists.
            kernel.forgo_privileges()
            listener = kernel.system_call(*call)
        return listener if self._asks else None
