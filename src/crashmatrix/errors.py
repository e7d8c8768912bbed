"""Every failure that is reported without a traceback."""

from crashmatrix.vocabulary import Outcome


class CrashmatrixError(Exception):
    exit_status = 3


class UsageError(CrashmatrixError):
    """The command line or a configuration file is wrong."""

    exit_status = 2


class CellStopped(CrashmatrixError):
    """A cell ends with this outcome before its program runs."""

    outcome: Outcome

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class Unsupported(CellStopped):
    outcome = Outcome.UNSUPPORTED


class Unavailable(CellStopped):
    outcome = Outcome.UNAVAILABLE


class BuildError(CellStopped):
    outcome = Outcome.BUILD_ERROR


class HarnessError(CellStopped):
    outcome = Outcome.ERROR


class Outage(HarnessError):
    """A server could not be reached, or sent something broken."""
