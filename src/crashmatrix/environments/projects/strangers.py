"""Strangers' source trees in the cache: a release's source distribution, or a copy of a clone.

A tree is a stranger's by its place. Whichever cell names it, it is built confined, and neither git
nor its `[tool.uv]` is consulted.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from crashmatrix.model.errors import Unsupported
from crashmatrix.model.package_sources import PackageSources
from crashmatrix.model.requirements import is_project
from crashmatrix.store import strangers_files
from crashmatrix.store.channels.package_index import (
    Distribution,
    download,
    local_file_stamps,
)
from crashmatrix.store.services import Services

# Beside a clone's tree: what `git describe` said of it.
_DESCRIPTION = ".description"


def tree_of_release(
    services: Services, sources: PackageSources, name: str, sdist: Distribution
) -> Path:
    """Fetch and unpack a source distribution, or find it in the cache."""
    folder_name = f"{name}-{sdist.version}"

    def fetch(entry: Path) -> None:
        with services.store.scratch() as scratch:
            archive = scratch / Path(sdist.filename).name
            download(services, sources, name, archive, strangers_files.MAX_ARCHIVE_BYTES)
            strangers_files.unpack(archive, entry / folder_name)
        if not is_project(entry / folder_name):
            raise Unsupported(f"{sdist.filename} holds no pyproject.toml or setup.py")

    stamps = local_file_stamps(services, sources, [name])
    inputs = (sdist.filename, sdist.sha256, sources.identity, stamps)
    entry = services.store.get("published", inputs, fetch, f"fetching {sdist.filename}")
    return entry.path / folder_name


def tree_of_folder(services: Services, folder: Path, name: str, description: str) -> Path:
    """Copy a stranger's folder to the cache, or find a copy with the same files there."""

    def copy(entry: Path) -> None:
        strangers_files.copy(folder, entry / name)
        (entry / _DESCRIPTION).write_text(description, encoding="utf-8")

    if not is_project(folder):
        raise Unsupported(f"{name} holds no pyproject.toml or setup.py")
    contents = _digest(strangers_files.members_of(folder))
    return services.store.get("published", (name, description, contents), copy).path / name


def description_of(tree: Path) -> str:
    path = tree.parent / _DESCRIPTION
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _digest(members: Iterable[strangers_files.Member]) -> str:
    whole = hashlib.sha256()
    for member in members:
        whole.update(ascii((member.name, member.link, member.size, member.is_executable)).encode())
        if member.open and (file := member.open()):
            with file:
                while chunk := file.read(1 << 20):
                    whole.update(chunk)
    return whole.hexdigest()
