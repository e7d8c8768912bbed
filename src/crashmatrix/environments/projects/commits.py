"""A commit of the user's project, checked out beside the cache and verified.

The checkout is what `git checkout` would make of the user's working tree: files that stay the same
keep their times, empty folders and ignored test data stay, and links reach what they reach from
there. It is never sparse.
"""

import filecmp
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crashmatrix.environments.projects.listing import Listing, next_hop
from crashmatrix.environments.projects.repositories import (
    LINK_MODE,
    SUBMODULE_MODE,
    Repository,
    ask_git,
    borrow,
    read_repository,
    repository_around,
    unquoted,
    untracked,
)
from crashmatrix.environments.providers.source import checkouts
from crashmatrix.model.errors import HarnessError, Unsupported
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.requirements import PROJECT_FILES, is_project
from crashmatrix.store.services import Services

# Whatever the user's configuration says, git writes every file and touches nothing of theirs.
_SETTINGS = (
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "index.sparse=false",
    "core.symlinks=true",
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
)
# With one of these attributes, a file may rightly differ from what the commit stores.
_CONVERSIONS = ("filter", "eol", "ident", "working-tree-encoding")
_LFS_POINTER = b"version https://git-lfs."


@contextmanager
def checked_out(services: Services, project: Path, revision: str) -> Iterator[Path]:
    """Yield the project's folder in a checkout of the revision."""
    commit = checkouts.commit_of(services, project, revision)
    top = Path(checkouts.git(services, project, "rev-parse", "--show-toplevel").rstrip("\n"))
    with cloned(services, top, commit) as clone:
        folder = clone / project.resolve().relative_to(top)
        if not is_project(folder):
            raise Unsupported(f"commit {commit[:12]} has no {' or '.join(PROJECT_FILES)}")
        for path in Listing(services, project).test_data:
            place = folder / path.relative_to(project.resolve())
            if os.path.lexists(place) or not place.parent.resolve().is_relative_to(clone):
                continue
            with suppress(FileExistsError, NotADirectoryError):  # the commit has a file there
                place.parent.mkdir(parents=True, exist_ok=True)
                if path.is_symlink():
                    place.symlink_to(path.resolve())
                elif path.is_file():
                    shutil.copy2(path, place)
        yield folder


@contextmanager
def cloned(services: Services, top: Path, commit: str) -> Iterator[Path]:
    """Yield a clone at the commit, with its submodules. Raise `HarnessError` unless it is whole."""
    repository = repository_around(services, top)
    assert repository
    with services.store.scratch() as scratch:
        clone = scratch.resolve() / f"{top.name}@{commit[:12]}"
        checkout = _RepositoryCheckout(services, repository, commit, clone, repository.top)
        for link in checkout.make():
            _lead_to_original(services, link, clone, repository.top)
        yield clone


