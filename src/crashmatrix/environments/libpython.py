"""The few cells that need libpython, which the lean store leaves out, get a full conda prefix."""

import re
from contextlib import suppress

from crashmatrix.environments.interpreter import Interpreter, interpreter_for
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported
from crashmatrix.store.services import Services

# How programs, linkers and build systems name it. Its file's name is in sysconfig.
_IN_A_PROGRAM = re.compile(rb"libpython|-lpython|--embed|LDLIBRARY|INSTSONAME")
_IN_A_COMPLAINT = re.compile(
    r"libpython|-lpython|Python3?_LIBRAR|PYTHON_LIBRAR|Development\.Embed|python3?(-[\d.t]+)?-embed"
)


def is_named_by(cell: Cell) -> bool:
    flags = []
    for native in cell.case.native:
        flags += [flag.encode() for flag in native.ldflags]
    programs = (text for name, text in cell.repro.files.items() if not name.endswith(".md"))
    return cell.case.embeds_python or any(map(_IN_A_PROGRAM.search, (*flags, *programs)))


def is_missed_in(output: str) -> bool:
    return _IN_A_COMPLAINT.search(output) is not None


def can_be_added(interpreter: Interpreter) -> bool:
    return interpreter.installation.provider == "conda-forge" and not interpreter.facts.library


def with_library(services: Services, interpreter: Interpreter, cell: Cell) -> Interpreter:
    """Return the interpreter with libpython added.

    Later releases have a separate package for it.
    """
    for name in ("libpython", "python"):
        with suppress(Unsupported):
            spec = f"{name}=={interpreter.facts.version}"
            return interpreter_for(services, cell.choice, (*cell.packages()[1], spec))
    return interpreter
