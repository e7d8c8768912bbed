"""Runs as `sitecustomize` in a project's build, on 3.7 or newer: logs what Python reads."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

LOG = os.path.join(os.path.dirname(__file__), "reads.log")
SEEN: set[bytes] = set()


def log_read(event: str, arguments: tuple[Any, ...]) -> None:
    is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_read or event in ("os.listdir", "os.scandir"):
        with suppress(OSError, TypeError):  # a file may be given by its descriptor
            path = os.fsencode(os.path.abspath(arguments[0]))
            if path not in SEEN:
                SEEN.add(path)
                with open(LOG, "ab", buffering=0) as log:
                    log.write(path + b"\0")


if hasattr(sys, "addaudithook"):
    sys.addaudithook(log_read)
