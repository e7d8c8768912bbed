import json
import math
from pathlib import Path

import pytest
from msgspec.structs import replace

from crashmatrix.engine.chance import Rate, luck
from crashmatrix.model.command_line import CommandLine
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.results import Frame, LaterAttempt
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reports.diff import text
from crashmatrix.reports.diff.compare import comparable, compare
from crashmatrix.reports.diff.kinds import ChangeKind

from support.results import cell, raised, run_of

DOUBT = "a difference that is no change"
KNOWN_FLAKY = {"expected": ("segfault",), "expected_flaky": True, "verdict": "expected"}
EITHER = {"expected": ("segfault", "abort"), "verdict": "expected"}


def crash(*stack, **more):
    return cell("segfault", stack=stack, **more)


def flaky(crashes, passes):
    return crash(counts={"segfault": crashes} | ({"pass": passes} if passes else {}))


def passes(count, **more):
    return cell(counts={"pass": count}, **more)


def diff_of(old, new):
    return compare(run_of(*filter(None, [old])), run_of(*filter(None, [new])))


CASES = {
    "newly broken": (cell(), crash(), ChangeKind.BROKEN),
    "broken as the repro expects": (cell(), crash(verdict="expected"), ChangeKind.BROKEN),
    "fixed": (crash(), cell(), ChangeKind.FIXED),
    "a crash turned into a wrong result": (crash(), cell("fail"), ChangeKind.OUTCOME),
    "a new patch release passes too": (cell(ran="3.12.4"), cell(ran="3.12.5"), None),
    "a new patch release crashes too": (crash("f"), crash("f", ran="3.12.5"), None),
    "another function": (crash("f"), crash("g"), ChangeKind.SIGNATURE),
    "another caller": (crash("f", "g"), crash("f", "h", ran="3.12.5"), ChangeKind.SIGNATURE),
    "a caller that one build hides": (crash("f", "g"), crash("f", ran="3.12.5"), DOUBT),
    "an older tool's signature": (crash("raise", "f", signature="raise"), crash("f"), None),
    "no frames now": (crash("f"), crash(), DOUBT),
    "no frames before": (crash(), crash("f"), DOUBT),
    "no symbols": (crash("f"), crash(None), DOUBT),
    "an overflow without frames": (crash("f", "f", "f", message="stack overflow"), crash(), DOUBT),
    "another assertion needs no frames": (
        cell("assert", message="a", stack=["f"]),
        cell("assert", message="b"),
        ChangeKind.SIGNATURE,
    ),
    "a signature seen in repeats": (
        crash("f", notes=["also seen as segfault: g"]),
        crash("g"),
        DOUBT,
    ),
    "an outcome seen in repeats": (crash(counts={"segfault": 3, "abort": 2}), cell("abort"), DOUBT),
    "either outcome is expected": (crash(**EITHER), cell("abort", **EITHER), DOUBT),
    "corrupt memory drifts": (crash(), cell("abort", message="free(): invalid pointer"), DOUBT),
    "two passes after a flaky hang": (
        cell("timeout", counts={"timeout": 2}, expected_flaky=True),
        passes(2),
        DOUBT,
    ),
    "a pass turns flaky": (passes(10), flaky(2, 8), ChangeKind.FLAKY),
    "a crash turns flaky": (crash(counts={"segfault": 10}), flaky(2, 8), ChangeKind.FLAKY),
    "a crash among the known failures": (
        cell("fail", counts={"fail": 5, "pass": 5}, expected=("fail",), expected_flaky=True),
        cell("fail", counts={"fail": 5, "segfault": 4, "pass": 1}, verdict="changed"),
        ChangeKind.OUTCOME,
    ),
    "rare, and now always": (flaky(2, 38), flaky(40, 0), ChangeKind.RATE),
    "usual, and now rare": (flaky(38, 2), flaky(2, 38), ChangeKind.RATE),
    "one of two failures is gone": (
        crash(counts={"segfault": 20, "abort": 20}),
        crash(counts={"segfault": 40}),
        ChangeKind.RATE,
    ),
    "older, and not run again": (
        crash(),
        crash(older_than=LaterAttempt(Outcome.UNAVAILABLE, "no engine")),
        ChangeKind.NOT_RUN,
    ),
    "still flaky": (flaky(5, 5), flaky(1, 9), None),
    "flaky, and one pass": (flaky(5, 5), passes(1), DOUBT),
    "rare, and twenty passes": (flaky(1, 19), passes(20), DOUBT),
    "flaky, and thirty passes": (flaky(5, 5), passes(30), ChangeKind.FIXED),
    "known to be flaky, and one pass": (crash(**KNOWN_FLAKY), passes(1, **KNOWN_FLAKY), DOUBT),
    "declared flaky since": (crash(), passes(1, **KNOWN_FLAKY), DOUBT),
    "known to be flaky, and 200 passes": (crash(**KNOWN_FLAKY), passes(200), ChangeKind.FIXED),
    "back after a lucky pass": (passes(1, **KNOWN_FLAKY), crash(**KNOWN_FLAKY), DOUBT),
    "another crash than the flaky one": (
        passes(1, **KNOWN_FLAKY),
        cell("abort"),
        ChangeKind.BROKEN,
    ),
    "gone": (crash(), None, ChangeKind.NOT_RUN),
    "now in error": (crash(), cell("error"), ChangeKind.NOT_RUN),
    "now unavailable": (crash(), cell("unavailable"), ChangeKind.NOT_RUN),
    "now unsupported": (cell(), cell("unsupported"), ChangeKind.NOT_RUN),
    "never ran": (cell("unavailable"), cell("error"), None),
    "never ran, and gone": (cell("unsupported"), None, None),
    "runs again": (cell("error"), crash(), ChangeKind.APPEARED),
    "new": (None, cell(), ChangeKind.APPEARED),
}


