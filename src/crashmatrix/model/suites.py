"""One test of a suite's result as a result of its own, and several runs as one. This is pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.results import CellResult, SuiteEntry, SuiteFailure, SuiteResult
from crashmatrix.model.severity import severity
from crashmatrix.model.vocabulary import Aside, Outcome, Phase, Verdict

# What a failure and a cell both have.
SHARED_FIELDS = (
    *("outcome", "signature", "message", "signal", "child"),
    *("frames", "threads", "python_stack", "cause"),
)
_ORDER = (*Outcome, *Aside)
_WITHOUT_RESULT = (Aside.NOT_RUN, Aside.UNCHECKED)


def rank_of(outcome: Outcome) -> tuple[int, bool, bool]:
    """Return a key that sorts by severity: a crash above a hang, and that above a limit."""
    return severity(outcome), outcome.crashed, not outcome.is_limit


def with_each_failure(
    tests: SuiteResult, change: Callable[[SuiteFailure], SuiteFailure]
) -> SuiteResult:
    """Apply `change` to every failure that a suite's result holds, counted or not."""
    return replace(
        tests,
        failures=tuple(map(change, tests.failures)),
        child_crashes=tuple(map(change, tests.child_crashes)),
        restart_failures=tuple(map(change, tests.restart_failures)),
    )


def tolerated_crashes(tests: SuiteResult) -> dict[str, SuiteFailure]:
    """Return the crashes of child processes in tests that did not fail, by the test's id."""
    failing = {failure.id for failure in tests.failures}
    return {crash.id: crash for crash in tests.child_crashes if crash.id not in failing}


def where_of(failure: SuiteFailure) -> str:
    """Return a failed test's id, or a phrase such as "during the collection of test_x.py"."""
    return {
        Phase.START_UP: "during start-up, before any test",
        Phase.COLLECTION: f"during the collection of {failure.id}".removesuffix(" of (collection)"),
        Phase.SESSION: "in the session, outside any test",
        Phase.COMMAND: "in the command, outside any known test",
        Phase.EXIT: "at exit, after the last test",
    }.get(failure.during, failure.id)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def teardown_text(failure: SuiteFailure) -> str:
    """Return a phrase such as "in the teardown of the session fixture db", or nothing."""
    return f"in the teardown of the {failure.teardown_of}" if failure.teardown_of else ""


def suite_result(
    entries: Iterable[SuiteEntry],
    failures: Iterable[SuiteFailure],
    options: tuple[str, ...],
    child_crashes: Iterable[SuiteFailure] = (),
    restart_failures: Iterable[SuiteFailure] = (),
) -> SuiteResult:
    """Count a suite's results. A failure decides the outcome of the entry with its id."""
    ranked = sorted(failures, key=lambda failure: rank_of(failure.outcome), reverse=True)
    results = {entry.id: entry for entry in entries}
    for failure in ranked:
        seconds = results[failure.id].seconds if failure.id in results else 0.0
        results[failure.id] = SuiteEntry(failure.id, failure.outcome, seconds)
    counts = Counter(entry.outcome for entry in results.values())
    return SuiteResult(
        counts={str(outcome): counts[outcome] for outcome in _ORDER if counts[outcome]},
        failures=tuple(ranked),
        results=tuple(results.values()),
        options=options,
        child_crashes=tuple(_worst_by_id(child_crashes).values()),
        restart_failures=tuple(_worst_by_id(restart_failures).values()),
    )


def _worst_by_id(failures: Iterable[SuiteFailure]) -> dict[str, SuiteFailure]:
    worst: dict[str, SuiteFailure] = {}
    for failure in failures:
        known = worst.setdefault(failure.id, failure)
        if rank_of(failure.outcome) > rank_of(known.outcome):
            worst[failure.id] = failure
    return worst


def added_up(runs: Sequence[tuple[SuiteResult, int]]) -> SuiteResult:
    """Merge runs, each given with how often it came. A test keeps its gravest failure in any."""
    worst = _worst_by_id(failure for run, _ in runs for failure in run.failures)
    child_crashes = _worst_by_id(crash for run, _ in runs for crash in run.child_crashes)
    counts: dict[str, Counter[Outcome]] = {name: Counter() for name in worst}
    child_counts: dict[str, Counter[Outcome]] = {name: Counter() for name in child_crashes}
    entries: dict[str, SuiteEntry] = {}
    for run, times in runs:
        outcomes = outcomes_in(run, (*worst.values(), *child_crashes.values()))
        for name in counts.keys() & outcomes.keys():
            counts[name][outcomes[name]] += times
        crashed = {crash.id: crash.outcome for crash in run.child_crashes}
        for name in child_counts.keys() & (outcomes.keys() | crashed.keys()):
            child_counts[name][crashed.get(name, Outcome.PASS)] += times
        for entry in run.results:
            known = entries.get(entry.id)
            if not known or (known.outcome in _WITHOUT_RESULT and entry.outcome != Aside.NOT_RUN):
                entries[entry.id] = entry
    return suite_result(
        entries.values(),
        (replace(failure, counts=dict(counts[name])) for name, failure in worst.items()),
        runs[0][0].options,
        (replace(crash, counts=dict(child_counts[name])) for name, crash in child_crashes.items()),
        (failure for run, _ in runs for failure in run.restart_failures),
    )


