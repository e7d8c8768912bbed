"""What a triage looks for, before and after it has seen the bug. All of this is pure."""

import ast
import warnings

from crashmatrix.engine.evidence import ANY_CRASH, Sought, expected_failures, shows
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import Expectation
from crashmatrix.model.vocabulary import Outcome


def sought_at_first(cell: Cell) -> Sought:
    """Any crash or hang. A fix often makes an exception of one, so that counts only if expected."""
    return Sought(symptoms=(*expected_failures(cell.case), ANY_CRASH), last_lines=_last_lines(cell))


def sought_after(found: Sample) -> Sought:
    """Failures like those that the cell showed. Corrupt memory shows in many places, so of a crash
    that the case does not describe, only the outcome has to agree."""
    runs = [group.first for group in found.tally.groups]
    described = tuple(e for e in expected_failures(found.cell.case) if shows(found.result, e))
    crashes = tuple(dict.fromkeys(run.outcome for run in runs if run.outcome.is_fatal))
    return Sought(
        symptoms=described or (Expectation(outcome=crashes),),
        stack=found.result.python_stack,
        usual=frozenset(run.signature for run in runs if run.outcome is Outcome.FAIL),
    )


def _last_lines(cell: Cell) -> range:
    """Those of the script's last statement: an exception from there has cut nothing short."""
    script = next(
        (cell.repro.files[word] for word in cell.case.run if word in cell.repro.files), b""
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            last = ast.parse(script).body[-1]
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        # It may be for a newer Python than this one.
        lines = len(script.rstrip().splitlines())
        return range(lines, lines + 1)
    return range(last.lineno, (last.end_lineno or 0) + 1)
