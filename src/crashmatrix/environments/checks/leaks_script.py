"""Runs on the interpreter under test, 3.7 or newer: repeats a program, and counts what is left.

Its arguments are a script, or `-c` or `-m` with a value, and then the program's own.
"""

from __future__ import annotations

import atexit
import functools
import gc
import json
import os
import runpy
import sys
import threading
import tracemalloc
import types
import warnings
from array import array
from collections import Counter
from typing import Any, Callable

# Runs that fill caches; runs that must each leave more behind; and runs that say what it is.
WARMING, COUNTED, TRACED = 3, 8, 3
SHOWN = 5
PROGRAM = sys.argv[1:]
PROCESS = os.getpid()
LOGS = os.environ.pop("CRASHMATRIX_LOGS", None)
# It counts Python's own allocator, which a build or PYTHONMALLOC may leave out.
HAS_BLOCKS = sys.getallocatedblocks() > 0
# Those that `gc.freeze` hides.
FROZEN_CACHES: list[Any] = []


def tell(**report: object) -> None:
    """Write the latest report to the check's log, or print it if there is no log."""
    if LOGS:
        with open(f"{LOGS}/leaks.{PROCESS}", "w") as file:
            json.dump(report, file)
    elif "pending" not in report:
        print("left behind by each run:", json.dumps(report), file=sys.__stderr__)


def run_program() -> None:
    first = PROGRAM[0]
    sys.argv = [first, *PROGRAM[2:]] if first in ("-c", "-m") else list(PROGRAM)
    if first == "-m":
        runpy.run_module(PROGRAM[1], run_name="__main__", alter_sys=True)
    elif first == "-c":
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(PROGRAM[1], "<string>", "exec"), vars(main))
    else:
        runpy.run_path(os.path.abspath(first), run_name="__main__")


def run_once() -> None:
    """Run the program, and wait for its threads as the end of a process would."""
    path, streams = list(sys.path), (sys.stdout, sys.stderr)
    try:
        with warnings.catch_warnings():
            run_program()
    except SystemExit as stop:
        if stop.code or os.getpid() != PROCESS:
            raise
    if os.getpid() != PROCESS:
        sys.exit()
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.main_thread() and is_own(thread):
            thread.join()
    sys.path[:], (sys.stdout, sys.stderr) = path, streams


def is_own(thread: threading.Thread) -> bool:
    """Tell a program's thread from an executor's idle worker, which ends only with Python."""
    owner = getattr(getattr(thread, "_target", None), "__module__", None) or type(thread).__module__
    return not owner.startswith("concurrent.futures")


def caches() -> list[Any]:
    return [obj for obj in gc.get_objects() if type(obj) is functools._lru_cache_wrapper]


def settle() -> None:
    """Empty the caches that would otherwise take many runs to fill."""
    for cached_function in (*FROZEN_CACHES, *caches()):
        cached_function.cache_clear()
    for module, cache in (("ctypes", "_c_functype_cache"), ("ctypes", "_pointer_type_cache")):
        entries = vars(sys.modules.get(module, types)).get(cache)
        if isinstance(entries, dict):
            # A pointer type keeps the program's own structure alive.
            for key in [key for key in entries if "__main__" in repr(key)]:
                del entries[key]
    # Hypothesis adds an entry for each call of a test, and the entry keeps its own weak key alive.
    draws = sys.modules.get("hypothesis.internal.conjecture.data")
    getattr(draws, "_DRAW_CHOICE_DATA", {}).clear()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    for _ in range(3):
        gc.collect()


def immortal_strings() -> int:
    """Count the interned strings that Python never frees, such as a path's parts on 3.12."""
    interned: Callable[..., int] = getattr(sys, "getunicodeinternedsize", int)
    return interned(_only_immortal=True) if sys.version_info >= (3, 13) else interned()


def blocks() -> int:
    allocated = sys.getallocatedblocks() if HAS_BLOCKS else len(tracemalloc.take_snapshot().traces)
    return allocated - immortal_strings()


def steady_growth(counts: Any) -> int:
    """Return the least that any run added. A cache that grows now and then gives 0."""
    return max(0, min(int(after - before) for before, after in zip(counts, counts[1:])))


def keeps_growing(counts: Any) -> bool:
    """Tell whether every two runs in a row left more behind.

    One run is too few: a block that comes and goes, as in asyncio, would hide a leak of one block.
    """
    return all(later > earlier for earlier, later in zip(counts, counts[2:]))


