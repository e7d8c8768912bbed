"""Whether a change fixes or breaks each test, for `--against` and for runs of many packages."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.evidence import raised_beyond
from crashmatrix.investigate.compare import (
    MAX_LUCK,
    STOPS_EARLY,
    Change,
    Conclusion,
    Trend,
    compare,
    rates_differ,
)
from crashmatrix.investigate.sameness import is_in_other_code
from crashmatrix.investigate.sides import Side
from crashmatrix.model.comparison import Difference, Effect
from crashmatrix.model.results import CellResult, SuiteResult
from crashmatrix.model.severity import Severity, severity
from crashmatrix.model.suites import (
    is_of_tests,
    outcomes_in,
    paired,
    suite_result,
    tolerated_crashes,
)
from crashmatrix.model.text import listed
from crashmatrix.model.vocabulary import Aside, Outcome, Phase
from crashmatrix.reports.diff.kinds import explanation

_TOO_RARE = "the runs do not show whether it got worse; --repeat gives them more chances"
_IN_A_CHILD = "the test passes, but a child process of it crashes"
_HIDDEN_STEPS = (
    "failing tests may hide what the command's later steps do; "
    "skip them, or give --command the test runner alone"
)
_NOT_REACHED = "at the commit, other failing tests may have stopped the command before this one"
# A large leak's count varies a little, as containers grow in steps.
_LEAK_NOISE = 1.05
# A small suite may lose most of its tests in an ordinary edit.
_TESTS_DELETED_BY_HAND = 5
# How pytest.importorskip begins its reason.
_CANNOT_IMPORT = f"{Aside.SKIPPED}: could not import"

# An effect, or None for nothing worth telling, and a note.
_Judgement = tuple[Effect | None, str]


class Pair(msgspec.Struct, frozen=True, kw_only=True):
    """A cell or one of its tests, at the commit and in the working tree."""

    test: str | None
    old: CellResult | None
    new: CellResult | None
    # None unless both sides ran.
    conclusion: Conclusion | None = None
    # What is to be told if no further run is made.
    effect: Effect | None
    note: str = ""

    def as_difference(self, cell_id: str) -> Difference | None:
        if self.effect is None:
            return None
        return Difference(
            effect=self.effect,
            id=cell_id,
            test=self.test,
            old=self.old,
            new=self.new,
            note=self.note,
            exception=self.conclusion.exception if self.conclusion else None,
        )


def pairs_of(old: CellResult | None, new: CellResult) -> Iterator[Pair]:
    """Yield the cell or, of a suite, each test that does not simply pass on both sides."""
    yield from _pairs_of_outcomes(old, new)
    if old and new.projects and not (new.outcome.skipped or new.outcome is Outcome.BUILD_ERROR):
        effect, note = _effect_of_lost_extensions(old, new)
        if effect:
            yield Pair(test=None, old=old, new=new, effect=effect, note=note)


def _effect_of_lost_extensions(old: CellResult, new: CellResult) -> _Judgement:
    """Check for extensions that no longer run. A package may hide that with a fallback."""
    if lost := [name for name in old.extensions if name not in new.extensions]:
        is_renamed = len(new.extensions) >= len(old.extensions)
        effect = Effect.CHANGES if is_renamed else Effect.BREAKS
        return effect, f"the build no longer makes {listed(lost, 3)}"
    if new.imported_extensions is not None:
        unused = [
            name for name in old.imported_extensions or () if name not in new.imported_extensions
        ]
        if unused:
            return Effect.UNKNOWN, f"the tests no longer import {listed(unused, 3)}"
    return None, ""


def _pairs_of_outcomes(old: CellResult | None, new: CellResult) -> Iterator[Pair]:
    if not (old and old.tests and new.tests):
        yield _pair_of_cells(old, new)
        return
    tolerated = tolerated_crashes(new.tests)
    for name, before, after in paired(_with_child_crashes(old), _with_child_crashes(new)):
        pair = _pair_of_tests(name, before, after)
        if old.may_hide_steps and before is None and pair.effect is Effect.BREAKS:
            pair = replace(pair, effect=Effect.UNKNOWN, note=_NOT_REACHED)
        yield _as_tolerated_crash(pair) if name in tolerated else pair
    hidden = _HIDDEN_STEPS if new.may_hide_steps else ""
    if gap := _gap_in_the_tests(old.tests, new.tests) or hidden:
        yield Pair(test=None, old=old, new=new, effect=Effect.UNKNOWN, note=gap)


def _with_child_crashes(cell: CellResult) -> CellResult:
    """Count a child's crash as its test's failure, so that it is compared like any other."""
    assert cell.tests
    tests = cell.tests
    if not (crashes := tolerated_crashes(tests)):
        return cell
    failures = (*tests.failures, *crashes.values())
    return replace(cell, tests=suite_result(tests.results, failures, tests.options))


def _as_tolerated_crash(pair: Pair) -> Pair:
    if pair.effect in (None, Effect.STILL_FAILS):
        return replace(pair, effect=None)
    # A new test may well crash a child on purpose.
    effect = pair.effect if pair.conclusion else Effect.CHANGES
    return replace(pair, effect=effect, note="; ".join(filter(None, (_IN_A_CHILD, pair.note))))


def _gap_in_the_tests(old: SuiteResult, new: SuiteResult) -> str:
    """Return why the working tree's tests are too few to clear it, or ""."""
    if Aside.UNCHECKED in new.counts:
        return "the check could not examine every test in the working tree"
    phases = {failure.during for failure in new.failures}
    is_cut_short = (
        phases & {Phase.START_UP, Phase.COMMAND, Phase.COLLECTION}
        and Outcome.PASS not in new.counts
    )
    if Aside.NOT_RUN in new.counts or is_cut_short:
        return "not every test ran in the working tree"
    if not outcomes_in(new):
        return "no test ran in the working tree"
    ran_before = outcomes_in(old)
    skipped = {entry.id for entry in new.results if entry.outcome == Aside.SKIPPED}
    newly_skipped = sum(bool({name, name.partition("::")[0]} & skipped) for name in ran_before)
    if 2 * newly_skipped > len(ran_before):
        return "most of the commit's tests are skipped in the working tree"
    missing = len(ran_before) - len(outcomes_in(new))
    if missing > _TESTS_DELETED_BY_HAND and 2 * missing > len(ran_before):
        return "fewer than half as many tests ran in the working tree as at the commit"
    return ""


