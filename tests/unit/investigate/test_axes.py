"""Which releases of a package or of Python are tried, and how."""

import pytest
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.tags import parse_tag
from packaging.version import Version

from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.environments.package_releases import PackageReleases
from crashmatrix.investigate.axes.packages import bisect_package, package_axis, parse_package
from crashmatrix.investigate.axes.published import ReleaseIndex
from crashmatrix.investigate.axes.releases import releases_of, resolved
from crashmatrix.investigate.bisect.ends import with_open_end
from crashmatrix.investigate.bisect.findings import EndKind
from crashmatrix.investigate.bisect.run import bisect_axis
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.investigate.pythons import Pythons
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import CellStopped, HarnessError, UsageError
from crashmatrix.model.requirements import pinned_version
from crashmatrix.model.vocabulary import Build
from crashmatrix.store.channels.package_index import Distribution

from support.simulated import CELL, sampler_with
from support.world import World

WANTED = Requirement("sample")


def releases(count=5, without_wheels=(), **fields):
    """Return the releases 1, 2 and so on."""
    unbuilt = frozenset(Version(str(number)) for number in without_wheels)
    return PackageReleases(
        source="the index",
        spelled="sample",
        versions={Version(str(number)): str(number) for number in range(1, count + 1)},
        unfit=dict.fromkeys(unbuilt, "has no wheel"),
        without_wheels=unbuilt,
        **fields,
    )


def bisect(published, crashing):
    def ending_of(cell):
        return "segfault" if int(pinned_version(cell.packages()[0][0])) in crashing else "pass"

    sampler, sought = sampler_with(ending_of), Sought(symptoms=(ANY_CRASH,))
    return bisect_package(
        CELL, WANTED, published, lambda axis: bisect_axis(sampler, axis, sought, Rules(min_rate=1))
    )


def test_releases_without_a_wheel_are_built_to_narrow_a_boundary():
    found = bisect(releases(6, without_wheels=[1, 3, 4]), crashing=[4, 5, 6])
    assert [(boundary.before, boundary.after) for boundary in found.boundaries] == [("3", "4")]
    assert "1" not in found.run


def test_builds_beyond_a_range_stop_after_a_few_and_leave_it_open():
    found = bisect(releases(9, without_wheels=range(1, 9)), crashing=range(1, 10))
    (span,) = found.spans
    assert (span.first, span.older_end.kind, found.boundaries) == ("6", EndKind.NO_WHEEL, ())


def test_a_boundary_in_doubt_leaves_only_its_own_end_open():
    found = bisect(releases(), crashing=[2, 3])
    start, fix = found.boundaries
    doubted = with_open_end(found, fix, EndKind.UNAVAILABLE)
    (span,) = (span for span in doubted.spans if span.older_end)
    assert (span.older_end.kind, span.newer_end.kind) == (EndKind.BOUNDARY, EndKind.UNAVAILABLE)
    assert (doubted.boundaries, doubted.undecided[0].is_fix) == ((start,), False)
    assert with_open_end(doubted, fix, EndKind.UNAVAILABLE) == doubted


@pytest.mark.parametrize(("wheels_only", "confined"), [(True, [True]), (False, [True, False])])
def test_a_strangers_release_is_only_built_confined(wheels_only, confined):
    cell = CELL.with_options(wheels_only=wheels_only)
    point = package_axis(cell, WANTED, releases(without_wheels=[1]), building=["1"]).points[0]
    assert [cell.options.builds_sdists for cell in (point.cell, *point.fallbacks)] == confined


def test_a_project_is_built_with_the_release_that_is_tried():
    cell = CELL.with_options(build_requirements=("sample<9", "other"))
    point = package_axis(cell, WANTED, releases(builds_a_project=True)).points[0]
    assert point.cell.options.build_requirements == ("other", "sample==1")


@pytest.mark.parametrize(
    ("wanted", "published", "said"),
    [
        ("sample!", releases(), "is not a name"),
        ("sample @ https://example.org/s.whl", releases(), "is not a name"),
        ("sample", releases(0), "has no release of sample"),
        ("sample>4", releases(), "names only 5"),
        ("sample", releases(2, without_wheels=[1, 2]), "no release of sample fits Python 3.12.0"),
    ],
)
def test_a_package_with_nothing_to_bisect_is_refused(wanted, published, said):
    with pytest.raises(UsageError, match=said):
        package_axis(CELL, parse_package(wanted), published)


