"""The search between two environments, on invented packages."""

import itertools
import random
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from crashmatrix.engine.classify.signature import signature_of
from crashmatrix.engine.evidence import ANY_CRASH, ANY_FAILURE, Sought
from crashmatrix.engine.execute.one_run import described
from crashmatrix.engine.execute.prepare import Prepared
from crashmatrix.engine.ledger import Execution
from crashmatrix.engine.sampler import Sampler
from crashmatrix.environments.package_releases import PackageReleases
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.investigate.upgrades.changes import Differences, Installed
from crashmatrix.investigate.upgrades.findings import Problem, UpgradeFinding
from crashmatrix.investigate.upgrades.search import UpgradeSearch
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.progress import Progress
from crashmatrix.model.repro import Case, Repro, Suite
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.model.suites import SuiteEntry, SuiteFailure, SuiteResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.upgrades import sentences

from support.world import ENDINGS, World

CELL = Cell(
    repro=Repro(name="app", path=Path("/app"), cases=(), files={}),
    case=Case(name="default", run=("repro.py",)),
    choice=Choice(request=EnvRequest()),
)


def packages(count, version, **others):
    """Return p00, p01 and so on at one version. None leaves a package out."""
    versions = {f"p{number:02}": version for number in range(count)} | others
    return {name: version for name, version in versions.items() if version}


def installed(versions, requires):
    found = {}
    for name, version in versions.items():
        limits = requires.get((name, version), {})
        limits = {other: SpecifierSet(limit) for other, limit in limits.items()}
        found[name] = Installed(line=f"{name}=={version}", version=str(version), requires=limits)
    return found


def search(
    good,
    bad,
    ending_of,
    requires=None,
    deadline=None,
    unfit=(),
    base=CELL,
    rules=None,
    symptom=ANY_FAILURE,
):
    """Return the finding and the number of environments. Every whole number is a release."""

    def execute(cell, detail):
        pins = {name_of(line): pinned_version(line) for line in cell.options.requirements}
        # If p01 is free to move it follows p00, and any other package has its first release.
        free = {"p01": pins.get("p00")}
        pins = {name: version or free.get(name, "1") for name, version in pins.items()}
        ending = ending_of({name: int(version) for name, version in pins.items()})
        fields = ending(cell) if callable(ending) else ENDINGS[ending]
        result = replace(described(cell, Prepared(packages=pins)), **fields)
        return [Execution(result=replace(result, signature=signature_of(result)))]

    def releases(cell, wanted):
        versions = {Version(str(number)): str(number) for number in range(1, 20)}
        gaps = {Version(version): "has no wheel" for version in unfit}
        return PackageReleases(
            source="the index", spelled=wanted.name, versions=versions, unfit=gaps
        )

    sampler = Sampler(execute, Progress())
    lab = replace(World("3.12.0", None).lab(), sampler=sampler, package_releases=releases)
    differences = Differences(installed(good, requires or {}), installed(bad, requires or {}))
    searching = UpgradeSearch(lab, base, differences, Sought(symptoms=(symptom,)), deadline, rules)
    return searching.run(UpgradeFinding(good_name="old", bad_name="new")), len(sampler.cells)


def crashing(condition):
    return lambda versions: "segfault" if condition(versions) else "pass"


def boundaries(finding):
    return sorted((found.axis, found.before, found.after) for found in finding.boundaries)


@pytest.mark.parametrize("guilty", ["p00", "p37", "p50", "p99"])
def test_one_change_among_a_hundred_takes_at_most_twelve_environments(guilty):
    ending_of = crashing(lambda versions: versions[guilty] == 3)
    finding, environments = search(packages(100, 1), packages(100, 3), ending_of)
    assert boundaries(finding) == [(guilty, "2", "3")]
    assert environments <= 12
    assert sentences(finding) == [
        f"The upgrade of {guilty} from 1 to 3 brings the segfault; "
        "the other 99 changes do not matter.",
        f"The first release seen to have it is {guilty} 3; 2 does not have it.",
    ]


