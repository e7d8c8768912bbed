"""Which files make up the user's project, and a copy of them to build in."""

import os
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from crashmatrix.config.files import is_results_file, walk
from crashmatrix.interpreters.providers.source import archives
from crashmatrix.interpreters.providers.source.checkouts import file_digest, try_git
from crashmatrix.model.errors import HarnessError, Unsupported
from crashmatrix.store.services import Services

PROJECT_FILES = ("pyproject.toml", "setup.py")

# What an earlier build left, which a build here would take for fresh; and the project's repros,
# so that editing one builds nothing.
_NOT_A_SOURCE = re.compile(
    r"^(build/(lib|temp|bdist|scripts-)(/|[.\d][^/]*/)|dist/[^/]*$|_skbuild/|repros/)"
    r"|(^|/)(__pycache__|CMakeFiles|[^/]*\.egg-info)/"
    r"|(^|/)CMakeCache\.txt$|\.(o|pyc|abi3\.so|cpython-[^/]*\.so)$"
)
_MARKS_OF_A_GENERATED_FOLDER = ("pyvenv.cfg", "CMakeCache.txt", "meson-private")


class Sources(msgspec.Struct, frozen=True):
    # A folder, a source distribution or a wheel.
    project: Path
    # Each file's digest, by its path in the project; an archive's own is under ".".
    digests: dict[str, str]
    # What `git describe` says, for projects that take their version from a tag.
    description: str = ""


def survey(services: Services, project: Path) -> Sources:
    """Taken once, so that all cells of a run have the same sources."""
    return services.once(("project", project), lambda: _survey(services, project))


def _survey(services: Services, project: Path) -> Sources:
    if not project.is_dir():
        return Sources(project, {".": file_digest(project)})
    cache = services.settings.cache_location
    paths = _kept_by_git(services, project) or walk(project)
    if not project.resolve().is_relative_to(cache):
        paths = (path for path in paths if not path.resolve().is_relative_to(cache))
    digests = {name: file_digest(project / name) for name in source_names(project, paths)}
    return Sources(project, digests, _git(services, project, "describe", "--tags", "--long"))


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
    for name, digest in sources.digests.items():
        copy = folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(sources.project / name, copy)
        if file_digest(copy) != digest:
            raise HarnessError(f"{sources.project.name}/{name} changed during the run; run again")
        # Cython translates again only if its output looks older than its input.
        modified = now - 3600 * _is_from_cython(copy)
        os.utime(copy, (modified, modified))
    return folder


def lend_history(services: Services, sources: Sources, copy: Path) -> bool:
    """Make the copy a clone, for builds that ask git. They cannot touch the user's index then."""
    if (sources.project / ".git").exists():
        clone = copy.with_name("clone")
        _git(services, sources.project, "clone", "--shared", "--no-checkout", ".", str(clone))
        if (clone / ".git").is_dir():
            (clone / ".git").rename(copy / ".git")
            clone.rmdir()
            _git(services, copy, "reset", "--quiet")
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
        if any((place / name).is_file() for name in PROJECT_FILES):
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
