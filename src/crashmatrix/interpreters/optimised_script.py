"""Runs on the interpreter under test, 3.7 or newer, and imports the standard modules that the
sources in the given folders name. That writes their bytecode, in a fraction of the time that
compiling the whole library takes. No other code is run."""

import importlib
import os
import re
import sys
from contextlib import suppress

IMPORT = re.compile(rb"(?:^|;)[ \t]*(?:from +([\w.]+) +import|import +([\w., ]+))", re.M)
# These do something on import.
AVOIDED = re.compile(r"(antigravity|this|idlelib|turtledemo|test\.(?!support)|.*__main__)")


def names_in(folder: str) -> "set[str]":
    names: set[str] = set()
    for parent, _, files in os.walk(folder):
        for name in (name for name in files if name.endswith(".py")):
            with open(os.path.join(parent, name), "rb") as source:
                for found in IMPORT.findall(source.read()):
                    names.update(re.findall(r"\w[\w.]*", b"".join(found).decode()))
    return names


if __name__ == "__main__":
    library = os.path.dirname(os.__file__)
    for module in sorted({name for folder in sys.argv[1:] for name in names_in(folder)}):
        top = os.path.join(library, module.partition(".")[0])
        is_standard = os.path.isfile(f"{top}.py") or os.path.isfile(f"{top}/__init__.py")
        if is_standard and not AVOIDED.match(module):
            with suppress(Exception):
                importlib.import_module(module)
