"""The findings on what a Python breaks, worded once, and laid out for a terminal or as Markdown."""

import textwrap
from collections.abc import Iterator

import msgspec

from crashmatrix.model.breakage import (
    Affected,
    Break,
    Breakage,
    BreakKind,
    PackageFinding,
    PackageStatus,
)
from crashmatrix.model.text import counted, listed, one_line
from crashmatrix.reports.markup import code, words
from crashmatrix.reports.screen import Line
from crashmatrix.reports.summary import grouped

_TITLES = {BreakKind.CRASH: "Crashes and hangs", BreakKind.BUILD: "Build errors"}
_MAX_MESSAGE = 300


class Item(msgspec.Struct, frozen=True):
    text: str
    details: tuple[str, ...] = ()
    command: str = ""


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


def sections(found: Breakage) -> dict[str, list[Item]]:
    """Return what follows the headline, by title. Every package is named at least once."""
    names = {finding.package: _name_of(finding) for finding in found.packages}
    parts = {}
    for kind, title in _TITLES.items():
        parts[title] = [_of_a_break(one, names) for one in found.breaks if one.kind is kind]
    parts["Failing tests"] = list(_failing_tests(found, names))
    parts["Also changed, and could be the cause"] = [
        Item(f"{names[finding.package]}: {listed(finding.other_changes, 5)}")
        for finding in found.with_status(PackageStatus.BROKEN)
        if finding.other_changes
    ]
    for status, title in (
        (PackageStatus.UNCLEAR, "Cannot tell"),
        (PackageStatus.NOT_COMPARED, "Not compared"),
    ):
        by_reason = grouped((one.reason, names[one.package]) for one in found.with_status(status))
        parts[title] = [Item(f"{', '.join(group)}: {why}") for why, group in by_reason.items()]
    lists: dict[str, list[str]] = {}
    for finding in found.packages:
        for title, tests in (
            (f"Set aside, since they fail on {found.baseline} too", finding.already_failing),
            ("Set aside as flaky", finding.flaky),
        ):
            if tests:
                count = counted(len(tests), "test")
                lists.setdefault(title, []).append(f"{finding.package} ({count})")
    parts |= {title: [Item(", ".join(entries))] for title, entries in lists.items()}
    if with_gil := [finding.package for finding in found.packages if finding.gil_enabled]:
        parts["Ran with the GIL turned back on"] = [Item(", ".join(with_gil))]
    if pure := [finding.package for finding in found.packages if finding.has_extension is False]:
        parts["Built without any extension module"] = [Item(", ".join(pure))]
    if unaffected := [names[one.package] for one in found.with_status(PackageStatus.UNAFFECTED)]:
        parts["Nothing got worse"] = [Item(", ".join(unaffected))]
    return {title: items for title, items in parts.items() if items}


def _name_of(finding: PackageFinding) -> str:
    """Return a package's name and version. Of several releases, each has its pin in its name."""
    has_version = not finding.version or finding.package.endswith(f"=={finding.version}")
    return finding.package if has_version else f"{finding.package} {finding.version}"


def _of_a_break(found: Break, names: dict[str, str]) -> Item:
    details = []
    for affected in found.affected:
        details.append(f"{names[affected.package]}: {listed(affected.tests, 1) or 'its build'}")
    title = f"{found.signature} ({counted(len(details), 'package')})"
    return Item(title, tuple(details), found.affected[0].rerun)


def _failing_tests(found: Breakage, names: dict[str, str]) -> Iterator[Item]:
    """Yield an item for each package, with its commonest failure."""
    by_package: dict[str, list[Affected]] = {}
    for one in found.breaks:
        for affected in one.affected if one.kind is BreakKind.FAILURE else ():
            by_package.setdefault(affected.package, []).append(affected)
    for package, kinds in sorted(by_package.items()):
        commonest = max(kinds, key=lambda affected: len(affected.tests))
        tests = [*commonest.tests]
        for other in kinds:
            if other is not commonest:
                tests += other.tests
        message = commonest.message[:_MAX_MESSAGE]
        yield Item(f"{names[package]}: {listed(tests, 1)}", (message,), commonest.rerun)


def breakage_lines(found: Breakage, width: int) -> Iterator[Line]:
    def wrapped(text: str, indent: str, hanging: str) -> str:
        wrapper = textwrap.TextWrapper(
            width, indent, hanging, break_long_words=False, break_on_hyphens=False
        )
        return wrapper.fill(one_line(text))

    yield wrapped(headline(found), "", ""), "bold red" if found.breaks else "bold"
    for title, items in sections(found).items():
        yield f"\n{title}", "bold"
        for item in items:
            yield wrapped(item.text, "  ", "    "), ""
            yield from ((wrapped(detail, "    - ", "      "), "") for detail in item.details)
            if item.command:
                yield f"    {item.command}", "cyan"
    yield "", ""


def breakage_blocks(found: Breakage) -> Iterator[str]:
    """Yield the Markdown that follows the headline."""
    for title, items in sections(found).items():
        yield f"### {words(title)}"
        for item in items:
            details = filter(None, (*map(words, item.details), code(item.command)))
            yield "\n  - ".join((f"- {words(item.text)}", *details))
