"""Whose bug a triage says it is, and how it tells the ends of a package's range."""

import re
import time
from types import SimpleNamespace

import pytest

from crashmatrix.investigate.findings import Ranges

from support.world import World, summary

PYTHON = "3.12.0"
SAMPLES, HELPERS = ("1.0", "1.1", "1.2", "1.3", "1.4"), ("2.0", "2.1", "2.2", "2.3")


def crashes_with(*versions):
    """The crash is always in the code of "sample", whichever package has such a version."""
    return lambda place: "segfault" if {place.package, place.helper} & {*versions} else "pass"


def headline(answer):
    return answer.markdown.partition("\n")[0]


def ends(answer):
    (span,) = (span for span in answer.findings[0].spans if span.evidence == "the bug")
    return span.older_end.kind, span.newer_end.kind


def steps(answer):
    return [(found.axis, found.before, found.after) for found in answer.boundaries]


@pytest.mark.parametrize(
    "requirements",
    [["sample==1.2", "helper==2.1"], ["sample", "helper==2.1"], ["helper==2.1", "sample==1.4"]],
)
def test_another_package_is_blamed_if_every_release_of_the_suspect_crashes(requirements):
    world = World(PYTHON, crashes_with("2.1"), packages=SAMPLES, helpers=HELPERS)
    answer = world.triage(python="3.12", with_=requirements)
    assert headline(answer) == "**Reproduced: segfault with helper 2.1. Fixed in 2.2.**"
    assert answer.findings[0].axes == ("helper",)
    assert "- The release of sample does not matter (1.0 to 1.4)" in summary(answer)
    assert "- It crashes in the code of sample" in summary(answer)


@pytest.mark.parametrize("requirements", [["sample"], ["sample==1.2", "helper==2.3"]])
def test_a_regression_of_a_dependency_is_not_blamed_on_the_suspect(requirements):
    requires = {f"sample {version}": "helper" for version in SAMPLES}
    world = World(
        PYTHON, crashes_with("2.2", "2.3"), packages=SAMPLES, helpers=HELPERS, requires=requires
    )
    answer = world.triage(python="3.12", with_=requirements)
    assert headline(answer).startswith("**Reproduced: segfault with helper 2.2 to 2.3. Still there")
    assert steps(answer) == [("helper", "2.1", "2.2")]


def test_no_package_is_said_to_be_at_fault_if_no_release_of_any_passes():
    world = World(PYTHON, lambda place: "segfault", packages=SAMPLES, helpers=HELPERS)
    answer = world.triage(python="3.12", with_=["sample==1.2", "helper==2.1"])
    assert "not proven" in summary(answer)
    assert ends(answer) == ("oldest", "newest")


@pytest.mark.parametrize("requirements", [["sample==1.1"], ["sample==1.1", "helper==1.1"]])
@pytest.mark.parametrize("crash", ["segfault", "segfault elsewhere"])
def test_a_package_moves_together_with_the_native_half_that_it_pins(requirements, crash):
    requires = {f"sample {version}": f"helper=={version}" for version in SAMPLES}
    world = World(
        PYTHON,
        lambda place: crash if place.helper in ("1.1", "1.2") else "pass",
        packages=SAMPLES,
        helpers=SAMPLES,
        requires=requires,
    )
    answer = world.triage(python="3.12", with_=requirements)
    assert headline(answer) == "**Reproduced: segfault with sample 1.1 to 1.2. Fixed in 1.3.**"
    assert ends(answer) == ("boundary", "boundary")


OLD_WHEELS = {"sample 1.0": "3.11", "sample 1.1": "3.11", "sample 1.2": "3.11"}


def test_releases_without_a_wheel_leave_the_range_open():
    world = World(PYTHON, lambda place: "segfault", packages=SAMPLES, wheels=OLD_WHEELS)
    answer = world.triage(python="3.12", with_=["sample==1.4"])
    assert "segfault with sample 1.3 (or earlier) to 1.4." in headline(answer)
    assert "It may be older than sample 1.3. sample 1.2 has no wheel" in summary(answer)
    assert "Introduced" not in summary(answer)
    assert ends(answer) == ("no-wheel", "newest")


