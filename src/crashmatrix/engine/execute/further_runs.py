"""Running a program again with a handler inside it, for a stack that its own run did not give."""

import time
from collections.abc import Iterator

from crashmatrix.engine.classify.outcome import Ending, classify
from crashmatrix.model.errors import HarnessError
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.runtimes.protocol import Runtime

# A flaky crash may take several further runs to come again.
_MAX_TRIES = 10
_PATIENCE_SECONDS = 3.0


class FurtherRuns:
    """Makes the further runs for one crash or hang, and keeps their reports for the ledger."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.reports: list[JobReport] = []

    def recurrences(self, job: Job, wanted: Ending) -> Iterator[JobReport]:
        """Run the job once, and again while that is quick. Yield the runs that end as wanted."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for _ in range(_MAX_TRIES):
            self.reports.append(report := self.runtime.run(job))
            ending = classify(report)
            same_death = (ending.signal, ending.child) == (wanted.signal, wanted.child)
            if ending.outcome is wanted.outcome and same_death:
                yield report
            if time.monotonic() > deadline:
                return

    def recurrence(self, job: Job, wanted: Ending) -> JobReport:
        """Return the first run that ends as wanted, or raise `HarnessError`."""
        for report in self.recurrences(job, wanted):
            return report
        raise HarnessError(f"the {wanted.outcome} did not come again in a further run")
