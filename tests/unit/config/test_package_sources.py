"""Which indexes are searched, for the settings that pip's and uv's users have."""

import os

import pytest

from crashmatrix.config.package_sources.decide import decide, read_user_configuration
from crashmatrix.config.package_sources.uv_config import project_settings
from crashmatrix.config.requirements_file import read_requirements
from crashmatrix.environments.pinned_lines import (
    given_urls,
    with_hashes,
    with_secrets,
    without_secrets,
)
from crashmatrix.model.errors import UsageError

from support.sources import forget_configuration

PIP, UV = ".config/pip/pip.conf", ".config/uv/uv.toml"
EXTRA_B = {"PIP_EXTRA_INDEX_URL": "http://b"}


@pytest.fixture(autouse=True)
def _nothing_configured(project, monkeypatch):
    forget_configuration(monkeypatch, project.path)
    (project.path / "here").mkdir()
    monkeypatch.chdir(project.path / "here")


@pytest.fixture
def sources(project, monkeypatch):
    def decided(files=None, **variables):
        for name, content in (files or {}).items():
            project.write(name, content)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        listed = [read_requirements(path).sources for path in project.path.glob("r.txt")]
        user, projects = read_user_configuration(), project_settings(project.path / "lib")
        return decide(user, projects, listed, is_pypi=lambda index: index.url == "http://public")

    return decided


def searched(sources):
    hosts = [index.url.removeprefix("http://") for index in sources.indexes if not index.explicit]
    return [*hosts, "PyPI"] if sources.uses_pypi else hosts


def index_url(host, section="global"):
    return f"[{section}]\nindex-url = http://{host}\n"


def uv_index(host, more="", table="index"):
    return f'[[{table}]]\nname = "{host}"\nurl = "http://{host}"\n{more}\n'


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({}, {}, ["PyPI"]),
        ({"etc/pip.conf": index_url("a")}, {}, ["a"]),
        ({"system/pip/pip.conf": index_url("a"), ".pip/pip.conf": index_url("b")}, {}, ["b"]),
        ({".pip/pip.conf": index_url("a"), PIP: index_url("b")}, {}, ["b"]),
        ({"etc/pip.conf": index_url("a", "install"), PIP: index_url("b")}, {}, ["a"]),
        ({PIP: index_url("a", "download")}, {}, ["PyPI"]),
        ({PIP: index_url("a"), "env/pip.conf": index_url("b")}, {"VIRTUAL_ENV": "../env"}, ["b"]),
        ({PIP: index_url("a"), "other": "[global]"}, {"PIP_CONFIG_FILE": "../other"}, ["PyPI"]),
        ({"etc/pip.conf": index_url("a")}, {"PIP_CONFIG_FILE": os.devnull}, ["PyPI"]),
        ({PIP: index_url("a")}, {"PIP_INDEX_URL": "http://b"}, ["b"]),
        ({PIP: index_url("a")}, {"PIP_INDEX_URL": ""}, ["a"]),
        ({PIP: index_url("a")}, {"PIP_NO_INDEX": "yes"}, []),
        ({}, {"PIP_EXTRA_INDEX_URL": "http://a http://b"}, ["a", "b", "PyPI"]),
        ({UV: uv_index("a")}, {"UV_INDEX": "b=http://b"}, ["b", "a", "PyPI"]),
        ({UV: uv_index("a")}, {"UV_INDEX": "a=http://b"}, ["b", "PyPI"]),
        ({UV: uv_index("a", "default = true") + uv_index("b")}, {}, ["b", "a"]),
        ({UV: uv_index("a", "default = true")}, {"UV_DEFAULT_INDEX": "http://b"}, ["b"]),
        ({UV: uv_index("a", "explicit = true")}, {}, ["PyPI"]),
        ({UV: uv_index("a", "explicit = true\ndefault = true")}, {}, []),
        ({UV: 'index-url = "http://a"\n[pip]\nindex-url = "http://b"'}, {}, ["b"]),
        ({UV: 'index_url = "http://a"'}, {}, ["a"]),
        ({UV: uv_index("a"), "system/uv/uv.toml": uv_index("b")}, {}, ["a", "b", "PyPI"]),
        ({UV: uv_index("a")}, {"UV_NO_CONFIG": "1"}, ["PyPI"]),
        ({UV: uv_index("a"), "b": uv_index("b")}, {"UV_CONFIG_FILE": "../b"}, ["b", "PyPI"]),
        ({UV: "no-index = true", PIP: index_url("a")}, {}, []),
        ({UV: uv_index("a"), PIP: index_url("b")}, {}, ["a", "b"]),
        ({UV: uv_index("a")}, {"PIP_NO_INDEX": "1"}, ["a"]),
        ({PIP: index_url("a")}, {"UV_DEFAULT_INDEX": "http://b"}, ["b"]),
        ({UV: uv_index("a"), "here/uv.toml": uv_index("b")}, {}, ["b", "a", "PyPI"]),
        ({"lib/pyproject.toml": uv_index("a", table="tool.uv.index")}, {}, ["a", "PyPI"]),
        ({"r.txt": "-i http://a"}, {"UV_DEFAULT_INDEX": "http://b"}, ["a"]),
        ({"r.txt": "-i http://a"}, {"PIP_EXTRA_INDEX_URL": "http://b"}, ["a"]),
        ({"r.txt": "--extra-index-url http://a", PIP: index_url("b")}, {}, ["a", "b"]),
        ({"r.txt": "--no-index", UV: uv_index("a")}, {}, []),
        ({"r.txt": "-i http://a\n--extra-index-url http://public"}, {}, ["a", "public"]),
        ({UV: uv_index("a"), PIP: index_url("public")}, EXTRA_B, ["a", "b", "public"]),
        ({}, {"UV_DEFAULT_INDEX": "http://public", **EXTRA_B}, ["b", "public"]),
        ({UV: uv_index("public") + uv_index("a", "default = true")}, {}, ["public", "a"]),
        ({PIP: index_url("a")}, {"UV_INDEX_STRATEGY": "first-index", **EXTRA_B}, ["a", "b"]),
    ],
)
def test_the_indexes_and_their_order(sources, files, variables, expected):
    assert searched(sources(files, **variables)) == expected


