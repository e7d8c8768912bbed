"""The files beside an entry that say that it is complete, and what it held then."""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.store import manifest
from crashmatrix.store.files import write_atomically

SUFFIXES = (".seal", ".files", ".sums")


class Seal(msgspec.Struct):
    info: dict[str, Any]
    vital: manifest.Manifest
    path: str

    @property
    def needs(self) -> list[str]:
        """The entries that this one links into, each as `KIND/NAME`."""
        return list(self.info.get("needs", ()))


def seal_of(entry: Path) -> Path:
    return entry.with_suffix(".seal")


def is_sealed(entry: Path) -> bool:
    """Tell whether the entry was finished: its seal, file list and checksums are all there."""
    return all(entry.with_suffix(suffix).exists() for suffix in SUFFIXES)


def read_seal(entry: Path) -> Seal | None:
    try:
        return msgspec.json.decode(seal_of(entry).read_bytes(), type=Seal)
    except (OSError, msgspec.DecodeError):
        return None


def write_seal(entry: Path, info: dict[str, Any], files: manifest.Manifest) -> Seal:
    """Mark an entry as complete, and return the seal as a later run will read it."""
    encoded = msgspec.json.encode(Seal(info, manifest.vital_part(entry, files), str(entry)))
    write_atomically(seal_of(entry), encoded)
    return msgspec.json.decode(encoded, type=Seal)


def list_files(entry: Path) -> manifest.Manifest:
    """Record the size, time and checksum of each of an entry's files, and return the manifest."""
    files = manifest.survey(entry)
    sums = manifest.checksums(entry, files)
    write_atomically(entry.with_suffix(".sums"), msgspec.json.encode(sums))
    write_atomically(entry.with_suffix(".files"), msgspec.json.encode(files))
    return files


def files_of(entry: Path) -> manifest.Manifest:
    return msgspec.json.decode(entry.with_suffix(".files").read_bytes(), type=manifest.Manifest)


def made_at(entry: Path) -> int | None:
    """Return a time that changes whenever the entry is remade, or None if it is missing."""
    try:
        # Not `with_suffix`, which is slow: each run asks twice for every entry that it uses.
        return os.stat(f"{entry}.files").st_mtime_ns
    except OSError:
        return None


def is_intact(entry: Path) -> bool:
    """Compare every file's size and time with the manifest. This is the slow check."""
    try:
        return manifest.intact(entry, files_of(entry))
    except (OSError, msgspec.DecodeError):
        return False


def has_its_contents(entry: Path) -> bool:
    """Compare every file with its checksum. This is the slowest check."""
    try:
        sums = msgspec.json.decode(entry.with_suffix(".sums").read_bytes(), type=dict[str, int])
        return is_intact(entry) and manifest.same_contents(entry, files_of(entry), sums)
    except (OSError, msgspec.DecodeError):
        return False


def remove_entry(entry: Path) -> None:
    for suffix in SUFFIXES:
        entry.with_suffix(suffix).unlink(missing_ok=True)
    shutil.rmtree(entry, ignore_errors=True)