def _pair_of_cells(old: CellResult | None, new: CellResult) -> Pair:
    if old and not (old.outcome.skipped or new.outcome.skipped):
        pair = _compared(None, old, new)
        if is_of_tests(new) and old.outcome is Outcome.BUILD_ERROR and severity(new.outcome):
            return replace(pair, effect=Effect.UNKNOWN, note="no test has run on both sides")
        return pair
    effect: Effect | None
    if old is None:
        is_broken = new.verdict.unexpected and new.outcome is not Outcome.PASS
        effect = Effect.BREAKS if is_broken else None
    elif not new.outcome.skipped:
        is_sound = new.outcome is Outcome.PASS and not old.outcome.unanswered
        effect = Effect.CHANGES if is_sound else Effect.UNKNOWN
    elif old.outcome.skipped:
        effect = None
    else:
        effect = Effect.UNKNOWN if new.outcome.unanswered else Effect.BREAKS
    stopped = new if new.outcome.skipped or old is None else old
    says_why = stopped.outcome.skipped or stopped.outcome is Outcome.BUILD_ERROR
    return Pair(
        test=None, old=old, new=new, effect=effect, note=stopped.message if says_why else ""
    )


def _pair_of_tests(name: str, old: CellResult | None, new: CellResult | None) -> Pair:
    ran_before = old is not None and not old.outcome.skipped
    effect, note = None, ""
    if new is None or new.outcome.skipped:
        if ran_before and new and new.message.startswith(_CANNOT_IMPORT):
            effect, note = Effect.UNKNOWN, new.message
        elif ran_before and not (new and new.outcome.unanswered):
            effect = Effect.DROPS
    elif old and ran_before:
        return _compared(name, old, new)
    elif new.outcome is not Outcome.PASS:
        effect = Effect.UNKNOWN if old and old.outcome.unanswered else Effect.BREAKS
    return Pair(test=name, old=old, new=new, effect=effect, note=note)


def _compared(test: str | None, old: CellResult, new: CellResult) -> Pair:
    found = compare(old, new)
    if found.needs_more_runs:
        effect, note = _effect_of_unproven_change(found, old, new)
    elif found.change in (Change.SAME, Change.FLAKY):
        effect, note = _effect_of_same_ending(found, test, old, new)
    else:
        effect, note = _effect_of_change(found, old, new)
    # An exception may fix a flaky crash, but a test that used to pass at times now never does.
    if (
        test
        and found.apparent is Change.NOW_RAISES
        and passing_share(old) > 0 == passing_share(new)
    ):
        before, after = (Side(side, None).rate_of([Outcome.PASS]) for side in (old, new))
        effect = Effect.BREAKS if rates_differ(before, after) else Effect.UNKNOWN
        note = "it passed at the commit whenever it did not crash, and now always fails"
    return Pair(test=test, old=old, new=new, conclusion=found, effect=effect, note=note)


