"""The seccomp filter that stops a traced program at the few system calls that need attention."""

import errno
from contextlib import suppress

from . import interrupted_calls, seccomp

# Why a thread was stopped, as `kernel.event_message` tells it.
EXIT, EXEC, TIMED_WAIT = 1, 2, 3

_CLONE_UNTRACED = 0x00800000
EXECVE, EXECVEAT = 59, 322


def install(*, emulated: bool) -> None:
    """Filter this process and its descendants. Without a tracer, the filtered calls would fail."""
    if emulated:
        stops = dict.fromkeys(interrupted_calls.TIMED_WAITS, TIMED_WAIT)
        try:
            _install(stops | {EXECVE: EXEC, EXECVEAT: EXEC})
        except OSError as error:
            raise OSError(error.errno, "emulation needs seccomp filters") from error
    else:
        # A native program can run without the filter, and only its exit is then never held.
        with suppress(OSError):
            _install({})


def _install(stops: dict[int, int]) -> None:
    if not seccomp.knows_this_machine():
        return
    rules = seccomp.Filter()
    for number, reason in stops.items():
        rules.add(number, seccomp.TRACE | reason)
    rules.add("exit_group", seccomp.TRACE | EXIT)
    # An untraced child could never exit. LeakSanitizer makes one in order to trace its parent,
    # which cannot work here anyway, and says so when it is refused.
    untraced = {0: _CLONE_UNTRACED}
    rules.add("clone", seccomp.FAIL | errno.EPERM, untraced, masks=untraced)
    rules.install(other_conventions=seccomp.ALLOW)
