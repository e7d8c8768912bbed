"""The cells and arguments that run some of a suite's tests. This is pure.

A *suspect* is the id of a test, or of a file that is collected with none of its tests run.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from crashmatrix.model.cells import Cell
from crashmatrix.model.privacy import shareable
from crashmatrix.model.repro import PYTEST
from crashmatrix.model.results import CellResult, SuiteFailure
from crashmatrix.model.suites import file_of, options_for_some_tests
from crashmatrix.model.vocabulary import Aside, Phase

# For each plugin of pytest, what makes it run tests in one process and in the order given.
_KEEPING_ORDER = {
    "pytest-xdist": "-n0",
    "pytest-randomly": "--randomly-dont-reorganize",
    "pytest-random-order": "--random-order-bucket=none",
}


class Subsets:
    def __init__(self, cell: Cell, run: CellResult) -> None:
        """Prepare subsets of a suite.

        `run` is a run of the whole cell, and gives the tests' order.
        """
        assert run.tests
        self._cell, self._packages = cell, run.packages
        self._options = options_for_some_tests(run.tests.options)
        self._entries = run.tests.results
        ids = [entry.id for entry in self._entries if not entry.id.startswith("(")]
        self._positions = {name: position for position, name in enumerate(ids)}
        self._fatal = {failure.id for failure in run.tests.failures if failure.outcome.is_fatal}
        files = dict.fromkeys(map(file_of, ids))
        # A folder or file that crashed in its collection would end every run.
        self._files = [file for file in files if file not in self._fatal]
        if cell.suite_command:  # it chooses its files itself
            self._files = []

    def suspects_for(self, failure: SuiteFailure) -> list[str]:
        """Return the other files, and then the tests that ran before a failure, the nearest first.

        A search tries prefixes of this list. So a near polluter is found with short runs, and a
        test that only brings its file along is never taken for one.
        """
        tests = []
        for entry in self._entries:
            if entry.id == failure.id and failure.during is Phase.TEST:
                break
            if "::" in entry.id and entry.id not in self._fatal and entry.outcome != Aside.NOT_RUN:
                tests.append(entry.id)
        return [*(file for file in self._files if file != file_of(failure.id)), *reversed(tests)]

    def in_order(self, suspects: Collection[str]) -> tuple[str, ...]:
        """Return suspects as they happen: the files, and then the tests."""
        tests = sorted((name for name in suspects if "::" in name), key=self._positions.__getitem__)
        return *(file for file in self._files if file in suspects), *tests

    def seconds_of_slowest_test(self) -> float:
        return max((entry.seconds for entry in self._entries), default=0.0)

    def trial(self, suspects: Collection[str], victim: str) -> Cell:
        """Return the cell that tells how a test, or the exit, ends after just these suspects."""
        return self.running((*self.in_order(suspects), victim), focus=victim)

    def running(self, ids: Sequence[str], focus: str = "") -> Cell:
        """Return the cell that collects just the files of these ids, and runs them in order."""
        needed = set(map(file_of, ids))
        # pytest is slow with thousands of ids as arguments, and with none it collects everything.
        files = [file for file in self._files if file in needed] or ["--ignore-glob=*"]
        files = [] if self._cell.suite_command else files
        cell = with_arguments(self._cell, (*self._options, *files), focus)
        assert cell.case.suite
        suite = replace(cell.case.suite, only=tuple(ids), in_order=True)
        return replace(cell, case=replace(cell.case, suite=suite)).with_options(repeat=None)

    def spellings(self, suspects: Collection[str], victim: str) -> list[tuple[str, ...]]:
        """Return the arguments with which plain pytest may do as `trial` does, the best first."""
        tests = [name for name in (*self.in_order(suspects), victim) if "::" in name]
        if self._cell.suite_command:
            return [(*self._options, *tests)]
        first = self._files.index(file_of(tests[0])) if tests else len(self._files)
        files = [file for file in self._files if file in suspects]
        files = [file for file in files if file not in map(file_of, tests)]
        before = [file for file in files if self._files.index(file) < first]
        words = [*before, *tests, *files[len(before) :]]
        for file in files:
            words += ["--deselect", file]
        keeping_order = [
            option
            for plugin, option in _KEEPING_ORDER.items()
            if plugin in self._packages and option not in self._options
        ]
        # A plugin that is installed may be turned off, and pytest then refuses its option.
        choices = dict.fromkeys([tuple(keeping_order), ()])
        return [(*self._options, *options, *words) for options in choices]

    def command(self, arguments: Sequence[str], victim: str) -> Cell:
        return with_arguments(self._cell, arguments, victim)


def with_arguments(cell: Cell, arguments: Sequence[str], focus: str = "") -> Cell:
    """Return a suite's cell with other arguments for pytest, given as a result has them."""
    assert cell.case.suite
    # A result has its arguments cleaned for sharing, and pytest needs them as they were typed.
    typed = {shareable(word, cell.secrets): word for word in cell.case.run}
    runner = () if cell.suite_command else PYTEST
    run = (*runner, *(typed.get(word, word) for word in arguments))
    case = replace(cell.case, run=run, suite=replace(cell.case.suite, focus=focus))
    return replace(cell, case=case)
