"""JUnit XML: a suite for each repro with a case for each cell, or for each cell with its tests."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from msgspec.structs import replace

from crashmatrix.model.results import CellResult
from crashmatrix.model.suites import as_cell
from crashmatrix.model.text import one_line, printable
from crashmatrix.model.vocabulary import Aside, Outcome
from crashmatrix.reports.order import by_repro
from crashmatrix.reports.runs import Run
from crashmatrix.reports.suites import alone_text
from crashmatrix.reports.summary import (
    environment_of,
    expectation_of,
    incomplete_line,
    no_verdict_text,
    outcome_with_rate,
    stacks_of,
    unchecked_text,
)

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(run: Run) -> str:
    root = Element("testsuites", name="crashmatrix")
    if problem := incomplete_line(run) or unchecked_text(run.cells) or _all_skipped(run.cells):
        suite = SubElement(root, "testsuite", name="crashmatrix")
        case = SubElement(suite, "testcase", classname="crashmatrix", name="the run", time="0")
        SubElement(case, "error", type="incomplete", message=one_line(problem))
    for repro, cells in by_repro(
        cell for cell in run.cells if not _is_reported_per_test(cell)
    ).items():
        SubElement(root, "testsuite", name=one_line(repro)).extend(map(_test_case, cells))
    for cell in filter(_is_reported_per_test, run.cells):
        SubElement(root, "testsuite", name=one_line(cell.id)).extend(_cases_of_tests(cell))
    if run.notes:
        suite = SubElement(root, "testsuite", name="not tested")
        for note in map(one_line, run.notes):
            SubElement(SubElement(suite, "testcase", name=note, time="0"), "skipped", message=note)
    for group in (root, *root):
        cases = list(group.iter("testcase"))
        group.set("tests", str(len(cases)))
        for attribute, tag in _COUNTED.items():
            group.set(attribute, str(sum(case.find(tag) is not None for case in cases)))
        group.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _all_skipped(cells: Sequence[CellResult]) -> str:
    """Return an error text if every cell was skipped, which CI would show as a success."""
    return no_verdict_text(cells) if all(cell.outcome.skipped for cell in cells) else ""


def _is_reported_per_test(cell: CellResult) -> bool:
    """Tell whether a cell's tests are listed singly. An expected failure is judged whole."""
    return cell.tests is not None and set(cell.expected) <= {Outcome.PASS}


def _cases_of_tests(cell: CellResult) -> Iterator[Element]:
    assert cell.tests
    failures = {failure.id: failure for failure in cell.tests.failures}
    for entry in cell.tests.results:
        # Readers merge cases of one class and name, so the class tells the environment.
        names = {"classname": one_line(cell.id), "name": one_line(entry.id)}
        case = Element("testcase", names, time=f"{entry.seconds:.3f}")
        if failure := failures.get(entry.id):
            test = replace(as_cell(cell, failure), notes=(alone_text(failure), failure.details))
            message = one_line(failure.signature or failure.outcome)
            SubElement(case, "failure", type=failure.outcome, message=message).text = _details(test)
        elif entry.outcome not in (Outcome.PASS, Aside.XPASSED):
            tag = "error" if entry.outcome == Aside.NOT_RUN else "skipped"
            SubElement(case, tag, type=entry.outcome, message=one_line(entry.reason))
        yield case


def _test_case(cell: CellResult) -> Element:
    name = one_line(cell.id.removeprefix(f"{cell.repro}/"))
    case = Element(
        "testcase", classname=one_line(cell.repro), name=name, time=f"{cell.seconds:.3f}"
    )
    if cell.outcome.skipped:
        tag = "error" if cell.outcome is Outcome.ERROR else "skipped"
        message = f"{cell.outcome}: {cell.message}"
        SubElement(case, tag, type=cell.outcome, message=one_line(message))
    elif cell.verdict.unexpected:
        expected = expectation_of(cell)
        message = f"{cell.verdict.in_words}: {outcome_with_rate(cell)}, expected {expected}"
        SubElement(case, "failure", type=cell.verdict, message=message).text = _details(cell)
    elif cell.outcome is not Outcome.PASS or cell.caveats:
        SubElement(
            case, "system-out"
        ).text = f"expected: {outcome_with_rate(cell)}\n{_details(cell)}"
    if cell.needs_attention:
        for tag, output in (("system-out", cell.stdout), ("system-err", cell.stderr)):
            if output:
                SubElement(case, tag).text = _inert(output)
    return case


def _details(cell: CellResult) -> str:
    lines = [cell.signature, cell.message, *cell.notes, environment_of(cell)]
    for title, frames in stacks_of(cell):
        lines += [f"{title}:", *(f"  {frame}" for frame in frames)]
    return _inert("\n".join(filter(None, [*lines, cell.rerun])) + "\n")


def _inert(text: str) -> str:
    """Escape output, also the marker that makes Jenkins and GitLab attach a file."""
    return printable(text).replace("[[ATTACHMENT|", "[[ATTACHMENT\\|")
