"""Reading pytest's progress."""

from crashmatrix.engine.execute import running_test


def test_progress_counts_alike_at_every_verbosity():
    plain = "collected 9 items\n\na.py .F     [ 22%]\nb c.py s"
    verbose = "a.py::one PASSED [ 11%]\na.py::two FAILED [ 22%]\nb c.py::x SKIPPED (no)\nb c.py::y "
    assert [running_test.tests_ended(output) for output in (plain, verbose, ".Fs")] == [3, 3, 3]
    assert running_test.last_started(verbose) == "b c.py::y"
    assert running_test.last_started(plain) is None
