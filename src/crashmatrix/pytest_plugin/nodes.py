"""pytest's tree for repros, and what a cell's result means to pytest.

No folder here is a `pytest.Directory`, since pytest would import its conftest.py.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from crashmatrix.engine.sampler import Sampler
from crashmatrix.model.cells import Cell
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import one_line, printable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.pytest_plugin.discovery import REPRO_FILE, ReproFinder
from crashmatrix.reports.summary import (
    FRAMES_SHOWN,
    expectation_of,
    outcome_with_rate,
    tops_of_cause,
)

SAMPLER = pytest.StashKey[Sampler]()
STRICT = pytest.StashKey[bool]()


class ReproFolder(pytest.Collector):
    """One repro's folder, or a folder of repros."""

    def __init__(
        self, *, parent: pytest.Collector, path: Path, cells: Mapping[Path, list[Cell]]
    ) -> None:
        """Take `cells` keyed by the path of their repro."""
        nodeid = os.path.relpath(path, parent.config.rootpath)
        super().__init__(path.name, parent, path=path, nodeid=nodeid)
        self._cells = cells

    def collect(self) -> Iterator[pytest.Collector]:
        search = ReproFinder(self.config)
        for path, cells in self._cells.items():
            if path == self.path:
                yield ReproFile.from_parent(self, path=path / REPRO_FILE, cells=cells)
            elif search.is_ignored(path):
                continue
            elif path.is_dir():
                yield ReproFolder.from_parent(self, path=path, cells={path: cells})
            else:
                yield ReproFile.from_parent(self, path=path, cells=cells)


class ReproFile(pytest.File):
    """A script or a repro.toml. Cells need a file so that `FILE::TEST` can select them."""

    def __init__(self, *, cells: list[Cell], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._cells = cells

    def collect(self) -> Iterator["CellTest"]:
        for cell in self._cells:
            name = name_of_test(cell)
            # pytest's own id would not split off the brackets, and --lf would not know it again.
            yield CellTest.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", cell=cell)


class CellTest(pytest.Item):
    def __init__(self, *, cell: Cell, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.cell = cell
        self.result: CellResult | None = None
        self.add_marker("crashmatrix")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, printable(self.cell.id)

    def runtest(self) -> None:
        sampler = self.config.stash[SAMPLER]
        if self.result:  # a plugin such as pytest-rerunfailures wants it run anew
            sampler.ledger.release(self.cell)
        self.result = result = sampler.measure(self.cell)
        for stream, text in (("stdout", result.stdout), ("stderr", result.stderr)):
            self.add_report_section("call", stream, printable(text))
        reason = one_line(_reason(result))
        if result.outcome is Outcome.UNSUPPORTED:
            pytest.skip(reason)
        if result.outcome is Outcome.UNAVAILABLE and not self.config.stash[STRICT]:
            pytest.skip(reason)
        if result.outcome.skipped or result.verdict.unexpected:
            pytest.fail(_explained(result), pytrace=False)
        if result.outcome is not Outcome.PASS:
            pytest.xfail(reason)
            pytest.fail(_explained(result), pytrace=False)  # under --runxfail


def name_of_test(cell: Cell) -> str:
    """Return a name such as `compile[3.12-debug]`, without `@`, `=` or `,`, which -k rejects."""
    label = cell.choice.request.label
    extras = cell.id.removeprefix(f"{cell.repro.name}/{cell.case.name}@{label}")[1:-1]
    parameters = "-".join(filter(None, (label, extras.replace("==", "-").replace(",", "-"))))
    return printable(f"{cell.case.name}[{parameters}]").replace("::", ":")


def _reason(result: CellResult) -> str:
    return ": ".join(filter(None, (outcome_with_rate(result), result.message)))


def _explained(result: CellResult) -> str:
    """Return the text of a failed test: the verdict, notes, stacks and the rerun command."""
    headline = _reason(result)
    if not result.outcome.skipped:
        headline = f"expected {expectation_of(result)}, got {headline}"
    lines = [
        headline,
        *result.notes,
        *(f"    {frame}" for frame in result.frames[:FRAMES_SHOWN]),
        *(f"    Python: {frame}" for frame in result.python_stack[:FRAMES_SHOWN]),
        *(f"    {line}" for line in tops_of_cause(result.cause)),
        result.rerun,
    ]
    return printable("\n".join(lines))
