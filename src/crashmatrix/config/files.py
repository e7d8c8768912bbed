"""Reading a repro's files, byte for byte and within limits."""

import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from crashmatrix.config.tables import MAX_CONFIGURATION_BYTES
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path

STANDARD_INPUT = Path("-")
MAX_FILES = 1000
MAX_BYTES = 32 << 20
_NOT_SOURCES = ("__pycache__", "node_modules")


class Files(msgspec.Struct, frozen=True):
    contents: dict[str, bytes]
    executables: tuple[str, ...] = ()


def is_generated(folder: Path) -> bool:
    """Tell whether a folder is a cache, version control data or a virtual environment."""
    hidden = folder.name.startswith(".") or folder.name in _NOT_SOURCES
    return hidden or (folder / "pyvenv.cfg").exists()


def is_results_file(path: Path) -> bool:
    """Tell whether a file is a recorded run, which may lie inside the folder under test."""
    if path.suffix != ".jsonl" or not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"tool_version":' in file.read(100)


def walk(folder: Path) -> Iterator[Path]:
    """Yield the folder's files. Links to folders are followed, unless they lead back up."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        below = (Path(parent, name) for name in sorted(folders))
        folders[:] = [
            path.name for path in below if not (is_generated(path) or _leads_back_up(path, folder))
        ]
        paths = (Path(parent, name) for name in sorted(names))
        yield from (path for path in paths if not is_results_file(path))


def _leads_back_up(path: Path, top: Path) -> bool:
    """Tell whether `path` is a link to a folder that holds one of those on the way from `top`."""
    if not path.is_symlink():
        return False
    target = path.resolve()
    on_the_way = (top / step for step in path.relative_to(top).parents)
    return any(folder.resolve().is_relative_to(target) for folder in on_the_way)


def read_files(folder: Path, paths: Iterable[Path]) -> Files:
    contents: dict[str, bytes] = {}
    executables = []
    size = 0
    for path in paths:
        name = str(path.relative_to(folder))
        try:
            if not path.is_file():
                continue
            status = path.stat()
            size += status.st_size
            if len(contents) >= MAX_FILES or size > MAX_BYTES:
                raise UsageError(
                    f"the files that would be taken along from {folder} pass the limit of "
                    f"{MAX_FILES} files or {MAX_BYTES >> 20} MiB; move the repro to its own folder"
                )
            name.encode()
            contents[name] = path.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeEncodeError:
            raise UsageError(f"the file name {name!a} is not UTF-8; rename it") from None
        if status.st_mode & stat.S_IXUSR:
            executables.append(name)
    return Files(contents, tuple(executables))


def read_up_to(limit: int, path: Path, name: object) -> bytes:
    """Read a file or standard input, up to `limit + 1` bytes so that an excess shows."""
    try:
        with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """Read a configuration file however it was saved. PowerShell, for one, writes UTF-16."""
    name = shareable_path(path)
    content = read_up_to(MAX_CONFIGURATION_BYTES, path, name)
    if len(content) > MAX_CONFIGURATION_BYTES:
        raise UsageError(f"{name} is larger than the limit of 1 MiB")
    return content.decode(json.detect_encoding(content), errors="replace")
