"""The address and threads checks, and the options of any sanitizer that a cell may hold."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from crashmatrix.environments.builds import BUILD_KINDS, CHECK_CFLAGS, TSAN_SUPPRESSIONS
from crashmatrix.environments.checks.free_lists import ANY_LINK_ORDER
from crashmatrix.environments.checks.instrumentation import uninstrumented_parts
from crashmatrix.environments.checks.setup import Setup, require_native_glibc, watching_objects
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import LOGS, Job
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Build, Check
from crashmatrix.runtimes.protocol import Toolchain
from crashmatrix.store.services import Services

# For every cell. A report ends in SIGABRT, so that it shows in the wait status, and a segfault
# stays one. The leak checker cannot work in a traced process.
_ALWAYS = {
    "ASAN_OPTIONS": "abort_on_error=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
    ":detect_leaks=0:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "abort_on_error=1:halt_on_error=1",
}
# Only where there is a sanitizer, since more variables would move every other cell's heap.
_WHERE_SANITIZED = {
    "ASAN_OPTIONS": "",
    "LSAN_OPTIONS": "abort_on_error=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    # The last three are not races, and CPython does each on purpose.
    "TSAN_OPTIONS": "abort_on_error=1:halt_on_error=1:handle_segv=0:handle_sigbus=0"
    ":handle_sigfpe=0:allocator_may_return_null=1:die_after_fork=0"
    ":report_thread_leaks=0:report_signal_unsafe=0:detect_deadlocks=0",
}
# Code that was not compiled for it is not watched, so freed memory is spoiled for that code. A
# wheel with its own C++ runtime inlines one half of `new` and `delete`.
_PRELOADED = (
    "max_free_fill_size=4096:free_fill_byte=221"
    ":alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_odr_violation=0"
)
_LOGGED = f'log_path="{LOGS}/sanitizer":stack_trace_format="    #%n %p %F %L (%m)"'
# With the address space of recent kernels, an older runtime dies in about one start of four.
_FIND_RUNTIME = """
"$@" empty.c -o empty || exit
for _ in 1 2 3 4 5; do for _ in 1 2 3 4 5; do ./empty || { echo unsteady; exit 1; }; done; done
LD_PRELOAD="$PASSED_ON" LD_TRACE_LOADED_OBJECTS=1 ./empty
"""
# The runtime stands in for functions of these, and can call only those that are there at its start.
_PASSED_ON = ("libstdc++.so.6", "libcrypt.so.1")


def address(services: Services, interpreter: Interpreter, cell: Cell) -> Setup:
    require_native_glibc(interpreter, "AddressSanitizer", Build.TSAN)
    if interpreter.environment.build is Build.ASAN:
        return replace(watching_objects(services, interpreter, cell), slowdown=3)
    toolchain = interpreter.toolchain("c")
    runtime = services.provisioned(
        ("libasan", toolchain.identity), lambda: _runtime_of(services, toolchain)
    )
    return replace(watching_objects(services, interpreter, cell, runtime), slowdown=3)


def unwatched_code(
    services: Services, interpreter: Interpreter, cell: Cell, wheels: Iterable[Path]
) -> tuple[str, ...]:
    """Say which of a cell's own code the address check cannot watch, once its wheels are built."""
    if cell.check is not Check.ADDRESS:
        return ()
    has_native_code, parts = bool(cell.case.native), []
    for wheel in wheels:
        libraries = services.once(("uninstrumented", wheel), partial(uninstrumented_parts, wheel))
        has_native_code |= bool(libraries)
        for names in libraries.values():
            parts += names
    limit = "saw only calls such as free and memcpy; --check memory sees every access"
    if parts:
        return (f"{listed(parts, 5)}: compiled without the sanitizer, so there the check {limit}",)
    if has_native_code or interpreter.environment.build is Build.ASAN:
        return ()
    return (f"no code here was compiled for the address check, so it {limit}",)


def threads(services: Services, interpreter: Interpreter, cell: Cell) -> Setup:
    if interpreter.environment.build is not Build.TSAN:
        raise Unsupported(
            "the threads check needs --build tsan: on any other, CPython's own locks are "
            "invisible, and sound code would be blamed"
        )
    return Setup(slowdown=10)


