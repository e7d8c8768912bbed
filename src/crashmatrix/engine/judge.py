"""How an outcome compares with what the repro expects. All of this is pure."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from crashmatrix.engine.classify.signature import function_name
from crashmatrix.model.environment import Environment
from crashmatrix.model.repro import Expectation
from crashmatrix.model.results import CellResult
from crashmatrix.model.versions import parse_specifier, python_matches
from crashmatrix.model.vocabulary import Outcome, Verdict

_PASS = Expectation(outcome=(Outcome.PASS,))


def expectation_for(
    expectations: Sequence[Expectation], environment: Environment, packages: Mapping[str, str]
) -> Expectation:
    """The first entry that selects the cell; with none, a pass is expected."""
    return next((each for each in expectations if _selects(each, environment, packages)), _PASS)


def judge(result: CellResult, expectations: Sequence[Expectation]) -> CellResult:
    if result.outcome.skipped or result.environment is None:
        return replace(result, verdict=Verdict.SKIPPED)
    expected = expectation_for(expectations, result.environment, result.packages)
    verdict, notes = _compare(result, expected)
    return replace(
        result,
        verdict=verdict,
        expected=expected.outcome,
        expected_flaky=expected.flaky,
        notes=(*result.notes, *notes),
    )


def _compare(result: CellResult, expected: Expectation) -> tuple[Verdict, list[str]]:
    if result.outcome is Outcome.PASS:
        if Outcome.PASS in expected.outcome:
            return Verdict.EXPECTED, []
        if expected.flaky:
            return Verdict.EXPECTED, ["the failure is flaky, so this pass does not show a fix"]
        return Verdict.FIXED, []
    if result.outcome not in expected.outcome:
        return Verdict.BROKEN if expected.outcome == _PASS.outcome else Verdict.CHANGED, []
    if expected.message and not any(expected.message in t for t in (result.message, result.stderr)):
        return Verdict.CHANGED, [f"the expected message is missing: {expected.message}"]
    if expected.frame and (result.outcome.crashed or result.outcome is Outcome.TIMEOUT):
        frames = [*result.frames, *(frame for each in result.threads for frame in each.frames)]
        names = {name for frame in frames for name in (frame.function, function_name(frame))}
        if not any(names):
            return Verdict.EXPECTED, [f"frame {expected.frame} is unchecked: no frames collected"]
        # A C++ function may be named without its namespace or class.
        if not any(f"::{name}".endswith(f"::{expected.frame}") for name in names):
            return Verdict.CHANGED, [f"the expected frame is not on the stack: {expected.frame}"]
    return Verdict.EXPECTED, []


def _selects(entry: Expectation, found: Environment, packages: Mapping[str, str]) -> bool:
    axes = ((entry.build, found.build), (entry.libc, found.libc), (entry.arch, found.arch))
    return (
        all(not wanted or actual in wanted for wanted, actual in axes)
        and entry.free_threaded in (None, found.free_threaded)
        and (not entry.python or any(python_matches(each, found.python) for each in entry.python))
        and all(_has(packages.get(name, ""), wanted) for name, wanted in entry.packages.items())
    )


def _has(version: str, specifier: str) -> bool:
    try:
        return parse_specifier(specifier).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False