@pytest.mark.parametrize(("old", "new", "expected"), CASES.values(), ids=CASES)
def test_kind_of_change(old, new, expected):
    diff = diff_of(old, new)
    found = [change.kind for change in diff.changes] + [DOUBT for _ in diff.doubts]
    assert found == ([expected] if expected else [])


@pytest.mark.parametrize(("crashes", "runs", "later"), [(1, 1, 1), (5, 10, 12), (40, 1000, 300)])
def test_luck_is_the_hypergeometric_chance(crashes, runs, later):
    exact = math.comb(runs, crashes) / math.comb(runs + later, crashes)
    assert luck(Rate(crashes, runs - crashes), Rate(0, later)) == pytest.approx(exact)


@pytest.mark.parametrize(("crashes", "runs", "needed"), [(5, 10, 12), (10, 20, 9), (1, 1, 99)])
def test_the_passes_that_show_a_fix_are_those_in_the_docs(crashes, runs, needed):
    old = replace(flaky(crashes, runs - crashes), expected_flaky=True)
    assert not diff_of(old, passes(needed - 1)).changes
    assert [change.kind for change in diff_of(old, passes(needed)).changes] == [ChangeKind.FIXED]


def on_line(line):
    return {"python_stack": (Frame(function="<module>", file="repro.py", line=line),)}


@pytest.mark.parametrize(
    ("new", "told", "words"),
    [
        (
            raised("ValueError: empty", line=3),
            ("changed outcome", "now-raises", "ValueError", True),
            "now raises `ValueError` from the line that crashed, so the crash is fixed",
        ),
        (
            raised("OSError: libx.so: cannot open shared object file", line=3),
            ("changed outcome", "now-raises", "OSError", False),
            "now raises `OSError`, which is no fix",
        ),
        (
            crash("g", **on_line(4)),
            ("changed signature", "different-crash", None, False),
            "a different failure",
        ),
        (crash("g", **on_line(3)), ("changed signature", "same", None, False), "segfault: g"),
        (cell(), ("fixed", "fixed", None, True), "segfault → pass"),
    ],
)
def test_what_became_of_a_crash_is_told(new, told, words):
    keep = comparable()
    diff = diff_of(keep(crash("f", **on_line(3))), keep(new))
    (change,) = json.loads(text.document(diff))["changes"]
    assert (change["kind"], change["conclusion"], change["exception"], change["is_fix"]) == told
    assert words in text.markdown(diff)


def commands(old, new):
    (change,) = diff_of(old, new).changes
    return [command.removeprefix("crashmatrix ") for command in change.commands]


def test_a_new_python_is_the_cause_and_the_range():
    old = cell(ran="3.12.9", package_builds={"a": "1 cp312"})
    new = crash(ran="3.12.11", package_builds={"a": "1 abi3"})
    (change,) = diff_of(old, new).changes
    assert [(c.name, c.old, c.new) for c in change.causes] == [("python", "3.12.9", "3.12.11")]
    assert commands(old, new) == ["bisect bug.py --python '>=3.12.9,<=3.12.11'"]


def test_an_image_a_build_and_a_compiler_are_causes():
    old = cell(compiler="gcc 12", package_builds={"libgomp": "14 h1"})
    moved = replace(old.environment, distribution="h2", image="python@sha256:2")
    new = crash(environment=moved, compiler="gcc 14", package_builds={"libgomp": "14 h2"})
    (change,) = diff_of(old, new).changes
    assert [c.name for c in change.causes] == ["interpreter build", "image", "libgomp", "compiler"]


def test_the_command_keeps_what_makes_the_cell():
    asked = {"python": "3.13t", "request": EnvRequest(python="3.13t", build=Build.DEBUG)}
    options = "--build debug --env 'A=b c' --python-arg=-Xdev --container"
    new = crash(
        ran="3.13.2",
        path="my repros/bug",
        rerun=f"crashmatrix run 'my repros/bug' --case a --python 3.13.2t {options}",
        **asked,
    )
    assert commands(cell(ran="3.13.0", **asked), new) == [
        f"bisect 'my repros/bug' --case a --python '>=3.13.0t,<=3.13.2t' {options}"
    ]


