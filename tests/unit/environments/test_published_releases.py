"""Which release of a published package is tested, and with which tools and plugins."""

import pytest
from packaging.tags import parse_tag
from packaging.version import Version

from crashmatrix.engine.execute.missing_packages import missing_plugins
from crashmatrix.environments.projects.confined_builds import tool_days
from crashmatrix.environments.projects.published import chosen_sdist
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.versions import Release
from crashmatrix.store.channels.package_index import Distribution

FILES = [
    Distribution(Version("0.9"), parse_tag("py3-none-any"), None, day="2019-01-01"),
    Distribution(Version("1.0"), frozenset(), None, day="2020-01-01"),
    Distribution(Version("1.1"), frozenset(), None, day="2021-01-01"),
    Distribution(Version("1.2"), frozenset(), None, yanked=True, day="2022-01-01"),
    Distribution(Version("2.0rc1"), frozenset(), None, day="2023-01-01"),
]


@pytest.mark.parametrize(
    ("requirement", "day", "version"),
    [
        ("a", None, "1.1"),
        ("a[b]<1.1", None, "1.0"),
        ("a", "2020-06-01", "1.0"),
        ("a==1.2", "2020-06-01", "1.2"),
        ("a>=2.0rc1", None, "2.0rc1"),
    ],
)
def test_a_release_is_chosen_as_by_pip(requirement, day, version):
    assert str(chosen_sdist(FILES, requirement, day).version) == version


@pytest.mark.parametrize(
    ("files", "requirement", "reason"),
    [([], "a", "spelling"), (FILES, "a==3", "no release fits"), (FILES, "a<1", "only wheels")],
)
def test_without_a_source_distribution_the_reason_is_given(files, requirement, reason):
    with pytest.raises(CellStopped, match=reason):
        chosen_sdist(files, requirement, None)


@pytest.mark.parametrize(
    ("python", "is_old", "days"),
    [
        ("3.10", True, ["2022-11-08", None]),
        ("3.12", True, ["2023-12-31", None]),
        ("3.12", False, [None, "2023-12-31"]),
        ("3.99", True, [None]),
    ],
)
def test_build_tools_are_of_the_releases_time_or_as_new_as_the_python(python, is_old, days):
    assert tool_days("2022-11-08", Release.parse(python), is_old=is_old) == days


@pytest.mark.parametrize(
    ("text", "plugins"),
    [
        ("error: unrecognized arguments: --cov=a-b -n auto", ["pytest-cov", "pytest-xdist"]),
        ("Unknown config option: asyncio_mode", ["pytest-asyncio"]),
        ("fixture 'mocker' not found", ["pytest-mock"]),
        ("fixture 'datadir' not found", ["pytest-datadir"]),
        ("fixture 'database' not found", []),
    ],
)
def test_only_a_known_or_named_plugin_is_added(text, plugins):
    assert list(missing_plugins(text, ["pytest-datadir"])) == plugins