def test_releases_without_a_wheel_are_tried_on_an_older_python(report):
    world = World("3.11.0 3.12.0", crashes_with(*SAMPLES[1:]), packages=SAMPLES, wheels=OLD_WHEELS)
    answer = world.triage_report(report("sample 1.4 segfaults on Python 3.12.0", "import sample"))
    assert "segfault with sample 1.1 to 1.4." in headline(answer)
    assert "- Introduced in sample 1.1" in summary(answer)


def test_a_pass_on_another_python_is_no_boundary_of_the_package(report):
    world = World(
        "3.11.0 3.12.0",
        lambda place: "segfault" if place.python == "3.12.0" else "pass",
        packages=SAMPLES,
        wheels=OLD_WHEELS | {"sample 1.3": "3.12", "sample 1.4": "3.12"},
    )
    answer = world.triage_report(report("sample 1.4 segfaults on Python 3.12.0", "import sample"))
    assert "segfault with sample 1.3 (or earlier) to 1.4." in headline(answer)
    assert "Introduced" not in summary(answer)
    assert ends(answer) == ("other-conditions", "newest")


def test_a_release_that_another_package_holds_back_leaves_the_range_open():
    requires = {f"helper {version}": "sample<1.3" for version in HELPERS}
    world = World(
        PYTHON, crashes_with("1.1", "1.2"), packages=SAMPLES, helpers=HELPERS, requires=requires
    )
    answer = world.triage(python="3.12", with_=["sample==1.2", "helper==2.1"])
    assert "segfault with sample 1.1 to 1.2 (or later)." in headline(answer)
    assert "sample 1.3 cannot be installed with the other packages" in summary(answer)
    assert "Still there" not in summary(answer)
    assert ends(answer) == ("boundary", "held-back")


def test_the_package_that_holds_a_release_back_is_moved_too():
    requires = {"helper 2.0": "sample<1.3", "helper 2.1": "sample<1.3"}
    behaviour = crashes_with("1.1", "1.2", "1.3")
    world = World(PYTHON, behaviour, packages=SAMPLES, helpers=HELPERS, requires=requires)
    answer = world.triage(python="3.12", with_=["sample==1.2", "helper==2.1"])
    assert headline(answer) == "**Reproduced: segfault with sample 1.1 to 1.3. Fixed in 1.4.**"


def test_a_stated_version_is_used_although_its_package_is_not_imported(report):
    world = World(
        PYTHON,
        lambda place: "segfault" if (place.package, place.helper) == ("1.2", "2.1") else "pass",
        packages=SAMPLES,
        helpers=HELPERS,
        requires={f"sample {version}": "helper" for version in SAMPLES},
    )
    prose = "It segfaults with sample 1.2 and helper 2.1 on Python 3.12."
    answer = world.triage_report(report(prose, "import sample\nsample.go()"))
    first = next(iter(world.seen))
    assert (answer.status, first.package, first.helper) == ("reproduced", "1.2", "2.1")


def test_a_stated_package_that_nothing_requires_is_tried_too(report):
    world = World(PYTHON, crashes_with("2.1"), packages=SAMPLES, helpers=HELPERS)
    prose = "It segfaults with sample 1.2 and helper 2.1 on Python 3.12."
    answer = world.triage_report(report(prose, "import sample\nsample.go()"))
    assert headline(answer) == "**Reproduced: segfault with helper 2.1. Fixed in 2.2.**"


MANY_SAMPLES = tuple(f"1.{minor}" for minor in range(12))
MANY_HELPERS = tuple(f"2.{minor}" for minor in range(12))


def triaged_within(budgets, behaviour, monkeypatch):
    """Yield an answer for each budget, in a world where every run takes a second."""
    for budget in budgets:
        world = World(PYTHON, behaviour, packages=MANY_SAMPLES, helpers=MANY_HELPERS)
        monkeypatch.setattr(time, "monotonic", lambda world=world: world.seconds)
        yield world.triage(python="3.12", with_=["sample==1.5", "helper==2.5"], budget=budget)


