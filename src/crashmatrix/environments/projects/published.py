"""A published package's tests as a repro: from its source distribution, or from a clone."""

from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from crashmatrix.config.project import Project
from crashmatrix.config.suite_commands import needs_load_tests, unittest_command
from crashmatrix.config.suite_layout import own_modules, pytest_options
from crashmatrix.config.suites import SuiteRequest, suite_case
from crashmatrix.environments.package_sources import user_sources
from crashmatrix.environments.projects.strangers import tree_of_folder, tree_of_release
from crashmatrix.model.errors import CellStopped, HarnessError, Unsupported, UsageError
from crashmatrix.model.repro import Repro, Suite
from crashmatrix.model.requirements import (
    LocalProject,
    at_version,
    extras_in,
    name_of,
    pinned_version,
)
from crashmatrix.store.channels.package_index import Distribution, distributions_of
from crashmatrix.store.services import Services
from crashmatrix.store.strangers_files import members_of


def repro_of_package(
    services: Services,
    requirement: str,
    request: SuiteRequest,
    as_of: str | None = None,
    version: str | None = None,
) -> Repro:
    """Return the suite of the newest release that a requirement allows, by the day `as_of`.

    `version` names the release, if it has been chosen already.
    If that cannot be fetched, the suite has an `obstacle`, and each of its cells says why.
    """
    name = name_of(requirement)
    suite = _suite_of(requirement, request)
    try:
        sources = user_sources(services)
        files = distributions_of(services, sources, name)
        sdist = chosen_sdist(
            files, at_version(requirement, version) if version else requirement, as_of
        )
        suite = replace(
            suite, version=str(sdist.version), release_day=sdist.day, is_old=is_old(sdist, files)
        )
        if sdist.yanked:
            services.progress.note(f"{name} {sdist.version} has been yanked")
        key = ("published", name, sdist.filename)
        tree = services.once(key, lambda: tree_of_release(services, sources, name, sdist))
        return _repro_of(tree, name, suite, request, extras_in(requirement))
    except CellStopped as stop:
        case = suite_case(replace(suite, obstacle=(stop.outcome, str(stop))), request)
        return Repro(name=name, path=Path(name), cases=(case,), files={})


def repro_of_tree(
    services: Services, folder: Path, request: SuiteRequest, origin: str, description: str = ""
) -> Repro:
    """Return the suite of a folder that holds a stranger's project, or raise `CellStopped`.

    The folder is copied, and may then be removed. `origin` becomes `Suite.published`.
    `description` is what `git describe --tags --long` says, for a version that comes from a tag.
    """
    with services.store.leases.for_the_run():
        tree = tree_of_folder(services, folder, name_of(folder.name.lstrip(".")), description)
    return _repro_of(tree, None, _suite_of(origin, request), request, ())


def chosen_sdist(files: list[Distribution], requirement: str, as_of: str | None) -> Distribution:
    """Choose a release as pip would, but for any Python, and return its source distribution."""
    name, specifier = name_of(requirement), Requirement(requirement).specifier
    if not files:
        raise HarnessError(f"the package index has no package named {name}; check the spelling")
    if not pinned_version(requirement):
        files = [file for file in files if not file.yanked and file.is_out_by(as_of)]
    versions = {file.version for file in files}
    if not (allowed := list(specifier.filter(versions))):
        by_then = f" by {as_of}" if as_of else ""
        newest = f"; the newest{by_then} is {max(versions)}" if versions else by_then
        raise HarnessError(f"no release fits {requirement}{newest}")
    sdists = {file.version: file for file in files if not file.tags}
    if (version := max(allowed)) in sdists:
        return sdists[version]
    other = f"; the newest that has one is {name}=={max(sdists)}" if sdists else ""
    raise Unsupported(f"{name} {version} has only wheels, and no source distribution{other}")


def is_old(sdist: Distribution, files: list[Distribution]) -> bool:
    """Tell whether `pip install` would now take a later release."""
    later = (file for file in files if file.version > sdist.version)
    return any(not (file.yanked or file.version.is_prerelease) for file in later)


def _suite_of(published: str, request: SuiteRequest) -> Suite:
    return Suite(
        project="",
        published=published,
        groups=request.groups,
        extras=request.extras,
        must_build=request.must_build,
    )


def _repro_of(
    tree: Path, name: str | None, suite: Suite, request: SuiteRequest, extras: tuple[str, ...]
) -> Repro:
    try:
        project = Project(tree)
        name, requires_python = name or project.name, project.requires_python
    except UsageError:  # the build will say what is wrong
        name, requires_python = name or tree.name, None
    files = [member.name for member in members_of(tree) if member.open]
    options = pytest_options(tree, files)
    if not (request.arguments or request.command or request.needs_pytest):
        # Only unittest finds the tests of `load_tests`, or those in a package's `__init__.py`.
        modules = [tree / path for path in own_modules(files)]
        if options is None or needs_load_tests(modules):
            request = replace(request, command=unittest_command(tree, modules))
    # With arguments such as `--doctest-modules`, pytest may find tests anywhere.
    has_tests = options is not None or bool(request.arguments or request.command)
    case = suite_case(replace(suite, project=str(tree), has_tests=has_tests), request)
    case = replace(
        case, requires_python=requires_python, env={"PYTEST_ADDOPTS": options} if options else {}
    )
    itself = str(LocalProject(tree, extras=(*extras, *request.extras)))
    return Repro(name=name, path=tree, cases=(case,), files={}, dependencies=(itself, "pytest"))