def test_two_changes_that_are_needed_together_give_two_boundaries():
    ending_of = crashing(lambda versions: versions["p02"] >= 4 and versions["p07"] >= 8)
    finding, _ = search(packages(10, 1), packages(10, 9), ending_of)
    assert boundaries(finding) == [("p02", "3", "4"), ("p07", "7", "8")]
    assert "together bring the segfault; the other 8 changes" in sentences(finding)[0]


def test_a_second_cause_is_not_said_not_to_matter():
    ending_of = crashing(lambda versions: versions["p02"] == 2 or versions["p07"] == 2)
    finding, _ = search(packages(10, 1), packages(10, 2), ending_of)
    assert sentences(finding) == [
        "The upgrade of p02 from 1 to 2 brings the segfault.",
        "The upgrade of p07 from 1 to 2 brings the segfault as well; "
        "the other 8 changes do not matter.",
    ]


@pytest.mark.parametrize(
    ("good", "bad", "boundary", "words"),
    [
        (None, 1, ("x", "none", "1"), "The addition of x 1"),
        (1, None, ("x", "1", "none"), "The removal of x 1"),
        (2, 1, ("x", "1", "2"), "The downgrade of x from 2 to 1"),
    ],
)
def test_any_kind_of_change_can_be_guilty(good, bad, boundary, words):
    ending_of = crashing(lambda versions: versions.get("x") == bad)
    finding, _ = search(packages(5, 1, x=good), packages(5, 2, x=bad), ending_of)
    assert boundaries(finding) == [boundary]
    assert sentences(finding)[0].startswith(words)


def test_no_mixture_breaks_a_package_s_limits():
    requires = {("p00", version): {"p09": f"=={version}"} for version in (1, 2)}
    requires |= {("p03", 2): {"p08": ">=2", "added": ""}, ("p05", 1): {"p01": "<2"}}

    def ending_of(versions):
        for (name, version), limits in requires.items():
            for other, limit in limits.items() if versions[name] == version else ():
                assert str(versions[other]) in SpecifierSet(limit)
        return "segfault" if versions[guilty] == 2 else "pass"

    found = {}
    for guilty in packages(10, 1):
        found[guilty], _ = search(packages(10, 1), packages(10, 2, added=1), ending_of, requires)
        expected = ["p00", "p09"] if guilty in ("p00", "p09") else [guilty]
        assert [boundary.axis for boundary in found[guilty].boundaries] == expected
    assert "which cannot be separated" in sentences(found["p09"])[0]
    assert "only together with the addition of added 1 and" in sentences(found["p03"])[1]
    assert "also undo what depends on it: the upgrade of p03" in sentences(found["p08"])[1]


@pytest.mark.parametrize(("guilty", "blamed"), [("p04", ["p04"]), ("p01", ["p01", "p06"])])
def test_mixtures_that_do_not_import_are_stepped_around(guilty, blamed):
    def ending_of(versions):
        if versions["p01"] != versions["p06"]:
            return "no module"
        return "segfault" if versions[guilty] == 2 else "pass"

    finding, _ = search(packages(9, 1), packages(9, 2), ending_of)
    assert sorted(boundary.axis for boundary in finding.boundaries) == blamed


def test_a_crash_that_only_a_mixture_has_blames_nobody():
    def ending_of(versions):
        if versions["p01"] > versions["p03"]:
            return "segfault elsewhere"
        return "segfault" if versions["p02"] == versions["p03"] == 2 else "pass"

    finding, _ = search(packages(5, 1), packages(5, 2), ending_of)
    assert {change.name for change in finding.guilty} == {"p02", "p03"}


def test_an_upgrade_that_breaks_an_import_is_found():
    finding, _ = search(
        packages(5, 1), packages(5, 2), lambda found: "no module" if found["p03"] == 2 else "pass"
    )
    assert boundaries(finding) == [("p03", "1", "2")]


