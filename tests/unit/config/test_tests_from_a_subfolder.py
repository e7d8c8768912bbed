"""From a subfolder, pytest's arguments select the tests that they select by hand."""

from pathlib import Path

import pytest

from crashmatrix.config.suites import SuiteRequest, load_suite
from crashmatrix.model.repro import PYTEST


@pytest.mark.parametrize(
    ("typed", "passed_on"),
    [
        ("", "tests"),
        ("-q test_a.py", "-q tests/test_a.py"),
        ("test_a.py::test_f", "tests/test_a.py::test_f"),
        ("--ignore test_a.py", "--ignore tests/test_a.py tests"),
    ],
)
def test_the_current_folder_is_only_the_default(tmp_path, monkeypatch, typed, passed_on):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "pot"\nversion = "1"\n')
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_a.py").touch()
    monkeypatch.chdir(tmp_path / "tests")
    (case,) = load_suite(Path(), SuiteRequest(arguments=tuple(typed.split()))).cases
    assert case.run == (*PYTEST, *passed_on.split())
