"""The files in which the tools of a check report."""

import os
from contextlib import suppress
from typing import Any

# `LOGS` of `crashmatrix.model.jobs`.
_FOLDER = "\0"
_MAX_FILES = 2000
_MAX_BYTES = 512 * 1024


def directed_to(folder: str, job: dict[str, Any]) -> dict[str, Any]:
    os.mkdir(folder)
    return job | {
        "argv": [word.replace(_FOLDER, folder) for word in job["argv"]],
        "env": {name: value.replace(_FOLDER, folder) for name, value in job["env"].items()},
    }


def collect(folder: str, main_pid: int, *, of_children: bool) -> list[dict[str, Any]]:
    logs: list[dict[str, Any]] = []
    with suppress(OSError), os.scandir(folder) as entries:
        files = [each for each in entries if each.is_file(follow_symlinks=False)]
        # Of very many children, those that had something to say wrote most.
        files.sort(key=lambda each: (not each.name.endswith(f".{main_pid}"), -each.stat().st_size))
        for each in sorted(files[:_MAX_FILES], key=lambda each: each.stat().st_mtime_ns):
            tool, _, pid = each.name.rpartition(".")
            if of_children or pid == str(main_pid):
                with open(each.path, encoding="utf-8", errors="replace") as file:
                    text = file.read(_MAX_BYTES)
                logs.append({"tool": tool, "pid": pid, "child": pid != str(main_pid), "text": text})
    return logs