@pytest.mark.parametrize("seed", range(8))
def test_a_flaky_crash_blames_no_innocent(seed):
    chance = random.Random(seed)
    ending_of = crashing(lambda versions: versions["p11"] >= 3 and chance.random() < 0.35)
    finding, _ = search(packages(16, 1), packages(16, 4), ending_of)
    assert boundaries(finding) == [("p11", "2", "3")]


@pytest.mark.parametrize("seed", range(8))
def test_a_flaky_crash_that_both_ends_have_blames_nobody(seed):
    chance = random.Random(seed)
    finding, _ = search(packages(8, 1), packages(8, 2), crashing(lambda _: chance.random() < 0.3))
    assert (finding.problem, finding.guilty) == (Problem.GOOD_HAS_BUG, [])


@pytest.mark.parametrize(
    ("good", "bad", "told"),
    [
        ("segfault", "segfault", "the good environment, `old`, has the segfault too"),
        ("pass", "pass", "the bad environment, `new`, does not have the bug"),
        ("segfault", "pass", "are the two swapped?"),
        ("no module", "segfault", "`old`, did not run the code under test cleanly"),
        ("unrelated", "segfault", "`old`, did not run the code under test cleanly"),
        ("no module", "no module", "ImportError: no _ctypes"),
        ("pass", "error", "`new`, did not run the code under test"),
    ],
)
def test_an_end_that_is_not_as_claimed_gives_no_boundary(good, bad, told):
    finding, _ = search({"x": 1}, {"x": 2}, lambda versions: good if versions["x"] == 1 else bad)
    assert not finding.boundaries
    assert told in " ".join(sentences(finding))


def test_when_time_is_up_nothing_is_blamed():
    finding, _ = search({"x": 1}, {"x": 2}, lambda versions: "segfault", deadline=0)
    assert sentences(finding) == ["No answer: time ran out."]


def test_a_release_without_a_wheel_is_named_as_untested():
    finding, _ = search({"x": 1}, {"x": 5}, crashing(lambda found: found["x"] >= 3), unfit=["3"])
    assert boundaries(finding) == [("x", "2", "4")]
    assert finding.boundaries[0].untested == ("3",)


@pytest.mark.parametrize("no_deps", [False, True])
def test_a_pinned_package_follows_along_the_releases(no_deps):
    requires = {("p00", version): {"p01": f"=={version}"} for version in (1, 5)}
    ending_of = crashing(lambda versions: versions["p01"] >= 3)
    base = CELL.with_options(no_deps=no_deps)
    finding, _ = search(packages(2, 1), packages(2, 5), ending_of, requires, base=base)
    assert boundaries(finding) == [("p00", "2", "3"), ("p01", "2", "3")]


def test_another_crash_in_the_good_environment_is_not_the_bug_and_shows_no_cure():
    finding, _ = search(
        {"x": 1}, {"x": 2}, lambda found: "segfault" if found["x"] == 2 else "segfault elsewhere"
    )
    assert (finding.problem, finding.guilty) == (Problem.GOOD_IS_NOT_CLEAN, [])


def test_changes_are_not_told_apart_if_no_mixture_of_them_runs_cleanly():
    def ending_of(versions):
        if set(versions.values()) == {1}:
            return "pass"
        return "segfault" if set(versions.values()) == {2} else "refused"

    finding, _ = search(packages(2, 1), packages(2, 2), ending_of)
    assert {change.name for change in (*finding.guilty, *finding.suspects)} == {"p00", "p01"}


