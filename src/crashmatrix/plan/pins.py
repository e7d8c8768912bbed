"""Floating versions, resolved once for all the machines that share a run."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.channels import uv
from crashmatrix.environment import Request
from crashmatrix.errors import CellStopped, Unsupported, UsageError
from crashmatrix.plan.cells import Cell, Options
from crashmatrix.plan.resolve import Choice, Resolver
from crashmatrix.plan.selection import Selection, plan
from crashmatrix.requirements import is_local, name_of
from crashmatrix.specs import Kind, is_path, parse_python
from crashmatrix.vocabulary import Outcome
from crashmatrix.workspace import Workspace

_SAME_OPTIONS = "give `list --write-pins` and `run --pins` the same repros and options"


class Ceiling(msgspec.Struct, frozen=True):
    """The newest packages that `requirements` could mean for a series when the run was planned.

    An upper limit and not an exact version: which wheel fits is known only to the machine that
    has the interpreter, and a pin that it could not meet would read as `unsupported`.
    """

    series: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...]


class Pins(msgspec.Struct, frozen=True, kw_only=True):
    planned: float
    # By the label of the request. None are left of a `prerelease` while there is no such thing.
    choices: dict[str, list[Choice]]
    ceilings: tuple[Ceiling, ...]
    # The ids of the whole run, which is how a lost shard is noticed.
    cells: tuple[str, ...]

    def apply(self, workspace: Workspace, *, own_cache: bool = True) -> None:
        workspace.ceilings = {(c.series, c.requirements): c.constraints for c in self.ceilings}
        if own_cache:
            workspace.listings.not_before = self.planned


def pin(workspace: Workspace, selection: Selection, options: Options) -> tuple[list[Cell], Pins]:
    """Plan for other machines, which may have a container engine though this one has none."""
    resolver = Resolver(workspace, selection.load_matrix().providers, check_runtimes=False)
    choices: dict[str, list[Choice]] = {}

    def resolve(request: Request) -> list[Choice]:
        found = resolver.resolve(request)
        if asks_for_prerelease(request) and found[0].outcome is Outcome.UNAVAILABLE:
            workspace.progress.note(f"leaving out {request.label}: no provider has one at present")
            found = []
        return choices.setdefault(request.label, found)

    planned = time.time()
    cells = plan(workspace, selection, options, resolve)
    ceilings = () if workspace.settings.offline else _ceilings(workspace, cells)
    ids = tuple(cell.id for cell in cells)
    return cells, Pins(planned=planned, choices=choices, ceilings=ceilings, cells=ids)


def plan_from_pins(
    workspace: Workspace, selection: Selection, options: Options, path: Path
) -> list[Cell]:
    pins = read_pins(path)

    def resolve(request: Request) -> list[Choice]:
        if request.label not in pins.choices:
            wanted = request.label or "the default series"
            raise UsageError(f"{path} has no pin for {wanted}; {_SAME_OPTIONS}")
        # An axis that the planning machine left open may mean something else on this one.
        return [
            replace(choice, request=replace(request, python=choice.request.python))
            for choice in pins.choices[request.label]
        ]

    pins.apply(workspace)
    cells = plan(workspace, selection, options, resolve)
    if unplanned := {cell.id for cell in cells}.difference(pins.cells):
        raise UsageError(f"{path} does not have the cell {min(unplanned)}; {_SAME_OPTIONS}")
    return cells


def asks_for_prerelease(request: Request) -> bool:
    python = request.python
    return bool(python and not is_path(python) and parse_python(python).kind is Kind.PRERELEASE)


def write_pins(path: Path, pins: Pins) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(pins)) + b"\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def read_pins(path: Path) -> Pins:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig", errors="replace"), type=Pins)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a file of `list --write-pins`: {error}") from error


def _ceilings(workspace: Workspace, cells: Iterable[Cell]) -> tuple[Ceiling, ...]:
    """Paths and images have no version until they run, and a project's needs none until built."""
    wanted = {
        ("{}.{}".format(*Version(cell.choice.release).release), requirements): None
        for cell in cells
        if cell.choice.release and not (cell.choice.request.image or is_path(cell.choice.release))
        if (requirements := cell.packages()[0]) and not any(map(is_local, requirements))
    }
    ceilings = []
    for series, requirements in wanted:
        what = f"the newest {', '.join(dict.fromkeys(map(name_of, requirements)))} for {series}"
        try:
            newest = _newest(workspace, what, series, requirements)
        except CellStopped as stop:
            workspace.progress.note(f"each machine will choose {what} by itself: {stop}")
        else:
            ceilings.append(Ceiling(series, requirements, newest))
    return tuple(ceilings)


def _newest(
    workspace: Workspace, what: str, series: str, requirements: tuple[str, ...]
) -> tuple[str, ...]:
    def fetch() -> tuple[str, ...]:
        try:
            listed = uv.run(
                workspace,
                *("pip", "compile", "requirements.txt", "--no-header", "--no-annotate"),
                # The series' last patch release, so that no `requires-python` lowers a ceiling.
                *("--python", sys.executable, "--python-version", f"{series}.99"),
                files={"requirements.txt": "\n".join(requirements).encode()},
            )
        except Unsupported:
            return ()  # the cells find that out for themselves, and say why
        exact = (
            line.split("==") for line in listed.splitlines() if "==" in line and "@" not in line
        )
        return tuple(f"{name}<={Version(version).public}" for name, version in exact)

    inputs = (requirements, uv.index_settings())
    return workspace.listings.get(what, inputs, tuple[str, ...], fetch)
