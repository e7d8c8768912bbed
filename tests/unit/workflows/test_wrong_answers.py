"""Worlds in which a command once gave a wrong answer, and their relatives."""

import tomllib

import msgspec
import pytest
from packaging.version import Version

from crashmatrix.config.repros import load_repro
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Outage, UsageError
from crashmatrix.model.vocabulary import Build
from crashmatrix.reports.runs import Run
from crashmatrix.reports.summary import outcome_with_rate
from crashmatrix.workflows.watch.news import Known, news_of

from support.world import World, summary

RELEASES = "3.11.0 3.11.1 3.12.0 3.12.1 3.12.2 3.12.3"
BOTH = {"python": ">=3.11"}
LEAK = [{"outcome": "fail", "message": "leaked"}]


def sides(answer):
    return [(b.before, b.after, b.from_, b.to) for b in answer.boundaries]


def since(release, then, otherwise="pass"):
    return lambda place: then if Version(place.python) >= Version(release) else otherwise


def test_every_outcome_that_occurred_is_judged_and_shown():
    world = World(RELEASES, lambda _: ["leaked"] * 5 + ["segfault"] * 4 + ["pass"])
    (cell,) = world.run([{"outcome": "fail", "flaky": True}], python="3.12", repeat=10)
    assert (cell.verdict, cell.outcome) == ("changed", "segfault")
    assert outcome_with_rate(cell) == "segfault, flaky: 4 of 10 runs (40%), fail in 5"


def test_a_second_message_under_the_expected_outcome_is_a_change():
    world = World(RELEASES, lambda _: ["leaked", "leaked", "unrelated"])
    (cell,) = world.run(LEAK, python="3.12", repeat=3)
    assert (cell.verdict, cell.message) == ("changed", "OSError: unrelated")


@pytest.mark.parametrize(("first", "outcome"), [("segfault", "segfault"), ("pass", "error")])
def test_an_error_among_repeats_hides_no_crash_and_makes_no_pass(first, outcome):
    (cell,) = World(RELEASES, lambda _: [first, first, "error"]).run(python="3.12", repeat=9)
    assert cell.outcome == outcome
    assert "the mirror is down" in f"{cell.message} {cell.caveats}"


def test_another_exception_is_not_the_expected_one():
    behaviour = since("3.12.0", "leaked", "no attribute")
    found = World(RELEASES, behaviour).bisect(LEAK, **BOTH)
    assert sides(found) == [("3.11.1", "3.12.0", "fail", "fail")]
    assert "3.11.0 to 3.11.1: fail (not the expected failure)" in found.text
    assert "already bad" not in found.text
    triaged = World(RELEASES, behaviour).triage(LEAK, **BOTH)
    said = summary(triaged)
    assert said.startswith("**Reproduced: fail on CPython 3.12.0 (or earlier) to 3.12.3.**")
    assert "It may be older than 3.12.0. It raises AttributeError on 3.11.1" in said


@pytest.mark.parametrize("after", ["no module", "error"])
def test_crashes_that_were_seen_are_never_forgotten(after):
    found = World(RELEASES, since("3.12.3", ["segfault", "segfault", *[after] * 9])).bisect(**BOTH)
    assert sides(found) == [("3.12.2", "3.12.3", "pass", "segfault")]


@pytest.mark.parametrize(
    "expect", [[], [{"outcome": "segfault"}], [{"outcome": ["fail", "segfault"]}]]
)
def test_an_exception_does_not_hide_a_flaky_crash(expect):
    world = World(RELEASES, since("3.12.2", ["refused", "segfault"], "refused"))
    assert sides(world.bisect(expect, **BOTH)) == [("3.12.1", "3.12.2", "fail", "segfault")]


def test_a_package_s_releases_are_searched_in_the_same_way():
    endings = {"1.0": "pass", "1.1": "no module", "1.2": ["pass", "segfault"], "1.3": "refused"}
    world = World(RELEASES, lambda place: endings[place.package], packages=endings)
    found = world.bisect(python="3.12", package="sample")
    assert sides(found) == [("1.0", "1.2", "pass", "segfault"), ("1.2", "1.3", "segfault", "fail")]
    assert found.rerun.endswith("--python 3.12.3 --package sample")


@pytest.mark.parametrize("kind", ["debug", "free-threaded", "the debug allocator"])
def test_a_way_that_could_not_be_tried_leaves_no_answer(kind):
    def behaviour(place):
        broken = {"debug": place.build == "debug", "free-threaded": place.free_threaded}
        return "error" if broken.get(kind, place.allocator == "debug") else "pass"

    answer = World("3.13.0 3.13.1", behaviour).triage(python="3.13")
    assert answer.findings[0].reproduced is None
    assert answer.markdown.startswith("**No answer**")
    assert "the mirror is down" in summary(answer)