def with_options(job: Job, interpreter: Interpreter, cell: Cell, *, logged: bool) -> Job:
    """Set the sanitizers' variables for a job. The user's own options come last, and so win."""
    ours = {name: [options] for name, options in _ALWAYS.items()}
    if sanitized := _may_have_sanitizer(interpreter, cell, job):
        for name, options in _WHERE_SANITIZED.items():
            ours.setdefault(name, []).extend((options, _LOGGED if logged else ""))
        if cell.check is Check.ADDRESS:
            ours["ASAN_OPTIONS"].append(_PRELOADED)
            if interpreter.environment.build is Build.ASAN:
                ours["ASAN_OPTIONS"].append(ANY_LINK_ORDER)
        if suppressions := _known_races(interpreter):
            ours["TSAN_OPTIONS"].append(f'suppressions="{suppressions}"')
        # AddressSanitizer reads this one too, and after its own.
        if "liblsan" not in job.env.get("LD_PRELOAD", ""):
            del ours["LSAN_OPTIONS"]
    env = {}
    for name, own_options in ours.items():
        env[name] = ":".join(filter(None, (*own_options, job.env.get(name))))
    asked = f"{env['ASAN_OPTIONS']}:{job.env.get('LSAN_OPTIONS', '')}"
    seeks_leaks = "LSAN_OPTIONS" in env or re.search(r"detect_leaks=(1|true|yes)", asked)
    return replace(
        job, env=job.env | env, has_logs=sanitized and logged, trace=job.trace and not seeks_leaks
    )


def _may_have_sanitizer(interpreter: Interpreter, cell: Cell, job: Job) -> bool:
    """Tell whether a sanitizer may be present in the cell's process."""
    flags = [
        *BUILD_KINDS[interpreter.environment.build].native_cflags,
        *CHECK_CFLAGS.get(cell.check, ()),
        *cell.choice.request.configure,
    ]
    for native in cell.case.native:
        flags += [*native.cflags, *native.ldflags]
    return (
        any("sanitize" in flag for flag in flags)
        or not job.env.keys().isdisjoint(_WHERE_SANITIZED)
        or re.search(r"(a|l|t|ub)san\b", job.env.get("LD_PRELOAD", "")) is not None
    )


def _known_races(interpreter: Interpreter) -> Path | None:
    """Return CPython's own ThreadSanitizer suppressions file, if the build has one."""
    entry = interpreter.installation.entry
    if not entry or interpreter.environment.build is not Build.TSAN:
        return None
    # The name of the one for builds with the GIL is misspelt in some releases.
    pattern = "*free_threading.txt" if interpreter.facts.free_threaded else "sup*ions.txt"
    return next((entry / TSAN_SUPPRESSIONS).glob(pattern), None)


def _runtime_of(services: Services, toolchain: Toolchain) -> str:
    """Return what to preload for ASan. Ask the loader: the compiler may name a linker script."""

    def find(folder: Path) -> dict[str, Any]:
        command = (*toolchain.command, *CHECK_CFLAGS[Check.ADDRESS], *toolchain.ldflags)
        job = Job(
            argv=("/bin/sh", "-c", _FIND_RUNTIME, "sh", *command),
            env=toolchain.env | _ALWAYS | {"PASSED_ON": " ".join(_PASSED_ON)},
            files={"empty.c": b"int main(void) { return 0; }\n"},
            timeout=300,
        )
        report = toolchain.runtime.run(job)
        if found := re.search(r"libasan\S* => (/\S+) \(", report.stdout):
            others = (name for name in _PASSED_ON if f"{name} => /" in report.stdout)
            return {"preload": " ".join((found[1], *others))}
        if "unsteady" in report.stdout:
            remedy = "try `sudo sysctl vm.mmap_rnd_bits=28`, or a newer GCC"
            raise Unsupported(f"AddressSanitizer does not start here; {remedy}", report.output)
        raise Unsupported(
            "the compiler has no libasan that can be preloaded; use GCC (set CC) with its libasan "
            "and libubsan, or --container",
            report.output,
        )

    inputs = ("libasan", _PASSED_ON, toolchain.identity)
    return str(services.store.get("facts", inputs, find).info["preload"])
