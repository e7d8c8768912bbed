"""Notices a process that AddressSanitizer ends because its runtime was not preloaded.

That happens to a child that is started without LD_PRELOAD and imports an instrumented extension.
The runtime says so only on standard error, which the child's parent may keep to itself.
"""

import os

# The runtime reserves more address space than this once it has started, on any machine.
_LEAST_SHADOW_BYTES = 32 << 30


def was_refused(tid: int) -> bool:
    """Tell whether an exiting process has loaded the runtime, which then did not start."""
    try:
        with open(f"/proc/{tid}/maps", "rb") as maps, open(f"/proc/{tid}/statm", "rb") as sizes:
            has_runtime, pages = b"/libasan.so" in maps.read(), int(sizes.read().split()[0])
    except OSError:
        return False
    return has_runtime and pages * os.sysconf("SC_PAGE_SIZE") < _LEAST_SHADOW_BYTES
