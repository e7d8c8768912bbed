"""What `test --wheels` adds to a report: which wheel each environment got, and which none did."""

from crashmatrix.model.results import CellResult
from crashmatrix.model.text import counted, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.markup import code, table, words
from crashmatrix.reports.runs import Run
from crashmatrix.reports.suites import cells_with_tests, places_of


def wheel_blocks(run: Run) -> list[str]:
    """Return the verdict and the table of wheels as Markdown, or nothing without `--wheels`."""
    if not run.wheels:
        return []
    rows = [(words(place), code(wheel)) for place, wheel in _rows(run)]
    return [words(_headline(run)), table(["environment", "wheel"], rows)]


def _headline(run: Run) -> str:
    cells = cells_with_tests(run.cells)
    places = places_of(cells)
    tested = [cell for cell in cells if cell.wheel and not cell.outcome.skipped]
    failed = [places[cell.id] for cell in tested if cell.outcome is not Outcome.PASS]
    lacking = [places[cell.id] for cell in cells if _lacks_a_wheel(cell)]
    untested = [
        places[cell.id] for cell in cells if cell.outcome.skipped and not _lacks_a_wheel(cell)
    ]
    sentences = []
    if failed:
        sentences.append(f"The wheels fail their tests on {listed(failed)}.")
    elif tested:
        sentences.append(f"The wheels pass their tests in {counted(len(tested), 'environment')}.")
    if lacking:
        sentences.append(f"No wheel fits {listed(lacking)}.")
    if untested:
        sentences.append(f"There is no result for {listed(untested)}.")
    if run.unused_wheels:
        shard = " in this shard" if run.shard else ""
        sentences.append(f"{counted(len(run.unused_wheels), 'wheel')} went unused{shard}.")
    return " ".join(sentences)


def _rows(run: Run) -> list[tuple[str, str]]:
    cells = cells_with_tests(run.cells)
    places = places_of(cells)
    rows = []
    for cell in cells:
        if cell.wheel or _lacks_a_wheel(cell):
            rows.append((places[cell.id], cell.wheel or "no wheel"))
    return rows + [("unused", name) for name in run.unused_wheels]


def _lacks_a_wheel(cell: CellResult) -> bool:
    """Tell whether the cell got its interpreter, and stopped at the choice of a wheel."""
    return bool(cell.environment and not cell.wheel and cell.outcome is Outcome.UNAVAILABLE)
