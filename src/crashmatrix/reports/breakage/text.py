"""The findings on what a Python breaks, as Markdown."""

from collections.abc import Iterator, Sequence

from crashmatrix.model.breakage import (
    Affected,
    Break,
    Breakage,
    BreakKind,
    PackageFinding,
    PackageStatus,
)
from crashmatrix.model.text import counted, listed
from crashmatrix.reports.markup import fenced, words
from crashmatrix.reports.summary import grouped

_TITLES = {BreakKind.CRASH: "Crashes and hangs", BreakKind.BUILD: "Build errors"}
_MAX_MESSAGE = 300


def headline(found: Breakage) -> str:
    broken = [finding.package for finding in found.with_status(PackageStatus.BROKEN)]
    unclear = len(found.with_status(PackageStatus.UNCLEAR))
    left_out = len(found.with_status(PackageStatus.NOT_COMPARED))
    if not (compared := len(found.packages) - left_out):
        return f"Cannot tell what Python {found.python} breaks: no package could be compared."
    packages = f"{counted(compared, 'package')} compared with {found.baseline}"
    if broken:
        text = f"Python {found.python} breaks {len(broken)} of {packages}: {listed(broken)}."
    elif unclear:
        text = f"Cannot tell whether Python {found.python} breaks {unclear} of {packages}."
    else:
        text = f"Python {found.python} breaks none of {packages}."
    if broken and unclear:
        text += f" It may break {unclear} more."
    return f"{text} {left_out} more could not be compared." if left_out else text


def blocks(found: Breakage) -> Iterator[str]:
    """Yield the sections that follow the headline. Every package is named at least once."""
    names = {finding.package: _name_of(finding) for finding in found.packages}
    parts = {}
    for kind, title in _TITLES.items():
        causes = [cause for cause in found.breaks if cause.kind is kind]
        parts[title] = [_item_for_break(cause, names) for cause in causes]
    parts["Failing tests"] = list(_failing_tests(found, names))
    parts["Also changed, and could be the cause"] = [
        _item(f"{names[finding.package]}: {listed(finding.other_changes, 5)}")
        for finding in found.with_status(PackageStatus.BROKEN)
        if finding.other_changes
    ]
    for status, title in (
        (PackageStatus.UNCLEAR, "Cannot tell"),
        (PackageStatus.NOT_COMPARED, "Not compared"),
    ):
        findings = found.with_status(status)
        by_reason = grouped((finding.reason, names[finding.package]) for finding in findings)
        parts[title] = [_item(f"{', '.join(group)}: {why}") for why, group in by_reason.items()]
    parts[f"Crashes and hangs in tests that fail on {found.baseline} too"] = [
        _item(f"{names[finding.package]}: {listed(finding.already_crashing, 3)}")
        for finding in found.packages
        if finding.already_crashing
    ]
    parts["Test files that load on neither Python, so their tests did not run"] = [
        _item(f"{names[finding.package]}: {listed(finding.uncollected, 3)}")
        for finding in found.packages
        if finding.uncollected
    ]
    lists: dict[str, list[str]] = {}
    for finding in found.packages:
        failing = [test for test in finding.already_failing if test not in finding.uncollected]
        for title, tests in (
            (f"Set aside, since they fail on {found.baseline} too", failing),
            ("Set aside as flaky", finding.flaky),
        ):
            if tests:
                count = counted(len(tests), "test")
                lists.setdefault(title, []).append(f"{finding.package} ({count})")
    parts |= {title: [_item(", ".join(entries))] for title, entries in lists.items()}
    if with_gil := [finding.package for finding in found.packages if finding.gil_enabled]:
        parts["Ran with the GIL turned back on"] = [_item(", ".join(with_gil))]
    if pure := [finding.package for finding in found.packages if finding.has_extension is False]:
        parts["Built without any extension module"] = [_item(", ".join(pure))]
    if unaffected := found.with_status(PackageStatus.UNAFFECTED):
        packages = ", ".join(names[finding.package] for finding in unaffected)
        parts["Nothing got worse"] = [_item(packages)]
    for title, items in parts.items():
        if items:
            yield f"### {words(title)}"
            yield from items


def _item(text: str, details: Sequence[str] = (), command: str = "") -> str:
    """Return an item of a list, with its details and then its command below it."""
    item = "\n  - ".join((f"- {words(text)}", *filter(None, map(words, details))))
    return f"{item}\n\n{fenced(command, 'sh')}" if command else item


def _name_of(finding: PackageFinding) -> str:
    """Return a package's name and version. Of several releases, each has its pin in its name."""
    has_version = not finding.version or finding.package.endswith(f"=={finding.version}")
    return finding.package if has_version else f"{finding.package} {finding.version}"


def _item_for_break(found: Break, names: dict[str, str]) -> str:
    details = []
    for affected in found.affected:
        details.append(f"{names[affected.package]}: {listed(affected.tests, 1) or 'its build'}")
    title = f"{found.signature} ({counted(len(details), 'package')})"
    return _item(title, details, found.affected[0].rerun)


def _failing_tests(found: Breakage, names: dict[str, str]) -> Iterator[str]:
    """Yield an item for each package, with its commonest failure."""
    by_package: dict[str, list[Affected]] = {}
    for cause in found.breaks:
        for affected in cause.affected if cause.kind is BreakKind.FAILURE else ():
            by_package.setdefault(affected.package, []).append(affected)
    for package, kinds in sorted(by_package.items()):
        commonest = max(kinds, key=lambda affected: len(affected.tests))
        tests = [*commonest.tests]
        for other in kinds:
            if other is not commonest:
                tests += other.tests
        message = commonest.message[:_MAX_MESSAGE]
        yield _item(f"{names[package]}: {listed(tests, 1)}", (message,), commonest.rerun)
