"""Bisecting over the commits of CPython or of the package under test."""

import shutil
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments.resolve import Resolver
from crashmatrix.investigate.axes import links
from crashmatrix.investigate.axes.history import History
from crashmatrix.investigate.axes.releases import resolved
from crashmatrix.investigate.bisect.axis import Axis, Point
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.requirements import LocalProject, name_of
from crashmatrix.model.versions import is_path
from crashmatrix.store.channels import conda
from crashmatrix.store.services import Services


class CommitSearch:
    """Bisects a range of commits. `at` makes the cell for a commit."""

    def __init__(self, history: History, at: Callable[[str], Cell], package: str | None) -> None:
        self._history = history
        self._at = at
        self._package = package

    def bisect(self, old: str, new: str, search: Callable[[Axis], CaseBisection]) -> CaseBisection:
        """Bisect along one line of parents, and then inside each merge that makes a boundary."""
        found = search(self._axis(self._history.path(old, new)))
        sides: list[CaseBisection] = []
        boundaries = tuple(self._narrowed(boundary, search, sides) for boundary in found.boundaries)
        for side in sides:
            run = tuple(dict.fromkeys((*found.run, *side.run)))
            inferred = dict.fromkeys((*found.inferred, *side.inferred))
            found = replace(
                found,
                probes=found.probes | side.probes,
                run=run,
                inferred=tuple(commit for commit in inferred if commit not in run),
                untested=found.untested | side.untested,
            )
        return replace(found, boundaries=boundaries)

    def _narrowed(
        self,
        boundary: Boundary,
        search: Callable[[Axis], CaseBisection],
        sides: list[CaseBisection],
    ) -> Boundary:
        history, merge = self._history, boundary.after
        parents = history.parents(merge)
        for parent in () if boundary.untested else parents:
            if parent == boundary.before or not (fork := history.fork(boundary.before, parent)):
                continue
            sides.append(search(self._axis([*history.path(fork, parent), merge])))
            for inner in reversed(sides[-1].boundaries):
                if (inner.from_, inner.to) != (boundary.from_, boundary.to):
                    continue
                if inner.after != merge:
                    return replace(self._narrowed(inner, search, sides), merged_by=merge)
                untested = (*boundary.untested, *inner.untested)
                boundary = replace(boundary, untested=untested)
        return replace(boundary, subject=history.subject(merge), merge=len(parents) > 1)

    def _axis(self, commits: Sequence[str]) -> Axis:
        return Axis(
            name="commit",
            points=tuple(Point(name=commit, cell=self._at(commit)) for commit in commits),
            compare=partial(links.between_commits, self._history.remote()),
            package=self._package,
        )


def is_cpython(history: History, commit: str) -> bool:
    return history.has(commit, "Include/patchlevel.h")


def interpreter_in(resolver: Resolver, history: History, commit: str, like: EnvRequest) -> Choice:
    shared = shareable_path(history.folder)
    tree = shared if is_path(shared) else f"./{shared}"
    (choice,) = resolved(resolver, replace(like, python=f"{tree}@{commit}"))
    return choice


def with_interpreter_at(cell: Cell, commit: str) -> Cell:
    """Move a cell that runs on a commit of a CPython checkout to another commit."""
    python = f"{cell.choice.release.rpartition('@')[0]}@{commit}"
    request = replace(cell.choice.request, python=python)
    return replace(cell, choice=replace(cell.choice, request=request, release=python))


def with_project_at(cell: Cell, project: Path, launcher: tuple[str, ...], commit: str) -> Cell:
    """Return the cell with the project at a commit, in place of any working tree of it."""
    return replace(cell.with_project(LocalProject(project, commit)), compiler_launcher=launcher)


def project_name(history: History, commit: str) -> str:
    """Return the project's name from pyproject.toml, or else the name of its folder."""
    with suppress(ValueError, KeyError, TypeError):
        return name_of(tomllib.loads(history.text_of(commit, "pyproject.toml"))["project"]["name"])
    return name_of(history.folder.name)


def ccache_launcher(services: Services) -> tuple[str, ...]:
    """Return the command that runs ccache, which never mixes up two commits' object files."""
    try:
        ccache = (
            shutil.which("ccache") or conda.tools(services, "ccache", ["ccache"]) / "bin/ccache"
        )
    except CellStopped as reason:
        services.progress.note(f"without ccache, every commit is built in full: {reason}")
        return ()
    return (
        "env",
        f"CCACHE_DIR={services.store.downloads('ccache')}",
        # Each commit is built in a folder of its own.
        f"CCACHE_BASEDIR={services.store.root}",
        "CCACHE_NOHASHDIR=1",
        str(ccache),
    )
