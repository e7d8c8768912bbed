"""Narrow a selection to exactly one cell, or explain how to."""

from collections.abc import Callable, Sequence

from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import UsageError

_CHOICES_SHOWN = 20
_AXES: dict[str, Callable[[Cell], object]] = {
    "--case": lambda cell: cell.case.name,
    "--python": lambda cell: cell.choice.request.python,
    "--build": lambda cell: cell.choice.request.build,
    "--libc": lambda cell: cell.choice.request.libc,
    "--arch": lambda cell: cell.choice.request.arch,
    "--image": lambda cell: cell.choice.request.image,
    "--check": lambda cell: cell.check,
    "--with NAME==VERSION": lambda cell: cell.versions,
}


def only_cell(cells: Sequence[Cell]) -> Cell:
    if len(cells) == 1:
        return cells[0]
    if not cells:
        raise UsageError("no cell is selected; `crashmatrix list` shows what there is")
    open_axes = [flag for flag, value in _AXES.items() if len(set(map(value, cells))) > 1]
    choices = [cell.id for cell in cells[:_CHOICES_SHOWN]]
    if len(cells) > _CHOICES_SHOWN:
        choices.append(f"and {len(cells) - _CHOICES_SHOWN} more")
    raise UsageError(
        f"a shell needs exactly one cell, and {len(cells)} are selected; choose with "
        + ", ".join(open_axes or ["--python"])
        + " or -k TEXT:"
        + "".join(f"\n  {choice}" for choice in choices)
    )
