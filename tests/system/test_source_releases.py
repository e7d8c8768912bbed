"""Which releases the provider `source` offers, with python.org played by a server on loopback."""

import pytest
from packaging.version import Version

from crashmatrix.config.settings import Settings
from crashmatrix.environments.providers.source import releases
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Outage, UsageError
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.channels import debian, debian_sources

from support.mirror import Mirror, tarball

FOLDERS = {
    "3.6.15": ["3.6.15"],
    "3.11.0": ["3.11.0b1", "3.11.0"],
    "3.11.1": ["3.11.1rc1", "3.11.1"],
    "3.11.2": ["3.11.2"],
    "3.11.3": ["3.11.3"],
    "3.11.4": ["3.11.4rc1"],
    "3.13.0": ["3.13.0"],
    "3.14.0": ["3.14.0a1"],
}
SOURCES = b"""Package: python3.11
Binary: python3.11
Version: 3.11.2-6+deb12u8
Files:
 00 1 python3.11_3.11.2-6+deb12u8.dsc
 00 2 python3.11_3.11.2.orig.tar.gz
 00 3 python3.11_3.11.2.orig.tar.gz.asc

Package: python3.12
Version: 3.12.0

Package: python3.14
Version: 3.14.0~rc1-1
Files:
 00 2 python3.14_3.14.0~rc1.orig.tar.xz

Package: zlib
Version: 1:1.2.13.dfsg-1
Files:
 00 2 zlib_1.2.13.dfsg.orig.tar.bz2
"""


def index(names):
    return "".join(f'<a href="{name}">{name}</a>\n' for name in names).encode()


@pytest.fixture
def mirror(monkeypatch):
    with Mirror() as started:
        monkeypatch.setenv("CRASHMATRIX_PYTHON_MIRROR", f"{started.address}/ftp/")
        started.answers["/ftp/"] = index(["../", "doc/", *(f"{name}/" for name in FOLDERS)])
        for folder, names in FOLDERS.items():
            started.answers[f"/ftp/{folder}/"] = index(f"Python-{name}.tar.xz" for name in names)
        yield started


@pytest.fixture
def opened(tmp_path):
    """Each call is a new invocation on the same cache."""

    def open_one(**options):
        workspaces.append(
            open_services(Settings(cache_dir=tmp_path, providers=("source",), **options))
        )
        return workspaces[-1]

    workspaces = []
    yield open_one
    for workspace in workspaces:
        workspace.close()


@pytest.fixture
def apt(monkeypatch):
    """Suite to its index, or to None while it cannot be reached."""

    def packages(services, suite):
        if indexes[suite] is None:
            raise Outage(f"cannot reach {suite}")
        return debian_sources.parse(indexes[suite], suite)

    indexes = {"first": b"", "second": SOURCES}
    monkeypatch.setattr(debian_sources, "suites", lambda: tuple(indexes))
    monkeypatch.setattr(debian_sources, "packages", packages)
    return indexes


def resolved(services, python):
    choices = resolver_for(services).resolve(EnvRequest(python=python))
    return [choice.outcome or choice.release for choice in choices]


def test_an_index_of_source_packages():
    assert [(source.name, source.upstream) for source in debian_sources.parse(SOURCES, "x")] == [
        ("python3.11", "3.11.2"),
        ("python3.14", "3.14.0~rc1"),
        ("zlib", "1.2.13.dfsg"),
    ]


@pytest.mark.parametrize(
    ("python", "expected"),
    [
        ("3.11", ["3.11.3"]),
        ("3.11.*", ["3.11.0", "3.11.1", "3.11.2", "3.11.3"]),
        ("3.11.0b1", ["3.11.0b1"]),
        ("3.11.1rc1", ["3.11.1rc1"]),
        ("3.14", ["3.14.0a1"]),
        (">=3.11t", ["3.13.0"]),
    ],
)
def test_a_folder_that_holds_only_prereleases_is_no_release(opened, mirror, apt, python, expected):
    assert resolved(opened(), python) == expected


