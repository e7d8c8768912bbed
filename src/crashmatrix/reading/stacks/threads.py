"""Which of several threads crashed. An idle thread's stack would pass for another crash."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from crashmatrix.engine.classify.frames import is_of_the_system
from crashmatrix.engine.classify.stack_text import Section
from crashmatrix.model.results import Frame
from crashmatrix.reading.stacks.handlers import UNKNOWN_TOP, has_taken_a_signal

# The line above a thread's frames, in gdb, lldb, macOS's crash log and eu-stack.
_HEADING = re.compile(
    r"^ *+(?:Thread \d+ \(|(?:\* )?thread #\d+|Thread \d+(?: Crashed)?:|TID \d+:).*", re.M
)
_MARKED_HEADING = re.compile(r"\* thread|stop reason = (?:signal|EXC_)|Thread \d+ Crashed:")
_GDB_STOPPED_IN = re.compile(
    r"^ *+Thread (\d+) .{0,80}received signal|\[Current thread is (\d+)"
    r"|\[Switching to (Thread 0x\w+)",
    re.M,
)
_WAITS = re.compile(
    r"_*(GI_+)?(libc_|new_|internal_)?(futex\w*|lll_lock_wait\w*|syscall(_cancel\w*)?"
    r"|pthread_(cond_\w*wait\w*|\w*join\w*)|\w*sem_\w*wait\w*|do_futex_wait|(clock_)?nanosleep"
    r"|u?sleep|p?select\d*|p?poll|epoll_p?wait\d?|sched_yield|read|recv(from|msg)?|accept4?"
    r"|wait(pid|id|4)|sig(timed)?wait|pause|psynch_\w+|semwait_signal|ulock_wait\d?|kevent\w*"
    r"|mach_msg\w*|workq_kernreturn|start_wqthread|swtch_pri"
    # The pools of OpenMP and OpenBLAS spin before they sleep.
    r"|do_(spin|wait)|cpu_relax|gomp_\w*barrier_wait\w*|kmp_\w*(wait|yield)\w*|blas_thread_server)"
)


def crashed_section(sections: Sequence[Section], text: str) -> Section | None:
    """Return the stack that a tool marks as the crash, or else the one whose frames show it."""
    if not sections:
        return None
    stops = _GDB_STOPPED_IN.findall(text)
    number, current, address = stops[-1] if stops else ("", "", "")
    mark = f"({address} " if address else f"Thread {number or current} ("
    marked = []
    for section in sections:
        heading = _heading(section)
        is_valgrinds = "Process terminating with" in section.heading
        if is_valgrinds or mark in heading or _MARKED_HEADING.search(heading):
            marked.append(section)
    if marked:
        return max(marked, key=_depth)
    first = sections[0]
    if not _heading(first):
        # On stopping, a debugger shows the top frame by itself.
        whole = [section for section in sections if section.frames[:1] == first.frames]
        return max(whole, key=_depth, default=first)
    threads = [section for section in sections if _heading(section)]
    frames = crashed_thread([thread.frames for thread in threads])
    if not frames and len(threads) > 1:
        return None
    chosen = next((thread for thread in threads if thread.frames == frames), first)
    # gdb lists the main thread last. Other tools mark a crash, so its thread may be cut off.
    has_every_thread = "Thread 1 (" in text and not stops
    if frames and (has_every_thread or has_taken_a_signal(frames)):
        return chosen
    return replace(chosen, frames=(UNKNOWN_TOP, *chosen.frames))


def crashed_thread(threads: Sequence[tuple[Frame, ...]]) -> tuple[Frame, ...]:
    """Return the only thread that took a signal, or else the only one that is not waiting.

    Threads that are in one function count as one, as those of a parallel loop are.
    """
    signalled = [frames for frames in threads if has_taken_a_signal(frames)]
    candidates = signalled or [frames for frames in threads if frames and not _is_waiting(frames)]
    places = {_top_functions(frames) for frames in candidates}
    return candidates[0] if len(places) == 1 else ()


def _top_functions(frames: Sequence[Frame]) -> tuple[str | None, ...]:
    """Return the names from the top down to the first frame that is not the system's."""
    names = []
    for frame in frames:
        names.append(frame.function and frame.function.partition("@")[0])
        if frame.function and not is_of_the_system(frame):
            break
    return tuple(names)


def _is_waiting(frames: Sequence[Frame]) -> bool:
    is_in_a_pool = all((frame.module or "").startswith(("libgomp", "libc.")) for frame in frames)
    return is_in_a_pool or any(_WAITS.fullmatch(name or "") for name in _top_functions(frames))


def _heading(section: Section) -> str:
    """Return the line that names the section's thread, or nothing."""
    headings: list[str] = _HEADING.findall(section.heading)
    return headings[-1] if headings else ""


def _depth(section: Section) -> int:
    return len(section.frames)
