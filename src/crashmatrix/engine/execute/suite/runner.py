"""Starting pytest until each test has the result that it has when the crashing ones are deselected.

Results come from *whole runs*: plain runs of the suite, without the tests that are known to crash.
A whole run that a test cuts short is followed by another, until one reaches its end.

With many crashes that would take too long, so a *search* looks for the rest of them first. Its
first start keeps the state of earlier tests, by forking. Where that cannot be done, it restarts
with the next few files only. A test may then crash just because its set-up is lost, so it is only
a *suspect*, until a whole run has crashed in the same way.
"""

from collections import Counter

from msgspec.structs import replace

from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.execute.suite.journal import Event
from crashmatrix.engine.execute.suite.limits import blame_for_limit
from crashmatrix.engine.execute.suite.starts import Start, Starter, Wishes
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import SuiteFailure
from crashmatrix.model.suites import file_of, rank_of
from crashmatrix.model.vocabulary import Aside, Outcome, Phase

MAX_STARTS = 500
# A search costs about as much as this many whole runs that are cut short.
_COST_OF_A_SEARCH = 3
# With fewer tests left than this, a search waits until so many whole runs were cut short.
_FEW_TESTS, _RUNS_BEFORE_A_SEARCH = 200, 10
# With more than this, collection is so slow that one early crash is reason enough for a search.
_MANY_TESTS = 5000
# Whole runs after a search: so many may try suspects, and so many more may meet new crashes.
_RUNS_FOR_SUSPECTS, _RUNS_FOR_NEW_CRASHES = 10, 10
# A search's restart collects enough tests to expect so many crashes among them.
_CRASHES_PER_RESTART = 3
# Of the tests with one signature, so many are tried alone. A hang takes its whole timeout again.
_TRIED_ALONE, _HANGS_TRIED_ALONE = 5, 1


