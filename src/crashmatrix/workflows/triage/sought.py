"""What a triage looks for, before and after it has seen the bug. All of this is pure."""

from functools import lru_cache
from itertools import chain, pairwise

from crashmatrix.engine.classify.outcome import HEAP_CHECKS, is_corruption
from crashmatrix.engine.evidence import ANY_CRASH, Sought, expected_failures, shows
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import Expectation
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.languages import parsed


def sought_in(claim: Claim) -> Sought:
    """Where a report speaks only of a crash, a program that is slow must not end the search."""
    hangs = Outcome.TIMEOUT in claim.symptoms or not claim.symptoms
    outcomes = tuple(each for each in ANY_CRASH.outcome if hangs or each is not Outcome.TIMEOUT)
    return Sought(symptoms=(Expectation(outcome=outcomes),))


def sought_at_first(cell: Cell) -> Sought:
    """Any crash or hang. A fix often makes an exception of one, so that counts only if expected."""
    return Sought(symptoms=(*expected_failures(cell), ANY_CRASH), last_lines=last_lines(cell))


def sought_after(found: Sample) -> Sought:
    """Failures like those that the cell showed. Corrupt memory shows in many places, so of a crash
    that the case does not describe, only the outcome has to agree."""
    runs = [group.first for group in found.tally.groups]
    described = tuple(e for e in expected_failures(found.cell) if shows(found.result, e))
    crashes = tuple(dict.fromkeys(run.outcome for run in runs if run.outcome in ANY_CRASH.outcome))
    alike = [Expectation(outcome=crashes)]
    if any(is_corruption(run.outcome, run.message) for run in runs):
        alike += [Expectation(outcome=(Outcome.ABORT,), message=each) for each in HEAP_CHECKS]
        alike.append(Expectation(outcome=(Outcome.SEGFAULT,)))
    return Sought(
        symptoms=described or tuple(alike),
        stack=found.result.python_stack,
        usual=frozenset(run.signature for run in runs if run.outcome is Outcome.FAIL),
    )


def last_lines(cell: Cell) -> range:
    """Those of the script's last statement: an exception from there has cut nothing short."""
    run, files = cell.case.run, cell.repro.files
    given = (word.encode() for flag, word in pairwise(run) if flag == "-c")
    return _last_statement(next(chain(given, (files[word] for word in run if word in files)), b""))


@lru_cache(maxsize=64)
def _last_statement(script: bytes) -> range:
    if not ((tree := parsed(script)) and tree.body):
        # It may be for a newer Python than this one.
        lines = len(script.rstrip().splitlines())
        return range(lines, lines + 1)
    last = tree.body[-1]
    return range(last.lineno, (last.end_lineno or 0) + 1)
