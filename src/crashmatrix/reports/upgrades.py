"""Which change between two environments brings a bug, as sentences of Markdown."""

from collections.abc import Iterator, Sequence

from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.bisect.findings import Boundary
from crashmatrix.investigate.upgrades.changes import PackageChange, PackageChangeKind
from crashmatrix.investigate.upgrades.findings import Culprit, Problem, UpgradeFinding
from crashmatrix.model.text import counted, in_prose, listed
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.markup import code, words


def sentences(finding: UpgradeFinding) -> list[str]:
    """Return the answer, with its main sentence first."""
    found: list[str] = []
    for cause in finding.causes:
        changes = in_prose([_culprit(culprit) for culprit in cause])
        is_one = len(cause) == 1 and len(cause[0].changes) == 1
        verb = "brings" if is_one else "bring" if len(cause) == 1 else "together bring"
        again = " as well" if found else ""
        found.append(f"T{changes[1:]} {verb} the {_bug(finding)}{again}")
    if found:
        found[-1] += _other_changes_clause(finding)
        found = [f"{sentence}." for sentence in found]
    for cause in finding.causes:
        if len(cause) > 1:
            found.append(f"Without any one of these {len(cause)} it does not come.")
        if prerequisites := cause[0].prerequisites:
            found.append(f"That could be tried only together with {_changes(prerequisites)}.")
        for culprit in cause:
            found += _releases(culprit)
    if finding.dependents and finding.is_rest_cleared:
        found.append(f"To undo it, also undo what depends on it: {_changes(finding.dependents)}.")
    if finding.bad and (suite := finding.bad.cell.case.suite) and suite.only:
        found.append(f"Only {code(suite.only[0])} was followed: others fail in both environments.")
    found += _problem(finding)
    if finding.left_out:
        found.append(
            f"Left out, since the source is not at hand: {code(listed(finding.left_out))}."
        )
    return found


def _bug(finding: UpgradeFinding) -> str:
    if finding.bad is None or not finding.bad.standing.has_bug:
        return "bug"
    return finding.bad.standing.outcome.noun


def _change(change: PackageChange) -> str:
    name, good, bad = (words(text or "") for text in (change.name, change.good, change.bad))
    if change.kind in (PackageChangeKind.ADDITION, PackageChangeKind.REMOVAL):
        return f"the {change.kind} of {name} {good or bad}"
    if change.kind is PackageChangeKind.REPLACEMENT:
        return f"the replacement of {name} {good} by {bad} from another source"
    return f"the {change.kind} of {name} from {good} to {bad}"


def _changes(changes: Sequence[PackageChange]) -> str:
    phrases = list(map(_change, changes))
    return in_prose(phrases) if len(phrases) <= 6 else listed(phrases, 5)


def _culprit(culprit: Culprit) -> str:
    together = ", which cannot be separated," if len(culprit.changes) > 1 else ""
    return _changes(culprit.changes) + together


def _other_changes_clause(finding: UpgradeFinding) -> str:
    """Return a clause on whether the remaining changes matter, or "" if there are none."""
    named = {*finding.guilty, *finding.dependents}
    for culprit in finding.culprits:
        named.update(culprit.prerequisites)
    others = len(finding.changes) - len(named)
    if not others or finding.problem:
        return ""
    subject = "the other change" if others == 1 else f"the other {others} changes"
    if finding.is_rest_cleared:
        return f"; {subject} {'does' if others == 1 else 'do'} not matter"
    return f" without {subject}; whether undoing that is enough is not known"


def _releases(culprit: Culprit) -> Iterator[str]:
    """Yield a sentence on the release that brought the bug, if the upgrade skipped releases."""
    change = culprit.changes[0]
    if not change.has_releases_between:
        return
    if not culprit.boundaries:
        why = "time ran out" if culprit.bisection.expired else "the runs do not decide it"
        yield f"Which release of {words(change.name)} did it is not known: {why}."
    elif len(culprit.bisection.versions) > 2 or culprit.bisection.untested:
        for boundary in culprit.boundaries:
            if boundary.axis == change.name:
                yield _release(boundary)


def _release(boundary: Boundary) -> str:
    sides = words(boundary.before), words(boundary.after)
    clean, failing = sides if boundary.begins_bug else sides[::-1]
    which = "first" if boundary.begins_bug else "last"
    sentence = f"The {which} release seen to have it is {words(boundary.axis)} {failing}; "
    sentence += f"{clean} does not have it" if boundary.clean_side else f"{clean} fails otherwise"
    if boundary.untested:
        sentence += f", and {words(listed(boundary.untested))} could not be tested"
    if boundary.also_changed:
        sentence += f" (the two runs also differ in {code(listed(boundary.also_changed))})"
    return f"{sentence}."


def _runs(sample: Sample | None) -> str:
    if sample is None:
        return "not run"
    said = str(sample)
    if sample.standing.runs and sample.result.outcome is Outcome.FAIL and sample.result.message:
        said += f": {sample.result.message}"
    return words(said[:300])


def _problem(finding: UpgradeFinding) -> Iterator[str]:
    """Yield why the search has no answer, or only a partial one."""
    good = f"good environment, {code(finding.good_name)},"
    bad = f"bad environment, {code(finding.bad_name)},"
    bug = _bug(finding)
    match finding.problem:
        case Problem.GOOD_DOES_NOT_INSTALL:
            yield f"No answer: the {good} could not be installed: {code(finding.reason)}"
        case Problem.BAD_DOES_NOT_INSTALL:
            yield f"No answer: the {bad} could not be installed: {code(finding.reason)}"
        case Problem.NO_DIFFERENCE:
            names = f"{code(finding.good_name)} and {code(finding.bad_name)}"
            yield f"No answer: {names} have the same packages, so no package is to blame."
        case Problem.BAD_LACKS_BUG:
            has_run = finding.bad and finding.bad.standing.has_run
            what = "does not have the bug" if has_run else "did not run the code under test"
            yield f"No answer: the {bad} {what} ({_runs(finding.bad)})."
            if finding.good and finding.good.standing.has_bug and has_run:
                yield f"The good one fails ({_runs(finding.good)}); are the two swapped?"
        case Problem.GOOD_HAS_BUG:
            yield f"No answer: the {good} has the {bug} too ({_runs(finding.good)})."
        case Problem.GOOD_IS_NOT_CLEAN:
            runs = _runs(finding.good)
            if finding.good and finding.good.standing.has_run and not finding.good.standing.fails:
                yield f"No answer: the {bug} is too rare to show that the {good} lacks it ({runs})."
            else:
                yield f"No answer: the {good} did not run the code under test cleanly ({runs})."
        case Problem.UNPROVEN | Problem.OUT_OF_TIME:
            is_late = finding.problem is Problem.OUT_OF_TIME
            why = "time ran out" if is_late else "the runs prove no change to be needed"
            yield f"{'The rest is not cleared' if finding.causes else 'No answer'}: {why}."
            if suspects := finding.suspects:
                count = counted(len(suspects), "change")
                yield f"The {bug} was seen with {count}: {_changes(suspects)}."
