"""The one scale on which outcomes are better or worse."""

from enum import IntEnum

from crashmatrix.model.vocabulary import Outcome


class Severity(IntEnum):
    PASS = 0
    # The program ended by itself with an error, or there was no program to run.
    FAILURE = 1
    # A crash, a hang or a limit.
    FATAL = 2


def severity(outcome: Outcome) -> Severity:
    if outcome is Outcome.PASS:
        return Severity.PASS
    return Severity.FATAL if outcome.is_fatal else Severity.FAILURE