class _RepositoryCheckout:
    """One repository's part of a checkout. `original` is that part in the user's working tree."""

    def __init__(
        self, services: Services, repository: Repository, commit: str, folder: Path, original: Path
    ) -> None:
        self._services, self._repository, self._commit = services, repository, commit
        self._folder, self._original = folder, original

    def make(self) -> list[Path]:
        """Write the commit's files and those of its submodules. Return the links among them."""
        borrow(self._services, self._repository, self._folder, self._commit)
        if not self._git("cat-file", "-e", self._commit).ok:
            # A shallow submodule has only the commit that it is at.
            self._git("fetch", "--no-tags", "--no-write-fetch-head", "origin", self._commit)
        self._require(self._git("read-tree", "--reset", "-u", self._commit))
        listed = self._require(self._git("ls-tree", "-r", "--full-tree", self._commit))
        links, now = [], time.time_ns()
        for line in listed.splitlines():
            details, _, quoted = line.partition("\t")
            (mode, _, object_id), name = details.split(), unquoted(quoted)
            if mode == SUBMODULE_MODE:
                links += self._make_submodule(name, object_id)
                continue
            self._verify(name, mode, object_id)
            if mode == LINK_MODE:
                links.append(self._folder / name)
            else:
                self._set_time(name, now)
        if self._repository.top == self._original:
            self._add_empty_folders()
        return links

    def _git(self, *arguments: str) -> JobReport:
        """Run git with the user's repository, and have it write only to the checkout.

        Their configuration has the remotes and credentials with which a partial clone fetches
        what it lacks, and filters such as Git LFS.
        """
        offline = ("protocol.allow=never",) if self._services.settings.offline else ()
        options = []
        for setting in (*_SETTINGS, *offline):
            options += ["-c", setting]
        return checkouts.try_git(
            self._services,
            self._folder,
            *options,
            *arguments,
            GIT_DIR=str(self._repository.git_folder),
            GIT_WORK_TREE=str(self._folder),
            GIT_INDEX_FILE=f"{self._folder}/.git/index",
            GIT_OBJECT_DIRECTORY=f"{self._folder}/.git/objects",
            GIT_TERMINAL_PROMPT="0",
        )

    def _require(self, report: JobReport) -> str:
        if not report.ok:
            reason = report.stderr.partition("\n")[0].removeprefix("fatal: ")
            remedy = "a shallow or partial clone must reach its remote, or `git fetch` the rest"
            raise self._incomplete(f"{reason}; {remedy}", report.output)
        return report.stdout

    def _incomplete(self, reason: str, log: str = "") -> HarnessError:
        what = f"commit {self._commit[:12]} of {self._original.name}"
        return HarnessError(f"{what} cannot be checked out whole: {reason}", log)

    def _verify(self, name: str, mode: str, object_id: str) -> None:
        """Check a file against the commit, since git may fail to write one and still succeed."""
        path = self._folder / name
        if not os.path.lexists(path) or path.is_symlink() != (mode == LINK_MODE):
            raise self._incomplete(f"git did not write {name!r}")
        content = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
        found = hashlib.new(self._repository.object_format, b"blob %d\0" % len(content))
        found.update(content)
        if found.hexdigest() != object_id and not self._is_converted(name):
            raise self._incomplete(f"{name!r} is not as the commit has it")
        if content.startswith(_LFS_POINTER) and (self._original / name).is_file():
            with (self._original / name).open("rb") as file:
                if file.read(len(_LFS_POINTER)) != _LFS_POINTER:
                    raise self._incomplete(f"Git LFS did not fetch {name!r}; run `git lfs install`")

    def _is_converted(self, name: str) -> bool:
        attributes = self._git("check-attr", *_CONVERSIONS, "--", name).stdout.splitlines()
        return any(not line.endswith((": unspecified", ": unset")) for line in attributes)

    def _set_time(self, name: str, now: int) -> None:
        """Date a file as `git checkout` would, so that `make` remakes what it would remake then."""
        path, original, modified = self._folder / name, self._original / name, now
        with suppress(OSError):
            if filecmp.cmp(path, original, shallow=False):
                modified = original.stat().st_mtime_ns
        os.utime(path, ns=(modified, modified))

    def _add_empty_folders(self) -> None:
        """Recreate the working tree's empty folders, which git does not track."""
        for name in untracked(self._services, self._original, "--directory"):
            original, place = self._original / name, self._folder / name
            has_place = place.parent.is_dir() and place.parent.resolve() == place.parent
            if not (name.endswith("/") and has_place) or os.path.lexists(place):
                continue
            if not any(files for _, _, files in os.walk(original)):
                for folder, _, _ in os.walk(original):
                    (place / os.path.relpath(folder, original)).mkdir(exist_ok=True)

    def _make_submodule(self, name: str, commit: str) -> list[Path]:
        original, now = self._original / name, self._repository.index.get(name)
        if now and now.mode == SUBMODULE_MODE and not (original / ".git").exists():
            if now.object_id != commit:
                self._services.progress.note(
                    f"the submodule {name} differs at {self._commit[:12]}, but is not initialized, "
                    "so it is empty on both sides; `git submodule update --init` fills it"
                )
            return []
        folder = self._folder / name
        if (original / ".git").exists():
            repository = repository_around(self._services, original)
        else:
            repository = self._former_submodule(name)
        if repository is None:
            raise self._incomplete(
                f"this clone lacks its submodule {name}; check that commit out once, and run "
                "`git submodule update --init`"
            )
        return _RepositoryCheckout(self._services, repository, commit, folder, original).make()

    def _former_submodule(self, name: str) -> Repository | None:
        """Find what git has kept of a submodule that has since been moved or removed."""
        query = ("config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$")
        for setting in ask_git(self._services, self._folder, *query).split("\0"):
            key, _, path = setting.partition("\n")
            module = key.removeprefix("submodule.").removesuffix(".path")
            git_folder = self._repository.git_folder / "modules" / module
            if path == name and git_folder.is_dir():
                return read_repository(self._services, git_folder, self._folder / name)
        return None


def _lead_to_original(services: Services, link: Path, clone: Path, top: Path) -> None:
    """Mend a link to something that no commit has: a file outside the repository, or ignored.

    An absolute link into the working tree is led into the checkout instead.
    """
    text = os.readlink(link)
    target = Path(os.path.normpath(top / link.parent.relative_to(clone) / text))
    if target.is_relative_to(top):
        inside = target.relative_to(top)
        if os.path.lexists(clone / inside) or not ask_git(
            services, top, "check-ignore", str(inside)
        ):
            target = clone / inside
    if target != next_hop(link) and not top.is_relative_to(target):
        link.unlink()
        link.symlink_to(target)
