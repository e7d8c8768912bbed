"""Which files, links and folders make up the user's project."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from crashmatrix.config.files import is_results_file
from crashmatrix.environments.projects.its_tests import is_for_tests
from crashmatrix.environments.projects.repositories import (
    SUBMODULE_MODE,
    Repository,
    repository_around,
    untracked,
)
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.requirements import PROJECT_FILES
from crashmatrix.store.services import Services

# The folder of the copy that holds whatever the project's links lead to outside it.
LINKED = ".crashmatrix-linked"
# Limits on what is copied from beyond the project: the rest of its repository, or a link's target.
MAX_FILES, MAX_BYTES = 20_000, 256 << 20

# Where git does not track them, these are what an earlier build or run left.
_BUILD_PRODUCT = re.compile(
    r"^(build/(lib|temp|bdist|scripts-)([.\d][^/]*)?|dist/[^/]*\.(whl|gz|zip|egg)|_skbuild)$"
    r"|^results/\.gitignore$"
    r"|(^|/)(CMakeFiles|CMakeCache\.txt)$|\.(egg-info|o|abi3\.so|cpython-[^/]*\.so)$"
)
_TOOL_FOLDERS = {".git", ".hg", ".svn", ".jj", ".tox", ".nox", ".eggs", "__pycache__"}
_MARKS_OF_A_GENERATED_FOLDER = (
    "pyvenv.cfg",
    "conda-meta",
    "CMakeCache.txt",
    "meson-private",
    "CACHEDIR.TAG",
)
# These come and go with the user's own builds and runs, so they count only for what they hold.
_OUTPUT_FOLDERS = {"build", "dist", "results"}
_NATIVE_SOURCE = re.compile(r"\.([ch](c|h|pp|xx)?|inc|px[di]|pyx|rs|f|f90)$")
_NO_DATA = re.compile(r"(^|/)\.|\.(log|o|so|pyc|egg-info)$")
_NOT_ON_DISK = ("/dev", "/proc", "/sys")


class Listing:
    """The paths to copy, by their names in the copy.

    For a project in a subfolder of a repository, the copy's root is the repository's, since builds
    and tests reach for `../src` or `../README.md`.
    """

    def __init__(self, services: Services, project: Path) -> None:
        self._services = services
        self.project = self.root = project.resolve()
        self.paths: dict[str, Path] = {}
        # The text that each link has in the copy.
        self.links: dict[str, str] = {}
        self.tracked: set[Path] = set()
        # The project's own and its submodules', by their folders' names in the copy.
        self.repositories: dict[str, Repository] = {}
        self._ignored: set[Path] = set()
        self._cache = services.settings.cache_location

        repository = repository_around(services, self.project)
        if repository and self._is_tracked_by(repository):
            self.root = repository.top
            self._add_repository(repository)
        else:
            if repository:
                self._read_ignored(repository, self.project)
            if any(self._is_ignored(self.project / name) for name in PROJECT_FILES):
                self._ignored.clear()  # git ignores the whole project, so it tells nothing
            self._add(list(self._walk(self.project)))
        # Files that git ignores in the tests' folders, such as a corpus that was downloaded.
        self.test_data = self._ignored_test_data()
        self._add(self.test_data)
        self._follow_links()

    def name_of(self, path: Path) -> str:
        if path.is_relative_to(self.root):
            return str(path.relative_to(self.root))
        return f"{LINKED}{path}"

    @property
    def ignored_files(self) -> list[str]:
        """The files that are left out only because git ignores them."""
        files = (path for path in self._ignored if path.is_file() and not self._is_left_over(path))
        return sorted(set(map(self.name_of, files)) - self.paths.keys())

    def _ignored_test_data(self) -> list[Path]:
        found: list[Path] = []
        for path in sorted(self._ignored):
            name = os.path.relpath(path, self.project)
            if not is_for_tests(name) or _NO_DATA.search(name) or self._is_left_over(path):
                continue
            paths = _within_limits(chain([path], self._walk(path) if _is_folder(path) else ()))
            if paths is None:
                self._services.progress.note(f"{name} is too large to copy, so the tests lack it")
            found += paths or ()
        return found

    def _is_tracked_by(self, repository: Repository) -> bool:
        if repository.top == self.project:
            return True
        inside = f"{self.project.relative_to(repository.top)}/"
        return any(name.startswith(inside) for name in repository.index)

    def _add_repository(self, repository: Repository) -> None:
        self._read_ignored(repository, self.project)
        tracked = list(self._tracked_paths(repository))
        self._add([path for path in tracked if path.is_relative_to(self.project)])
        self._add(list(self._walk(self.project)))
        if self.root == self.project:
            return
        others = (path for path in tracked if not path.is_relative_to(self.project))
        new = self._new_beside_project(repository, "--directory")
        rest = _within_limits(chain(others, (path for path in new if not _is_folder(path))))
        if rest is None:
            self._services.progress.note(
                f"the repository around {self.project.name} is too large to copy, so the build and "
                "the tests see only the project's folder and what it links to"
            )
            return
        self._add(rest)
        for folder in filter(_is_folder, new):
            self._add_new_folder(repository, folder)

    def _add_new_folder(self, repository: Repository, folder: Path) -> None:
        """Add an untracked folder beside the project if it has code. Others may hold anything."""
        paths = self._new_beside_project(repository, "--", self.name_of(folder))
        if not any(_NATIVE_SOURCE.search(path.name) for path in paths):
            return
        if _within_limits(paths) is None:
            self._services.progress.note(f"{shareable_path(folder)} is too large to copy")
        else:
            self._add(paths)

    def _new_beside_project(self, repository: Repository, *options: str) -> list[Path]:
        """List what git would offer to add outside the project's folder, unless it is hidden."""
        paths = []
        for name in untracked(self._services, repository.top, "--exclude-standard", *options):
            path = repository.top / name
            is_hidden = any(part.startswith(".") for part in Path(name).parts)
            if not (is_hidden or path.is_relative_to(self.project) or self._is_left_over(path)):
                paths.append(path)
        return paths

    def _tracked_paths(self, repository: Repository) -> Iterator[Path]:
        """Yield what git tracks and the working tree still has, in submodules too."""
        self.repositories[self.name_of(repository.top)] = repository
        is_plain_folder: dict[Path, bool] = {}
        for name, tracked in repository.index.items():
            path = repository.top / name
            # A folder that has been replaced by a link no longer holds its tracked files.
            if path.parent not in is_plain_folder:
                is_plain_folder[path.parent] = Path(os.path.realpath(path.parent)) == path.parent
            if not (is_plain_folder[path.parent] and os.path.lexists(path)):
                continue
            if path.parent.name == "results" and not is_for_tests(name) and is_results_file(path):
                continue  # this very run may write to it
            self.tracked.add(path)
            yield path
            if tracked.mode == SUBMODULE_MODE and (path / ".git").exists():
                submodule = repository_around(self._services, path)
                if submodule and submodule.top == path:
                    self._read_ignored(submodule, path)
                    yield from self._tracked_paths(submodule)

    def _read_ignored(self, repository: Repository, folder: Path) -> None:
        inside = str(folder.relative_to(repository.top))
        options = ("--directory", "--ignored", "--exclude-standard", "--", inside)
        names = untracked(self._services, repository.top, *options)
        paths = {repository.top / name for name in names}
        # git also lists a folder that is not ignored itself, if all that it holds is.
        self._ignored |= paths - {path.parent for path in paths}

    def _is_ignored(self, path: Path) -> bool:
        return path.exists() and not self._ignored.isdisjoint((path, *path.parents))

    def _walk(self, folder: Path) -> Iterator[Path]:
        """Yield what is below a folder, without following links or entering generated folders."""
        try:
            children = sorted(folder.iterdir())
        except PermissionError:
            return  # the user's own build and tests could not read it either
        for path in children:
            is_folder = _is_folder(path)
            if self._is_left_over(path):
                continue
            if path in self._ignored:
                if is_folder and os.access(path, os.R_OK) and not any(path.iterdir()):
                    yield path
                continue
            if not (is_folder and path.name in _OUTPUT_FOLDERS and any(path.iterdir())):
                yield path
            if is_folder:
                yield from self._walk(path)

    def _is_left_over(self, path: Path) -> bool:
        if path.name in _TOOL_FOLDERS or path == self._cache:
            return True
        name = os.path.relpath(path, self.project)
        if any(os.path.exists(path / mark) for mark in _MARKS_OF_A_GENERATED_FOLDER):
            return True
        if is_for_tests(name):
            return False  # a fixture may look like anything
        if path.name == "node_modules" or _BUILD_PRODUCT.search(name):
            return True
        return os.access(path, os.R_OK) and is_results_file(path)

    def _add(self, paths: list[Path]) -> None:
        self.paths |= {self.name_of(path): path for path in paths}

    def _follow_links(self) -> None:
        """Add what the links lead to, and have them lead to its place in the copy."""
        while waiting := [
            (name, path)
            for name, path in self.paths.items()
            if name not in self.links and path.is_symlink()
        ]:
            for name, path in waiting:
                self.links[name] = self._follow(name, path)

    def _follow(self, name: str, link: Path) -> str:
        text = os.readlink(link)
        target = next_hop(link)
        is_inside = target.is_relative_to(self.root)
        if not is_inside and (self.root.is_relative_to(target) or not os.path.exists(target)):
            return text  # it dangles, or leads to all that is around the project
        if not self._add_target(target):
            return str(target)
        spelled = os.path.normpath(os.path.join(os.path.dirname(name), text))
        if spelled == self.name_of(target):
            return text
        return os.path.relpath(f"/{self.name_of(target)}", f"/{os.path.dirname(name)}")

    def _add_target(self, target: Path) -> bool:
        """Return False if the target cannot be copied, so that a link must lead to the original."""
        is_known = self.name_of(target) in self.paths or self.project.is_relative_to(target)
        if is_known or not os.path.lexists(target):
            return True
        is_special = not (target.is_file() or target.is_dir()) or ".git" in target.parts
        if is_special or any(map(target.is_relative_to, _NOT_ON_DISK)):
            return False
        below = self._walk(target) if _is_folder(target) else ()
        paths = _within_limits(chain([target], below))
        if paths is None:
            self._services.progress.note(
                f"{shareable_path(target)} is too large to copy, so the link to it leads to the "
                "original, which a container does not see"
            )
            return False
        self._add(paths)
        return True


def next_hop(link: Path) -> Path:
    """Return the real path of what a link names, which may be another link."""
    target = link.parent / os.readlink(link)
    if target.name == "..":
        return Path(os.path.realpath(target))
    return Path(os.path.realpath(target.parent), target.name)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _within_limits(paths: Iterable[Path]) -> list[Path] | None:
    taken, size = [], 0
    for path in paths:
        taken.append(path)
        size += path.lstat().st_size
        if len(taken) > MAX_FILES or size > MAX_BYTES:
            return None
    return taken
