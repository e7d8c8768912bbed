"""Choosing the tree in which a report's tests run: a release's source distribution, or a clone."""

import re

from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.config.declared_needs import requirements_in
from crashmatrix.config.project import text_of
from crashmatrix.environments.projects.origins import SourceTree
from crashmatrix.investigate.axes.published import PublishedRelease
from crashmatrix.investigate.findings import ObstacleKind, StartingPoint, TriageObstacle
from crashmatrix.model.errors import CellStopped, Outage, Unavailable
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import Origin
from crashmatrix.model.requirements import at_version, name_of, pinned_version
from crashmatrix.reading.projects import version_of_tag
from crashmatrix.reading.versions import is_version
from crashmatrix.workflows.github_server import PUBLIC_SITE, origin_of, own_server
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.subject import Program

_GITLAB = "https://gitlab.com"
# A path that follows one of these options of pytest names no test.
_NOT_A_TEST = ("-c", "-k", "-m", "-o", "-p", "--ignore", "--deselect")


class NoSources(Unavailable):
    """No tree that can be had holds the report's tests."""


def with_its_sources(
    context: Context, program: Program, start: StartingPoint
) -> tuple[Program, StartingPoint]:
    """Fetch the tree, and give the program its tests' needs. Raises `NoSources`."""
    case = start.cell.case
    assert case.origin
    tree, release, lacks = _choose(context, case.origin, case.run)
    name = name_of(tree.origin.package)
    # The report did not ask for these versions, and they may be too old for its Python.
    needs = {name_of(line): re.sub(r"(?<=[\w\]])[<>=!~][^;]*", "", line) for line in tree.needs}
    needs |= {"pytest": "pytest"} if "pytest" in case.run else {}
    for file in program.read.requirement_files:
        if not (listed := requirements_in(tree.folder, name, file)):
            lacks.append(f"they have no requirements in {file[:100]}")
        needs |= {name_of(line): line for line in listed}
    needs |= {name_of(line): line for line in program.repro.dependencies}
    for own in (name, name_of(case.origin.package), "cython"):  # a build gets its own Cython
        needs.pop(own, None)
    case = replace(case, origin=tree.origin, run=_in_the_tree(case.run, tree) or case.run)
    case = replace(case, env=tree.env | case.env)
    repro = replace(start.cell.repro, cases=(case,), dependencies=tuple(needs.values()))
    cell = replace(start.cell, repro=repro, case=case)
    installs = (at_version(tree.origin.package, release.version),) if release else ()
    obstacles = (TriageObstacle(ObstacleKind.NO_SOURCES, subject=lack) for lack in lacks)
    program = replace(program, repro=replace(program.repro, dependencies=installs))
    return program, replace(start, cell=cell, lacks=tuple(obstacles))


def _choose(
    context: Context, asked: Origin, run: tuple[str, ...]
) -> tuple[SourceTree, PublishedRelease | None, list[str]]:
    """Return the tree, the release to install unless the tree is built, and what differs."""
    release, is_stated = _release(context, asked)
    is_of_a_commit = bool(asked.revision and not version_of_tag(asked.revision))
    lacks = []
    if asked.repository and (is_of_a_commit or not is_stated):
        try:
            return _clone(context, replace(asked, package=at_version(asked.package))), None, []
        except CellStopped as stop:
            lacks.append(str(stop))
    elif asked.repository and not asked.revision:
        lacks.append("the report does not say which commit it cloned")
    if not release:
        raise NoSources("; ".join([*lacks, f"the index has no {name_of(asked.package)}"]))
    if not is_stated:
        lacks.append(f"{release.name} {release.version} was used instead")
    package = at_version(re.sub(r"^[\w.-]+", release.name, asked.package), release.version)
    problem, repository = "its source distribution lacks the tests", asked.repository
    try:
        tree = context.lab.source_tree(Origin(package=package))
        if _in_the_tree(run, tree):
            return tree, release, lacks
        repository = repository or tree.home
    except Outage:
        raise
    except CellStopped as stop:
        problem = str(stop)
    problems = [f"{release.name} {release.version}: {problem}"]
    if repository:
        tag = asked.revision if version_of_tag(asked.revision) else ""
        try:
            tagged = Origin(package=package, repository=repository, revision=tag)
            return _clone(context, tagged), release, lacks
        except CellStopped as stop:
            problems.append(str(stop))
    raise NoSources("; ".join(problems))


def _release(context: Context, asked: Origin) -> tuple[PublishedRelease | None, bool]:
    """Return the reporter's release, or else the newest that they can have had, and which it is."""
    name, listed = name_of(asked.package), context.subject.packages.listed
    given = {name_of(line): pinned_version(line) for line in context.options.requirements}
    names = (name, f"python-{name}")
    stated = given.get(name) or pinned_version(asked.package)
    stated = stated or listed.get(names[0]) or listed.get(names[1])
    for candidate in names:
        if release := context.index.release(candidate, stated):
            return release, True
    releases = context.index.releases(names[0]) or context.index.releases(names[1])
    if stated and is_version(stated):
        releases = [release for release in releases if release.version <= Version(stated)]
    if day := context.options.as_of or (context.claim and context.claim.day):
        releases = [release for release in releases if (release.day or "") <= day]
    return (releases[-1] if releases else None), False


def _clone(context: Context, origin: Origin) -> SourceTree:
    address = re.sub(r"^http://(?=git(hub|lab)\.com/)", "https://", origin.repository)
    if origin_of(address) not in (PUBLIC_SITE, _GITLAB, origin_of(own_server().site)):
        raise Unavailable(f"{address} is not cloned, since it is not on GitHub or GitLab")
    return context.lab.source_tree(replace(origin, repository=address))


def _in_the_tree(run: tuple[str, ...], tree: SourceTree) -> tuple[str, ...] | None:
    """Return the arguments with the tree's own paths, or None if it lacks a test that they name."""
    folders = {file[: found.start()] for file in tree.files for found in re.finditer("/", file)}
    paths, words = sorted(tree.files | folders, key=len), list(run)
    for index, word in enumerate(run):
        path, separator, test = word.partition("::")
        is_path = re.search(r"\.py$|/|^tests?$", path) and not word.startswith("-")
        if not is_path or (index and run[index - 1] in _NOT_A_TEST):
            continue
        # A log has the reporter's folders in front, and a command may have run in a subfolder.
        parts = path.strip("/").split("/")
        for start in range(len(parts)):
            ending = "/" + "/".join(parts[start:])
            if own := next((known for known in paths if f"/{known}".endswith(ending)), None):
                break
        else:
            return None
        function = test.partition("[")[0].rpartition("::")[2]
        if function and not any(
            function in text_of(tree.folder / file) for file in _tests_of(tree)
        ):
            return None
        words[index] = f"{own}{separator}{test}"
    has_tests = PythonArguments.of(run).script or _tests_of(tree) or "::" in "".join(run)
    return tuple(words) if has_tests else None


def _tests_of(tree: SourceTree) -> list[str]:
    return [file for file in tree.files if file.endswith(".py") and "test" in file.lower()]
