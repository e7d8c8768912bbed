"""What the Python API offers, and refuses, before anything runs."""

import pytest

import crashmatrix
from crashmatrix.cli import bisect, run, stress, triage
from crashmatrix.workflows import api

from support import ROOT


def test_every_public_name_is_there_and_on_the_api_page():
    page = (ROOT / "docs/api.md").read_text()
    for name in crashmatrix.__all__:
        assert getattr(crashmatrix, name) is not None
        assert f"`{name}" in page
    assert not hasattr(crashmatrix, "Sampler")


@pytest.mark.parametrize(
    ("command", "keywords", "only_printed"),
    [
        (run, api.RunKeywords, {"grid", "strict"}),
        (bisect, api.BisectKeywords, set()),
        (stress, api.StressKeywords, set()),
        (triage, api.TriageKeywords, {"extract_only"}),
    ],
)
def test_keywords_follow_the_options(command, keywords, only_printed):
    options = {parameter.name for parameter in command.command.params} - {
        "path",
        "as_json",
        "verbose",
    }
    if command is stress:
        options |= {"case", "pytest_args"}
    assert options - only_printed == keywords.__annotations__.keys()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"pyhton": "3.12"}, "did you mean 'python'"),
        ({"python": 3.10}, "--python: give text, not 3.1"),
        ({"python": ["3.12", None]}, "--python: give text"),
        ({"python": "three"}, "names no Python"),
        ({"build": "degub"}, "did you mean 'debug'"),
        ({"repeat": 0}, "a whole number from 1 to 100,000"),
        ({"repeat": True}, "a whole number"),
        ({"timeout": float("nan")}, "give a number"),
        ({"container": "yes"}, "True or False"),
        ({"env": "A"}, "NAME=VALUE"),
        ({"env": {"A": "\0"}}, "give text"),
        ({"provider": ["apt", "source"]}, "one value"),
        ({"name": "baseline"}, "give --results too"),
    ],
)
def test_wrong_usage_raises_an_error_that_names_the_option(project, options, said):
    with pytest.raises(crashmatrix.UsageError, match=said):
        crashmatrix.run(project.write("a.py", ""), **options)


@pytest.mark.parametrize("function", ["run", "bisect", "triage", "read"])
@pytest.mark.parametrize("path", ["nowhere.py", "x" * 5000, 7, None])
def test_a_wrong_path_raises_an_error(function, path):
    with pytest.raises(crashmatrix.Error):
        getattr(crashmatrix, function)(path)


def test_read_opens_the_baseline():
    run = crashmatrix.read(ROOT / "results/baseline.jsonl")
    assert (run.schema, run.complete) == (1, True)
    assert crashmatrix.Outcome.SEGFAULT in {cell.outcome for cell in run.cells}
