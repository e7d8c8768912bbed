"""Finding the changes between a good and a bad environment that bring a bug.

Both ends are run first. The minimizer then applies sets of changes to the good end, and each change
that it keeps is bisected along its package's releases. Last, the bad end is run with those changes
undone. If the bug is still there it has a second cause, and the search goes on with the rest.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_CRASH, ANY_FAILURE, Evidence, Sought
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.sampler import DeadlinePassed, Goal, Sample, until
from crashmatrix.investigate.bisect.run import bisect_axis
from crashmatrix.investigate.bisect.search import STEADY_RATE, Rules
from crashmatrix.investigate.bisect.versions import crashes_elsewhere
from crashmatrix.investigate.compare import compare
from crashmatrix.investigate.minimize import Minimizer, Minimum, until_cleared
from crashmatrix.investigate.upgrades.changes import Differences, Group, PackageChange
from crashmatrix.investigate.upgrades.ends import End, base_cell, installed_end, with_packages
from crashmatrix.investigate.upgrades.envs import Env
from crashmatrix.investigate.upgrades.findings import Culprit, Problem, UpgradeFinding
from crashmatrix.investigate.upgrades.releases import axis_for, boundaries_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.privacy import shareable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.services import Services

# So many runs with the bug tell how often it comes.
_BUGS = 5


def bisect_environments(
    services: Services,
    lab: Lab,
    cell: Cell,
    good: Env,
    bad: Env,
    sought: Sought,
    deadline: float | None = None,
    rules: Rules | None = None,
) -> UpgradeFinding:
    """Search the differences between two environments. Only the cell's packages are varied.

    An environment's packages take the place of the cell's own of the same name, and those of the
    cell's interpreter are hidden. `deadline` is a `time.monotonic()`. Without `rules`, a bug that
    came in every run of the bad environment is taken for steady, which saves many runs.
    """
    left_out = tuple(sorted({*good.left_out, *bad.left_out}))
    finding = UpgradeFinding(good_name=good.name, bad_name=bad.name, left_out=left_out)
    cell = base_cell(cell, (good, bad))
    sides = [(Problem.BAD_DOES_NOT_INSTALL, bad), (Problem.GOOD_DOES_NOT_INSTALL, good)]
    ends: dict[Env, End] = {}
    # A day takes the names of its packages from the other end, so it comes last.
    for problem, env in sorted(sides, key=lambda side: bool(side[1].day)):
        listed = next((end for other, end in ends.items() if not other.day), None)
        try:
            ends[env] = installed_end(services, cell, env, listed)
        except CellStopped as stop:
            return replace(finding, problem=problem, reason=shareable(str(stop), cell.secrets))
    cell = cell.with_options(no_deps=ends[good].no_deps or ends[bad].no_deps)
    differences = Differences(ends[good].packages, ends[bad].packages)
    return UpgradeSearch(lab, cell, differences, sought, deadline, rules).run(finding)


class UpgradeSearch:
    def __init__(
        self,
        lab: Lab,
        cell: Cell,
        differences: Differences,
        sought: Sought,
        deadline: float | None = None,
        rules: Rules | None = None,
    ) -> None:
        self._lab, self._base, self._differences = lab, cell, differences
        self._sought, self._deadline, self._rules = sought, deadline, rules
        self._everything = differences.names_for(differences.groups)

    def run(self, finding: UpgradeFinding) -> UpgradeFinding:
        """Fill in a finding that has only the names of the environments."""
        finding = replace(finding, changes=self._differences.changes)
        try:
            problem = self._check_ends()
        except DeadlinePassed:
            problem = Problem.OUT_OF_TIME
        finding = replace(finding, problem=problem) if problem else self._find_causes(finding)
        good, bad = self._sample(()), self._sample(self._everything)
        # The good end may have passed by luck at first, and had the bug in later runs.
        if good.standing.has_bug and finding.changes and bad.standing.has_bug:
            finding = replace(finding, causes=(), suspects=(), problem=Problem.GOOD_HAS_BUG)
        return replace(
            finding, good=good if good.was_tried else None, bad=bad if bad.was_tried else None
        )

    def _check_ends(self) -> Problem | None:
        if not self._everything:
            return Problem.NO_DIFFERENCE
        bad = self._measure(self._everything, until(1))
        seeks_anything = self._sought.symptoms == (ANY_FAILURE,) and not self._sought.original
        if seeks_anything and bad.result.outcome is Outcome.FAIL and not bad.standing.has_bug:
            # An upgrade may well break an import. The good end will show that it is no accident.
            self._sought = replace(self._sought, original=bad.result)
        bad = self._measure(self._everything, until((self._rules or Rules()).blind_runs))
        if not bad.standing.has_bug:
            self._measure((), until(1))  # the two may have been swapped
            return Problem.BAD_LACKS_BUG
        if self._narrow_to_new_failure(bad):
            return self._check_ends()
        if seeks_anything and bad.result.outcome in ANY_CRASH.outcome:
            self._sought = replace(self._sought, symptoms=(ANY_CRASH,))
        elif seeks_anything:
            self._sought = replace(self._sought, original=bad.result)
        bad = self._measure(self._everything, until((self._rules or Rules()).max_runs, bugs=_BUGS))
        good = self._measure((), until_cleared(bad))
        if good.standing.has_bug:
            if not crashes_elsewhere(bad, good, self._sought):
                return Problem.GOOD_HAS_BUG
            self._sought = replace(self._sought, original=bad.result)
        return None if self._is_cured(bad, good) else Problem.GOOD_IS_NOT_CLEAN

    def _narrow_to_new_failure(self, bad: Sample) -> bool:
        """Keep to one test, if others of a suite fail in the good environment too."""
        suite = self._base.case.suite
        if suite is None or suite.only or bad.result.tests is None:
            return False
        good = self._measure((), until(1)).result.tests
        if good is None or not good.failures:
            return False
        passed = {entry.id for entry in good.results if entry.outcome == Outcome.PASS}
        new = [failure.id for failure in bad.result.tests.failures if failure.id in passed]
        if new:
            self._base = self._base.with_only_tests(new[:1])
        return bool(new)

    def _find_causes(self, finding: UpgradeFinding) -> UpgradeFinding:
        differences = self._differences
        groups = list(differences.groups)
        while True:
            minimum = self._minimize(groups)
            culprits = self._culprits(minimum) if minimum.is_finished else ()
            if not culprits:
                problem = Problem.UNPROVEN if minimum.is_finished else Problem.OUT_OF_TIME
                moved = differences.names_for(minimum.kept)
                return replace(finding, problem=problem, suspects=self._changes_of(moved))
            finding = replace(finding, causes=(*finding.causes, culprits))
            guilty = {change.name for change in finding.guilty}
            groups = [group for group in groups if not differences.names_for([group]) & guilty]
            rest = differences.names_for(groups)
            try:
                undone = self._measure(rest, until_cleared(minimum.sample))
            except DeadlinePassed:
                return finding
            if not (undone.standing.has_bug and groups):
                return replace(
                    finding,
                    is_rest_cleared=self._is_cured(minimum.sample, undone),
                    dependents=self._changes_of(self._everything - rest - guilty),
                )

    def _minimize(self, groups: Sequence[Group]) -> Minimum[Group]:
        names_for, bad = self._differences.names_for, self._sample(self._everything)
        minimum = Minimizer[Group](
            self._lab.sampler,
            self._sought,
            lambda subset: self._cell(names_for(subset)),
            deadline=self._deadline,
            steps_around=True,
            rate=self._sample(names_for(groups)).standing.rate,
        ).search(groups)
        if self._sought.original or not crashes_elsewhere(bad, minimum.sample, self._sought):
            return minimum
        # A mixture has a crash of its own, so from now on only the very same crash counts.
        self._sought = replace(self._sought, original=bad.result)
        if not self._sample(names_for(groups)).standing.has_bug:
            return Minimum(kept=(), sample=minimum.sample)
        return self._minimize(groups)

    def _culprits(self, minimum: Minimum[Group]) -> tuple[Culprit, ...]:
        """Bisect each needed change. Return nothing if the runs put one of them in doubt."""
        needed = [group for group in minimum.kept if minimum.is_needed(group)]
        if minimum.kept and not needed:
            # None of them runs without the others, though their metadata does not say so.
            needed = [sum(minimum.kept, ())]
        applied = self._differences.names_for(minimum.kept)
        prerequisites = set(applied)
        for group in needed:
            prerequisites -= {change.name for change in group}
        culprits = []
        for group in needed:
            changes = self._leader_first(group)
            undone = applied - {change.name for change in changes}
            dependencies = self._differences.dependencies_of(changes[0].name)
            axis = axis_for(
                self._lab, changes, self._cell(undone), self._cell(applied), dependencies
            )
            rules = self._rules or Rules()
            if self._rules is None and not minimum.sample.standing.rate.passes:
                rules = Rules(min_rate=STEADY_RATE)
            found = bisect_axis(
                self._lab.sampler, axis, self._sought, rules, self._deadline, crash=minimum.sample
            )
            if not self._is_cured(self._sample(applied), self._sample(undone)):
                return ()
            culprit = Culprit(
                changes=changes,
                prerequisites=self._changes_of(prerequisites),
                bisection=found,
                boundaries=boundaries_of(self._lab, changes, found),
            )
            culprits.append(culprit)
        return tuple(culprits)

    def _leader_first(self, group: Group) -> Group:
        """Put first the package whose releases decide those of the others."""
        required = set[str]()
        for change in group:
            required |= self._differences.dependencies_of(change.name)

        def rank(change: PackageChange) -> tuple[bool, bool]:
            return not change.has_releases_between, change.name in required

        return tuple(sorted(group, key=rank))

    def _is_cured(self, failing: Sample, other: Sample) -> bool:
        if other.standing.evidence not in (Evidence.CLEAN, Evidence.OTHER):
            return False
        return compare(failing.tally, other.tally, self._sought).is_fix

    def _changes_of(self, names: Collection[str]) -> Group:
        return tuple(change for change in self._differences.changes if change.name in names)

    def _cell(self, moved: Collection[str]) -> Cell:
        return with_packages(self._base, self._differences.lines_with(moved))

    def _sample(self, moved: Collection[str]) -> Sample:
        return self._lab.sampler.sample(self._cell(moved), self._sought)

    def _measure(self, moved: Collection[str], goal: Goal) -> Sample:
        cells = [self._cell(moved)]
        return self._lab.sampler.measure_in_time(cells, goal, self._sought, self._deadline)[0]
