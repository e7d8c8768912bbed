"""Runs in a container, on the supervisor's Python: which programs the image has, and for what."""

import glob
import json
import os
import shutil

_MACHINES = {b"\x3e\x00": "x86_64", b"\xb7\x00": "aarch64"}


def machine_of(program: str | None) -> str | None:
    if program is None or not os.path.exists(program):
        return None
    with open(program, "rb") as file:
        header = file.read(20)
    return _MACHINES.get(header[18:]) if header.startswith(b"\x7fELF") else None


def first_of(*names: str) -> str | None:
    return next(filter(None, map(shutil.which, names)), None)


if __name__ == "__main__":
    versioned = []
    for folder in os.get_exec_path():
        for path in sorted(glob.glob(f"{glob.escape(folder)}/python3.*")):
            if "config" not in os.path.basename(path):
                versioned.append(path)
    python = first_of("python3", "python", *versioned)
    found = {
        "python": python,
        "pythons": {os.path.basename(path): path for path in reversed(versioned)},
        "cc": first_of("cc", "gcc", "clang"),
        "c++": first_of("c++", "g++", "clang++"),
        "machine": machine_of(python) or machine_of("/bin/sh"),
    }
    print(json.dumps(found))
