"""Everything up to the moment when a cell's program can start.

A step that only some cells need imports its own modules, so that a plain script starts quickly.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from crashmatrix.environments import libpython, optimised
from crashmatrix.environments.builds import CHECK_CFLAGS
from crashmatrix.environments.checks import refuse_hopeless, sanitizers, setup_for
from crashmatrix.environments.in_place import with_hook
from crashmatrix.environments.interpreter import Interpreter, interpreter_for
from crashmatrix.environments.native import embedding
from crashmatrix.environments.native.modules import build_all
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.environments.suites.cells import pytest_variables, suite_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import Environment
from crashmatrix.model.errors import BuildError, Unavailable, Unsupported, stop_for
from crashmatrix.model.jobs import LIMITS_PAGE, OUTPUT_BYTES_KEPT, Job
from crashmatrix.model.privacy import removed_secrets_text
from crashmatrix.model.repro import Suite
from crashmatrix.model.requirements import LocalProject, is_local, name_of, pinned_version
from crashmatrix.model.secrets import HIDDEN
from crashmatrix.model.versions import python_matches
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.services import Services

if TYPE_CHECKING:
    from crashmatrix.environments.projects.wheels import Wheel

_REPORT_BYTES = 32 << 20


class Prepared(msgspec.Struct, kw_only=True):
    """Facts about a cell, filled in step by step, so that an early stop still reports them."""

    environment: Environment | None = None
    packages: dict[str, str] = {}
    package_builds: dict[str, str] = {}
    projects: dict[str, str] = {}
    build_packages: dict[str, str] = {}
    wheel: str | None = None
    given_wheel: "Wheel | None" = None
    extensions: tuple[str, ...] = ()
    untranslated: tuple[str, ...] = ()
    compiler: str | None = None
    # Where its wheels and its conda packages are installed.
    sites: tuple[Path, ...] = ()
    conda_prefix: Path | None = None
    # What cannot be seen here, by its check or at all.
    blind_spots: tuple[str, ...] = ()
    sees_children: bool = True
    # Whether `with_libpython` would have made a difference.
    lacks_libpython: bool = False
    # Whether it is a suite that was not thought to need a display.
    lacks_display: bool = False


def prepare(
    services: Services,
    cell: Cell,
    prepared: Prepared,
    uses: Callable[[Path | None], None] = lambda entry: None,
    *,
    logged: bool = True,
    with_libpython: bool = False,
) -> tuple[Runtime, Job]:
    """Install and build all that a cell needs, and return its job, or raise `CellStopped`.

    Each step is noted in `prepared`, and `uses` is called with each cache entry. If `logged` is
    false, a check reports to standard error.
    """
    if cell.case.origin:
        from crashmatrix.environments.projects.origins import with_sources

        cell = with_sources(services, cell)
    pypi, conda = cell.packages()
    logged = logged and not cell.case.explores
    if cell.case.suite and cell.case.suite.obstacle:
        raise stop_for(*cell.case.suite.obstacle)
    refuse_hopeless(cell)
    _require_secrets(cell)
    if cell.choice.version:
        _require_python(cell, cell.choice.release)
    interpreter = interpreter_for(services, cell.choice, conda)
    if libpython.can_be_added(interpreter):
        if with_libpython or libpython.is_named_by(cell):
            interpreter = libpython.with_library(services, interpreter, cell)
        else:
            prepared.lacks_libpython = True
    if cell.case.embeds_python:
        embedding.require_library(interpreter)
    installation = interpreter.installation
    prepared.environment = interpreter.environment
    for entry in (installation.entry, *installation.needs):
        uses(entry)
    _require_python(cell, interpreter.facts.version)
    check = setup_for(services, interpreter, cell)
    prepared.blind_spots, prepared.sees_children = check.blind_spots, check.sees_children
    prepared.sites = tuple(map(Path, interpreter.facts.venv_packages))
    if conda:
        prepared.conda_prefix = installation.entry
        installed = {
            name_of(name): version_and_build
            for name, version_and_build in installation.packages.items()
        }
        named = set(map(name_of, conda))
        prepared.packages = {
            name: version for name, (version, _) in installed.items() if name in named
        }
        prepared.package_builds = {name: " ".join(parts) for name, parts in installed.items()}

    packages, copies = PackageSet(executable=installation.executable), {}
    suite = suite_of(cell)
    wheels = _built(services, interpreter, cell, prepared) if any(map(is_local, pypi)) else {}
    paths = [wheel.path for wheel in wheels.values()]
    prepared.blind_spots += sanitizers.unwatched_code(services, interpreter, cell, paths)
    for requirement in pypi:
        if (name := name_of(requirement)) == cell.options.must_build:
            # A build error too says which release it is of.
            prepared.packages |= {name: pinned_version(requirement) or ""}
    if pypi or cell.options.isolated:
        from crashmatrix.environments.contents import packages_of

        packages = packages_of(services, interpreter, cell)
        uses(packages.entry)
        prepared.blind_spots += packages.caveats
        prepared.sites += (packages.site,) if packages.site else ()
        prepared.packages |= packages.versions
        prepared.package_builds |= packages.builds
    if cell.case.native:
        is_apart = cell.options.confined or interpreter.runtime.in_container
        contained = cell.options.wheels_only and is_apart
        cflags = CHECK_CFLAGS.get(cell.check, ())
        natives = tuple(
            replace(native, cflags=(*cflags, *native.cflags)) for native in cell.case.native
        )
        for built in build_all(services, interpreter, packages, cell.repro, natives, contained):
            copies[built.name] = str(built.file)
            uses(built.entry)
            prepared.compiler = built.compiler

    files = _files(cell, interpreter, packages, prepared)
    job = Job(
        argv=(packages.executable, *cell.arguments),
        env=_variables(cell, interpreter, packages),
        timeout=cell.timeout,
        files=files,
        executables=tuple(name for name in cell.repro.executables if name in files),
        copies=copies,
        padding=cell.options.padding,
        keep=_REPORT_BYTES if cell.case.explores else OUTPUT_BYTES_KEPT,
        trace=cell.case.trace,
        child_crashes=cell.case.child_crashes,
        sysroot=installation.sysroot,
    )
    if not interpreter.facts.has_c_decimal and job.mentions(rb"\bdecimal\b"):
        prepared.blind_spots += (
            "this interpreter has no _decimal, so `decimal` is the one written in Python; "
            f"it must be built with libmpdec ({LIMITS_PAGE})",
        )
    optimised.keep_bytecode(services, interpreter, packages, job)
    if cell.case.embeds_python:
        job = embedding.embedded(job, cell, interpreter, packages)
    job = sanitizers.with_options(job, interpreter, cell, logged=logged)
    if suite:
        from crashmatrix.environments.suites.job import suite_job

        job, caveats = suite_job(
            services, interpreter, cell, job, suite, wheels, packages.site, uses, logged=logged
        )
        prepared.blind_spots += caveats
        if suite.has_tests and job.is_own_program and not check.sees_children:
            raise Unsupported(
                f"the {cell.check} check follows no child process; "
                "give a --command that starts with `python`"
            )
    if suite or cell.case.display:
        job = _with_any_display(services, interpreter, cell, job, suite, prepared)
    if cell.case.in_place:
        job = with_hook(job, cell.case.in_place, _users_variables(cell, packages))
    job = check.applied(job, logged=logged)
    if cell.case.console_script:
        from crashmatrix.environments.console_scripts import script_folders, with_console_script

        job = with_console_script(services, job, cell, script_folders(cell, interpreter, packages))
    return interpreter.runtime, job


def _built(
    services: Services, interpreter: Interpreter, cell: Cell, prepared: Prepared
) -> "dict[LocalProject, Wheel]":
    from crashmatrix.environments.projects import omissions
    from crashmatrix.environments.projects.backend import DoesNotCompile
    from crashmatrix.environments.projects.wheels import wheels_of

    try:
        wheels = wheels_of(services, interpreter, cell)
    except DoesNotCompile as failure:
        if cell.case.suite and cell.case.suite.must_build:
            raise BuildError(str(failure), failure.log) from failure
        raise
    for wheel in wheels.values():
        prepared.projects[wheel.name] = wheel.state
        if wheel.given_as:
            prepared.wheel, prepared.given_wheel = wheel.given_as, wheel
        prepared.build_packages |= wheel.tools
        if cell.case.suite and cell.case.suite.published:
            # The tests must import one of these, so a library for ctypes must not be among them.
            prepared.extensions += omissions.importable_extensions(wheel.path)
        else:
            prepared.extensions += omissions.extensions_in(omissions.installed_names(wheel.path))
        prepared.untranslated += wheel.untranslated
        prepared.blind_spots += wheel.caveats
    return wheels


def _with_any_display(
    services: Services,
    interpreter: Interpreter,
    cell: Cell,
    job: Job,
    suite: Suite | None,
    prepared: Prepared,
) -> Job:
    """Give the job a display if its case asks for one, or if its suite seems to need one."""
    from crashmatrix.environments.display import with_display
    from crashmatrix.environments.suites.windows import needs_display

    if cell.case.display:
        return with_display(services, interpreter, cell, job)
    if suite and needs_display(services, cell, suite, prepared.packages):
        try:
            return with_display(services, interpreter, cell, job)
        except (Unavailable, Unsupported) as reason:
            prepared.blind_spots += (f"some tests may need a display, and got none: {reason}",)
    else:
        prepared.lacks_display = "DISPLAY" not in cell.env
    return job


def _files(
    cell: Cell, interpreter: Interpreter, packages: PackageSet, prepared: Prepared
) -> dict[str, bytes]:
    """Leave out a folder beside the script that would hide the package which the cell installs."""
    if not cell.repro.neighbours:
        return cell.repro.files
    sites, prefix = [packages.site] if packages.site else [], interpreter.installation.entry
    if prefix and cell.packages()[1]:
        sites += prefix.glob("lib/python*/site-packages")
    installed: set[str] = set()
    for site in sites:
        installed.update(name.partition(".")[0] for name in os.listdir(site))
    for name, is_whole in cell.repro.neighbours.items():
        if name in installed:
            prepared.blind_spots += (f"it got the installed {name}, and not the folder beside it",)
        elif not is_whole:
            prepared.blind_spots += (
                f"the folder {name} is too large, so it ran without some or all of that; "
                "`crashmatrix why` runs a program where it stands",
            )
    hiding = tuple(f"{name}/" for name in cell.repro.neighbours if name in installed)
    return {name: text for name, text in cell.repro.files.items() if not name.startswith(hiding)}


def _require_secrets(cell: Cell) -> None:
    """Stop a saved repro that lacks its secret, since a pass without it would look like a fix."""
    problems = []
    if names := [name for name, value in cell.env.items() if HIDDEN in value]:
        options = " ".join(f"--env {name}" for name in names)
        problems.append(
            f"the repro was saved without the value of {', '.join(names)}; give {options}"
        )
    if removed := removed_secrets_text(cell.repro.files):
        problems.append(removed)
    # A test's id is the one argument that may be given with a secret hidden.
    is_in_arguments = any(HIDDEN in word and "::" not in word for word in cell.case.run)
    if is_in_arguments and not cell.case.suite:
        problems.append(f"a secret was taken out of the repro's `run`; replace {HIDDEN} there")
    if problems:
        raise Unavailable("; ".join(problems))


def _require_python(cell: Cell, version: str) -> None:
    required = cell.case.requires_python
    if required and not python_matches(required, version):
        raise Unsupported(f"requires Python {required}")


def _users_variables(cell: Cell, packages: PackageSet) -> dict[str, str]:
    """Return the user's variables, with PATH leading to the cell's own packages if it has any."""
    if not packages.entry:
        return cell.env
    path = cell.env.get("PATH", os.defpath)
    return cell.env | {"PATH": f"{os.path.dirname(packages.executable)}:{path}"}


def _variables(cell: Cell, interpreter: Interpreter, packages: PackageSet) -> dict[str, str]:
    """Build the cell's environment variables from scratch, so that none of ours leaks in."""
    base = interpreter.runtime.env | interpreter.installation.env
    folders = [os.path.dirname(packages.executable)]
    if cell.case.console_script:
        from crashmatrix.environments.console_scripts import script_folders

        folders += map(str, script_folders(cell, interpreter, packages))
    path = ":".join((*dict.fromkeys(folders), base["PATH"]))
    env = base | {"PATH": path, "PYTHONNOUSERSITE": "1"}
    # A wheel looks for libraries such as libGL only in the system's folders.
    if packages.entry and any(spec.startswith("lib") for spec in cell.packages()[1]):
        env["LD_LIBRARY_PATH"] = f"{interpreter.installation.entry}/lib"
    # cffi compiles as the program runs. Only here, since a variable moves a program's heap.
    if "cffi" in packages.versions and any(
        b"cffi" in content for content in cell.repro.files.values()
    ):
        env["CPPFLAGS"] = "-g"
    return env | cell.env | pytest_variables(cell, packages.versions)