def test_a_budget_that_ends_leaves_open_ends_and_tells_every_boundary(monkeypatch):
    kinds, behaviour = set(), crashes_with(*MANY_SAMPLES[3:9])
    for answer in triaged_within([*range(10, 100, 10), 130, 190], behaviour, monkeypatch):
        said = summary(answer)
        assert answer.status == "reproduced", said
        if not answer.findings[0].spans:
            assert "incomplete" in said
            continue
        older, newer = ends(answer)
        kinds |= {older, newer}
        assert ("(or earlier" in said) == (older != "boundary"), said
        assert ("or later)" in said) == (newer != "boundary"), said
        assert ("Introduced in sample 1.3" in said) == (older == "boundary"), said
        assert ("Fixed in 1.9" in said) == (newer == "boundary"), said
        assert "Still there" not in said
    assert kinds == {"boundary", "out-of-time"}


def test_too_few_passes_do_not_show_that_the_newest_is_without_it(monkeypatch):
    behaviour = crashes_with(*MANY_SAMPLES[3:9])
    for answer in triaged_within(range(24, 40, 2), behaviour, monkeypatch):
        passes = re.search(r"The newest packages: pass in (\d+)", summary(answer))
        is_proven = bool(passes) and int(passes[1]) >= 10
        assert is_proven or "It does not show" not in headline(answer), summary(answer)


def test_releases_that_time_left_out_are_listed_under_their_own_package(monkeypatch):
    owners, behaviour = set(), crashes_with(*MANY_HELPERS[3:9])
    for answer in triaged_within(
        [*range(10, 50, 2), 50, 70, 100, 140, 190], behaviour, monkeypatch
    ):
        left_out = answer.markdown.partition("What was left out</summary>")[2]
        for name, versions in re.findall(r"(sample|helper) ((?:\d\.\d+(?:, | to )?)+)", left_out):
            owners.add(name)
            own = MANY_SAMPLES if name == "sample" else MANY_HELPERS
            assert set(re.findall(r"[\d.]+", versions)) <= set(own), left_out
    assert owners == {"sample", "helper"}


def test_a_python_that_only_hides_a_fixed_bug_of_a_package_has_not_fixed_it():
    def behaviour(place):
        return "segfault" if place.python == "3.11.0" and place.package < "1.3" else "pass"

    world = World("3.11.0 3.12.0", behaviour, packages=SAMPLES)
    answer = world.triage(python=">=3.11", with_=["sample==1.2"])
    assert headline(answer).endswith("1.2, on CPython 3.11.0. Fixed in sample 1.3.**")


def test_a_release_that_only_reserves_the_name_is_no_start_of_a_bug():
    world = World(PYTHON, crashes_with("1.0", "1.1"), packages=("0.0.0", *SAMPLES))
    answer = world.triage(python="3.12", with_=["sample==1.1"])
    assert steps(answer) == [("sample", "1.1", "1.2")]
    assert ends(answer)[0] == "oldest"
    assert "0.0.0" not in answer.markdown


def test_releases_without_a_wheel_are_built_only_beside_a_boundary():
    sdists = [f"sample {version}" for version in SAMPLES]
    wheels = {"sample 1.0": "3.11", "sample 1.2": "3.11", "sample 1.3": "3.11"}
    crashing = crashes_with("1.0", "1.1", "1.2")
    world = World(PYTHON, crashing, packages=SAMPLES, wheels=wheels, sdists=sdists)
    answer = world.triage(python="3.12", with_=["sample==1.1"])
    assert steps(answer) == [("sample", "1.2", "1.3")]
    assert "1.0" not in {place.package for place in world.seen}


def test_a_project_whose_tests_crash_on_a_new_python_stays_a_suspect_until_that_fixes_it():
    began = SimpleNamespace(clean_side="3.13.0")
    project = SimpleNamespace(axis="sample", boundaries=[], fixes=[])
    unfixed = SimpleNamespace(axis="python", boundaries=[began], fixes=[])
    fixed = SimpleNamespace(axis="python", boundaries=[began], fixes=[object()])
    assert Ranges(bisections=(project, unfixed), project="sample").of_packages == [project]
    assert Ranges(bisections=(project, fixed), project="sample").of_packages == []
    assert Ranges(bisections=(project, unfixed)).of_packages == []
