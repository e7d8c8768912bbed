"""Looking into a cell's script, and making variants of it. All of this is pure."""

import ast

from msgspec.structs import replace

from crashmatrix.investigate.symptoms import script_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import Repro
from crashmatrix.reading.languages import is_import, tree_of


def renamed(cell: Cell, suffix: str, repro: Repro | None = None) -> Cell:
    """Give the cell's case another name, since what runs differently needs an id of its own."""
    case = replace(cell.case, name=f"{cell.case.name}+{suffix}")
    controls = [other for other in cell.repro.cases if other.control]
    return replace(cell, repro=replace(repro or cell.repro, cases=(*controls, case)), case=case)


def with_script(cell: Cell, code: str, suffix: str) -> Cell:
    """Return the cell with this code in place of its script, be that a file or follow `-c`."""
    script, files, run = script_of(cell), dict(cell.repro.files), list(cell.case.run)
    for position, word in enumerate(run):
        if files.get(word) == script:
            files[word] = code.encode()
        elif word.encode() == script:
            run[position] = code
    changed = replace(cell, case=replace(cell.case, run=tuple(run)))
    return renamed(changed, suffix, replace(cell.repro, files=files))


def statements_of(cell: Cell) -> list[ast.stmt]:
    """Return the script's top-level statements, or none if this Python cannot parse it."""
    return tree_of(script_of(cell)).body


def only_imports(cell: Cell) -> bool:
    """Tell whether the script does nothing but import modules and print."""
    statements = statements_of(cell)
    others = [ast.unparse(statement) for statement in statements if not is_import(statement)]
    return bool(statements) and all(line.startswith("print(") for line in others)
