"""The plan as xdist's controller hands it to each worker, so that all run the very same cells."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.pins import Pins
from crashmatrix.model.cells import Cell, CellOptions, Choice
from crashmatrix.model.machine import host_arch, host_libc
from crashmatrix.model.privacy import expanded, shareable_path
from crashmatrix.model.repro import Repro
from crashmatrix.model.vocabulary import Arch, Libc


class _Planned(msgspec.Struct, frozen=True, array_like=True):
    repro: str
    case: str
    choice: Choice
    versions: tuple[tuple[str, str], ...]


class Handover(msgspec.Struct, frozen=True, kw_only=True):
    # With their files: a worker's own copy may be stale.
    repros: list[Repro]
    planned: list[_Planned]
    options: CellOptions
    pins: Pins
    folder_names: list[str]
    arch: Arch
    libc: Libc
    strict: bool
    offline: bool

    def cells(self) -> list[Cell]:
        repros = {repro.name: replace(repro, path=expanded(repro.path)) for repro in self.repros}
        cells = []
        for planned in self.planned:
            repro = repros[planned.repro]
            cell = Cell(
                repro=repro,
                case=next(case for case in repro.cases if case.name == planned.case),
                choice=self._with_controller_platform(planned.choice),
                versions=planned.versions,
                options=self.options,
            )
            cells.append(cell)
        return cells

    def _with_controller_platform(self, choice: Choice) -> Choice:
        """Fill in the controller's architecture and libc, so that ids name the same cells."""
        request = choice.request
        if self.arch is not host_arch():
            request = replace(request, arch=request.arch or self.arch)
        if self.libc is not host_libc():
            request = replace(request, libc=request.libc or self.libc)
        return replace(choice, request=request)


def pack(cells: list[Cell], **rest: Any) -> bytes:
    repros = dict.fromkeys(cell.repro for cell in cells)
    handover = Handover(
        # Rerun commands are for the controller's folder.
        repros=[replace(repro, path=Path(shareable_path(repro.path))) for repro in repros],
        planned=[
            _Planned(cell.repro.name, cell.case.name, cell.choice, cell.versions) for cell in cells
        ],
        arch=host_arch(),
        libc=host_libc(),
        **rest,
    )
    return msgspec.msgpack.encode(handover, enc_hook=str)


def unpack(packed: bytes) -> Handover:
    return msgspec.msgpack.decode(packed, type=Handover, dec_hook=lambda kind, text: kind(text))
