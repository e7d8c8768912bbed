"""What `--good` and `--bad` name, and what is installed for each, from an invented index."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from packaging.tags import parse_tag
from packaging.version import Version

from crashmatrix.engine.evidence import ANY_FAILURE, Sought
from crashmatrix.investigate.upgrades import ends, envs
from crashmatrix.investigate.upgrades.envs import Env, env_of_packages, read_env
from crashmatrix.investigate.upgrades.interpreter import best_python
from crashmatrix.investigate.upgrades.search import bisect_environments
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import Unavailable, Unsupported, UsageError
from crashmatrix.model.requirements import (
    RequirementsFile,
    local_projects,
    name_of,
    pinned_version,
    url_of,
)
from crashmatrix.model.user_environment import Package
from crashmatrix.store.channels.package_index import Distribution
from crashmatrix.store.channels.uv import WillNotBuild

from support.installed import install_wheel, write_files
from support.simulated import CELL
from support.world import World

REQUIRES = {"sample 1.0": "helper<2.1", "sample 1.1": "helper", "sample 1.2": "helper"}
# As old wheels have them. None of these limits anything.
ODD_REQUIREMENTS = ("not a requirement!", "unused; extra == 'tests'")
FIRST_DAYS = {"sample": "2020-01-01", "helper": "2010-01-01"}


def env(*lines, **fields):
    return Env(name="env", packages=RequirementsFile(Path(), lines), **fields)


@pytest.fixture
def world(monkeypatch, tmp_path):
    """A world in which the installer writes only metadata. Sample 1.2 crashes."""
    world = World(
        "3.12.0",
        lambda place: "segfault" if place.package == "1.2" else "pass",
        packages=("1.0", "1.1", "1.2"),
        helpers=("2.0", "2.1"),
        requires=REQUIRES,
    )
    sites = (tmp_path / f"site{number}" for number in itertools.count())

    def wheels_of(services, interpreter, cell):
        projects = local_projects(cell.packages()[0])
        return {project: SimpleNamespace(name=project.path.name) for project in projects}

    def packages_of(services, interpreter, cell):
        lines, site = cell.packages()[0], next(sites)
        if "unbuildable==1" in lines:
            raise WillNotBuild("unbuildable does not build")
        if cell.options.no_deps:
            versions = {name_of(line): pinned_version(line) for line in lines}
        else:
            versions = world.contents(cell).versions
        pins = [f"{name}=={version} --hash=sha256:0" for name, version in versions.items()]
        for line in filter(url_of, lines):
            versions[name_of(line)] = "1"
            pins.append(line.replace("me:hunter2@", ""))
        versions |= {project.path.name: "1" for project in local_projects(lines)}
        for name, version in versions.items():
            requires = filter(None, [REQUIRES.get(f"{name} {version}"), *ODD_REQUIREMENTS])
            install_wheel(site, name, version, {}, requires)
        missed_day = "the index gives no days" if cell.options.as_of == "1999-01-01" else ""
        return SimpleNamespace(pins=pins, site=site if versions else None, missed_day=missed_day)

    def distributions_of(services, sources, name):
        return [SimpleNamespace(day=FIRST_DAYS[name])]

    monkeypatch.setattr(ends, "interpreter_for", lambda *_: SimpleNamespace(markers={}))
    monkeypatch.setattr(ends, "sources_of", lambda *_: None)
    for fake in (wheels_of, packages_of, distributions_of):
        monkeypatch.setattr(ends, fake.__name__, fake)
    return world


def installed(environment, *own, other=None, cell=CELL):
    end = ends.installed_end(None, cell.with_options(requirements=own), environment, other)
    return sorted(package.line for package in end.packages.values()), end.no_deps


@pytest.mark.parametrize(
    ("environment", "own", "lines", "no_deps"),
    [
        (env("sample==1.0"), [], ["helper==2.0", "sample==1.0"], False),
        (env("sample==1.0"), ["sample[fast]>1.1"], ["helper==2.0", "sample==1.0"], False),
        (env("sample==1.0", is_complete=True), [], ["sample==1.0"], True),
        # pip has let an upgrade break another package's limit.
        (env("sample==1.0", "helper==2.1"), [], ["helper==2.1", "sample==1.0"], True),
        (env("helper==2.1"), ["sample==1.0"], ["helper==2.1", "sample==1.0"], True),
    ],
)
def test_an_end_has_its_pins_even_if_they_conflict(world, environment, own, lines, no_deps):
    assert installed(environment, *own) == (lines, no_deps)


@pytest.mark.parametrize(
    ("environment", "said"),
    [
        (env("sample<1.1", "helper==2.1"), "no solution"),
        (env("unbuildable==1"), "does not build"),
        (env(day="1999-01-01"), "gives no days"),
    ],
)
def test_an_end_that_cannot_be_had_as_it_was_is_not_made_up(world, environment, said):
    with pytest.raises(Unsupported, match=said):
        installed(environment)


def test_a_url_keeps_its_login_and_only_the_environments_projects_are_listed(world):
    url = "private @ https://me:hunter2@example.org/private.whl"
    lines, _ = installed(env(url, "/src/theirs", "ours==1"), "/src/ours")
    assert lines == ["/src/theirs", url]


def test_a_conda_package_is_known_by_its_pin(world):
    cell = replace(CELL, repro=replace(CELL.repro, conda=("hdf5", "zlib")))
    assert installed(env("hdf5==1.14"), cell=cell)[0] == ["hdf5==1.14"]


@pytest.mark.parametrize(
    ("day", "lines"), [("2021-01-01", ["helper==2.1", "sample==1.2"]), ("2015-01-01", [])]
)
def test_a_day_stands_for_the_other_ends_packages_that_existed_then(world, day, lines):
    other = ends.installed_end(None, CELL, env("sample==1.0", "/src/theirs"))
    assert installed(env(day=day), other=other)[0] == ["/src/theirs", *lines]


def test_a_project_that_only_one_environment_names_is_in_both(tmp_path):
    write_files(tmp_path, {"old/setup.py": "", "new/setup.py": ""})
    old, new = str(tmp_path / "old"), str(tmp_path / "new")
    assert ends.base_cell(CELL, [env(old), env()]).options.requirements == (old,)
    assert ends.base_cell(CELL, [env(old), env(new)]).options.requirements == ()


@pytest.mark.parametrize(
    ("good", "bad", "problem", "first_bad"),
    [
        (env("sample==1.1"), env("sample==1.2"), None, ["1.2"]),
        (env("sample==1.1"), env(day="2025-01-01"), None, ["1.2"]),
        (env("sample==1.2"), env("sample==1.2"), "no-difference", []),
        (env("unbuildable==1"), env("sample==1.2"), "good-does-not-install", []),
        (env("sample==1.1"), env("sample>9"), "bad-does-not-install", []),
    ],
)
def test_two_environments_are_installed_and_then_searched(world, good, bad, problem, first_bad):
    sought = Sought(symptoms=(ANY_FAILURE,))
    finding = bisect_environments(None, world.lab(), CELL, good, bad, sought)
    assert finding.problem == problem
    assert [boundary.after for boundary in finding.boundaries] == first_bad


def test_an_env_is_a_day_some_pins_or_a_file(tmp_path):
    assert read_env(None, "2025-03-01").day == "2025-03-01"
    assert read_env(None, "a[x,y]==1, b==2").packages.requirements == ("a[x,y]==1", "b==2")
    write_files(tmp_path, {"pins.txt": "a==1\nb==2\n"})
    assert read_env(None, str(tmp_path / "pins.txt")).without({"a"}).requirements_on({}) == ["b==2"]


@pytest.mark.parametrize(
    ("text", "said"),
    [("2025-13-01", "is no day"), ("a>=1", "does not exist"), (".", "no virtual environment")],
)
def test_anything_else_is_no_env(text, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=said):
        read_env(None, text)


def test_markers_choose_the_requirements_of_an_interpreter():
    lines = env("a==1; python_version < '3.11'", "a==2; python_version >= '3.11'", "/src/own")
    assert lines.requirements_on({"python_version": "3.12"}) == ["a==2", "/src/own"]
    with pytest.raises(UsageError, match="the marker of a cannot be evaluated"):
        env("a==1; os_name ~= 'posix'").requirements_on({})


def test_a_venvs_own_packages_come_from_where_they_did_and_never_from_an_index(
    tmp_path, monkeypatch
):
    write_files(tmp_path, {"pyvenv.cfg": "", "src/setup.py": ""})
    revision = {"vcs": "git", "commit_id": "abc"}
    origins = {
        "own": {"url": (tmp_path / "src").as_uri()},
        "gone": {"url": (tmp_path / "gone").as_uri()},
        "fork": {"url": "https://example.org/fork", "vcs_info": revision, "subdirectory": "py"},
    }
    packages = [Package(name="plain", version="1"), Package(name="pkg-resources", version="0.0.0")]
    for name, origin in origins.items():
        install_wheel(tmp_path / "lib/python3.12/site-packages", name, "1", {}, direct_url=origin)
        packages.append(Package(name=name, version="1", is_local=True))
    monkeypatch.setattr(envs, "installed_in", lambda *_: packages)
    monkeypatch.setattr(envs, "python_version_in", lambda *_: "3.12.1")
    found = read_env(None, str(tmp_path))
    assert found.packages.requirements == (
        "plain==1",
        str(tmp_path / "src"),
        "fork @ git+https://example.org/fork@abc#subdirectory=py",
    )
    assert (found.left_out, found.is_complete, found.python) == (("gone",), True, "3.12.1")


def test_condas_packages_cannot_be_mixed():
    with pytest.raises(UsageError, match="packages from conda"):
        env_of_packages("env", [Package(name="numpy", version="2", installer="conda")])


@pytest.mark.parametrize(
    ("good", "best"),
    [
        (env("sample==1.1", "unpinned", "unlisted==1"), "3.12.0"),
        (env("sample==1.0"), "3.11.0"),
        (env(day="2022-06-01"), "3.10.0"),
    ],
)
def test_the_python_is_the_newest_that_has_the_wheels_and_is_of_their_time(good, best):
    def distributions(name):
        if name == "unlisted":
            raise Unavailable("the index is down")
        files = []
        for version, minors in {"1.0": (10, 11), "1.1": (10, 11, 12)}.items():
            for minor in minors:
                platforms = "manylinux2014_x86_64.manylinux2014_aarch64"
                tags = parse_tag(f"cp3{minor}-cp3{minor}-{platforms}")
                files.append(Distribution(Version(version), tags, None))
        return files

    lab = replace(World("3.10.0 3.11.0 3.12.0", None).lab(), distributions=distributions)
    pythons = lab.resolver.resolve(EnvRequest(python=">=3.10"))
    assert best_python(lab, pythons, [good, env("sample==1.1")]).release == best
