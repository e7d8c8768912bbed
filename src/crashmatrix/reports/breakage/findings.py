"""Working out what each Python breaks, from a stored run of many packages.

A difference is judged as for `--against`, with the older Python in place of the commit.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from crashmatrix.engine.classify.build_errors import known_cause, without_particulars
from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.model.breakage import (
    Affected,
    Break,
    Breakage,
    BreakKind,
    PackageFinding,
    PackageStatus,
    Recheck,
)
from crashmatrix.model.comparison import Effect
from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import tolerated_crashes
from crashmatrix.model.text import counted, listed
from crashmatrix.model.vocabulary import Aside, Outcome, Phase
from crashmatrix.reports.breakage.sides import PackageCell, with_baselines
from crashmatrix.reports.diff import causes
from crashmatrix.reports.diff.effects import Pair, pairs_of
from crashmatrix.reports.runs import Run
from crashmatrix.reports.summary import exit_status, grouped, latest


def with_breakage(run: Run) -> Run:
    """Return the run with its `breakage`, which is empty unless it is of several packages."""
    findings: dict[tuple[str, str], list[PackageFinding]] = {}
    regressions: dict[tuple[str, str], list[CellResult]] = {}
    for old, new in sorted(compared_cells(run), key=lambda sides: sides[1].release):
        finding, broken = _compare_package(old, new, run.rechecks)
        findings.setdefault((new.python, old.python), []).append(finding)
        regressions.setdefault((new.python, old.python), []).extend(broken)
    breakage = []
    for (python, baseline), packages in findings.items():
        packages.sort(key=lambda finding: finding.package)
        breaks = _grouped_by_cause(regressions[python, baseline])
        breakage.append(
            Breakage(python=python, baseline=baseline, breaks=breaks, packages=tuple(packages))
        )
    return replace(run, breakage=tuple(reversed(breakage)))


def compared_cells(run: Run) -> Iterator[tuple[PackageCell, PackageCell]]:
    names = run.published if len(run.published) > 1 else ()
    return with_baselines([latest(cell) for cell in run.cells if cell.repro in names])


def suspects(old: PackageCell, new: PackageCell) -> set[str | None]:
    """Return the tests that seem to have got worse, and that further runs could prove so."""
    if _obstacle(old, new):
        return set()
    pairs = pairs_of(old.result, new.result)
    return {pair.test for pair in pairs if pair.conclusion and _seems_worse(pair)}


def exit_status_of(run: Run, *, strict: bool) -> int:
    """Return 1 if a Python breaks a package, whatever else happened; 3 if that cannot be told."""
    statuses = [{finding.status for finding in found.packages} for found in run.breakage]
    if any(PackageStatus.BROKEN in found for found in statuses):
        return 1
    for found in statuses:
        if PackageStatus.UNCLEAR in found or PackageStatus.UNAFFECTED not in found:
            return 3
    if exit_status(run.cells, strict=strict) == 3:
        return 3
    return int(any(cell.verdict.unexpected for cell in run.uncompared_cells))


def _compare_package(
    old: PackageCell, new: PackageCell, rechecks: Sequence[Recheck]
) -> tuple[PackageFinding, list[CellResult]]:
    """Return the package's finding, and each test that is broken, as a cell."""
    finding = PackageFinding(
        package=new.result.repro,
        version=_version_of(new.result) or _version_of(old.result),
        id=new.result.id,
        baseline=old.result.id,
        status=PackageStatus.NOT_COMPARED,
        reason=_obstacle(old, new),
    )
    if finding.reason:
        # Without tests it is no regression, but a failure that is new must not go by as green.
        is_worse = old.result.outcome is Outcome.PASS and new.result.verdict.unexpected
        has_fallen_back = old.result.imported_extensions and _ran_no_extension(new.result)
        if (is_worse and _ships_no_tests(new.result)) or has_fallen_back:
            finding = replace(finding, status=PackageStatus.UNCLEAR)
        return finding, []
    ids = finding.id, finding.baseline
    settled = {rerun.test: rerun.effect for rerun in rechecks if (rerun.id, rerun.baseline) == ids}
    broken, already_failing, flaky, unclear = [], [], [], []
    doubts: list[str] = []
    for pair in pairs_of(old.result, new.result):
        if pair.test is None and not pair.conclusion:
            doubts.append(f"some of its tests or extension modules did not run on {new.python}")
        elif pair.new is None or pair.new.outcome is Outcome.PASS or pair.new.outcome.skipped:
            if pair.effect is Effect.UNKNOWN and pair.new and pair.new.outcome.skipped:
                doubts.append(f"{pair.test} is now {pair.new.message}")
        elif not _seems_worse(pair):
            already_failing.append(pair.test or "")
        elif not pair.conclusion:
            unclear.append(pair.test or "")
            doubts.append(
                f"{pair.test} ends in {pair.new.outcome}, and did not run on {old.python}"
            )
        elif (effect := settled.get(pair.test, pair.effect)) is Effect.BREAKS:
            broken.append(pair.new)
        elif effect is Effect.UNKNOWN:
            unclear.append(pair.test or "")
            why = "too rarely to tell" if pair.test in settled else "and was not run again"
            doubts.append(f"{pair.test} ends in {pair.new.outcome}, {why}")
        elif effect in (Effect.STILL_FAILS, Effect.CHANGES):
            already_failing.append(pair.test or "")
        else:
            flaky.append(pair.test or "")
    # A test that crashes its child on purpose, and passes, is no failure to set aside.
    if tests := new.result.tests:
        passing = tolerated_crashes(tests)
        already_failing = [test for test in already_failing if test not in passing]
    crashes, uncollected = [], []
    for failure in tests.failures if tests else ():
        if failure.id not in already_failing:
            continue
        if failure.outcome.is_fatal:
            crashes.append(signature_of(failure) or failure.outcome)
        if failure.during is Phase.COLLECTION and not failure.id.startswith("("):
            uncollected.append(failure.id)
    is_built = new.result.outcome is not Outcome.BUILD_ERROR
    status = PackageStatus.UNCLEAR if doubts else PackageStatus.UNAFFECTED
    finding = replace(
        finding,
        status=PackageStatus.BROKEN if broken else status,
        reason="" if broken else "; ".join(doubts[:1]),
        already_failing=tuple(already_failing),
        already_crashing=tuple(dict.fromkeys(crashes)),
        uncollected=tuple(uncollected),
        flaky=tuple(flaky),
        unclear=tuple(unclear),
        other_changes=tuple(_other_changes(old.result, new.result)),
        gil_enabled=new.result.gil_enabled,
        has_extension=bool(new.result.extensions) if is_built else None,
    )
    if finding.status is PackageStatus.UNAFFECTED and _ran_no_extension(new.result):
        reason = f"its tests did not import {listed(new.result.extensions, 3)}"
        finding = replace(finding, status=PackageStatus.NOT_COMPARED, reason=reason)
    return finding, broken


