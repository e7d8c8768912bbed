"""A test that a check could not examine is never shown as a pass."""

from xml.etree import ElementTree

from crashmatrix.model.results import SuiteEntry
from crashmatrix.model.suites import suite_result
from crashmatrix.reports.junit import junit
from crashmatrix.reports.outline import headline, status_of
from crashmatrix.reports.summary import counts_line, exit_status

from support.results import cell, run_of


def suite(outcome, python, last_test):
    entries = [SuiteEntry("test_sound", "pass"), SuiteEntry("test_once", last_test)]
    return cell(outcome, python, tests=suite_result(entries, (), ()))


UNCHECKED, PASSING = suite("unsupported", "3.12", "unchecked"), suite("pass", "3.13", "pass")


def test_a_pass_elsewhere_does_not_hide_an_unchecked_test():
    cells = [UNCHECKED, PASSING]
    assert counts_line(cells).endswith("; 1 UNCHECKED test in 1 cell")
    assert headline(cells) == "1 UNCHECKED test in 1 cell."
    assert status_of(cells) == "1 UNCHECKED test in 1 cell"
    assert exit_status(cells, strict=False) == 3
    totals = ElementTree.fromstring(junit(run_of(*cells))).attrib
    assert (totals["errors"], totals["skipped"]) == ("1", "1")


def test_a_failure_goes_before_an_unchecked_test():
    assert exit_status([UNCHECKED, cell("segfault", "3.13")], strict=False) == 1


def test_a_suite_that_ran_is_not_said_to_have_run_nothing():
    assert "NOTHING RAN" not in counts_line([UNCHECKED]) + headline([UNCHECKED])
