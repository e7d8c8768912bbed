"""A commit of the user's project, checked out beside the cache. Their repository is only read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crashmatrix.interpreters.providers.source import checkouts
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.requirements import PROJECT_FILES, is_project
from crashmatrix.store.services import Services

_SUBMODULE_MODE = "160000 "


@contextmanager
def checked_out(services: Services, project: Path, revision: str) -> Iterator[Path]:
    """A clone and no archive, since builds take versions from tags and sources from submodules."""
    commit = checkouts.commit_of(services, project, revision)
    top = Path(checkouts.git(services, project, "rev-parse", "--show-toplevel").rstrip("\n"))
    with cloned(services, top, commit) as clone:
        folder = clone / project.resolve().relative_to(top)
        if not is_project(folder):
            raise Unsupported(f"commit {commit[:12]} has no {' or '.join(PROJECT_FILES)}")
        yield folder


@contextmanager
def cloned(services: Services, repository: Path, commit: str) -> Iterator[Path]:
    with services.store.scratch() as scratch:
        clone = scratch / f"{repository.name}@{commit[:12]}"
        _clone(services, repository, commit, clone)
        yield clone


def _clone(services: Services, origin: Path, commit: str, clone: Path) -> None:
    checkouts.git(services, origin, "clone", "--shared", "--no-checkout", ".", str(clone))
    no_hooks = ("-c", "core.hooksPath=/dev/null")
    checkouts.git(services, clone, *no_hooks, "checkout", "--detach", commit)
    for line in checkouts.git(services, clone, "ls-files", "--stage", "-z").split("\0"):
        details, _, name = line.partition("\t")
        if details.startswith(_SUBMODULE_MODE) and (origin / name / ".git").exists():
            _clone(services, origin / name, details.split()[1], clone / name)
