"""Build the library that turns off CPython's free lists, for the memory and address checks."""

import re
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.native.modules import build_all
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.model.errors import BuildError, Unavailable, Unsupported
from crashmatrix.model.repro import Native, Repro
from crashmatrix.store.services import Services

_SOURCE = Path(__file__).with_name("free_lists.c")
# `engine/classify/frames.py` knows this name, and leaves the library's frames out of stacks.
_LIBRARY = Native(
    name="crashmatrix_free_lists",
    sources=(_SOURCE.name,),
    kind="library",
    # Tail calls keep a deallocation as shallow as it was. The library is loaded into every child
    # process, so it must not bring a sanitizer's runtime along.
    cflags=("-O2", "-DNDEBUG", "-fno-omit-frame-pointer", "-fno-sanitize=all"),
)
# A sanitized interpreter refuses to start behind a preloaded library, though ours has no malloc.
ANY_LINK_ORDER = "verify_asan_link_order=0"


def preload_for(services: Services, interpreter: Interpreter) -> tuple[str, tuple[str, ...]]:
    """Return the library's path, empty if it cannot be used, and what a check still cannot see."""
    try:
        path = services.provisioned(
            ("free lists", interpreter), lambda: _working_library(services, interpreter)
        )
    except (BuildError, Unavailable, Unsupported) as obstacle:
        return "", (
            "the check cannot see a use of a freed tuple, list, dict or number, because Python's "
            f"free lists could not be turned off: {obstacle}",
        )
    minor = interpreter.environment.release.version.minor
    if minor >= 14 or interpreter.facts.free_threaded:
        return path, ()
    key_tables = "the key tables of small dicts and " if minor < 13 else ""
    return path, (
        f"this Python reuses {key_tables}asyncio's future iterators without freeing them, so the "
        "check cannot see a use of a freed one; on 3.14 and newer it can",
    )


def _working_library(services: Services, interpreter: Interpreter) -> str:
    """Compile the library, and make sure that it takes effect in this interpreter."""
    files = {_SOURCE.name: _SOURCE.read_bytes()}
    repro = Repro(name="checks", path=_SOURCE.parent, cases=(), files=files)
    python = interpreter.installation.executable
    (built,) = build_all(services, interpreter, PackageSet(executable=python), repro, (_LIBRARY,))
    path = str(services.store.folder_with({built.name: built.file.read_bytes()}) / built.name)
    if re.search("[ :]", path):
        raise Unsupported(
            "LD_PRELOAD cannot name a file in a cache whose path has a space or colon"
        )

    job = interpreter.job(python, "-I", "-S", "-c", "pass", timeout=60)
    env = job.env | {"LD_PRELOAD": path, "CRASHMATRIX_CONFIRM_FREE_LISTS": "1"}
    env["ASAN_OPTIONS"] += f":{ANY_LINK_ORDER}"
    report = interpreter.runtime.run(replace(job, env=env))
    if not (report.ok and "free lists are off" in report.stdout):
        raise Unsupported("this interpreter hides its symbols, or does not match its headers")
    return path
