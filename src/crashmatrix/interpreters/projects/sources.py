"""Which files make up the user's project, and a copy of them to build in."""

import os
import re
import shutil
import time
from collections.abc import Container, Iterable
from pathlib import Path

import msgspec

from crashmatrix.config.files import is_results_file, walk
from crashmatrix.interpreters.providers.source import archives
from crashmatrix.interpreters.providers.source.checkouts import file_digest, try_git
from crashmatrix.model.errors import HarnessError, Unsupported
from crashmatrix.model.requirements import PROJECT_FILES, is_project
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services

# What an earlier build left, which a build here would take for fresh; and the project's repros,
# so that editing one builds nothing.
_NOT_A_SOURCE = re.compile(
    r"^(build/(lib|temp|bdist|scripts-)(/|[.\d][^/]*/)|dist/[^/]*$|_skbuild/|repros/)"
    r"|^results/\.gitignore$"
    r"|(^|/)(__pycache__|CMakeFiles|[^/]*\.egg-info)/"
    r"|(^|/)CMakeCache\.txt$|\.(o|pyc|abi3\.so|cpython-[^/]*\.so)$"
)
_MARKS_OF_A_GENERATED_FOLDER = ("pyvenv.cfg", "CMakeCache.txt", "meson-private", "CACHEDIR.TAG")
_MAX_ARGUMENTS = 5000


class Sources(msgspec.Struct, frozen=True):
    # A folder, a source distribution or a wheel.
    project: Path
    # Each file's digest, by its path in the project; an archive's own is under ".".
    digests: dict[str, str]
    # What `git describe` says, for projects that take their version from a tag.
    description: str = ""
    # For people: the commit, with a digest after it if there are edits; without git, a digest.
    state: str = ""


def survey(services: Services, project: Path) -> Sources:
    """Taken once, so that all cells of a run have the same sources."""
    return services.once(("project", project), lambda: _survey(services, project))


def _survey(services: Services, project: Path) -> Sources:
    if not project.is_dir():
        content = file_digest(project)
        return Sources(project, {".": content}, state=f"sources {content[:8]}")
    cache = services.settings.cache_location
    kept = _kept_by_git(services, project)
    paths = kept or walk(project)
    if not project.resolve().is_relative_to(cache):
        paths = (path for path in paths if not path.resolve().is_relative_to(cache))
    digests = {name: file_digest(project / name) for name in source_names(project, paths)}
    description, content = _git(services, project, "describe", "--tags", "--long"), digest(digests)
    state = _git(services, project, "rev-parse", "--short=12", "HEAD") if kept else ""
    if not state:
        state = f"sources {content[:8]}"
    elif _has_edits(services, project, digests):
        state += f" with edits {content[:8]}"
    return Sources(project, digests, description, state)


def _has_edits(services: Services, project: Path, digests: dict[str, str]) -> bool:
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no", ".")
    new = _git(services, project, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    return bool(_git(services, project, *status) or digests.keys() & new)


def source_names(project: Path, paths: Iterable[Path]) -> list[str]:
    names = {
        path.relative_to(project) for path in paths if path.is_file() and not is_results_file(path)
    }
    generated = {
        folder
        for folder in {parent for name in names for parent in name.parents[:-1]}
        if any((project / folder / mark).exists() for mark in _MARKS_OF_A_GENERATED_FOLDER)
    }
    return sorted(
        str(name)
        for name in names
        if generated.isdisjoint(name.parents)
        and str(name).isprintable()
        and not _NOT_A_SOURCE.search(str(name))
    )


def copy_to(services: Services, sources: Sources, folder: Path) -> Path:
    """Fill a new folder, and return the place in it from which the project is built."""
    if not sources.project.is_dir():
        return _unpack(services, sources.project, folder)
    now = time.time()
    for name, content in sources.digests.items():
        copy = folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(sources.project / name, copy)
        if file_digest(copy) != content:
            raise HarnessError(f"{sources.project.name}/{name} changed during the run; run again")
        # Cython translates again only if its output looks older than its input.
        modified = now - 3600 * _is_from_cython(copy)
        os.utime(copy, (modified, modified))
    return folder


def lend_history(services: Services, sources: Sources, copy: Path, tests: Container[str]) -> bool:
    """Make the copy a clone, for builds that ask git. They cannot touch the user's index then.

    git is told to leave the `tests` alone, so that they have no part in a version.
    """
    if (sources.project / ".git").exists():
        clone = copy.with_name("clone")
        _git(services, sources.project, "clone", "--shared", "--no-checkout", ".", str(clone))
        if (clone / ".git").is_dir():
            (clone / ".git").rename(copy / ".git")
            clone.rmdir()
            _git(services, copy, "reset", "--quiet")
            tracked = _git(services, copy, "ls-files", "-z").split("\0")
            ignored = [name for name in tracked if name in tests][:_MAX_ARGUMENTS]
            _git(services, copy, "update-index", "--assume-unchanged", "--", *ignored)
    return (copy / ".git").is_dir()


def _unpack(services: Services, archive: Path, folder: Path) -> Path:
    if archive.suffix == ".zip":
        try:
            shutil.unpack_archive(archive, folder)
        except Exception as error:  # each kind of compression has errors of its own
            raise HarnessError(f"cannot unpack {archive.name}: {error}") from error
    else:
        archives.unpack(services, archive, folder)
    for place in (folder, *sorted(folder.glob("*/"))):
        if is_project(place):
            return place
    raise Unsupported(f"{archive.name} holds no pyproject.toml or setup.py")


def _kept_by_git(services: Services, project: Path) -> Iterable[Path]:
    """Nothing if git does not know the project, or ignores the whole of it."""
    listed = _git(services, project, "ls-files", "-z", "-co", "--exclude-standard")
    names = list(filter(None, listed.split("\0")))
    if not set(PROJECT_FILES) & set(names):
        return []
    paths: list[Path] = []
    for path in (project / name for name in names):
        paths += walk(path) if path.is_dir() else [path]  # a folder here is a submodule or a link
    return paths


def _git(services: Services, folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        return ""
    report = try_git(services, folder, *arguments)
    return report.stdout.removesuffix("\n") if report.ok else ""


def _is_from_cython(path: Path) -> bool:
    if path.suffix not in (".c", ".cpp"):
        return False
    with path.open("rb") as file:
        return b"Generated by Cython" in file.read(100)