class SuiteRunner:
    def __init__(self, starter: Starter, wishes: Wishes) -> None:
        self._starter, self._wishes = starter, wishes
        self.reports: list[JobReport] = []
        self.whole_runs: list[Start] = []
        self.plan: tuple[str, ...] = ()
        self.endings: dict[str, Event] = {}
        self.failures: dict[str, SuiteFailure] = {}
        # Crashes of child processes, in tests that did not fail.
        self.child_crashes: dict[str, SuiteFailure] = {}
        # The tests and phases in which the check's tool gave up, with its reason.
        self.unchecked: dict[str, str] = {}
        # What failed in a search, or beside a test that ran alone.
        self.restart_failures: dict[str, SuiteFailure] = {}
        # Tests that passed in one whole run and failed in another.
        self.unsteady: list[str] = []
        # Suspects that are counted as failures although no whole run has tried them.
        self.assumed: list[str] = []
        # Tests that only a search has reached.
        self.only_searched: list[str] = []
        self.is_command, self.only = starter.is_command, wishes.only
        self.why_not_run = f"{'the command' if self.is_command else 'pytest'} did not run it"
        self._deselected: set[str] = set()
        self._suspects: dict[str, SuiteFailure] = {}
        self._teardown_suspects: set[str] = set()
        self._search_endings: dict[str, Event] = {}
        self._runs_before_search: int | None = None
        self._is_too_large = False

    def run_all(self) -> None:
        while True:
            left_before, wishes_before = len(self._tests_left()), self._wishes_for_a_whole_run()
            start = self._run_whole(wishes_before)
            if not start.session.was_cut_short or self._has_reached_maxfail():
                break
            if self._is_too_large or self._is_nothing_left_to_learn():
                break
            if self._wishes_for_a_whole_run() == wishes_before or self._has_run_too_often():
                self._finish_in_pieces()
                break
            if self._is_search_worthwhile(left_before):
                self._search(keep_state=not start.session.has_workers)
        for name, suspect in self._suspects.items():
            self._add_failure(suspect)
            self.assumed.append(name)
        if self.is_command and self._wishes.only and self.plan:
            # A command imports all its files, though only some tests were asked for.
            files = set(map(file_of, (*self._wishes.only, *self.plan)))
            for name, failure in list(self.failures.items()):
                if failure.during is Phase.COLLECTION and name not in files:
                    del self.failures[name]

    def try_alone(self) -> None:
        """Run a few of the crashing tests by themselves, to see whether they need earlier ones."""
        tried = Counter[object]()
        for failure in list(self.failures.values()):
            is_leak = failure.cause and failure.cause.blocks is not None
            if failure.during is not Phase.TEST or not failure.outcome.is_fatal or is_leak:
                continue
            if failure.outcome.is_limit:  # it has run alone already
                continue
            tried[kind := signature_of(failure)] += 1
            if tried[kind] > (_TRIED_ALONE if failure.outcome.crashed else _HANGS_TRIED_ALONE):
                continue
            start = self._starter.start_alone(failure.id, self._wishes)
            others = dict(start.problems.failures)
            again, ending = others.pop(failure.id, None), start.session.endings.get(failure.id)
            self.restart_failures |= others
            if again and again.outcome is failure.outcome and not failure.frames:
                failure = replace(failure, frames=again.frames)
            passed = Outcome.PASS if ending and ending.outcome == Outcome.PASS else None
            self.failures[failure.id] = replace(failure, alone=again.outcome if again else passed)

    def _wishes_for_a_whole_run(self) -> Wishes:
        """Deselect the crashing tests, and the suspects that crashed just as one of them did."""
        confirmed = {
            signature_of(self.failures[name]) for name in self._deselected & self.failures.keys()
        }
        trust_all = self._runs_since_search() >= _RUNS_FOR_SUSPECTS
        deselected = set(self._deselected)
        for name, suspect in self._suspects.items():
            is_doubtful = name in self._teardown_suspects or suspect.outcome.is_limit
            if not is_doubtful and (trust_all or signature_of(suspect) in confirmed):
                deselected.add(name)
        return replace(self._wishes, deselect=tuple(sorted(deselected)))

    def _run_whole(self, wishes: Wishes) -> Start:
        start = self._starter.start(replace(wishes, order=self.plan or wishes.order))
        session, problems = start.session, start.problems
        self.reports.append(start.report)
        self.whole_runs.append(start)
        if self.is_command or not self.plan:
            self.plan = tuple(dict.fromkeys((*self.plan, *(session.plan or ()))))
        for name, ending in session.endings.items():
            known = self.endings.get(name)
            if known and {known.outcome, ending.outcome} == {Outcome.PASS, Outcome.FAIL}:
                self.unsteady.append(name)
            if name in self._suspects:
                self.restart_failures[name] = self._suspects.pop(name)
        self.endings |= session.endings
        self.unchecked |= problems.unchecked
        self.child_crashes = problems.child_crashes | self.child_crashes
        at_a_limit = set()
        for failure in problems.failures.values():
            if failure.outcome.is_limit and session.has_started_a_test:
                at_a_limit.add(failure.id)
                self._take_limit(blame_for_limit(self._starter, start, self._wishes, failure))
            else:
                self._add_failure(failure)
        for step in session.unfinished_steps:
            if step.phase is Phase.TEST and step.id not in at_a_limit:
                self._suspects.pop(step.id, None)
                # Otherwise a fixture's teardown would crash in the test before, and so on.
                self._deselected.update(step.fixture_users or [step.id])
                reason = f"the set-up that it shares with {step.id} did not end"
                left_out = Event(event="end", pid=0, outcome=Aside.NOT_RUN, message=reason)
                for name in set(step.fixture_users) - {step.id}:
                    self.endings.setdefault(name, left_out)
            elif step.phase is Phase.COLLECTION and step.id and step.id not in self._wishes.avoid:
                self._wishes = replace(self._wishes, avoid=(*self._wishes.avoid, step.id))
        return start

    def _take_limit(self, failure: SuiteFailure) -> None:
        self._add_failure(failure)
        if failure.during is Phase.TEST:
            self._suspects.pop(failure.id, None)
            self._deselected.add(failure.id)
        else:
            self._is_too_large = True
            self.why_not_run = "the tests before it went over a limit together"

    def _add_failure(self, failure: SuiteFailure) -> None:
        known = self.failures.setdefault(failure.id, failure)
        if rank_of(failure.outcome) > rank_of(known.outcome):
            self.failures[failure.id] = failure

    def _tests_left(self) -> list[str]:
        """Return the tests that no start has reached."""
        reached = {*self.endings, *self.failures, *self._deselected, *self._suspects}
        reached.update(self._search_endings)
        return [name for name in self.plan if name not in reached]

    def _maxfail(self) -> int:
        configured = self.whole_runs[0].session.configured
        return configured.maxfail if configured else 0

    def _has_reached_maxfail(self) -> bool:
        """Tell whether `-x` or `--maxfail` would stop now. A crash counts as a failure."""
        return 0 < self._maxfail() <= len(self.failures)

    def _is_nothing_left_to_learn(self) -> bool:
        """Tell whether single tests were asked for, and each of them has crashed."""
        if self.is_command:  # it may have suites that no start has reached
            return bool(self._wishes.only) and self._deselected.issuperset(self._wishes.only)
        is_narrow = len(self.plan) == 1 or bool(self.plan and self._wishes.only)
        return is_narrow and self._deselected.issuperset(self.plan)

    def _runs_since_search(self) -> int:
        if self._runs_before_search is None:
            return 0
        return len(self.whole_runs) - self._runs_before_search

    def _has_run_too_often(self) -> bool:
        most_since_search = _RUNS_FOR_SUSPECTS + _RUNS_FOR_NEW_CRASHES
        return len(self.reports) >= MAX_STARTS or self._runs_since_search() >= most_since_search

    def _is_search_worthwhile(self, left_before: int) -> bool:
        """Guess from the distance between the last two crashes whether many more will come."""
        if self._runs_before_search is not None or 0 < self._maxfail() <= _RUNS_BEFORE_A_SEARCH:
            return False
        runs = sum(run.session.has_started_a_test for run in self.whole_runs)
        left = len(self._tests_left())
        expected_crashes = left / max(1, (left_before or len(self.plan)) - left)
        is_large = left >= (_FEW_TESTS if runs > 1 else _MANY_TESTS)
        is_crowded = runs > 0 and is_large and expected_crashes >= _COST_OF_A_SEARCH
        return is_crowded or runs >= _RUNS_BEFORE_A_SEARCH

    def _search(self, *, keep_state: bool) -> None:
        """Run every test that no start has reached, to find those that crash."""
        self._runs_before_search = len(self.whole_runs)
        left = self._tests_left()
        while left and len(self.reports) < MAX_STARTS:
            if keep_state:
                wishes = replace(self._wishes_for_a_whole_run(), order=self.plan)
            else:
                wishes = self._wishes_for_a_restart(left)
            start = self._starter.start(replace(wishes, search=True))
            self._take_search(start, kept_state=keep_state)
            left_before, left = left, self._tests_left()
            if left == left_before and not keep_state:
                return
            keep_state = False

    def _wishes_for_a_restart(self, left: list[str]) -> Wishes:
        """Ask for the next tests, and keep pytest from collecting any other file."""
        crashes = max(1, len(self._deselected) + len(self._suspects))
        tests_per_crash = (len(self.plan) - len(left)) // crashes
        tests = left[: max(_FEW_TESTS, _CRASHES_PER_RESTART * tests_per_crash)]
        needed = set(map(file_of, tests))
        # To pytest 7, a package's `__init__.py` stands for all its files.
        unneeded = {
            file for file in map(file_of, self.plan) if not file.endswith("__init__.py")
        } - needed
        return replace(
            self._wishes,
            only=tuple(tests),
            order=tuple(name for name in self.plan if file_of(name) in needed),
            avoid=(*self._wishes.avoid, *unneeded),
        )

    def _take_search(self, start: Start, *, kept_state: bool) -> None:
        self.reports.append(start.report)
        self._search_endings = start.session.endings | self._search_endings
        failures = start.problems.child_crashes | start.problems.failures
        for step in start.session.unfinished_steps:
            if step.phase is not Phase.TEST:
                continue
            if step.id in start.problems.unchecked:
                self.unchecked[step.id] = start.problems.unchecked[step.id]
                self._deselected.add(step.id)
            elif failure := failures.pop(step.id, None):
                is_new = step.id not in self.endings
                if step.fixture_users:
                    self._teardown_suspects.add(step.id)
                elif kept_state and is_new and failure.outcome.crashed:
                    self._add_failure(failure)
                    self._deselected.add(step.id)
                    continue
                self._suspects[step.id] = failure
        self.restart_failures = failures | self.restart_failures

    def _finish_in_pieces(self) -> None:
        """Get the remaining tests' results from a search, since no whole run reaches the end."""
        self._search(keep_state=False)
        self.why_not_run = "each run of the whole suite crashed before it"
        for name, ending in self._search_endings.items():
            if name not in self.endings and name not in self.restart_failures:
                self.endings[name] = ending
                self.only_searched.append(name)
