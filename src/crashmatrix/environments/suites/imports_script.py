"""Runs in the cell, on 3.7 or newer, for a package that ships no tests: imports its modules."""

import importlib
import sys

for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except ImportError as error:
        # A library for ctypes or cffi may be named like an extension module.
        if error.name != name or "does not define module export" not in str(error):
            raise