def test_debug_builds_that_cannot_be_listed_leave_no_answer():
    def releases(target):
        if target.build == "debug":
            raise Outage("the list is down")
        return ["3.12.0"]

    answer = World("", lambda _: "pass", providers={"conda-forge": releases}).triage(python="3.12")
    assert "the list is down" in answer.findings[0].obstacle


def test_a_script_that_never_comes_to_its_end_is_no_answer():
    answer = World("3.12.0", lambda _: "unrelated").triage(python="3.12")
    assert "ran to its end on no release" in answer.findings[0].obstacle


@pytest.mark.parametrize(
    ("on_musl", "effect"),
    [("unrelated", "not tested"), ("refused", "matters"), ("pass", "matters")],
)
def test_only_code_that_ran_shows_that_the_libc_matters(on_musl, effect):
    world = World("3.12.0", lambda place: on_musl if place.libc == "musl" else "segfault")
    answer = world.triage(python="3.12")
    assert {v.factor: v.effect for v in answer.findings[0].variations}["libc"] == effect
    assert ("The libc matters" in summary(answer)) == (effect == "matters")


@pytest.mark.parametrize(("axis", "value"), [("libc", "musl"), ("arch", "aarch64")])
@pytest.mark.parametrize("elsewhere", ["pass", "error"])
def test_every_condition_is_saved(tmp_path, axis, value, elsewhere):
    world = World(
        RELEASES, lambda place: "segfault" if getattr(place, axis) == value else elsewhere
    )
    world.triage(python="3.12", save=tmp_path / "kept", **{axis: value})
    expect = tomllib.loads((tmp_path / "kept/repro.toml").read_text())["cases"]["default"]["expect"]
    later = World(RELEASES, lambda place: "segfault" if getattr(place, axis) == value else "pass")
    cells = [
        *later.run(expect, python="3.12.*"),
        *later.run(expect, python="3.12.*", **{axis: value}),
    ]
    assert [cell.verdict for cell in cells] == ["expected"] * 8


def test_triage_keeps_the_gil_off_once_a_module_has_turned_it_on(tmp_path):
    def behaviour(place):
        if not place.free_threaded:
            return "pass"
        return "segfault" if place.gil_kept_off else "pass with the GIL on"

    answer = World("3.13.0 3.13.1", behaviour).triage(python="3.13", save=tmp_path / "kept")
    assert summary(answer).startswith("**Reproduced: segfault on CPython 3.13.0t to 3.13.1t.**")
    assert "PYTHON_GIL=0" in summary(answer)
    assert "Needs a free-threaded build" in summary(answer)
    assert [case.name for case in load_repro(tmp_path / "kept").cases] == ["starts", "default"]


@pytest.mark.parametrize(
    ("others", "provider", "missing"),
    [
        (RELEASES, "standalone", ""),
        ("3.12.0 3.12.1 3.12.2 3.12.3", "standalone", "standalone lacks 3.11.0 to 3.11.1"),
        ("", "apt", "apt lacks 3.11.0, 3.12.0 to 3.12.3"),
    ],
)
def test_a_range_comes_from_the_provider_with_most_of_it(others, provider, missing):
    providers = {
        "conda-forge": lambda target: RELEASES.split() if target.build == "release" else [],
        "apt": lambda target: ["3.11.1"],
        "standalone": lambda target: others.split(),
    }
    resolver = World(RELEASES, None, providers=providers).lab().resolver
    choices = resolver.resolve(EnvRequest(python=">=3.11", build=Build.DEBUG))
    assert {(c.provider, c.note.partition(": ")[2]) for c in choices} == {(provider, missing)}


def nights(*behaviours, repeat, expect=()):
    """What `watch` tells on each night after the first."""
    known, told = Known(cells=()), []
    for night, endings in enumerate(behaviours):
        cells = World(RELEASES, lambda _, e=endings: e).run(expect, python="3.12", repeat=repeat)
        news = news_of(Run(started=f"night {night}", cells=tuple(cells)), known)
        known = msgspec.json.decode(msgspec.json.encode(news.known), type=Known)
        told.append(" ".join(change.kind for change in news.diff.changes))
    return told[1:]


HALF = ["segfault", "pass"]


@pytest.mark.parametrize("expect", [[], [{"outcome": "segfault", "flaky": True}]])
def test_passes_add_up_to_a_fix(expect):
    assert nights(HALF, *["pass"] * 7, repeat=10, expect=expect) == ["", "", "fixed", *[""] * 4]


def test_a_crash_between_passes_starts_the_count_again():
    assert nights(HALF, "pass", HALF, "pass", HALF, repeat=6) == [""] * 4


def test_crashes_add_up_to_another_rate():
    rare = [["segfault", *["pass"] * 3]] * 5
    assert [told for told in nights(*rare, *["segfault"] * 6, repeat=4) if told] == ["changed rate"]


