"""Runs in the cell's pytest, on 3.7 or newer: carries the tests' bytecode from run to run.

pytest takes long to rewrite a test's assertions, and each run has a new copy of the tree. The files
are put back where they were, and whoever reads one still decides whether it is fresh.
"""

from __future__ import annotations

import _imp
import binascii
import json
import marshal
import os
from contextlib import suppress
from importlib.util import source_hash

HEADER_BYTES = 16
# Where the header has the time of the source file.
MODIFIED = slice(8, 12)
RESTORED: set[str] = set()


def source_of(compiled: str) -> str:
    folder, _, name = compiled.rpartition("__pycache__/")
    return f"{folder}{name.partition('.')[0]}.py"


def content_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def as_in_header(seconds: float) -> bytes:
    return (int(seconds) & 0xFFFFFFFF).to_bytes(4, "little")


def restore(root: str, known: str, unused_sources: set[str]) -> None:
    try:
        records = os.listdir(known)
    except OSError:  # there are none yet, or the tests are a stranger's and may not read them
        return
    for record in records:
        with suppress(Exception):  # it is then compiled again
            name, digest, modified, content = marshal.loads(content_of(f"{known}/{record}"))
            path = f"{root}/{name}"
            source = source_of(path)
            if source in unused_sources:
                continue
            if not os.path.islink(source) and source_hash(content_of(source)) == digest:
                code = marshal.loads(content[HEADER_BYTES:])
                _imp._fix_co_filename(code, source)  # type: ignore[attr-defined]
                header = content[:HEADER_BYTES]
                if header[MODIFIED] == as_in_header(modified):
                    now = as_in_header(os.stat(source).st_mtime)
                    header = header[: MODIFIED.start] + now + header[MODIFIED.stop :]
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "xb") as file:
                    file.write(header + marshal.dumps(code))
                RESTORED.add(path)


def save(root: str, keepable: str, new: str) -> None:
    """Write a line to `new` for each file that the harness is to cache, with a name and a record.

    The file `keepable` lists the sources whose bytecode may be cached.
    """
    sources = {f"{root}/{name}" for name in json.loads(content_of(keepable))}
    folders = (entry for entry in os.walk(root) if entry[0].endswith("/__pycache__"))
    paths = (f"{folder}/{name}" for folder, _, names in folders for name in names)
    with open(new, "ab", buffering=0) as file:
        for path in paths:
            with suppress(OSError):
                source, name = source_of(path), os.path.relpath(path, root)
                is_new = path.endswith(".pyc") and path not in RESTORED
                if is_new and source in sources and not os.path.islink(source):
                    facts = source_hash(content_of(source)), os.stat(source).st_mtime
                    record = binascii.b2a_base64(marshal.dumps((name, *facts, content_of(path))))
                    file.write(binascii.b2a_hex(source_hash(os.fsencode(name))) + b" " + record)
