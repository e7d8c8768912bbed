"""Where a repro fails, in the words that every format prints."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Build
from crashmatrix.reports.answers import lead_as_html
from crashmatrix.reports.picture import strips_of
from crashmatrix.reports.ranges import phrases
from crashmatrix.reports.summary import folded_stack

from support.results import HOSTILE, cell, every_release, run_of
from support.summaries import FORMATS, terminal

KNOWN = {"verdict": "expected"}


def said(*cells):
    return list(map(str, phrases(cells)))


def debug(outcome, python, **more):
    return cell(outcome, python, request=EnvRequest(python=python, build=Build.DEBUG), **more)


def with_six(outcome, version, python="3.12", **more):
    pins = (f"six=={version}",)
    name = f"bug/default@{python}[{pins[0]}]"
    return cell(outcome, python, id=name, requested_packages=pins, **more)


def over_both(fails):
    return [
        with_six("abort" if fails(patch, minor) else "pass", f"1.{minor}", f"3.11.{patch}", **KNOWN)
        for patch in range(4)
        for minor in range(3)
    ]


@pytest.mark.parametrize("render", FORMATS)
def test_every_format_has_the_same_range(render):
    cells = every_release("bug", dict.fromkeys(("3.12.0", "3.12.1"), "segfault"))
    assert "segfault on 3.12.0 to 3.12.1 (unexpected)" in render(run_of(*cells))


def test_103_releases_fit_one_screen_however_many_fail():
    failing = {f"3.{minor}.{patch}": "segfault" for minor in (10, 11, 12) for patch in range(9)}
    text = terminal(run_of(*every_release("bug", failing)))
    assert text.startswith(
        "UNEXPECTED segfault in bug.\n\n! bug  segfault on 3.10.0 to 3.10.8, 3.11.0 to 3.11.8, "
    )
    assert "and 26 more of bug, on 3.10.1 to 3.10.8" in text
    assert len(text.splitlines()) < 24


def test_a_range_reaches_across_nothing_that_is_unlike_it():
    outcomes = ["pass", "segfault", "segfault", "segfault", "error", "segfault", "abort", "pass"]
    cells = [cell(outcome, f"3.11.{patch + 5}") for patch, outcome in enumerate(outcomes)]
    assert said(*reversed(cells)) == [
        "segfault on 3.11.6 to 3.11.8, 3.11.10 (unexpected)",
        "abort on 3.11.11 (unexpected)",
        "not run on 3.11.9 (error)",
        "pass on 3.11.5, 3.11.12",
    ]


def test_a_range_with_gaps_says_how_many_were_tried():
    assert said(*(cell(python=python) for python in ("3.11.1", "3.11.3"))) == [
        "pass on 3.11.1, 3.11.3"
    ]
    assert said(*(cell(python=python) for python in ("3.10", "3.11", "3.12"))) == [
        "pass on 3.10.4 to 3.12.4 (3 tried)"
    ]


def test_a_series_that_did_not_run_keeps_its_place():
    cells = (cell(python="3.11"), cell("error", "3.12"), cell(python="3.13"))
    assert said(*cells) == ["not run on 3.12 (error)", "pass on 3.11.4, 3.13.4"]
    assert said(cell("error", "3.12"), debug("pass", "3.12"))[0] == (
        "not run on 3.12 except debug (error)"
    )
    assert said(cell("unavailable", "latest", "3.15.0")) == ["not run on latest (unavailable)"]


def test_what_is_unexpected_or_flaky_is_told_apart():
    assert said(
        cell("segfault", "3.11.0", **KNOWN),
        cell("segfault", "3.11.1"),
        cell("pass", "3.11.2", verdict="fixed"),
        cell("abort", "3.11.3", counts={"abort": 2, "pass": 8}, **KNOWN),
    ) == [
        "segfault on 3.11.1 (unexpected)",
        "pass on 3.11.2 (a failure was expected)",
        "segfault on 3.11.0",
        "abort on 3.11.3 (flaky: 2 of 10 runs)",
    ]


def test_a_pass_hides_neither_a_crash_nor_a_build_that_did_not_run():
    assert said(cell("segfault", "3.12.4", **KNOWN), cell("pass", "3.12")) == [
        "segfault on 3.12.4 (1 of these 2 cells)",
        "pass on 3.12.4 (1 of these 2 cells)",
    ]
    assert said(cell("pass", "3.12.4"), debug("unavailable", "3.12.4")) == [
        "not run on 3.12.4 debug (unavailable)",
        "pass on 3.12.4 except debug",
    ]


def test_flaky_rates_are_never_pooled():
    def flaky(python, crashes):
        return cell("segfault", python, counts={"segfault": crashes, "pass": 60 - crashes}, **KNOWN)

    assert said(flaky("3.12.1", 57), flaky("3.12.2", 6), flaky("3.12.3", 9)) == [
        "segfault on 3.12.1 (flaky: 57 of 60 runs)",
        "segfault on 3.12.2 to 3.12.3 (flaky: from 6 of 60 to 9 of 60 runs)",
    ]


def test_a_wide_matrix_is_told_by_series_and_by_the_builds_that_matter():
    plain = [cell("fail", f"3.{minor}", **KNOWN) for minor in range(9, 13)]
    assert said(*plain, debug("fail", "3.11", **KNOWN)) == ["fail on 3.9 to 3.12"]
    assert said(*plain, debug("unavailable", "3.11"))[0] == "fail on 3.9 to 3.12"
    assert said(*plain, debug("pass", "3.11")) == [
        "fail on 3.9 to 3.12 except debug",
        "pass on 3.11 debug",
    ]


def test_a_series_is_not_blamed_for_the_releases_that_were_asked_for_by_number():
    cells = [cell("pass", series) for series in ("3.9", "3.10", "3.12")]
    cells += [cell("abort", release, **KNOWN) for release in ("3.11.1", "3.11.2")]
    assert said(*cells) == ["abort on 3.11.1 to 3.11.2", "pass on 3.9 to 3.10, 3.12"]


def test_latest_is_called_by_its_version_if_it_has_only_one():
    def latest(python, version):
        return with_six("abort", "latest", python, packages={"six": version}, **KNOWN)

    older = [with_six("pass", "1.16.0", python) for python in ("3.11", "3.12")]
    assert "six 1.17.0 on" in said(*older, latest("3.11", "1.17.0"), latest("3.12", "1.17.0"))[0]
    assert "six latest on" in said(*older, latest("3.11", "1.17.0"), latest("3.12", "1.18.0"))[0]


def test_along_a_package():
    cells = [
        with_six("pass", "1.9"),
        with_six("abort", "1.10", **KNOWN),
        with_six("pass", "latest"),
    ]
    assert list(map(str, phrases(cells))) == [
        "abort with six 1.10 on 3.12.4",
        "pass with six 1.9, latest on 3.12.4",
    ]
    assert [[mark.text for mark in strip.marks] for strip in strips_of(cells)] == [
        ["3.12.4"],
        ["1.9", "1.10", "latest"],
    ]


def test_a_package_is_named_when_any_version_of_it_passes():
    cells = over_both(lambda patch, minor: minor < 2)
    assert said(*cells)[0] == "abort on 3.11.0 to 3.11.3 with six 1.0, 1.1"


def test_two_ranges_take_in_no_pair_that_passed():
    cells = over_both(lambda patch, minor: patch + minor < 2)
    assert said(*cells)[:2] == [
        "abort on 3.11.0 to 3.11.1 with six 1.0",
        "abort on 3.11.0 with six 1.0, 1.1",
    ]


@settings(deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["pass", "segfault", "error", "unsupported"]), min_size=1, max_size=9)
)
def test_every_release_is_named_with_its_own_outcome(outcomes):
    cells = [cell(outcome, f"3.11.{patch}") for patch, outcome in enumerate(outcomes)]
    read = {}
    for phrase in phrases(cells):
        for first, last in re.findall(r"3\.11\.(\d)(?: to 3\.11\.(\d))?", phrase.where):
            read |= dict.fromkeys(range(int(first), int(last or first) + 1), phrase.outcome)
    assert read == dict(enumerate(outcomes))


def test_a_recursion_is_written_once():
    frames = [Frame(function=name) for name in ["top", *["ping", "pong"] * 140, "main"]]
    assert folded_stack(frames) == [
        *("top", "ping", "pong"),
        "... the 2 frames above, 139 more times",
        "main",
    ]


def test_a_stored_comment_makes_no_tag_or_link():
    tags = re.findall(r"<(\w+)", lead_as_html(f"**Reproduced** ![a](b) <c@d.e>\n\n- {HOSTILE}"))
    assert set(tags) <= {"p", "strong", "ul", "li", "code", "pre", "h3", "div", "button"}