def outcomes_in(run: SuiteResult, others: Iterable[SuiteFailure] = ()) -> dict[str, Outcome]:
    """Return the outcome of each test that ran, by id.

    A file or phase that failed in another run (`others`) is a pass if this run got through it.
    """
    outcomes: dict[str, Outcome] = {}
    for entry in run.results:
        if entry.outcome == Aside.XPASSED:
            outcomes[entry.id] = Outcome.PASS
        elif entry.outcome not in (Aside.SKIPPED, Aside.XFAILED, *_WITHOUT_RESULT):
            outcomes[entry.id] = Outcome(entry.outcome)
    phases = {failure.during for failure in run.failures}
    has_started = phases.isdisjoint((Phase.START_UP, Phase.COMMAND))
    for failure in others:
        if failure.during is Phase.COLLECTION and not failure.id.startswith("("):
            got_through = any(
                name.startswith((f"{failure.id}::", f"{failure.id}/")) for name in outcomes
            )
        else:
            got_through = failure.during is not Phase.TEST and has_started
        if got_through:
            outcomes.setdefault(failure.id, Outcome.PASS)
    return outcomes


def is_of_tests(cell: CellResult) -> bool:
    """Tell whether a cell comes from `crashmatrix test`, even if no test ran."""
    return bool(cell.rerun_arguments and cell.rerun_arguments.pytest_args is not None)


def arguments_for(cell: CellResult, failure: SuiteFailure) -> CommandLine | None:
    """Return the arguments that run a test alone or after those it needs, or the whole cell."""
    arguments = cell.rerun_arguments
    if arguments and failure.after_arguments:
        return replace(arguments, pytest_args=failure.after_arguments)
    is_named = failure.during in (Phase.TEST, Phase.COLLECTION) and not failure.id.startswith("(")
    needs_others = failure.alone is Outcome.PASS
    if arguments and cell.tests and arguments.pytest_args is not None and is_named:
        # A command would take a file's name for an argument of its own.
        name = f"{failure.id}::" if arguments.command and "::" not in failure.id else failure.id
        own = (*options_for_some_tests(cell.tests.options), name)
        return arguments if needs_others else replace(arguments, pytest_args=own)
    return arguments


def options_for_some_tests(options: Sequence[str]) -> list[str]:
    """Drop each `--deselect t.py::test[...]`. Without its secret, the id may name other tests."""
    kept: list[str] = []
    for word in options:
        if kept[-1:] == ["--deselect"] and "[" in word:
            kept.pop()
        elif not (word.startswith("--deselect=") and "[" in word):
            kept.append(word)
    return kept


def paired(
    old: CellResult, new: CellResult
) -> Iterator[tuple[str, CellResult | None, CellResult | None]]:
    """Yield the id, old result and new result of each test that failed or changed."""
    assert old.tests and new.tests
    failures = {failure.id: failure for failure in (*old.tests.failures, *new.tests.failures)}
    before, after = _Tests(old, failures), _Tests(new, failures)
    for name in after.outcomes | before.outcomes:
        if name in failures or before.outcomes.get(name) != after.outcomes.get(name):
            yield name, before.as_cell(name), after.as_cell(name)


class _Tests:
    def __init__(self, cell: CellResult, of_either: dict[str, SuiteFailure]) -> None:
        assert cell.tests
        self._cell, self._of_either = cell, of_either
        self._failures = {failure.id: failure for failure in cell.tests.failures}
        self._entries = {entry.id: entry for entry in cell.tests.results}
        self.outcomes = outcomes_in(cell.tests, of_either.values())

    def as_cell(self, name: str) -> CellResult | None:
        """Return a test's result as a cell: `unsupported` if skipped, `unavailable` if not run."""
        during = self._of_either[name].during if name in self._of_either else Phase.TEST
        test = SuiteFailure(id=name, outcome=Outcome.PASS, during=during)
        if name in self.outcomes:
            return as_cell(self._cell, self._failures.get(name, test))
        file = PurePosixPath(name.partition("::")[0])
        around = (name, str(file), *map(str, file.parents), "(collection)", "(start-up)")
        entry = next((self._entries[key] for key in around if key in self._entries), None)
        if entry is None:
            return None
        is_aside = entry.outcome in (Aside.SKIPPED, Aside.XFAILED)
        outcome = Outcome.UNSUPPORTED if is_aside else Outcome.UNAVAILABLE
        label = entry.outcome if is_aside or entry.outcome == Aside.UNCHECKED else Aside.NOT_RUN
        message = f"{label}: {entry.reason or entry.id}"
        aside = as_cell(self._cell, replace(test, outcome=outcome, message=message))
        return replace(aside, verdict=Verdict.SKIPPED, counts={})


def as_cell(cell: CellResult, failure: SuiteFailure) -> CellResult:
    """Return one test's result as a cell, for the code that compares or shows cells."""
    is_pass = failure.outcome is Outcome.PASS
    return replace(
        cell,
        **{name: getattr(failure, name) for name in SHARED_FIELDS},
        counts=failure.counts or {failure.outcome: max(1, cell.runs)},
        verdict=Verdict.EXPECTED if is_pass or not cell.verdict.unexpected else Verdict.BROKEN,
        test=failure.id,
        tests=None,
        notes=(),
        caveats=(),
        stdout="",
        stderr=failure.details,
        rerun=failure.rerun or cell.rerun,
        rerun_arguments=arguments_for(cell, failure),
    )
