"""Which test was running when a pytest run crashed or hung.

pytest names each test as it starts, if it is verbose. If the run was not, a further one is, and
that counts only if it ends in the same way after the same number of tests.
"""

import re
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.engine.classify.hook_log import hook_log_of
from crashmatrix.engine.classify.outcome import classify
from crashmatrix.engine.classify.python_stack import python_stack
from crashmatrix.engine.execute.further_runs import FurtherRuns
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.results import Frame

_VERBOSE = ("--verbosity=1", "--color=no", "--capture=fd", "-o", "log_cli=false")
_WORD = r"(?:PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)"
_NAME = r"(\S.*?\.\w+::[^\s\[]+(?:\[.*?\])?) (?:<- \S+ )?"
_STARTED = re.compile(_NAME)
# A word follows the name once the test's body has ended, while its fixtures are torn down.
_ENDED = re.compile(rf"^{_NAME}{_WORD}(?: .*)?$", re.M)
_LETTERS = re.compile(r"^(?:\S.*\.\w+ )?([.FEsxX]+)(?: +\[[ \d%/]+\])?$", re.M)
_WORKER_CRASH = re.compile(r"worker '\w+' crashed while running (['\"])(.+)\1$", re.M)


def running_test(
    further: FurtherRuns, job: Job, first: JobReport, stack: tuple[Frame, ...]
) -> str | None:
    """Return the node id of the test that was running, or None if there was none or in doubt."""
    if not {"pytest", "-mpytest"} & set(job.argv):
        return None
    if log := hook_log_of(first):
        return log.running_test
    if of_xdist := _WORKER_CRASH.search(first.stdout):
        return of_xdist[2]
    ending = classify(first)
    if ending.child:
        return None
    captured = not {"-s", "--capture=no"} & set(job.argv)
    if captured and (test := last_started(first.stdout)):
        return test

    end = job.argv.index("--") if "--" in job.argv else len(job.argv)
    verbose = replace(job, argv=(*job.argv[:end], *_VERBOSE, *job.argv[end:]), keep=16 << 20)
    with suppress(CellStopped):
        for report in further.recurrences(verbose, ending):
            test = last_started(report.stdout)
            # What tests print hides how far the first run came; the stack has to do then.
            dumped = python_stack(report.stderr, report.folder)
            same_place = not captured and bool(dumped) and dumped == stack
            if not test or same_place or tests_ended(report.stdout) == tests_ended(first.stdout):
                return test
    return None


def last_started(output: str) -> str | None:
    """Return the test on pytest's last, unfinished line of output, if there is one."""
    line = output.rpartition("\n")[2]
    found = _STARTED.fullmatch(line) or _ENDED.fullmatch(line)
    return found[1] if found else None


def tests_ended(output: str) -> int:
    return len(_ENDED.findall(output)) or sum(map(len, _LETTERS.findall(output)))
