"""From what the command line asks to one bisection for each case and `[versions]` combination."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.interpreters.projects.sources import PROJECT_FILES
from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Cell, CellOptions, Choice, cells_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import CellStopped, UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import Repro
from crashmatrix.model.requirements import name_of
from crashmatrix.model.versions import SpecKind, is_path, parse_python, python_matches
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect import commits
from crashmatrix.workflows.bisect.answer import Bisection
from crashmatrix.workflows.bisect.axis import Axis
from crashmatrix.workflows.bisect.history import History
from crashmatrix.workflows.bisect.packages import package_axis, parse_package
from crashmatrix.workflows.bisect.releases import release_axis, releases_of, resolved

Searcher = Callable[[Axis], Bisection]


class Question(msgspec.Struct, frozen=True, kw_only=True):
    cells: list[Cell]
    bisect: Callable[[Cell, Searcher], Bisection]
    # Options that ask the same again, with whatever floats fixed.
    arguments: tuple[tuple[str, str], ...]


class Asker:
    """`requests` differ only in `python`. With no `cases`, all but the controls are bisected."""

    def __init__(
        self,
        services: Services,
        resolver: Resolver,
        repro: Repro,
        cases: Sequence[str],
        requests: Sequence[EnvRequest],
        options: CellOptions,
    ) -> None:
        self._services, self._resolver = services, resolver
        self._repro, self._requests, self._options = repro, requests, options
        self._cases = cases or [case.name for case in repro.cases if not case.control]
        if not self._cases:
            raise UsageError(f"{repro.name} has only controls; name one with --case")

    def releases(self) -> Question:
        choices = releases_of(self._resolver, self._requests)
        if len(choices) == 1:
            choices = self._beyond(choices[0])
        return Question(
            cells=self._cells(choices[0]),
            bisect=lambda cell, search: search(release_axis(cell, choices, self._requests)),
            arguments=tuple(("--python", each.python) for each in self._requests if each.python),
        )

    def package(self, text: str) -> Question:
        wanted = parse_package(text)
        choice, python = self._one_interpreter("--package")
        return Question(
            cells=self._cells(choice, name_of(wanted.name)),
            bisect=lambda cell, search: search(package_axis(self._services, cell, wanted)),
            arguments=(*python, ("--package", text.strip())),
        )

    def git(self, typed: Path, good: str, bad: str) -> Question:
        folder = Path(os.path.abspath(typed.expanduser()))
        history = History(self._services, folder)
        old, new = history.ends(good, bad)
        shared = shareable_path(folder)
        at: Callable[..., Cell]
        python: tuple[tuple[str, str], ...] = ()
        if history.has(new, "Include/patchlevel.h"):
            if self._requests[0].python or self._requests[0].image:
                raise UsageError(
                    f"--git: {typed} is CPython itself; leave out --python and --image"
                )
            tree = shared if is_path(shared) else f"./{shared}"
            (choice,) = resolved(self._resolver, replace(self._requests[0], python=f"{tree}@{new}"))
            package, at = None, commits.with_interpreter_at
        elif history.has(new, *PROJECT_FILES):
            choice, python = self._one_interpreter("--git")
            package = commits.project_name(history, new)
            at = partial(
                commits.with_project_at,
                project=folder,
                launcher=commits.ccache_launcher(self._services),
            )
        else:
            raise UsageError(
                f"--git: at {new[:12]}, {typed} is neither CPython nor a project; name the folder "
                f"that holds {' or '.join(PROJECT_FILES)}"
            )

        def bisect(cell: Cell, search: Searcher) -> Bisection:
            line = commits.Commits(history, lambda commit: at(cell, commit=commit), package)
            return line.bisect(old, new, search)

        ends = (("--good", history.commit(good)[:12]), ("--bad", history.commit(bad)[:12]))
        return Question(
            cells=self._cells(choice, package),
            bisect=bisect,
            arguments=(*python, ("--git", shared), *ends),
        )

    def _beyond(self, only: Choice) -> list[Choice]:
        """A provider with one release, as apt has of its debug build, cannot serve a bisection."""
        request, order = self._requests[0], self._resolver.order
        if request.python and parse_python(request.python).kind is SpecKind.RELEASE:
            raise UsageError(
                f"bisecting takes two releases, and {request.python} is one; name a series or a "
                "range, or say what to vary with --package or --git"
            )
        for name in () if request.provider else order[order.index(only.provider) + 1 :]:
            with suppress(CellStopped):
                requests = [replace(each, provider=name) for each in self._requests]
                if len(choices := releases_of(self._resolver, requests)) > 1:
                    return choices
        self._services.progress.note(f"of those releases, only {only.release} can be had here")
        return [only]

    def _cells(self, choice: Choice, varied: str | None = None) -> list[Cell]:
        versions = {name: each for name, each in self._repro.versions.items() if name != varied}
        cells = cells_of(replace(self._repro, versions=versions), choice, self._options)
        return [cell for cell in cells if cell.case.name in self._cases]

    def _one_interpreter(self, option: str) -> tuple[Choice, tuple[tuple[str, str], ...]]:
        """Where none is named, the newest that the cases allow."""
        request = self._requests[0]
        if not (request.python or request.image):
            request = replace(request, python=self._newest_series())
        choices = resolved(self._resolver, request)
        if len(self._requests) > 1 or len(choices) > 1:
            raise UsageError(f"{option} takes one interpreter, as in --python 3.12 or 3.12.3")
        python = request.python
        if python and not (request.image or is_path(python)):
            python = parse_python(python).spelled(choices[0].release)
        return choices[0], (("--python", python),) if python else ()

    def _newest_series(self) -> str:
        limits = [case.requires_python for case in self._repro.cases if case.name in self._cases]
        for series in reversed(self._resolver.default_series()):
            if all(python_matches(limit, f"{series}.999") for limit in limits if limit):
                return series
        raise UsageError("no default series fits the repro's requires-python; give --python")
