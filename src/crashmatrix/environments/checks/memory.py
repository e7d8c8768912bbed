"""The memory check: valgrind's memcheck, on the interpreter as it is."""

import glob
import os
import re
import shutil
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.checks.setup import (
    Setup,
    cached_copy,
    require_native_glibc,
    watching_objects,
)
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.jobs import LOGS
from crashmatrix.model.vocabulary import Build
from crashmatrix.runtimes.container.tools import LOADERS
from crashmatrix.store.channels import conda
from crashmatrix.store.channels.conda_downloads import subdir
from crashmatrix.store.services import Services

# Before it, what was inlined at link time has no name, and CPython is built that way.
_OLDEST = (3, 27)
_SPARE_GLIBC = 39
_SLOWDOWN = 20
# A program that is meant to be endless takes all of its time.
_ENDLESS_SLOWDOWN = 3
_OPTIONS = (
    *("-q", "--num-callers=40", "--exit-on-first-error=yes", "--error-exitcode=97"),
    # CPython reads uninitialised digits on purpose, and does not free everything.
    *("--undef-value-errors=no", "--show-leak-kinds=none", "--errors-for-leak-kinds=none"),
    # A wheel with its own C++ runtime inlines one half of `new` and `delete`.
    *("--show-mismatched-frees=no", "--show-realloc-size-zero=no"),
    # Without fairness, a spinning thread starves the one that it waits for.
    *("--fair-sched=yes", "--vgdb=no", "--run-libc-freeres=no", "--run-cxx-freeres=no"),
    # Remember freed blocks for longer than the usual 20 MB.
    "--freelist-vol=200000000",
    # As Python's debug allocator does, so that a pointer that was never set is a bad one.
    "--malloc-fill=0xcd",
)
# The standard library starts these to find libraries. They are not under test.
_CHILDREN = ("--trace-children=yes", "--trace-children-skip=*/ldconfig,*/gcc,*/cc,*/ld,*/objdump")


def setup(services: Services, interpreter: Interpreter, cell: Cell) -> Setup:
    require_native_glibc(interpreter, "valgrind", Build.ASAN, Build.TSAN)
    objects = watching_objects(services, interpreter, cell)
    runtime = interpreter.runtime
    valgrind, has_symbols = services.provisioned(
        ("valgrind", runtime.identity), lambda: _valgrind_for(services, interpreter)
    )
    tool = (valgrind, *_OPTIONS, f"--suppressions={cached_copy(services, 'valgrind.supp')}")
    checked = replace(
        objects,
        tool=(*tool, *_CHILDREN) if has_symbols else tool,
        to_logs=("--xml=yes", f"--xml-file={LOGS}/memcheck.%p", f"--log-file={LOGS}/valgrind.%p"),
        slowdown=_ENDLESS_SLOWDOWN if cell.case.endless else _SLOWDOWN,
    )
    return checked if has_symbols else _on_spare_glibc(services, interpreter, cell, checked)


def _valgrind_for(services: Services, interpreter: Interpreter) -> tuple[str, bool]:
    """Return valgrind's path, and whether the system's loader has the symbols that it needs."""
    path = None if interpreter.runtime.in_container else _system_valgrind(services)
    oldest = ".".join(map(str, _OLDEST))
    path = path or f"{conda.tools(services, 'valgrind', [f'valgrind >={oldest}'])}/bin/valgrind"
    runtime, python = interpreter.runtime, interpreter.facts.base_executable

    def probe(_: Path) -> dict[str, bool]:
        options = ("-q", "--vgdb=no", "--read-inline-info=no")
        report = runtime.run(interpreter.job(path, *options, python, "-V", timeout=120))
        if not report.ok and "must-be-redirected" not in report.output:
            reason = report.output.strip().partition("\n")[0]
            raise Unsupported(f"valgrind does not start here: {reason}", report.output)
        return {"has_symbols": report.ok}

    # The probe takes a second. Its answer lasts until valgrind, glibc or debug symbols change.
    loader = LOADERS[interpreter.environment.arch]
    files = [path, loader, *sorted(glob.glob("/usr/lib/debug/.build-id/*"))]
    stamps = [os.stat(file).st_mtime_ns for file in files if os.path.exists(file)]
    inputs = ("valgrind", path, interpreter.identity, stamps)
    return path, services.store.get("facts", inputs, probe).info["has_symbols"]


def _system_valgrind(services: Services) -> str | None:
    """Return the path of this machine's valgrind, if it is new enough."""
    if not (path := shutil.which("valgrind")):
        return None
    found = re.search(r"(\d+)\.(\d+)", services.run_tool(path, "--version").stdout)
    return os.path.abspath(path) if found and tuple(map(int, found.groups())) >= _OLDEST else None


def _on_spare_glibc(
    services: Services, interpreter: Interpreter, cell: Cell, checked: Setup
) -> Setup:
    """Run valgrind on conda-forge's glibc, since Debian and Ubuntu strip their loader."""
    remedy = "install glibc's debug symbols (libc6-dbg), or use --container"
    if interpreter.facts.glibc_minor > _SPARE_GLIBC:
        raise Unsupported(f"valgrind needs the symbols of the system's loader; {remedy}")
    arch = interpreter.environment.arch
    spec = f"sysroot_{subdir(arch)} 2.{_SPARE_GLIBC}.*"
    prefix = conda.tools(services, "a glibc with symbols", [spec])
    glibc = f"{prefix}/{arch}-conda-linux-gnu/sysroot/lib64"
    env = interpreter.installation.env | cell.env
    folders = ":".join(filter(None, (glibc, env.get("LD_LIBRARY_PATH"))))
    return replace(
        checked,
        sees_children=False,
        loader=(f"{glibc}/{os.path.basename(LOADERS[arch])}", "--library-path", folders),
        blind_spots=(
            *checked.blind_spots,
            f"it ran on conda-forge's glibc 2.{_SPARE_GLIBC}, and programs that it started were "
            f"not checked; {remedy}",
        ),
    )
