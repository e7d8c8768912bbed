"""Turn a cell's tally into its result, by comparing every run with the expectation."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from crashmatrix.engine.evidence import Evidence, Sought, evidence, has_frame, says, shows
from crashmatrix.engine.tally import Tally, rank_of
from crashmatrix.model.environment import Environment
from crashmatrix.model.jobs import LIMITS_PAGE
from crashmatrix.model.privacy import shareable
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult, ExcusedRun
from crashmatrix.model.secrets import NO_SECRETS, Secrets
from crashmatrix.model.suites import added_up
from crashmatrix.model.text import counted
from crashmatrix.model.versions import parse_specifier, python_matches
from crashmatrix.model.vocabulary import Check, Disturbance, Outcome, Verdict

_PASS = Expectation(outcome=(Outcome.PASS,))
_WORTH_A_CAVEAT = (Disturbance.TRACING, Disturbance.STALL)


def expectation_for(
    expectations: Sequence[Expectation],
    environment: Environment,
    packages: Mapping[str, str],
    check: Check | None = None,
) -> Expectation:
    """Return the first expectation that applies to the cell, or else the expectation of a pass."""
    for expectation in expectations:
        applies_to_check = not expectation.check or (check or Check.NONE) in expectation.check
        if applies_to_check and _selects(expectation, environment, packages):
            return expectation
    return _PASS


def judge(
    tally: Tally,
    expectations: Sequence[Expectation],
    sought: Sought | None = None,
    secrets: Secrets = NO_SECRETS,
) -> CellResult:
    """Combine a cell's runs into one result, which shows the most important failure.

    Unexpected failures come first, and crashes before exceptions. With `sought`, the run that ranks
    highest as evidence is shown. `secrets` are hidden where a note quotes an expectation.
    """
    counts, obstacle = tally.counts, tally.obstacle
    if obstacle and counts.keys() <= {Outcome.PASS}:
        before = [f"it passed {counted(counts.total(), 'run')} before that"] if counts else []
        return replace(obstacle, notes=(*obstacle.notes, *before), excused=tally.excused)
    first = tally.groups[0].first
    expected = _PASS
    if first.environment:
        expected = expectation_for(expectations, first.environment, first.packages, first.check)
    judged = [_with_verdict(group.first, expected, secrets) for group in tally.groups]
    failures = [run for run in judged if run.outcome is not Outcome.PASS]
    wrong = [run for run in failures if run.verdict.unexpected]

    def urgency(run: CellResult) -> tuple[object, ...]:
        kind = evidence(run, sought) if sought else Evidence.OTHER
        rank = rank_of(kind, run.outcome) if sought or wrong else None
        return kind is not Evidence.NONE, rank, counts[run.outcome], bool(run.frames)

    shown = max(judged if sought else wrong or failures or judged, key=urgency)
    others = [run.signature for run in failures if run.signature and _differs(run, shown)]
    notes = [f"also seen as {signature}" for signature in others]
    caveats: list[str] = []
    for judged_run in failures or judged:
        caveats += judged_run.caveats
    if sought is None:
        caveats += _caveats_of_repeats(shown, judged, expected, counts.total())
    for run in tally.excused:
        is_news = run.outcome is not Outcome.PASS and run.outcome not in counts
        if run.disturbance is Disturbance.HANDLER and is_news:
            notes.append(f"a further run, made to get a stack, ended in {run.outcome}")
    disturbed = [run for run in tally.excused if run.disturbance in _WORTH_A_CAVEAT]
    caveats += map(_caveat_for, disturbed)
    if obstacle:
        caveats.append(f"a further run ended in {obstacle.outcome}: {obstacle.message}")
    suites = [(group.first.tests, group.count) for group in tally.groups if group.first.tests]
    return replace(
        shown,
        tests=added_up(suites) if suites else None,
        counts=dict(counts),
        other_signatures=tuple(dict.fromkeys(others)),
        verdict=(wrong or failures or judged)[0].verdict,
        expected=expected.outcome,
        expected_flaky=expected.flaky,
        gil_enabled=any(run.gil_enabled for run in judged),
        disturbed_by=disturbed[0].disturbance if disturbed else None,
        excused=tally.excused,
        notes=(*shown.notes, *dict.fromkeys(notes)),
    ).with_caveats(*caveats)


def _caveats_of_repeats(
    shown: CellResult, judged: Sequence[CellResult], expected: Expectation, runs: int
) -> list[str]:
    """Return caveats about repeated runs that the shown run and the counts would not reveal."""
    if shown.outcome is Outcome.PASS:
        if not expected.flaky or Outcome.PASS in expected.outcome or shown.verdict.unexpected:
            return []
        failure = " or ".join(expected.outcome)
        return [f"the flaky {failure} did not come in {counted(runs, 'run')}, which shows no fix"]
    verdicts = {run.verdict for run in judged if run.outcome is shown.outcome}
    if shown.verdict.unexpected and Verdict.EXPECTED in verdicts:
        return [f"only some of its {runs} runs ended in this way; others failed as expected"]
    return []


def _differs(run: CellResult, shown: CellResult) -> bool:
    """Tell whether a run has another signature than `shown`, other than for lack of a stack."""
    unplaced = run.outcome is shown.outcome and shown.frames and not run.frames
    return run.signature != shown.signature and not unplaced


def _with_verdict(run: CellResult, expected: Expectation, secrets: Secrets) -> CellResult:
    """Return the run with its verdict, and with notes on how it differs from the expectation."""

    def given(verdict: Verdict, *notes: str) -> CellResult:
        return replace(run, verdict=verdict, notes=(*run.notes, *notes))

    kind = evidence(run, Sought(symptoms=(expected,)))
    if run.outcome is Outcome.PASS:
        if Outcome.PASS in expected.outcome:
            return given(Verdict.EXPECTED)
        if kind is Evidence.NONE:
            why = "no test ran" if run.ran_no_test else "a part of it stopped early"
            return given(Verdict.CHANGED).with_caveats(f"{why}, so this pass does not show a fix")
        if expected.flaky:
            return given(Verdict.EXPECTED)
        crashes = all(outcome.is_fatal for outcome in expected.outcome)
        if run.check and crashes and not (expected.check or Outcome.SANITIZER in expected.outcome):
            return given(Verdict.EXPECTED).with_caveats(
                f"the {run.check} check changes how it runs, so this pass does not show a fix"
            )
        return given(Verdict.FIXED)
    if run.closest_line:
        run = replace(run, notes=(*run.notes, f"the closest line printed: {run.closest_line}"))
    if kind is Evidence.BUG:
        unchecked = has_frame(run, expected.frame) is None
        caveats = [f"frame {expected.frame} is unchecked: no frames collected"] if unchecked else []
        return given(Verdict.EXPECTED).with_caveats(*caveats)
    if run.outcome not in expected.outcome:
        return given(Verdict.BROKEN if expected.outcome == _PASS.outcome else Verdict.CHANGED)
    if not expected.message and kind in (Evidence.NONE, Evidence.EARLY):
        return given(Verdict.CHANGED).with_caveats(
            "it fails because of its environment, or cannot be loaded; if that is the bug, "
            "say so with `message`"
        )
    if expected.printed and not shows(run, replace(expected, message=None, frame=None)):
        line = shareable(expected.printed, secrets)
        return given(Verdict.CHANGED, f"it is not the failure that prints: {line}")
    if not expected.message or says(run, expected.message):
        return given(Verdict.CHANGED, f"the expected frame is not on the stack: {expected.frame}")
    missing = shareable(expected.message, secrets)
    return given(Verdict.CHANGED, f"the expected message is missing: {missing}")


def _caveat_for(excused: ExcusedRun) -> str:
    """Say which runs were left out of the counts, and what was measured."""
    if excused.disturbance is Disturbance.STALL:
        runs = "a run that timed out was" if excused.runs == 1 else f"{excused.runs} timeouts were"
        return f"{runs} not counted: {excused.measured}"
    subject = f"{excused.test}: " if excused.test else ""
    return (
        f"{subject}{excused.measured}; so it ran untraced, where a child's crash goes unseen "
        f"({LIMITS_PAGE})"
    )


def _selects(entry: Expectation, found: Environment, packages: Mapping[str, str]) -> bool:
    """Tell whether an expectation applies to this environment and these package versions."""
    axes = ((entry.build, found.build), (entry.libc, found.libc), (entry.arch, found.arch))
    return (
        all(not wanted or actual in wanted for wanted, actual in axes)
        and entry.free_threaded in (None, found.free_threaded)
        and (not entry.python or any(python_matches(spec, found.python) for spec in entry.python))
        and all(
            _satisfies(packages.get(name, ""), wanted) for name, wanted in entry.packages.items()
        )
    )


def _satisfies(version: str, specifier: str) -> bool:
    """Tell whether a version satisfies a specifier. An invalid version never does."""
    try:
        return parse_specifier(specifier).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False
