"""What `bisect` and `triage` say when a crash gives way to something else than a steady pass."""

import msgspec
import pytest
from packaging.version import Version

from support.world import World, summary

RELEASES = "3.12.0 3.12.1 3.12.2 3.12.3 3.12.4"
SEGFAULT = [{"outcome": "segfault"}]
NINETY_FIVE, TEN = ["segfault"] * 19 + ["pass"], ["pass"] * 9 + ["segfault"]


def world_that_changes(before, after):
    """Return a world in which runs end in one way up to 3.12.1, and in another from 3.12.2."""
    return World(RELEASES, lambda place: after if Version(place.python).micro >= 2 else before)


def only_boundary(answer):
    (boundary,) = msgspec.to_builtins(answer)["boundaries"]
    assert (boundary["before"], boundary["after"]) == ("3.12.1", "3.12.2")
    return boundary["kind"], boundary["raises"], boundary["is_fix"]


@pytest.mark.parametrize("expect", [[], SEGFAULT])
@pytest.mark.parametrize("error", ["no library", "unrelated"])
def test_an_error_of_the_environment_is_named_and_is_no_fix(error, expect):
    found = world_that_changes("segfault", error).bisect(expect, python="3.12")
    triaged = world_that_changes("segfault", error).triage(expect, python="3.12")
    for answer, text in ((found, found.text), (triaged, summary(triaged))):
        assert only_boundary(answer) == ("now-raises", "OSError", False)
        assert "raises OSError from 3.12.2" in text
        assert "fixed" not in text.lower()


@pytest.mark.parametrize("expect", [[], SEGFAULT])
def test_an_exception_from_the_line_that_crashed_is_named_and_is_a_fix(expect):
    found = world_that_changes("segfault", "refused").bisect(expect, python="3.12")
    triaged = world_that_changes("segfault", "refused").triage(expect, python="3.12")
    for answer, text in ((found, found.text), (triaged, summary(triaged))):
        assert only_boundary(answer) == ("now-raises", "ValueError", True)
        assert "raises ValueError from 3.12.2" in text
    assert "Fixed in 3.12.2." in summary(triaged)


def test_an_error_of_the_environment_that_goes_away_was_not_fixed():
    assert "fixed" not in world_that_changes("no library", "pass").bisect(python="3.12").text


def test_an_error_of_the_environment_shares_no_span_with_a_release_that_ran():
    endings = {"3.12.0": "segfault", "3.12.1": "no library", "3.12.2": "no library"}
    world = World(RELEASES, lambda place: endings.get(place.python, "refused"))
    assert [
        (span.extent, span.evidence) for span in world.triage(python="3.12").findings[0].spans
    ] == [
        ("3.12.0", "the bug"),
        ("3.12.1 to 3.12.2", "stopped early"),
        ("3.12.3 to 3.12.4", "clean"),
    ]


def test_releases_that_cannot_load_the_program_are_told_with_their_exception():
    text = summary(world_that_changes("segfault", "no module").triage(python="3.12"))
    assert "It raises ImportError on 3.12." in text
    assert "Fixed" not in text


def test_a_steady_change_of_both_stacks_is_a_boundary():
    found = world_that_changes("segfault", "segfault elsewhere").bisect(python="3.12")
    assert only_boundary(found) == ("different-crash", None, False)
    assert "a different crash from 3.12.2" in found.text


def test_triage_does_not_take_a_later_crash_elsewhere_for_the_reported_one(report):
    world = world_that_changes("segfault", "segfault elsewhere")
    answer = world.triage_report(report("A segfault on Python 3.12.1:"))
    assert only_boundary(answer) == ("different-crash", None, False)
    assert summary(answer).startswith(
        "**Reproduced: segfault on CPython 3.12.0 to 3.12.1. "
        "It gives way to a different crash in 3.12.2, which does not show a fix.**"
    )
    assert "Still there" not in summary(answer)


def test_triage_does_not_date_a_crash_from_an_earlier_one_elsewhere():
    answer = world_that_changes("segfault", "segfault elsewhere").triage(python="3.12")
    assert only_boundary(answer) == ("different-crash", None, False)
    assert "segfault on CPython 3.12.2 (or earlier) to 3.12.4." in summary(answer)
    assert (
        "It may be older than 3.12.2. CPython 3.12.1 fails in another way: `segfault: culprit`"
    ) in summary(answer)
    assert "Still there" not in summary(answer)


@pytest.mark.parametrize("later", ["segfault nearby", ["segfault", "segfault elsewhere"]])
def test_a_crash_that_moves_only_natively_or_only_at_times_makes_no_boundary(later):
    assert not world_that_changes("segfault", later).bisect(python="3.12").boundaries