def test_a_run_that_is_watched_again_counts_once():
    def run(endings, started):
        cells = World(RELEASES, lambda _: endings).run(python="3.12", repeat=10)
        return Run(started=started, cells=tuple(cells))

    known = news_of(run(HALF, "Monday"), Known(cells=())).known
    for _ in range(9):
        news = news_of(run("pass", "Tuesday"), known)
        assert not news.worth_telling
        known = news.known


def test_releases_that_the_provider_lacks_stay_gaps():
    world = World("3.13.0 3.13.1 3.13.3", since("3.13.3", "segfault"))
    (boundary,) = world.bisect(python="3.13t").boundaries
    assert (boundary.before, boundary.untested) == ("3.13.1t", ("3.13.2t",))
    with pytest.raises(UsageError, match=r"the nearest releases are 3.13.0, 3.13.1, 3.13.3"):
        world.run(python="3.13.2")


def test_a_flaky_crash_that_comes_back_was_not_fixed():
    def behaviour(place):
        return ["segfault", "pass"] if place.python in ("3.11.0", "3.12.0", "3.12.3") else "pass"

    answer = World("3.11.0 3.11.1 3.12.0 3.12.3", behaviour).triage(**BOTH)
    assert answer.findings[0].comes_and_goes
    assert "comes and goes" in summary(answer)
    assert "Fixed" not in summary(answer)


def test_a_flaky_crash_is_looked_for_in_series_far_from_its_range(tmp_path):
    def behaviour(place):
        if place.python == "3.11.1":
            return ["pass"] * 16 + ["segfault"]
        return ["segfault"] * 9 + ["pass"] if place.python >= "3.13" else "pass"

    report = tmp_path / "report.md"
    report.write_text("A segfault on Python 3.13.0:\n```python\nimport os\nos.getpid()\n```\n")
    world = World("3.11.0 3.11.1 3.12.0 3.12.1 3.13.0 3.13.1", behaviour)
    answer = world.triage_report(report)
    assert "on CPython 3.11.1 and 3.13.0 to 3.13.1" in summary(answer)


def test_a_flaky_crash_with_a_backported_fix_was_fixed():
    def behaviour(place):
        return ["segfault", "pass"] if place.python in ("3.11.0", "3.12.0") else "pass"

    answer = World("3.11.0 3.11.1 3.12.0 3.12.1", behaviour).triage(**BOTH)
    assert "Fixed in 3.11.1 and 3.12.1." in summary(answer)


def test_a_report_of_a_flaky_crash_finds_it_where_it_is_rare(tmp_path):
    def behaviour(place):
        rare = ["pass"] * 40 + ["segfault"]
        return rare if place.python < "3.12" else ["segfault"] * 9 + ["pass"]

    report = tmp_path / "report.md"
    report.write_text("A segfault on Python 3.12.0:\n```python\nimport os\nos.getpid()\n```\n")
    answer = World("3.11.0 3.12.0", behaviour).triage_report(report)
    assert "segfault on CPython 3.11.0 and 3.12.0." in summary(answer)


FOUR_SERIES = " ".join(f"3.{minor}.{micro}" for minor in range(11, 15) for micro in range(4))


def report_of(tmp_path, prose):
    report = tmp_path / "report.md"
    report.write_text(f"{prose}\n```python\nimport os\nos.getpid()\n```\n")
    return report


def only_on(*releases):
    return lambda place: "segfault" if place.python in releases else "pass"


def test_a_backported_regression_is_found_in_the_newer_series_too(tmp_path):
    world = World(FOUR_SERIES, only_on("3.12.2", "3.13.1", "3.14.1"))
    answer = world.triage_report(report_of(tmp_path, "A segfault on Python 3.12.2:"))
    assert "segfault on CPython 3.12.2, 3.13.1 and 3.14.1." in summary(answer)


def test_every_release_that_a_report_names_is_run(tmp_path):
    world = World(FOUR_SERIES, only_on("3.11.2", "3.14.1"))
    report = report_of(tmp_path, "A segfault on Python 3.14.1 and Python 3.11.2:")
    assert "segfault on CPython 3.11.2 and 3.14.1." in summary(world.triage_report(report))


def test_a_series_that_cannot_load_the_code_is_not_run_release_by_release(tmp_path):
    world = World(FOUR_SERIES, since("3.12.0", "segfault", "no module"))
    answer = world.triage_report(report_of(tmp_path, "A segfault on Python 3.12.2:"))
    assert {place.python for place in world.seen if place.python < "3.12"} == {"3.11.0", "3.11.3"}
    assert "3.11.1, 3.11.2: not tried" in answer.markdown


def test_the_comment_shows_every_file_of_a_report(tmp_path):
    report = tmp_path / "report.md"
    report.write_text(
        "`helper.py`:\n```python\ndef prepare():\n    return 41\n```\n"
        "`main.py` segfaults:\n```python\nimport helper\nhelper.prepare()\n```\n"
    )
    assert "return 41" in World("3.12.0", lambda _: "segfault").triage_report(report).markdown