def leak_per_run(counts: Any) -> int:
    """Return what most runs added, or 0 if the count ever stopped growing."""
    steps = sorted(after - before for before, after in zip(counts, counts[1:]))
    return max(0, int(steps[(len(steps) - 1) // 2])) if keeps_growing(counts) else 0


def count(run: Callable[[], None]) -> tuple[int, int | None]:
    """Repeat `run`, and return the blocks and the references that each repetition leaks."""
    total_references: Callable[[], int] = getattr(sys, "gettotalrefcount", int)
    # Plain numbers, since an integer that is kept would be one more object each time.
    objects, references = (array("q", [0] * (COUNTED + 1)) for _ in range(2))
    for index in range(COUNTED + 1):
        run()
        settle()
        objects[index] = blocks()
        references[index] = total_references()
        known = slice(index + 1)
        if not (keeps_growing(objects[known]) or keeps_growing(references[known])):
            break
    return leak_per_run(objects[known]), leak_per_run(references[known]) if references[0] else None


def objects_by_type() -> dict[str, int]:
    return Counter(type(obj).__qualname__ for obj in gc.get_objects())


def blocks_by_line() -> dict[str, int]:
    statistics = tracemalloc.take_snapshot().statistics("lineno")
    ours = (__file__, tracemalloc.__file__, runpy.__file__, "<frozen runpy>")
    return {
        str(entry.traceback[0]): entry.count
        for entry in statistics
        if entry.traceback[0].filename not in ours
    }


def growth_of(census: Callable[[], dict[str, int]], run: Callable[[], None]) -> Counter[str]:
    """Return which counts of `census` grow in every run. Each goes to disk, to stay uncounted."""
    path = os.path.join(os.environ.get("TMPDIR", "."), f".census-{PROCESS}")
    for _ in range(TRACED + 2):
        run()
        settle()
        line = json.dumps(census())
        with open(path, "a") as file:
            print(line, file=file)
        del line, file
    with open(path) as file:
        counts = [json.loads(line) for line in file][1:]
    os.remove(path)
    growth = {}
    for name in counts[-1]:
        growth[name] = steady_growth([snapshot.get(name, 0) for snapshot in counts])
    return +Counter(growth)


def commonest(census: Callable[[], dict[str, int]]) -> dict[str, int]:
    return dict(growth_of(census, run_once).most_common(SHOWN))


def prepare_repeats() -> None:
    if LOGS:
        sys.stdout.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # The first run's handlers stand for all.
    atexit.register = lambda function, *arguments, **keywords: function  # type: ignore[assignment]
    start_counting()


def start_counting() -> None:
    if not HAS_BLOCKS:
        tracemalloc.start()


def keep_code_mortal() -> str:
    """Stop a free-threaded 3.13 from making new functions and classes immortal.

    Return the reason if that is not possible, and else "".
    """
    if sys.version_info[:2] == (3, 13) and "t" in sys.abiflags:
        try:
            __import__("_testinternalcapi").suppress_immortalization(True)
        except (ImportError, AttributeError):
            return "this free-threaded 3.13 makes classes and functions immortal"
    return ""


def without_own_frames(error: BaseException) -> BaseException:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__file__") in (__file__, runpy.__file__):
        frames = frames.tb_next
    return error.with_traceback(frames)


def main() -> None:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.path.abspath("" if PROGRAM[0][0] == "-" else os.path.dirname(PROGRAM[0]))
    refused = keep_code_mortal()
    if refused:
        tell(refused=refused)
        sys.exit()
    try:
        run_once()
    except Exception as error:
        sys.excepthook(type(error), without_own_frames(error), error.__traceback__)
        sys.exit(1)
    tell(pending=True)
    prepare_repeats()
    for _ in range(WARMING - 1):
        run_once()
        settle()
    objects, references = count(run_once)
    # Told at once: it stands whatever happens in the further runs.
    tell(blocks=objects, references=references, tracing=bool(objects))
    if objects:
        kinds = commonest(objects_by_type)
        tell(blocks=objects, references=references, types=kinds, tracing=True)
        tracemalloc.start()
        tell(blocks=objects, references=references, types=kinds, lines=commonest(blocks_by_line))


if __name__ == "__main__":
    main()
