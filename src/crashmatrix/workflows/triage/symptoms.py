"""Which results are the bug, and which say that the repro never came to it. All of this is pure."""

import re
import sys
from collections import Counter
from collections.abc import Sequence

from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Case
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.bisect.evidence import Rate, runs_to_expose
from crashmatrix.workflows.bisect.probing import is_untestable

MAX_RUNS = 300
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
_INCOMPLETE = re.compile(r"(NameError|FileNotFoundError|EOFError)\b|.*can't open file")


def is_crash(outcome: Outcome) -> bool:
    return outcome.crashed or outcome in (Outcome.TIMEOUT, Outcome.OUT_OF_MEMORY)


def is_symptom(result: CellResult | None, case: Case) -> bool:
    """A crash or a hang. A fix often makes an exception of one, so that counts only if expected."""
    if result is None or result.outcome is Outcome.PASS:
        return False
    return is_crash(result.outcome) or any(
        result.outcome in each.outcome and (each.message or "") in result.message + result.stderr
        for each in case.expect
    )


def has_run(result: CellResult | None, case: Case) -> bool:
    """Whether the result says anything about the bug."""
    if result is None or is_untestable(result, case):
        return False
    incomplete = result.outcome is Outcome.FAIL and _INCOMPLETE.match(result.message)
    return is_symptom(result, case) or not (incomplete or result.outcome is Outcome.BUILD_ERROR)


def rate_of(result: CellResult) -> Rate:
    crashes = sum(n for outcome, n in result.counts.items() if is_crash(outcome))
    crashes = crashes or result.counts[result.outcome]
    return Rate(crashes, result.runs - crashes)


def runs_to_clear(crash: CellResult) -> int:
    """So many runs without this crash are luck less than once in a thousand times."""
    return max(10, runs_to_expose(rate_of(crash), 0.001, MAX_RUNS))


def why_nothing_ran(results: Sequence[CellResult]) -> str:
    """Raises `UsageError` for a missing import, which the command line can mend."""
    failures = [each.message for each in results if each.outcome is Outcome.FAIL]
    missing = Counter(found[1] for each in failures if (found := _MISSING_MODULE.search(each)))
    for module, _ in missing.most_common():
        if (top := module.partition(".")[0]) not in sys.stdlib_module_names:
            raise UsageError(
                f"the repro imports {top}, which is not installed. No package is guessed from an "
                "import: name the one that provides it with --with REQUIREMENT"
            )
    if not results:
        return "time ran out before anything had run; raise --budget"
    telling = [each for each in results if not each.outcome.skipped] or results
    ((outcome, message), _), *_ = Counter((e.outcome, e.message) for e in telling).most_common()
    return f"the repro ran to its end on no release ({outcome}: {message})"