def _seems_worse(pair: Pair) -> bool:
    """Tell whether a test now fails that did not before, or now crashes in a new way."""
    if pair.new is None or pair.new.outcome is Outcome.PASS or pair.new.outcome.skipped:
        return False
    if pair.old is None or pair.old.outcome.skipped:
        return True
    if pair.old.outcome is Outcome.PASS:
        return pair.effect is not None
    return pair.new.outcome.is_fatal and pair.effect in (Effect.BREAKS, Effect.UNKNOWN)


def _obstacle(old: PackageCell, new: PackageCell) -> str:
    """Return why the two cells cannot be compared, or "" if they can."""
    before, after = _version_of(old.result), _version_of(new.result)
    if before and after and before != after:
        return f"its release is {before} on {old.python}, and {after} on {new.python}"
    problems = {}
    if old.result.outcome is Outcome.PASS and _ships_no_tests(old.result):
        if new.result.outcome is Outcome.PASS:
            return "it ships no tests, and was only imported"
        problems[old.python] = "it can be imported, and ships no tests"
    elif old.result.tests is None or _no_test_passes(old.result):
        problems[old.python] = _problem_of(old.result)
    if new.result.outcome.skipped or (problems and new.result.outcome is not Outcome.PASS):
        problems[new.python] = _problem_of(new.result)
    if len(problems) > 1 and len(set(problems.values())) == 1:
        return problems[new.python]
    return "; ".join(f"on {python}, {problem}" for python, problem in problems.items())


def _no_test_passes(cell: CellResult) -> bool:
    return bool(cell.tests and not cell.tests.counts.keys() & {Outcome.PASS, Aside.XPASSED})


def _problem_of(cell: CellResult) -> str:
    """Say what is wrong with a cell, in words that two Pythons with one fault share."""
    if cell.tests and cell.tests.failures and _no_test_passes(cell):
        failures = cell.tests.failures
        why = failures[0].message or signature_of(failures[0]) or cell.outcome
        return f"no test passes ({counted(len(failures), 'failure')}): {known_cause(why) or why}"
    if cell.outcome is Outcome.FAIL and (cause := known_cause(cell.message)):
        return cause
    return cell.message or cell.signature or cell.outcome


def _ran_no_extension(cell: CellResult) -> bool:
    return bool(cell.extensions) and cell.imported_extensions == ()


def _ships_no_tests(cell: CellResult) -> bool:
    return bool(cell.published and not cell.published.has_tests)


def _version_of(cell: CellResult) -> str | None:
    return (cell.published and cell.published.version) or None


def _other_changes(old: CellResult, new: CellResult) -> Iterator[str]:
    for cause in causes.between(old, new):
        if cause.axis in ("package", "build requirement") and cause.old and cause.new:
            yield f"{cause.name} {cause.old} to {cause.new}"


def _grouped_by_cause(failures: Iterable[CellResult]) -> tuple[Break, ...]:
    by_cause: dict[tuple[BreakKind, str], list[CellResult]] = {}
    for failure in failures:
        by_cause.setdefault(_cause_of(failure), []).append(failure)
    breaks = []
    for (kind, signature), group in by_cause.items():
        affected = []
        for package, own in sorted(grouped((cell.repro, cell) for cell in group).items()):
            tests = tuple(cell.test for cell in own if cell.test)
            affected.append(
                Affected(package=package, tests=tests, message=own[0].message, rerun=own[0].rerun)
            )
        breaks.append(Break(kind=kind, signature=signature, affected=tuple(affected)))
    kinds = list(BreakKind)
    breaks.sort(key=lambda found: (kinds.index(found.kind), -len(found.affected), found.signature))
    return tuple(breaks)


def _cause_of(failure: CellResult) -> tuple[BreakKind, str]:
    # Today's signature, since the shards may come from different versions of this tool.
    signature = signature_of(failure) or failure.outcome
    if failure.outcome.is_fatal:
        return BreakKind.CRASH, signature
    if cause := known_cause(failure.message):
        return BreakKind.BUILD, cause
    if failure.outcome is Outcome.BUILD_ERROR:
        return BreakKind.BUILD, without_particulars(signature)
    return BreakKind.FAILURE, signature.removeprefix(f"{Outcome.FAIL}: ")