@pytest.mark.parametrize(
    ("is_old_failing", "breaking", "expected"),
    [(False, 2, [("p01", "1", "2")]), (True, 2, [("p01", "1", "2")]), (True, None, [])],
)
def test_only_a_test_that_newly_fails_is_searched_for(is_old_failing, breaking, expected):
    def run_tests(versions, cell):
        failing = {"test_old": is_old_failing, "test_new": versions["p01"] == breaking}
        entries, failures = [], []
        for test in cell.case.suite.only or failing:
            entries.append(SuiteEntry(test, "fail" if failing[test] else "pass"))
            if failing[test]:
                failures.append(SuiteFailure(id=test, outcome=Outcome.FAIL, signature=test))
        counts = Counter(entry.outcome for entry in entries)
        tests = SuiteResult(counts=counts, failures=tuple(failures), results=tuple(entries))
        return {"outcome": Outcome.FAIL if failures else Outcome.PASS, "tests": tests}

    suite = replace(CELL, case=replace(CELL.case, suite=Suite(project="/app")))
    finding, _ = search(
        packages(3, 1), packages(3, 2), lambda found: partial(run_tests, found), base=suite
    )
    assert boundaries(finding) == expected


def test_whenever_time_runs_out_only_the_guilty_change_is_blamed(monkeypatch):
    problems = set()
    for deadline in range(1, 60, 3):
        runs = []
        monkeypatch.setattr(time, "monotonic", runs.__len__)
        ending_of = crashing(lambda found, runs=runs: runs.append(found) or found["p02"] == 2)
        finding, _ = search(packages(4, 1), packages(4, 2), ending_of, deadline=deadline)
        assert [change.name for change in finding.guilty] == ([] if finding.problem else ["p02"])
        problems.add(finding.problem)
    assert problems == {Problem.OUT_OF_TIME, None}


@pytest.mark.parametrize(
    ("good", "bad", "kinds"),
    [
        ("x==1.0", "x==1.0.0", []),
        ("x==1.0", "x @ https://example.org/x.whl", ["replacement"]),
        ("x===odd", "x==1.0", ["replacement"]),
    ],
)
def test_only_another_release_is_an_upgrade(good, bad, kinds):
    sides = [
        {"x": Installed(line=line, version=pinned_version(line) or "1.0")} for line in (good, bad)
    ]
    assert [change.kind for change in Differences(*sides).changes] == kinds


def test_releases_with_another_failure_make_no_boundary_of_the_bug():
    def ending_of(versions):
        return "segfault" if versions["x"] >= 8 else "unrelated" if versions["x"] == 5 else "pass"

    finding, _ = search({"x": 1}, {"x": 9}, ending_of, symptom=ANY_CRASH)
    assert boundaries(finding) == [("x", "7", "8")]


@pytest.mark.parametrize(
    ("first_bad", "expected"),
    [(2, [("added", "none", "1"), ("p00", "1", "2")]), (4, [("p00", "3", "4")])],
)
def test_a_companion_package_is_blamed_only_if_it_moves_at_the_boundary(first_bad, expected):
    requires = {("p00", 5): {"added": "==1"}, ("added", 1): {"p00": ">=2"}}
    ending_of = crashing(lambda versions: versions["p00"] >= first_bad)
    finding, _ = search(packages(1, 1), packages(1, 5, added=1), ending_of, requires)
    assert boundaries(finding) == expected


def test_another_crash_that_remains_is_no_second_cause_and_clears_nothing():
    def ending_of(versions):
        if versions["p00"] == 2:
            return "segfault"
        return "segfault elsewhere" if versions["p02"] == 2 else "pass"

    finding, _ = search(packages(3, 1), packages(3, 2), ending_of)
    assert (boundaries(finding), finding.is_rest_cleared) == ([("p00", "1", "2")], False)
    assert sentences(finding)[0] == "The upgrade of p00 from 1 to 2 brings the segfault."


def test_a_good_end_that_crashes_late_in_the_search_withdraws_the_blame():
    good_runs = itertools.count()
    ending_of = crashing(lambda versions: versions["x"] == 2 or next(good_runs) >= 40)
    finding, _ = search({"x": 1}, {"x": 2}, ending_of, rules=Rules())
    assert (finding.problem, finding.guilty) == (Problem.GOOD_HAS_BUG, [])