def test_a_warm_run_makes_no_request(opened, mirror, apt):
    for python in ("3.11", "3.11.1", "3.11.2"):
        first = resolved(opened(), python)
        mirror.requests.clear()
        assert resolved(opened(), python) == first
        assert mirror.requests == []


def test_a_release_that_does_not_exist_names_the_nearest(opened, mirror, apt):
    with pytest.raises(UsageError, match=r"nearest releases are 3\.11\.2, 3\.11\.3"):
        resolved(opened(), "3.11.99")


@pytest.mark.parametrize("answer", [503, 404, b"<html>sign in</html>"])
def test_an_outage_never_changes_the_version(opened, mirror, apt, answer):
    mirror.answers.clear()
    mirror.answers[".*"] = answer
    apt["first"] = None
    assert resolved(opened(), "3.11.2") == ["3.11.2"]
    assert mirror.requests == []
    for python in ("3.11", "3.11.*", "3.11.3"):
        assert resolved(opened(), python) == ["error"]


def test_with_apt_alone_an_outage_of_one_suite_stops_a_series_only(opened, apt, monkeypatch):
    monkeypatch.setenv("CRASHMATRIX_PYTHON_MIRROR", "none")
    assert resolved(opened(), "3.11") == ["3.11.2"]
    apt["first"] = None
    assert resolved(opened(), "3.11") == ["error"]
    assert resolved(opened(), "3.14.0rc1") == ["3.14.0rc1"]


def test_a_broken_download_is_an_outage_and_is_not_kept(opened, mirror, apt, tmp_path):
    whole = tarball({"configure": "here"}, "Python-3.11.0b1", "xz")
    path, release = "/ftp/3.11.0/Python-3.11.0b1.tar.xz", Version("3.11.0b1")
    for answer in (500, whole[:-20], b"<html></html>"):
        mirror.answers[path] = answer
        with pytest.raises(Outage) as raised:
            releases.unpack(opened(), release, tmp_path / "tree")
        assert "127.0.0.1" not in str(raised.value)
    mirror.answers[path] = whole
    for name, services in (("tree", opened()), ("again", opened(offline=True))):
        releases.unpack(services, release, tmp_path / name)
        assert (tmp_path / name / "configure").read_text() == "here"


def test_a_missing_tarball_names_a_release_that_is_there(opened, mirror, apt, tmp_path):
    apt.clear()
    mirror.answers[".*/Python-3.11.1.tar.xz"] = tarball({"configure": ""}, "Python-3.11.1", "xz")
    with pytest.raises(Outage, match=r"3\.11\.3 is listed, but .*; try --python 3\.11\.1$"):
        releases.unpack(opened(), Version("3.11.3"), tmp_path / "tree")


def test_a_mirror_setting_that_is_no_address(opened, apt, monkeypatch):
    monkeypatch.setenv("CRASHMATRIX_PYTHON_MIRROR", "off")
    with pytest.raises(UsageError, match="CRASHMATRIX_PYTHON_MIRROR"):
        resolved(opened(), "3.11")


@pytest.mark.skipif(debian.distribution() is None, reason="needs apt")
def test_apt_tells_a_missing_or_unsigned_suite_from_an_outage(opened, mirror, monkeypatch):
    repository = debian.AptRepository(f"{mirror.address}/debian/", "own", "main")
    monkeypatch.setattr(debian, "repositories", lambda services: [repository])
    mirror.answers["/debian/dists/unsigned/Release"] = b"Suite: unsigned\n"
    mirror.answers["/debian/dists/down/.*"] = 503
    assert debian_sources.packages(opened(), "missing") == []
    assert debian_sources.packages(opened(), "unsigned") == []
    with pytest.raises(Outage):
        debian_sources.packages(opened(), "down")
