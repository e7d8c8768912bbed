"""Which test was running when a pytest run crashed or hung."""

from crashmatrix.results import Frame
from crashmatrix.runtimes.jobs import Job, Report, Runtime


def running_test(runtime: Runtime, job: Job, first: Report, stack: tuple[Frame, ...]) -> str | None:
    if "pytest" not in job.argv:
        return None
    tests = [frame for frame in stack if (frame.function or "").startswith("test")]
    return f"{tests[-1].file}::{tests[-1].function}" if tests else None
