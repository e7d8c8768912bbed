"""What a published package's tests get: what it declares, and what a run has missed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from crashmatrix.config.declared_needs import DeclaredNeeds, declared_needs
from crashmatrix.config.project import text_of
from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.projects.confined_builds import Builder, year_of
from crashmatrix.environments.projects.its_tests import is_for_tests
from crashmatrix.environments.projects.sources import survey
from crashmatrix.environments.projects.wheels import wheels_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Outage, Unavailable, Unsupported
from crashmatrix.model.module_names import packages_providing, provided_name
from crashmatrix.model.requirements import marker_holds, name_of, overridden
from crashmatrix.store.channels.package_index import allows, distributions_of, is_wheel_for
from crashmatrix.store.services import Services

_IMPORT = re.compile(r"""(?m)(?:^\s*(?:import|from) +|importorskip\(\s*["'])([\w.]+)""")
_UPPER_BOUNDS = ("<", "<=", "==", "===", "~=")


def found_missing(services: Services, cell: Cell) -> dict[str, None]:
    """Return the requirements that runs of this suite on this Python have missed, to add to."""
    return services.once(("missing", cell.repro.path, cell.choice), dict)


def needs_of(services: Services, interpreter: Interpreter, cell: Cell) -> DeclaredNeeds:
    """Read what the cell's published package declares. Only its build knows all its extras."""
    assert cell.case.suite
    tree, groups = Path(cell.case.suite.project), cell.case.suite.groups
    wheels = wheels_of(services, interpreter, cell)
    wheel = next(wheel for project, wheel in wheels.items() if project.is_at(tree))

    def read() -> DeclaredNeeds:
        return declared_needs(tree, wheel.name, _extras_of(wheel.path, interpreter), groups)

    return services.once(("declared needs", wheel.path, groups), read)


def with_test_requirements(
    builder: Builder, cell: Cell, requirements: tuple[str, ...], constraints: list[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Add what a published package's tests need, with a built wheel for whatever has none.

    A declared requirement that cannot be had is left out, unless a run has missed it. Return the
    requirements, and a caveat for each that was left out.
    """
    assert cell.case.suite
    services, options = builder.services, cell.options

    def provided(lines: Iterable[str]) -> tuple[str, ...]:
        return builder.with_releases_built(tuple(lines), tuple(constraints), options.as_of)

    kept = (*requirements, *tuple(found_missing(services, cell)))
    declared = []
    if not cell.case.suite.extras or cell.case.suite.groups:
        needs = needs_of(services, builder.interpreter, cell)
        wanted = needs.for_tests or _used_by_tests(services, cell, needs.for_developers)
        named = [line for file in options.requirement_files for line in file.requirements]
        for line in overridden(wanted, (*named, *options.requirements, *cell.axis_requirements)):
            if marker_holds(Requirement(line).marker, builder.interpreter.markers):
                declared.append(line if options.as_of else _fit_for_python(builder, line))
    with suppress(Unsupported, Unavailable):
        return provided((*kept, *declared)), ()
    installable, caveats = provided(kept), []
    for line in declared:
        for attempt in dict.fromkeys((line, _without_upper_bounds(line))):
            try:
                installable = provided((*installable, attempt))
                break
            except (Unsupported, Unavailable) as stop:
                reason = stop
        else:
            caveats.append(f"the tests ran without {name_of(line)}: {reason}")
    return installable, tuple(caveats)


def _extras_of(wheel: Path, interpreter: Interpreter) -> dict[str, list[str]]:
    """Return what each extra of a wheel adds on this interpreter."""
    from importlib.metadata import distributions  # slow to import

    extras: dict[str, list[str]] = {}
    for distribution in distributions(path=[str(wheel)]):
        for extra in distribution.metadata.get_all("Provides-Extra") or ():
            for requirement in map(Requirement, distribution.requires or ()):
                marker, requirement.marker = requirement.marker, None
                environment = interpreter.markers | {"extra": extra}
                if "extra" in str(marker) and marker_holds(marker, environment):
                    extras.setdefault(name_of(extra), []).append(str(requirement))
    return extras


def _used_by_tests(services: Services, cell: Cell, requirements: tuple[str, ...]) -> list[str]:
    """Return pytest, its plugins, and the packages that the tests import."""
    modules: set[str] = set()
    for name, entry in survey(services, cell.repro.path).entries.items() if requirements else ():
        if name.endswith(".py") and is_for_tests(name):
            modules.update(map(provided_name, _IMPORT.findall(text_of(entry.origin))))
    names = list(map(name_of, requirements))
    used = {package for module in modules for package in packages_providing(module, names)}
    return [line for line in requirements if name_of(line) in used or line.startswith("pytest")]


def _fit_for_python(builder: Builder, line: str) -> str:
    """Lift a requirement's upper bound if it allows only releases from before this Python."""
    requirement, environment = Requirement(line), builder.interpreter.environment
    if (lifted := _without_upper_bounds(line)) == line:
        return line
    try:
        files = distributions_of(builder.services, builder.sources, name_of(line))
    except Outage:
        return line  # uv may have credentials that are not to be had here
    # Work on a series starts a year before it comes out.
    first_day = f"{year_of(environment.release) - 1}-10-01"
    where = environment.release, environment.libc, environment.arch
    for file in files:
        is_usable = allows(file, environment.python) and is_wheel_for(file, *where)
        is_recent = not file.day or file.day >= first_day
        if is_usable and is_recent and requirement.specifier.contains(file.version, True):
            return line
    return lifted


def _without_upper_bounds(line: str) -> str:
    requirement = Requirement(line)
    kept = (clause for clause in requirement.specifier if clause.operator not in _UPPER_BOUNDS)
    requirement.specifier = SpecifierSet(",".join(map(str, kept)))
    return str(requirement)
