"""Each cell as it is at the commit."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.project import Project
from crashmatrix.config.repros import is_repro, load_repro
from crashmatrix.config.suites import with_dependencies, with_unittest_modules
from crashmatrix.config.tables import located
from crashmatrix.environments.projects.commits import cloned
from crashmatrix.environments.projects.sources import survey
from crashmatrix.environments.providers.source import checkouts
from crashmatrix.environments.suites.tree import sources_at
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped, UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import Repro
from crashmatrix.model.requirements import LocalProject, local_projects
from crashmatrix.model.versions import split_revision
from crashmatrix.store.services import Services


class Baseline:
    """Makes the variant of each cell that runs at the commit.

    The user's project or CPython checkout goes back to the commit, and the repros stay as in the
    working tree. If there is no such checkout, the repros go back instead.
    """

    def __init__(self, services: Services, cells: Sequence[Cell], revision: str) -> None:
        self._services, self.revision = services, revision
        folders: set[Path] = set()
        for cell in cells:
            folders.update(_checkouts(cell))
        self._varied = self._in_one_repository(folders)
        first = cells[0].repro.path if cells else Path.cwd()
        self._folder = min(self._varied, default=first if first.is_dir() else first.parent)
        with located("--against"):
            if not self._top(self._folder):
                raise UsageError(f"{shareable_path(self._folder)} is not in a git repository")
            try:
                self.commit = checkouts.commit_of(services, self._folder, revision)
            except UsageError:
                raise UsageError(
                    f"{shareable_path(self._folder)} has no commit {revision!r}; check the name, "
                    "or `git fetch` it"
                ) from None
        for project in self._varied.difference(map(_cpython_of, cells)):
            with suppress(CellStopped):  # its cells will say what is wrong
                survey(services, project, for_comparison=True)
        if not self._varied:
            services.progress.note(
                f"no cell has a project of yours, so the repros are compared with those of "
                f"{revision}; `--with .` compares your project instead"
            )

    def of(self, cell: Cell) -> Cell | None:
        """Return the cell as it is at the commit, or None if the commit lacks its repro or case."""
        if not self._varied:
            repro = self._services.once((self, cell.repro), lambda: self._repro(cell.repro))
            cases = repro.cases if repro else ()
            case = next((case for case in cases if case.name == cell.case.name), None)
            return replace(cell, repro=repro, case=case) if repro and case else None
        cell, suite = self.with_todays_tests(cell), cell.case.suite
        if not (suite and Path(suite.project) in self._varied):
            return cell
        project = LocalProject(Path(suite.project), self.commit[:12])
        case = replace(cell.case, suite=(suite := replace(suite, project=str(project))))
        repro = cell.repro
        # The commit may lack a group. If it cannot be checked out, the cell will say so.
        with suppress(UsageError, CellStopped):
            then = Project(sources := sources_at(self._services, project))
            # Tests that a new conftest.py leaves out then show as dropped.
            case = with_unittest_modules(case, sources)
            case = replace(case, requires_python=then.requires_python)
            repro = with_dependencies(repro, then, suite)
        return replace(cell, repro=replace(repro, cases=(case,)), case=case)

    def with_todays_tests(self, cell: Cell) -> Cell:
        for folder in self._varied.intersection(_checkouts(cell)):
            if folder == _cpython_of(cell):
                python = f"{cell.choice.release}@{self.commit[:12]}"
                request = replace(cell.choice.request, python=python)
                cell = replace(cell, choice=replace(cell.choice, request=request, release=python))
            else:
                cell = cell.with_project(LocalProject(folder, self.commit[:12]))
        return cell

    def edited_files(self, cell: Cell) -> set[str]:
        """Return the files of the cell's projects that are new, or differ from the commit's."""
        edited = set()
        for folder in self._varied.intersection(_checkouts(cell)) - {_cpython_of(cell)}:
            earlier = sources_at(self._services, LocalProject(folder, self.commit[:12]))
            then, now = (survey(self._services, place).digests for place in (earlier, folder))
            edited |= {name for name in now if now[name] != then.get(name)}
        return edited

    def _repro(self, repro: Repro) -> Repro | None:
        top = Path(self._top(self._folder))
        clone = self._services.once(
            (self, top),
            lambda: self._services.resources.enter_context(
                cloned(self._services, top, self.commit)
            ),
        )
        if not (path := repro.path.resolve()).is_relative_to(top):
            return repro
        with suppress(UsageError):
            if is_repro(earlier := clone / path.relative_to(top)):
                return replace(load_repro(earlier), name=repro.name, path=repro.path)
        return None

    def _in_one_repository(self, folders: set[Path]) -> set[Path]:
        tops = {folder: self._top(folder) for folder in folders}
        if len(set(tops.values())) <= 1:
            return folders
        here = self._top(Path.cwd())
        if not here or here not in tops.values():
            raise UsageError(
                "--against: the cells have projects from several places; "
                "start it in the repository that the commit is of"
            )
        return {folder for folder in folders if tops[folder] == here}

    def _top(self, folder: Path) -> str:
        report = checkouts.try_git(self._services, folder, "rev-parse", "--show-toplevel")
        return report.stdout.removesuffix("\n") if report.ok else ""


def _checkouts(cell: Cell) -> list[Path]:
    """List the working trees that the cell builds from."""
    projects = (
        project for project in local_projects(cell.packages()[0]) if project.revision is None
    )
    folders = (*(project.path for project in projects), _cpython_of(cell))
    return [folder for folder in folders if folder and folder.is_dir()]


def _cpython_of(cell: Cell) -> Path | None:
    if cell.choice.provider != "source" or cell.choice.version:
        return None
    folder, revision = split_revision(cell.choice.release)
    return folder.resolve() if revision is None else None