def two_providers():
    providers = {
        "conda-forge": lambda target: ["3.12.0", "3.12.1", "3.13.0"],
        "apt": lambda target: ["3.11.2", "3.12.1"],
    }
    return World("", None, providers=providers).lab().resolver


@pytest.mark.parametrize(
    ("pythons", "said"),
    [
        (["3.12", "3.13t"], "free-threaded builds and the others separately"),
        (["3.11", "3.13"], "come from apt and conda-forge"),
        (["./python"], "is one interpreter"),
        (["latest"], "is one release"),
    ],
)
def test_pythons_that_are_no_row_of_releases_are_refused(pythons, said):
    with pytest.raises(UsageError, match=said):
        releases_of(two_providers(), [EnvRequest(python=python) for python in pythons])


def test_by_default_every_release_since_the_oldest_usual_series_is_bisected():
    resolver = World("3.8.0 3.9.0 3.12.1", None).lab().resolver
    found = releases_of(resolver, [EnvRequest()])
    assert [choice.release for choice in found] == ["3.9.0", "3.12.1"]


def test_an_outage_stops_the_bisection():
    def unreachable(target):
        raise HarnessError("the mirror is down")

    resolver = World("", None, providers={"conda-forge": unreachable}).lab().resolver
    with pytest.raises(CellStopped, match="the mirror is down"):
        resolved(resolver, EnvRequest(python="3.12"))


def test_the_systems_python_stands_in_only_for_its_own_series():
    resolver = two_providers()
    choices = resolver.resolve(EnvRequest(python=">=3.12", provider="conda-forge"))
    pythons = Pythons(resolver, choices)
    (system,) = pythons.of_the_system(choices[0])
    assert (system.provider, system.release) == ("apt", "3.12.1")
    assert pythons.of_the_system(choices[-1]) == []


def test_a_python_that_was_compiled_is_not_compared_with_prebuilt_ones():
    request = EnvRequest(python="3.12.0", build=Build.DEBUG)
    built = replace(CELL.choice, request=request, provider="source")
    assert Pythons(two_providers(), [CELL.choice]).like(replace(CELL, choice=built)) == [built]


def index_of(*files):
    lab = replace(World("3.11.0 3.12.0", None).lab(), distributions=lambda name: list(files))
    return ReleaseIndex(lab, lab.resolver.resolve(EnvRequest(python=">=3.11")), {"sample"})


def wheel(version, tag="py3-none-any", **fields):
    return Distribution(Version(version), parse_tag(tag), None, **fields)


def for_linux(abi, glibc=17):
    return f"{abi}-{abi}-manylinux_2_{glibc}_x86_64.manylinux_2_{glibc}_aarch64"


def test_a_pre_release_or_a_yanked_newest_one_is_tried_only_if_it_is_named():
    index = index_of(wheel("1.0"), wheel("2.0rc1"), wheel("2.0", yanked=True))

    def versions(around):
        return [str(release.version) for release in index.releases("sample", around)]

    assert versions(None) == ["1.0"]
    assert versions("2.0rc1") == ["1.0", "2.0rc1"]
    assert versions("2.0") == ["1.0", "2.0"]


def test_a_wheel_that_needs_a_newer_glibc_is_not_usable():
    index = index_of(wheel("1.0", for_linux("cp312", 34)), wheel("2.0", for_linux("cp312", 39)))
    assert [str(release.version) for release in index.usable("sample")] == ["1.0"]


def test_a_pure_wheel_beside_compiled_ones_is_not_of_a_pythons_time():
    lab = World("3.11.0 3.12.0", None).lab()
    files = [wheel("1.0", for_linux("cp311")), wheel("1.0")]
    pythons = lab.resolver.resolve(EnvRequest(python=">=3.11"))
    index = ReleaseIndex(replace(lab, distributions=lambda name: files), pythons)
    assert index.python_for(index.releases("sample")).release == "3.11.0"


def test_an_untried_release_between_two_that_cannot_run_is_in_no_range():
    axis, sought = package_axis(CELL, WANTED, releases(12)), Sought(symptoms=(ANY_CRASH,))
    endings = {"sample==2": "error", "sample==4": "error", "sample==12": "segfault"}
    sampler = sampler_with(lambda cell: endings.get(cell.packages()[0][0], "pass"))
    for point in (axis.points[1], axis.points[3]):
        sampler.measure(point.cell)
    found = bisect_axis(sampler, axis, sought, Rules(min_rate=1))
    assert [(span.first, span.last) for span in found.spans] == [
        ("1", "1"),
        ("5", "11"),
        ("12", "12"),
    ]
