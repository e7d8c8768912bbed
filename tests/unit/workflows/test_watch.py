"""What `watch` tells, and when."""

import re

import pytest
from msgspec.structs import replace

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome, Verdict
from crashmatrix.reports.merge import results_file
from crashmatrix.reports.runs import Run
from crashmatrix.workflows.watch.gather import gather
from crashmatrix.workflows.watch.message import headline, message
from crashmatrix.workflows.watch.news import Known, news_of


def cell(name, outcome="pass", verdict=None, python="3.12", **fields):
    outcome = Outcome(outcome)
    usual = "skipped" if outcome.skipped else "expected" if outcome == "pass" else "broken"
    fields.setdefault("counts", {} if outcome.skipped else {outcome: 1})
    return CellResult(
        id=f"{name}/default@{python}",
        repro=name,
        case="default",
        request=EnvRequest(python=python),
        outcome=outcome,
        verdict=Verdict(verdict or usual),
        **fields,
    )


def run_of(*cells, complete=True):
    return Run(cells=cells, complete=complete)


def nights(*results):
    """What is told on each night about one cell, beside another that always passes."""
    known, told = Known(cells=()), []
    for result in results:
        news = news_of(run_of(cell("steady"), *filter(None, [result])), known)
        kinds = [str(change.kind) for change in news.diff.changes]
        kinds += ["unexpected"] * len(news.newly_unexpected)
        told.append(" ".join(kinds + [trouble.split(":")[0] for trouble in news.new_troubles]))
        assert news.worth_telling == bool(told[-1])
        known = news.known
    return told


PASS, CRASH, ERROR = cell("a"), cell("a", "segfault"), cell("a", "error")
FLAKY = replace(CRASH, counts={Outcome.SEGFAULT: 1, Outcome.PASS: 4})


@pytest.mark.parametrize(
    ("results", "told"),
    [
        ([PASS, PASS], ["", ""]),
        ([CRASH, CRASH, PASS], ["appeared", "", "fixed"]),
        ([PASS, CRASH, CRASH], ["", "newly broken", ""]),
        ([CRASH, ERROR, ERROR, CRASH], ["appeared", "error", "", ""]),
        ([PASS, ERROR, CRASH, ERROR], ["", "error", "newly broken", "error"]),
        ([CRASH, cell("a", "unavailable"), PASS], ["appeared", "unavailable", "fixed"]),
        ([PASS, None, CRASH], ["", "", "newly broken"]),
        ([CRASH, None, CRASH], ["appeared", "", ""]),
        ([FLAKY, PASS, FLAKY], ["appeared", "", ""]),
        ([PASS, *[cell("a", "unsupported")] * 2, PASS], ["", "no longer run", "", "appeared"]),
        ([cell("a", "segfault", "expected"), CRASH, CRASH], ["", "unexpected", ""]),
    ],
)
def test_each_thing_is_told_once(results, told):
    assert nights(*results) == told


def test_a_programs_words_stay_text_and_the_message_fits_an_issue():
    noise = "@octocat <img> ``` #12\n::error::x " * 20
    cells = [cell(f"e{n}", "error", message=f"{n} {noise}") for n in range(500)]
    cells += [cell(f"c{n}", "fail", message=f"{n} {noise}") for n in range(500)]
    text = message(news_of(run_of(*cells), Known(cells=())), "nothing")
    assert len(text) < 65_000
    assert "@octocat" in text
    assert not re.search(r"@octocat|<img>|::error", re.sub(r"(`+).*?(?<!`)\1(?!`)", "", text))


def test_the_lack_of_a_prerelease_is_no_trouble(project):
    run = run_of(PASS, cell("a", "unavailable", python="prerelease"))
    gathered = gather([project.write("run.jsonl", results_file(run))], []).run
    assert not news_of(gathered, Known(cells=())).troubles


def test_the_title_says_what_kind_of_change_it_is():
    known = news_of(run_of(PASS, cell("b", "segfault", "expected")), Known(cells=())).known
    news = news_of(run_of(CRASH, cell("b", "segfault")), known)
    assert headline(news) == "2 changes: 1 newly broken, 1 no longer as expected"
