"""What a reader needs to see in a summary."""

from crashmatrix.model.results import Frame, SuiteResult
from crashmatrix.model.vocabulary import Check
from crashmatrix.reports.suites import count_rows
from crashmatrix.reports.summary import python_lines

from support.results import cell

IN_A_LIBRARY = [Frame(function=name, file="lib/core.py", line=1) for name in "abcde"]


def test_a_crash_deep_in_a_library_shows_the_scripts_own_line():
    own = [Frame(function="load", file="a.py", line=3), Frame(function="<module>", file="a.py")]
    lines = python_lines([*IN_A_LIBRARY, *own])
    assert lines[2:] == ["Python: c at lib/core.py:1", "Python: ...", "Python: load at a.py:3"]
    assert len(python_lines([*own[:1], *IN_A_LIBRARY, own[1]])) == 3
    assert python_lines([]) == []


def test_it_shows_the_tests_line_and_not_the_runners():
    test = Frame(function="test_it", file="tests/test_a.py", line=7)
    lines = python_lines([*IN_A_LIBRARY, test, Frame(function="<module>", file="runpy.py")])
    assert lines[-1] == "Python: test_it at tests/test_a.py:7"


def test_a_leak_is_counted_as_a_leak():
    tests = SuiteResult(counts={"pass": 2, "sanitizer": 1})
    (row,) = count_rows([cell("sanitizer", tests=tests, check=Check.LEAKS)])
    assert row[2:] == ["leak", "2 pass, 1 leak"]
