"""Packages' bytecode, compiled once for each interpreter and reused by every set of packages.

A record is named after its source's path and content, and holds only what the compiler has just
made of that source. So a package can neither supply bytecode for another nor leave stale bytecode.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crashmatrix.store.entries import Store
from crashmatrix.store.files import digest, write_atomically
from crashmatrix.store.lean import bytecode

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DISK_BLOCK = 4096


@contextmanager
def reusing_bytecode(
    store: Store, site: Path, *, compiler: str, tag: str, excluded: str
) -> Iterator[bool]:
    """Put known bytecode in `site`, and yield whether any is missing. Keep what the block compiles.

    `compiler` identifies the interpreter, and `tag` is its part of a bytecode file's name. Sources
    whose paths match `excluded` are left alone. The block must run none of the packages' code.
    """
    with store.using_downloads("bytecode") as downloads:
        records = downloads / digest("packages", compiler)
        records.mkdir(exist_ok=True)
        missing = {}
        for source in _sources(site, excluded):
            compiled = source.parent / f"__pycache__/{source.stem}.{tag}.pyc"
            with suppress(OSError):
                # A wheel may bring bytecode of its own, which need not be that of the source.
                compiled.unlink(missing_ok=True)
                name = os.fsencode(source).removeprefix(os.fsencode(site))
                record = records / hashlib.sha256(name + b"\0" + source.read_bytes()).hexdigest()
                if content := _read(record):
                    bytecode.set_time(content, int(source.stat().st_mtime))
                    compiled.parent.mkdir(exist_ok=True)
                    compiled.write_bytes(content)
                else:
                    missing[record] = compiled
        yield bool(missing)
        added = 0
        for record, compiled in missing.items():
            # A source with a syntax error has no bytecode.
            with suppress(OSError):
                made = compiled.read_bytes()
                write_atomically(record, _checksum(record, made) + made)
                added += len(made) + _DISK_BLOCK
    store.budget.add(added)


def _sources(site: Path, excluded: str) -> Iterator[Path]:
    for folder, _, names in os.walk(site):
        for name in names:
            if name.endswith(".py") and not re.search(excluded, f"{folder}/{name}"):
                yield Path(folder, name)


def _read(record: Path) -> bytearray | None:
    """Return a record's bytecode, or None if the record is absent or damaged."""
    with suppress(OSError):
        stored = record.read_bytes()
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _checksum(record, content):
            return bytearray(content)
    return None


def _checksum(record: Path, content: bytes) -> bytes:
    return hashlib.sha256(record.name.encode() + content).digest()
