"""Files that a stranger has made: unpacking and copying them within limits, and making them inert.

The harness reads and deletes such files with the user's rights, so none may lead anywhere else.
"""

import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from crashmatrix.model.errors import HarnessError, Unsupported
from crashmatrix.store.services import Services

MAX_ARCHIVE_BYTES, MAX_TREE_BYTES, MAX_FILES = 200 * 10**6, 10**9, 100_000


class Member(msgspec.Struct, frozen=True, kw_only=True):
    """A file, link or folder of an archive or a tree. A folder has neither `open` nor `link`."""

    name: str
    open: Callable[[], IO[bytes] | None] | None = None
    link: str = ""
    size: int = 0
    is_executable: bool = False
    modified: float | None = None


def is_strangers(services: Services, path: Path) -> bool:
    """Tell whether a path is in one of the strangers' trees that the cache holds."""
    return path.is_relative_to(services.store.root / "published")


def unpack(archive: Path, destination: Path) -> None:
    """Unpack a tarball or a zip file. `destination` becomes its top folder, if it has just one."""
    root = destination.with_name(".unpacking")
    members = _zip_members(archive) if archive.suffix == ".zip" else _tar_members(archive)
    try:
        _write(members, root, archive.name)
    except Unsupported:
        raise
    except Exception as error:  # each kind of compression has errors of its own
        reason = error.strerror if isinstance(error, OSError) and error.errno else "it is damaged"
        raise HarnessError(f"cannot unpack {archive.name}: {reason}") from error
    top = list(root.iterdir())
    has_one_folder = len(top) == 1 and top[0].is_dir() and not top[0].is_symlink()
    (top[0] if has_one_folder else root).rename(destination)
    shutil.rmtree(root, ignore_errors=True)
    disarm(destination)


def copy(folder: Path, destination: Path) -> None:
    """Copy a tree without its `.git`, and without following any link."""
    try:
        _write(members_of(folder), destination, folder.name)
    except OSError as error:
        raise HarnessError(f"cannot copy {folder.name}: {error.strerror}") from error
    disarm(destination)


def disarm(folder: Path) -> None:
    """Remove the links that lead out of a folder, and whatever is no file, link or folder."""
    root = Path(os.path.realpath(folder))
    root.chmod(root.stat().st_mode | stat.S_IRWXU)
    links = []
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in (*folders, *files)):
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                links.append(path)
            elif stat.S_ISDIR(mode):
                path.chmod(mode | stat.S_IRWXU)  # or it could hide a link from this walk
            elif not stat.S_ISREG(mode):
                path.unlink()
    # One that dangles could come to lead anywhere.
    for link in [link for link in links if not _leads_into(link, root)]:
        link.unlink()


def _leads_into(link: Path, root: Path) -> bool:
    return os.path.exists(link) and Path(os.path.realpath(link)).is_relative_to(root)


def members_of(folder: Path) -> Iterator[Member]:
    """Yield what a tree holds but for `.git`, in a fixed order."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git"})
        for path in (Path(parent, name) for name in (*folders, *sorted(files))):
            name, status = str(path.relative_to(folder)), path.lstat()
            if path.is_symlink():
                yield Member(name=name, link=os.readlink(path))
            elif path.is_dir():
                yield Member(name=name)
            elif path.is_file():
                yield Member(
                    name=name,
                    open=partial(io.FileIO, path),
                    size=status.st_size,
                    is_executable=bool(status.st_mode & stat.S_IXUSR),
                    modified=status.st_mtime,
                )


def _tar_members(archive: Path) -> Iterator[Member]:
    import tarfile

    with tarfile.open(archive) as opened:
        sizes: dict[str, int] = {}
        for entry in opened:
            if entry.issym():
                yield Member(name=entry.name, link=entry.linkname)
            elif entry.isdir():
                yield Member(name=entry.name)
            elif entry.isfile() or (entry.islnk() and entry.linkname in sizes):
                sizes[entry.name] = sizes[entry.linkname] if entry.islnk() else entry.size
                yield Member(
                    name=entry.name,
                    open=partial(opened.extractfile, entry),
                    size=sizes[entry.name],
                    is_executable=bool(entry.mode & stat.S_IXUSR),
                    modified=entry.mtime,
                )


def _zip_members(archive: Path) -> Iterator[Member]:
    import zipfile

    with zipfile.ZipFile(archive) as opened:
        for entry in opened.infolist():
            yield Member(
                name=entry.filename,
                open=None if entry.is_dir() else partial(opened.open, entry),
                size=entry.file_size,
                is_executable=bool(entry.external_attr >> 16 & stat.S_IXUSR),
            )


def _write(members: Iterator[Member], root: Path, what: str) -> None:
    root.mkdir()
    links, total_size = [], 0
    for count, member in enumerate(members, 1):
        total_size += member.size
        if count > MAX_FILES or total_size > MAX_TREE_BYTES:
            limits = f"{MAX_FILES:,} files or {MAX_TREE_BYTES // 10**6:,} MB"
            raise Unsupported(f"{what} holds more than the limit of {limits}")
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise Unsupported(f"{what} has a file outside its own folder, so it is not unpacked")
        if ".git" in name.parts:  # its configuration could name programs for git to run
            continue
        path = root / name
        (path.parent if member.open or member.link else path).mkdir(parents=True, exist_ok=True)
        if member.link:
            links.append((path, member.link))
        elif member.open and (source := member.open()):
            with source, path.open("wb") as file:
                shutil.copyfileobj(source, file)
            path.chmod(0o755 if member.is_executable else 0o644)
            # A build decides by the times whether to generate a file again.
            if member.modified is not None:
                os.utime(path, (member.modified, member.modified))
    # Last, so that nothing is written through one.
    for path, target in links:
        with suppress(FileExistsError):
            path.symlink_to(target)
