"""From a boundary between two releases to the commit, in the user's checkout."""

import os
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.investigate.axes import commits
from crashmatrix.investigate.axes.history import History
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.errors import CellStopped, UsageError
from crashmatrix.model.requirements import name_of
from crashmatrix.store.services import Services
from crashmatrix.workflows.triage.environments import release_of
from crashmatrix.workflows.triage.experiments import Experiments
from crashmatrix.workflows.triage.journal import Journal

_SHARE = 0.8


class Checkout:
    def __init__(self, services: Services, folder: Path) -> None:
        """A folder that is no repository is refused here, before any work."""
        self._services, self._history = services, History(services, Path(os.path.abspath(folder)))
        self._is_cpython = commits.is_cpython(self._history, self._history.commit("HEAD"))

    def go_on(self, experiments: Experiments, journal: Journal, rules: Rules) -> None:
        """The fix before the regression, and the newest series' alone."""
        known = journal.known
        fitting = known.of_python if self._is_cpython else known.of_packages
        name = commits.project_name(self._history, "HEAD")
        fitting = [each for each in fitting if each.axis == name] or fitting[:1]
        edges = {
            boundary.ends_bug: (boundary, each)
            for each in fitting
            for boundary in each.boundaries
            if boundary.begins_bug or boundary.ends_bug
        }
        problems = [] if edges else ["no boundary was found among the releases of what it holds"]
        for _, (boundary, found) in sorted(edges.items(), reverse=True):
            try:
                narrowed = self._between(boundary, found, experiments, replace(rules, sweep=False))
                journal.note(commits=(*journal.known.commits, narrowed))
            except (CellStopped, UsageError) as stop:
                problems.append(str(stop))
        journal.note(left_out=(*journal.known.left_out, *(f"--git: {each}" for each in problems)))

    def _between(
        self, boundary: Boundary, found: CaseBisection, experiments: Experiments, rules: Rules
    ) -> CaseBisection:
        history, tags = self._history, []
        for version in (boundary.before, boundary.after):
            if not (
                tag := history.tag_of(version.removesuffix("t") if self._is_cpython else version)
            ):
                raise UsageError(f"the checkout has no tag for {version}; run `git fetch --tags`")
            tags.append(tag)
        old, new = history.ends(*tags)
        cell = found.probes[boundary.before if boundary.ends_bug else boundary.after].cell
        if self._is_cpython:
            threading = ("--disable-gil",) if release_of(cell.choice).free_threaded else ()
            like = replace(
                cell.choice.request,
                provider=None,
                configure=(*cell.choice.request.configure, *threading),
            )
            choice = commits.interpreter_in(experiments.lab.resolver, history, new, like)
            at = partial(commits.with_interpreter_at, replace(cell, choice=choice))
        else:
            others = tuple(
                each for each in cell.options.requirements if name_of(each) != found.axis
            )
            launcher = commits.ccache_launcher(self._services)
            at = partial(
                commits.with_project_at,
                cell.with_options(requirements=others),
                history.folder,
                launcher,
            )
        line = commits.Commits(history, at, None if self._is_cpython else found.axis)
        return line.bisect(old, new, lambda axis: experiments.bisect(axis, rules, _SHARE, cell))
