"""Finding the test that took a suite over a limit.

A limit is for the whole pytest, and is noticed a moment after it is passed. So the test that was
running may be innocent, and a test is blamed only if it passes the limit by itself.
"""

from msgspec.structs import replace

from crashmatrix.engine.execute.suite.journal import SessionState
from crashmatrix.engine.execute.suite.starts import Start, Starter, Wishes
from crashmatrix.model.results import SuiteFailure
from crashmatrix.model.vocabulary import Phase

# The supervisor notices a limit within this time.
_RECENT_SECONDS = 1.0
_MAX_FINISHED_SUSPECTS = 3


def blame_for_limit(
    starter: Starter, start: Start, wishes: Wishes, seen: SuiteFailure
) -> SuiteFailure:
    """Return the failure of the test at fault, or else of the session. `seen` is as noticed."""
    if start.session.plan == (seen.id,):
        return seen
    for test in _suspects(start.session, seen):
        alone = starter.start_alone(test, wishes)
        if alone.report.exceeded is start.report.exceeded:
            return replace(seen, id=test, during=Phase.TEST, teardown_of="", alone=seen.outcome)
    return replace(seen, id=f"({Phase.SESSION})", during=Phase.SESSION, teardown_of="")


def _suspects(session: SessionState, seen: SuiteFailure) -> list[str]:
    """Return the tests that were running, and the slowest of those that had just ended."""
    recent, seconds = [], 0.0
    for ending in reversed(session.endings.values()):
        if seconds > _RECENT_SECONDS:
            break
        if ending.event == "end":
            recent.append(ending)
            seconds += ending.seconds
    recent.sort(key=lambda ending: -ending.seconds)
    noticed = [seen.id] if seen.during is Phase.TEST else []
    finished = [ending.id for ending in recent[:_MAX_FINISHED_SUSPECTS]]
    return list(dict.fromkeys((*noticed, *session.running_tests, *finished)))