def _effect_of_change(found: Conclusion, old: CellResult, new: CellResult) -> _Judgement:
    """Return the effect of a change whose two sides end differently."""
    note = explanation(found)
    match found.apparent:
        case Change.FIXED:
            return Effect.FIXES, ""
        case Change.NOW_RAISES if found.exception_evidence in STOPS_EARLY:
            return Effect.BREAKS, note
        case Change.NOW_RAISES if found.looks_like_a_fix:
            return Effect.CHANGES, note
        case Change.NOW_RAISES if raised_beyond(new, old.python_stack):
            return Effect.CHANGES, "it gets past the line that crashed, and fails further on"
        case Change.NOW_RAISES:
            return Effect.UNKNOWN, note
        case Change.DIFFERENT_CRASH:
            return (Effect.BREAKS if new.outcome.is_fatal else Effect.CHANGES), note
        case Change.UNKNOWN if old.outcome.is_limit:
            effect = Effect.CHANGES if new.outcome is Outcome.PASS else Effect.UNKNOWN
            return effect, "at the commit it was ended at a limit, before it could pass or fail"
        case Change.INTRODUCED if old.outcome is Outcome.BUILD_ERROR:
            return Effect.CHANGES, ""
        case _:
            says_why = found.apparent is Change.BROKEN
            return Effect.BREAKS, new.message if says_why else ""


def _effect_of_unproven_change(found: Conclusion, old: CellResult, new: CellResult) -> _Judgement:
    """Return the effect of a change that too few runs support."""
    effect, note = _effect_of_change(found, old, new)
    if effect is Effect.FIXES:
        return Effect.FLAKY, "it passes, but failed too seldom at the commit for that to be a fix"
    if effect is not Effect.BREAKS:
        return effect, note
    # One ordinary failure that never comes again is what every large suite has now and then.
    is_one_slip = (
        old.outcome is Outcome.PASS
        and severity(new.outcome) is Severity.FAILURE
        and new.counts.get(new.outcome) == 1 < new.runs
    )
    return (Effect.FLAKY, "") if is_one_slip else (Effect.UNKNOWN, _TOO_RARE)


def _effect_of_same_ending(
    found: Conclusion, test: str | None, old: CellResult, new: CellResult
) -> _Judgement:
    """Return the effect where both sides pass, or both have the same failure."""
    if new.outcome is Outcome.PASS:
        return None, ""
    if found.trend:
        effect = Effect.BREAKS if found.trend is Trend.MORE_OFTEN else Effect.CHANGES
        return effect, explanation(found)
    has_begun_to_hang = Outcome.TIMEOUT in new.counts and Outcome.TIMEOUT not in old.counts
    if has_begun_to_hang or (found.luck <= MAX_LUCK and passing_share(new) < passing_share(old)):
        return Effect.UNKNOWN, _TOO_RARE
    never_ran = new.outcome is Outcome.BUILD_ERROR or found.exception_evidence in STOPS_EARLY
    if never_ran and test is None and new.verdict.unexpected:
        return Effect.UNKNOWN, f"neither side gets to the code under test: {new.message}"
    if growth := _growth_of_a_leak(old, new):
        return Effect.BREAKS, growth
    if (old.outcome, old.signature) != (new.outcome, new.signature) and found.change is Change.SAME:
        moved = (
            f"it was {old.signature}, and is now {new.signature}" if new.outcome.is_fatal else ""
        )
        if moved and is_in_other_code(old, new):
            return Effect.UNKNOWN, f"{moved}; that may be a new bug, which hides the old one"
        return Effect.CHANGES, moved
    if not new.verdict.unexpected:
        return None, ""
    return (Effect.FLAKY if found.change is Change.FLAKY else Effect.STILL_FAILS), ""


def _growth_of_a_leak(old: CellResult, new: CellResult) -> str:
    """Say how much more each run leaks, since an old leak must not hide a new one."""
    if not (old.cause and new.cause):
        return ""
    for unit, before, after in (
        ("blocks", old.cause.blocks, new.cause.blocks),
        ("references", old.cause.references, new.cause.references),
    ):
        if before is not None and after is not None and after > max(before, 0) * _LEAK_NOISE:
            return f"each run leaks {after:,} {unit}, up from {before:,}"
    return ""


def passing_share(result: CellResult) -> float:
    return result.counts.get(Outcome.PASS, 0) / max(1, result.runs)