def test_pips_extra_indexes_are_searched_pips_way_until_uv_has_one(sources, project):
    extras = f"http://a {project.path.as_uri()}"
    assert sources(PIP_EXTRA_INDEX_URL=extras).strategy == "unsafe-best-match"
    mixed = sources(UV_INDEX="http://b")
    assert (mixed.strategy, searched(mixed)) == ("first-index", ["b", "a", "PyPI"])
    assert [index.url for index in mixed.local_indexes] == [project.path.as_uri()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_pip_conf_however_it_was_saved(sources, encoding, ending):
    text = "# café\n[global]\nIndex_URL: http://a/%2B\nextra-index-url =\n  http://b\n\thttp://c\n"
    found = sources({PIP: text.replace("\n", ending).encode(encoding)})
    assert searched(found) == ["b", "c", "a/%2B"]


@pytest.mark.parametrize(
    ("files", "variables", "named"),
    [
        ({PIP: "index-url = http://me:s3cret@a"}, {}, "pip.conf, line 1"),
        ({PIP: "[global]\nhttp//me;s3cret@a"}, {}, "pip.conf, line 2"),
        ({PIP: '[global]\nindex-url = "http://me:s3cret@a"'}, {}, "index-url in"),
        ({PIP: "[global]\ncert = absent.pem"}, {}, "cert in"),
        ({}, {"PIP_INDEX_URL": "s3://me:s3cret@a"}, "PIP_INDEX_URL"),
        ({}, {"PIP_INDEX_URL": "http://me:s3cret/x@a"}, "PIP_INDEX_URL"),
        ({}, {"PIP_NO_INDEX": "perhaps"}, "PIP_NO_INDEX"),
        ({}, {"PIP_KEYRING_PROVIDER": "import", "PATH": ""}, "PIP_KEYRING_PROVIDER"),
        ({}, {"UV_INDEX": "corp"}, "UV_INDEX"),
        ({}, {"UV_INDEX_STRATEGY": "best"}, "UV_INDEX_STRATEGY"),
        ({UV: "index-url = http://me:s3cret@a"}, {}, "uv.toml: not valid TOML"),
        ({UV: 'extra-index-url = "http://me:s3cret@a"'}, {}, "extra-index-url"),
        ({UV: '[[index]]\nname = "a"'}, {}, "`url`"),
        ({UV: uv_index("a", 'proxy-for = "b"')}, {}, "proxy-for"),
        ({UV: "pip = 1"}, {}, "uv.toml"),
        ({"lib/pyproject.toml": "[tool.uv.sources]\na = 1"}, {}, "tool.uv.sources"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_named(sources, files, variables, named):
    with pytest.raises(UsageError, match=named) as refusal:
        sources(files, **variables)
    assert "s3cret" not in str(refusal.value)


def test_the_identity_follows_the_index_and_not_its_password(sources):
    first = sources(PIP_INDEX_URL="http://me:s3cret@a", UV_INDEX="http://c").identity
    assert "s3cret" not in first
    assert first == sources(PIP_INDEX_URL="http://me:other@a").identity
    assert first != sources(PIP_INDEX_URL="http://me:other@b").identity


def test_a_later_rule_about_wheels_overrides_an_earlier_one(sources):
    found = sources({PIP: "[global]\nno-binary = :all:", "r.txt": "--only-binary Some_Name"})
    assert (found.forbids_wheel("six"), found.forbids_wheel("some-name")) == (True, False)
    assert not sources({"r.txt": "--no-binary :none:"}).forbids_wheel("six")


def test_a_member_takes_the_sources_of_its_workspace_where_their_markers_hold(sources):
    root = """
        [tool.uv.workspace]
        members = ["lib"]
        [tool.uv.sources]
        a = { index = "corp" }
        b = { index = "corp" }
        c = { index = "absent" }
        d = [{ url = "http://old", marker = "python_version < '3.9'" }, { url = "http://new" }]
        """
    member = """
        [project]
        dependencies = ["b", "e; sys_platform == 'win32'"]
        [tool.uv.sources]
        B = { git = "http://b", tag = "v1", subdirectory = "py" }
        e = { path = "../e" }
        """
    files = {"pyproject.toml": root, "lib/pyproject.toml": member, UV: uv_index("corp")}
    chosen = sources(files).assignments_for({"python_version": "3.8"})
    assert {name: entry.index or entry.url for name, entry in chosen.items()} == {
        "a": "corp",
        "b": "git+http://b@v1#subdirectory=py",
        "c": None,
        "d": "http://old",
    }
    assert "no index is called absent" in chosen["c"].problem
    assert sources(UV_NO_SOURCES="1").assignments == ()


@pytest.mark.parametrize(
    ("given", "resolved"),
    [
        ("http://me:s3cret@a/x.whl?key=s3cret", "http://me:s3cret@a/x.whl?key=s3cret"),
        ("git+http://me:s3cret@a/x@main", "git+http://me:s3cret@a/x@0123abc"),
        ("git+https://me:s3cret@a/x.git", "git+https://me:s3cret@a/x.git@0123abc"),
        ("git+ssh://git@a/x", "git+ssh://git@a/x@0123abc"),
    ],
)
def test_a_resolved_url_is_cached_without_its_secrets_and_gets_them_back(given, resolved):
    cached = without_secrets(f"x @ {resolved}", {"x": given})
    assert "s3cret" not in cached
    assert with_secrets(cached, {"x": given}) == f"x @ {resolved}"


def test_a_url_is_not_replaced_by_another_of_the_same_package():
    lines = [f"x @ http://a/{minor}.whl ; python_version == '3.{minor}'" for minor in (8, 9)]
    urls = given_urls(lines, {"python_version": "3.8"})
    assert urls == {"x": "http://a/8.whl"}
    assert with_secrets("x @ http://b/override.whl", urls) == "x @ http://b/override.whl"


def test_a_hash_is_for_its_own_release():
    hashes = [("Six==1.0", "sha256:aa"), ("six==2.0", "sha256:bb")]
    assert with_hashes("six==1.0", hashes) == "six==1.0 --hash=sha256:aa"
    assert with_hashes("six==3.0", hashes) == "six==3.0"