def test_a_downgraded_package_is_searched_without_its_pin():
    rerun = "crashmatrix run bug.py --python 3.12.4 --with a==1.9 --with b==1"
    old, new = cell(packages={"a": "1.10"}), crash(packages={"a": "1.9"}, rerun=rerun)
    assert commands(old, new) == [
        "bisect bug.py --python 3.12.4 --package 'a>=1.9,<=1.10' --with b==1"
    ]


def test_several_changed_packages_get_one_command():
    old = cell(ran="3.12.3", packages={"a": "1", "b": "5", "same": "1"})
    assert commands(old, crash(packages={"a": "2", "b": "6", "new": "1", "same": "1"})) == [
        "bisect bug.py --python '>=3.12.3,<=3.12.4' --with a==1 --with b==5",
        "bisect bug.py --python 3.12.4 --good a==1,b==5 --bad a==2,b==6,new==1",
    ]


def test_after_a_fix_the_new_packages_are_the_good_ones_and_no_pin_holds_them():
    rerun = "crashmatrix run bug.py --python 3.12.4 --with a==2"
    new = cell(packages={"a": "2", "b": "6"}, rerun=rerun)
    assert commands(crash(packages={"a": "1", "b": "5"}), new) == [
        "bisect bug.py --python 3.12.4 --good a==2,b==6 --bad a==1,b==5 --with a"
    ]


def test_with_no_side_that_passes_upgrades_are_crossed_one_at_a_time():
    old = cell("fail", ran="3.12.3", packages={"a": "1", "b": "5"})
    assert commands(old, crash(packages={"a": "2", "b": "6"})) == [
        "bisect bug.py --python '>=3.12.3,<=3.12.4' --with a==1 --with b==5",
        "bisect bug.py --python 3.12.4 --package 'a>=1,<=2' --with b==5",
        "bisect bug.py --python 3.12.4 --package 'b>=5,<=6' --with a==2",
    ]


def test_with_no_cause_the_series_is_searched():
    assert commands(cell(), crash()) == ["bisect bug.py --python 3.12"]
    first = {"python": "3.15", "ran": "3.15.0a1"}
    assert commands(cell(**first), crash(**first)) == ["bisect bug.py --python '>=3.14,<=3.15.0a1'"]
    debian = {"environment": replace(cell().environment, provider="apt")}
    assert commands(cell(**debian), crash(**debian)) == ["run bug.py --python 3.12.4"]


def test_a_branch_of_cpython_that_moved_is_searched_by_commit():
    def built_at(commit, outcome):
        return cell(
            outcome,
            request=EnvRequest(python="../cpython@main"),
            environment=replace(cell().environment, provider="source", distribution=commit * 40),
            rerun="crashmatrix run bug.py --python ../cpython@main --build debug",
        )

    assert commands(built_at("a", "pass"), built_at("b", "abort")) == [
        f"bisect bug.py --git ../cpython --good {'a' * 12} --bad {'b' * 12} --build debug"
    ]


def test_an_image_gives_way_to_releases_only_if_its_python_moved():
    image = {
        "request": EnvRequest(image="python"),
        "rerun": "crashmatrix run bug.py --image python",
    }
    assert commands(cell(**image), crash(**image)) == ["run bug.py --image python"]
    assert commands(cell(ran="3.12.3", **image), crash(**image)) == [
        "bisect bug.py --python '>=3.12.3,<=3.12.4' --build release --libc glibc --arch x86_64"
    ]


def test_a_release_that_a_range_gains_is_compared_with_the_one_before():
    known = cell(python="3.12.3")
    (change,) = compare(run_of(known), run_of(known, crash(python="3.12.5"))).changes
    assert (change.kind, change.neighbour.id) == (ChangeKind.APPEARED, known.id)
    assert change.commands == ("crashmatrix bisect bug.py --python '>=3.12.3,<=3.12.5'",)


def test_an_older_tool_s_pytest_failure_gets_today_s_signature():
    def stored(seconds, test):
        last = f"== 1 failed, 2 passed in {seconds}s =="
        stdout = f"= short test summary info =\nFAILED a.py::{test} - assert 0\n{last}\n"
        return comparable()(cell("fail", message=last, stdout=stdout))

    assert not diff_of(stored(0.03, "test_x"), stored(0.25, "test_x")).changes
    assert diff_of(stored(0.03, "test_x"), stored(0.03, "test_y")).changes


def test_a_command_is_made_from_stored_arguments_and_not_from_the_text():
    arguments = CommandLine(paths=("bug",), python=("3.12.4",), env=(f"A={Path.home()}/x",))
    new = replace(crash().with_rerun(arguments), rerun="anything")
    assert commands(cell(), new) == ['bisect bug --python 3.12 --env A="$HOME"/x']
