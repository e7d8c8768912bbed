"""Every failure that is reported without a traceback."""

from crashmatrix.model.vocabulary import Outcome


class Error(Exception):
    """What crashmatrix raises, with a message that names the cause and a remedy."""

    exit_status = 3


class UsageError(Error):
    """The command line or a configuration file is wrong."""

    exit_status = 2


class CellStopped(Error):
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


class AccessRefused(Outage):
    """A package index does not accept the user's credentials, or has got none."""


class Stopped(BaseException):
    """Ctrl-C or SIGTERM. Not a KeyboardInterrupt, which click would turn into status 1."""

    def __init__(self, number: int) -> None:
        self.number = number


def stop_for(outcome: Outcome, message: str) -> CellStopped:
    """Return the exception that stands for a skipped outcome."""
    kinds = {Outcome.UNSUPPORTED: Unsupported, Outcome.UNAVAILABLE: Unavailable}
    return kinds.get(outcome, Outage)(message)
