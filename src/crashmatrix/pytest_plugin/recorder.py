"""The one results file of a pytest run. Results reach it inside reports, from any machine."""

from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from crashmatrix.model.errors import Error
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import printable
from crashmatrix.reports.recording import RunWriter
from crashmatrix.reports.runs import Header, slim
from crashmatrix.reports.summary import and_more, caveats_of, counts_line

# The attribute of a test report that holds its cell's result, as JSON.
RESULT = "crashmatrix_result"


class ResultRecorder:
    """A pytest plugin that writes the results file, and prints the summary."""

    def __init__(
        self, folder: Path, header: Header, notes: list[str], *, nothing_planned: bool
    ) -> None:
        self._folder, self._header = folder, header
        self._notes = notes
        self._nothing_planned = nothing_planned
        self._writer: RunWriter | None = None
        self._results: list[CellResult] = []
        self._lost_a_cell = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not (encoded := getattr(report, RESULT, None)):
            self._lost_a_cell |= report.failed and "crashmatrix" in report.keywords
            return
        result = msgspec.json.decode(encoded, type=CellResult)
        delattr(report, RESULT)  # pytest keeps every report
        self._results.append(slim(result))
        try:
            self._writer = self._writer or RunWriter(self._folder, self._header)
            self._writer.add(result)
        except Error as error:
            message = str(error).replace("--results", "--crashmatrix-results")
            pytest.exit(f"crashmatrix: {message}", pytest.ExitCode.USAGE_ERROR)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self) -> None:
        self._lost_a_cell = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if self._writer:
            ended = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            if ended and not (session.shouldfail or session.shouldstop or self._lost_a_cell):
                self._writer.finish()
            self._writer.close()
            # To pytest, a run of nothing but skips is a success.
            nothing_ran = all(result.outcome.skipped for result in self._results)
            if nothing_ran and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        lines = [f"note: {note}" for note in dict.fromkeys((*self._notes, *self._header.notes))]
        for caveat, cells in caveats_of(self._results).items():
            lines.append(f"note: {cells[0].id}{and_more(cells)}: {caveat}")
        if self._nothing_planned:
            lines.append("no cell is selected")
        if self._writer:
            lines += [counts_line(self._results), f"results: {shareable_path(self._writer.path)}"]
        if lines:
            terminalreporter.section("crashmatrix")
            terminalreporter.line(printable("\n".join(lines)))
