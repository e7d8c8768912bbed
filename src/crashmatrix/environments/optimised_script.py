"""Runs on the interpreter under test, 3.7 or newer, with a folder of packages and some names.

It imports the standard modules among those names, and those that the packages name. That writes
their bytecode, in a fraction of the time that compiling the whole library takes.
"""

import importlib
import os
import re
import sys
from contextlib import suppress

IMPORT = re.compile(rb"(?:^|;)[ \t]*(?:from +([\w.]+) +import|import +([\w., ]+))", re.M)
# These do something on import.
AVOIDED = re.compile(r"(antigravity|this|idlelib|turtledemo|test\.(?!support)|.*__main__)")


def imported_by(source: bytes) -> "list[str]":
    return re.findall(r"\w[\w.]*", b" ".join(map(b"".join, IMPORT.findall(source))).decode())


def imported_below(folder: str) -> "list[str]":
    modules = []
    for parent, _, files in os.walk(folder):
        for name in files:
            if not name.endswith(".py"):
                continue
            with open(os.path.join(parent, name), "rb") as source:
                modules += imported_by(source.read())
    return modules


if __name__ == "__main__":
    library = os.path.dirname(os.__file__)
    for module in sorted({*imported_below(sys.argv[1]), *sys.argv[2:]}):
        top = os.path.join(library, module.partition(".")[0])
        is_standard = os.path.isfile(f"{top}.py") or os.path.isfile(f"{top}/__init__.py")
        if is_standard and not AVOIDED.match(module):
            with suppress(Exception):
                importlib.import_module(module)
