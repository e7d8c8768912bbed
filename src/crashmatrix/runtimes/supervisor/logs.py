"""The files in which the tools of a check report."""

import os
from contextlib import suppress
from typing import Any

# `LOGS` of `crashmatrix.model.jobs`.
_FOLDER = "\0"
_MAX_FILES = 2000
_MAX_BYTES = 512 * 1024


def directed_to(folder: str, job: dict[str, Any]) -> dict[str, Any]:
    """Create the log folder, and return the job with its path in place of the placeholder."""
    os.mkdir(folder)
    return job | {
        "argv": [word.replace(_FOLDER, folder) for word in job["argv"]],
        "env": {name: value.replace(_FOLDER, folder) for name, value in job["env"].items()},
    }


def collect(folder: str, main_pid: int, *, of_children: bool) -> list[dict[str, Any]]:
    """Read the logs that the job's processes wrote, oldest first."""
    logs: list[dict[str, Any]] = []
    with suppress(OSError), os.scandir(folder) as entries:
        files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
        # Of very many children, those that had something to say wrote most.
        files.sort(
            key=lambda entry: (not entry.name.endswith(f".{main_pid}"), -entry.stat().st_size)
        )
        for log in sorted(files[:_MAX_FILES], key=lambda entry: entry.stat().st_mtime_ns):
            tool, _, pid = log.name.rpartition(".")
            if of_children or pid == str(main_pid):
                with open(log.path, encoding="utf-8", errors="replace") as file:
                    text = file.read(_MAX_BYTES)
                logs.append({"tool": tool, "pid": pid, "child": pid != str(main_pid), "text": text})
    return logs
