"""What a triage makes of the memory check, in invented worlds."""

import tomllib

import pytest

from crashmatrix.model.errors import UsageError

from support.world import World

RELEASES = "3.12.0 3.12.1 3.12.2"
FLAKY = {"segfault": 0.3, "pass": 0.7}


def world_of(*, plain, checked):
    """Each has the ending on the first releases; the others pass."""

    def behaviour(place):
        endings = checked if place.check == "memory" else plain
        return dict(zip(RELEASES.split(), endings, strict=False)).get(place.python, "pass")

    return World(RELEASES, behaviour)


def summary(world, **options):
    return world.triage(python="3.12", **options).markdown.partition("<details>")[0]


@pytest.mark.parametrize("ending", ["pass", "timeout", "error"])
def test_no_cause_is_given_where_the_check_has_none(ending):
    said = summary(world_of(plain=["segfault"], checked=[ending] * 3))
    assert said.startswith("**Reproduced: segfault on CPython 3.12.0. Fixed in 3.12.1.**")
    assert "Cause" not in said
    assert "Also seen" not in said


def test_a_finding_that_outlives_the_fix_is_told_as_that():
    said = summary(world_of(plain=["segfault"], checked=["use after free"] * 2))
    assert "- Cause: `use after free: read in culprit`" in said
    assert "**The check finds the same on 3.12.1**" in said


def test_valgrinds_own_slowness_is_no_hang():
    assert summary(world_of(plain=[], checked=["timeout"] * 3)).startswith("**Not reproduced**")


def test_a_silent_fault_has_its_range():
    said = summary(world_of(plain=[], checked=["use after free"] * 2))
    assert "use after free on CPython 3.12.0 to 3.12.1. Fixed in 3.12.2." in said


def test_a_flaky_crash_is_followed_and_saved_by_its_finding(tmp_path):
    world = world_of(plain=[FLAKY], checked=["use after free"] * 2)
    said = summary(world, repeat=30, save=tmp_path / "saved")
    assert "segfault on CPython 3.12.0 to 3.12.1. Fixed in 3.12.2." in said
    assert "That check makes it certain" in said
    case = tomllib.loads((tmp_path / "saved/repro.toml").read_text())["cases"]["default"]
    (expected,) = case["expect"]
    assert (case["check"], expected["outcome"], "flaky" in expected) == (
        "memory",
        "sanitizer",
        False,
    )


def test_a_fix_that_only_valgrind_sees_is_none():
    said = summary(world_of(plain=[FLAKY] * 2, checked=["use after free"]), repeat=30)
    assert "Fixed in 3.12.2." in said
    assert "certain" not in said


def test_a_finding_that_comes_with_the_imports_is_not_the_bug():
    world = world_of(plain=[], checked=["overflow at import"] * 3)
    said = summary(world, with_="library @ file:///library.whl")
    assert said.startswith("**Not reproduced**")
    assert "The imports alone give `sanitizer: overflow in loader`" in said


def test_a_bisection_under_a_check_seeks_its_finding():
    world = world_of(plain=[], checked=["use after free"])
    answer = world.bisect([{"outcome": "segfault"}], python="3.12", check="memory")
    (boundary,) = answer.boundaries
    assert (boundary.change, boundary.from_evidence) == ("fixed", "the bug")
    assert "--min-rate" not in answer.rerun
    assert "--min-rate 0.1" in world.bisect(python="3.12", check="memory", min_rate=0.1).rerun


@pytest.mark.parametrize("command", ["bisect", "triage"])
def test_only_one_check_is_followed(command):
    with pytest.raises(UsageError, match="--check"):
        getattr(world_of(plain=[], checked=[]), command)(check=["memory", "leaks"])


@pytest.mark.parametrize("ending", ["segfault", "error"])
@pytest.mark.parametrize("save", [None, "kept"])
def test_a_reports_cell_has_a_command_only_once_saved(ending, save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bug.md").write_text("It segfaults on Python 3.12.0.\n\n```python\nprint(1)\n```\n")
    world = World(RELEASES, lambda place: ending)
    cells = world.triage_report("bug.md", python="3.12", save=save).cells
    assert cells
    for cell in cells:
        if save and ending == "segfault":
            assert cell.rerun.startswith(f"crashmatrix run kept --python {cell.request.python}")
        else:
            assert (cell.rerun, cell.rerun_arguments) == ("", None)