@pytest.mark.parametrize(
    ("before", "after", "trend"),
    [(NINETY_FIVE, TEN, "less often"), (TEN, NINETY_FIVE, "more often")],
)
@pytest.mark.parametrize("repeat", [1, 60])
def test_two_rates_are_told_apart(before, after, trend, repeat):
    found = world_that_changes(before, after).bisect(python="3.12", repeat=repeat)
    triaged = world_that_changes(before, after).triage(python="3.12", repeat=repeat)
    assert not (found.boundaries or triaged.boundaries)
    for spans in (found.cases[0].spans, triaged.findings[0].spans):
        assert [span.extent for span in spans] == ["3.12.0 to 3.12.1", "3.12.2 to 3.12.4"]
        rare, common = sorted(span.failures / span.runs for span in spans)
        assert rare <= 0.1 < 0.9 < common
    assert f"{trend}: Python 3.12.1 -> 3.12.2" in found.text
    assert f"It comes {trend} on 3.12.2" in summary(triaged)
    assert "segfault on CPython 3.12.0 to 3.12.4.**" in summary(triaged)


def test_a_steady_crash_that_becomes_rare_was_not_fixed():
    world = world_that_changes("segfault", ["pass"] * 30 + ["segfault"])
    assert "Fixed" not in summary(world.triage(python="3.12"))


def test_a_series_in_which_a_flaky_crash_is_rarer_is_not_taken_to_pass():
    endings = {"3.12.0": "pass", "3.12.1": ["segfault", "segfault", "pass"]}
    world = World(
        "3.12.0 3.12.1 3.13.0",
        lambda place: endings.get(place.python, ["pass"] * 30 + ["segfault"]),
    )
    assert world.bisect(python=">=3.12").cases[0].spans[-1].outcomes == ("segfault",)


def test_a_rare_hang_is_a_hang(report):
    rare = ["pass"] * 19 + ["hang"]
    (boundary,) = world_that_changes(rare, "pass").bisect(python="3.12").boundaries
    assert (boundary.after, boundary.from_, boundary.change) == ("3.12.2", "timeout", "fixed")
    answer = world_that_changes(rare, "pass").triage_report(report("It hangs on Python 3.12.1:"))
    assert summary(answer).startswith(
        "**Reproduced: timeout on CPython 3.12.0 to 3.12.1. Fixed in 3.12.2.**"
    )


def test_a_hang_is_not_denied_where_the_report_speaks_only_of_a_crash(report):
    world = World("3.12.0", lambda _: ["pass"] * 19 + ["hang"])
    text = summary(world.triage_report(report("A segfault on Python 3.12.0:")))
    assert "no crash or hang" not in text
    assert "timeout: deadlock" in text


def test_a_package_is_not_blamed_for_an_error_of_the_newest_python():
    def behaviour(place):
        return "no library" if place.python == "3.13.0" else "segfault"

    world = World("3.12.0 3.13.0", behaviour, packages=("1.0", "1.1"))
    answer = world.triage(python=">=3.12", with_=["sample==1.0"])
    assert "sample" not in {boundary.axis for boundary in answer.boundaries}


def test_a_wait_for_a_dead_worker_is_not_told_as_the_hang():
    text = summary(world_that_changes("hang", "stranded").triage(python="3.12"))
    assert "timeout on CPython 3.12.0 to 3.12.1 (or later)." in text
    assert "It may go on after 3.12.1. It ran on 3.12.2, but that is no evidence: `it hangs" in text
    assert "Also seen" not in text


def test_triage_speaks_of_the_timeout_option_only_if_it_was_given():
    assert "`--timeout`" not in summary(world_that_changes("hang", "pass").triage(python="3.12"))


def test_a_rate_names_its_outcome_and_two_outcomes_are_no_drift():
    world = world_that_changes("segfault", ["segfault"] + ["refused"] * 7)
    text = world.bisect(python="3.12").text
    assert "runs on 3.12.1, and segfault in " in text
    assert "the signature of each:" in text
    assert "drifts" not in text


def test_a_version_that_crashed_once_is_not_called_untested():
    endings = {"3.12.0": "segfault", "3.12.1": ["pass"] * 20 + ["segfault"] + ["pass"] * 999}
    text = World("3.12.0 3.12.1", lambda place: endings[place.python]).bisect(python="3.12").text
    assert "3.12.1: segfault in 1 of " in text
    assert "ran: 3.12.0, 3.12.1" in text
    assert "untested" not in text
