"""Naming and writing the cache's files."""

import hashlib
import os
import shutil
import threading
from pathlib import Path

import msgspec

from crashmatrix.model.errors import HarnessError


def digest(*inputs: object) -> str:
    encoded = msgspec.json.encode(inputs, enc_hook=str, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:16]


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def unwritable(error: OSError) -> HarnessError:
    """Return the error to raise when the cache cannot be written to."""
    return HarnessError(
        f"cannot write to the cache: {error.strerror}; "
        "mend that, or set CRASHMATRIX_CACHE_DIR to another folder"
    )
