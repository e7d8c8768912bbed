"""uv's interpreters, from a mirror on loopback that serves archives made here."""

import hashlib
import json
import subprocess
from urllib.parse import unquote

import pytest
from packaging.version import Version
from uv import find_uv_bin

from crashmatrix.config.settings import Settings
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.providers import provider_named, standalone
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest, Target
from crashmatrix.model.errors import Outage, Unavailable
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch, Build, Libc
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.runtimes.local import open_services

from support.mirror import Mirror, tarball

GLIBC = Target(libc=Libc.GLIBC, arch=Arch.X86_64)


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    with Mirror() as started:
        monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", started.address)
        monkeypatch.delenv("UV_PYTHON_DOWNLOADS_JSON_URL", raising=False)
        yield started


@pytest.fixture
def cold(tmp_path):
    with open_services(Settings(cache_dir=tmp_path / "cache")) as opened:
        yield opened


def archive(series, program="exit 0"):
    """Laid out as uv expects, with a shell script for an interpreter."""
    files = dict.fromkeys(
        (f"bin/python{series}{flags}" for flags in ("", "t", "d")), f"#!/bin/sh\n{program}\n"
    )
    files["bin/python3"] = files[f"bin/python{series}"]
    header = "# system configuration generated and used by the sysconfig module"
    for flags in ("", "t"):
        variables = f"lib/python{series}{flags}/_sysconfigdata__linux_x.py"
        files[variables] = f"{header}\nbuild_time_vars = {{}}\n"
    return tarball(files, "python", "gz")


def publish(services, mirror, release, target, content):
    """The checksum of the unstripped archive, as its batch lists it."""
    name = unquote(standalone._downloads(services, target)[release].url.rpartition("/")[2])
    line = f"{hashlib.sha256(content).hexdigest()}  {name.replace('_stripped', '')}\n"
    mirror.answers[".*/SHA256SUMS"] = line.encode()


def name_own_list(monkeypatch, tmp_path, mirror, variants):
    """Without checksums, which no archive made here could match."""
    common = {"name": "cpython", "arch": {"family": host_arch()}, "os": "linux", "libc": "gnu"}
    common |= {"major": 3, "minor": 11, "patch": 1, "prerelease": ""}
    downloads = {
        str(variant): common
        | {"variant": variant, "url": f"{mirror.address}/20250101/{variant}.tar.gz"}
        for variant in variants
    }
    (tmp_path / "list.json").write_text(json.dumps(downloads))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(tmp_path / "list.json"))
    monkeypatch.delenv("UV_PYTHON_INSTALL_MIRROR")


def test_listing_needs_no_network(tmp_path, mirror):
    with open_services(Settings(cache_dir=tmp_path, offline=True)) as offline:
        musl = provider_named("standalone").releases(
            offline, Target(libc=Libc.MUSL, arch=Arch.AARCH64)
        )
        threaded = Target(libc=Libc.GLIBC, arch=Arch.X86_64, free_threaded=True)
        free = provider_named("standalone").releases(offline, threaded)
    assert Version("3.13.7") in musl
    assert Version("3.11.1") not in musl
    assert Version("3.14.0") in free
    assert min(free) >= Version("3.13.0a1")
    assert mirror.requests == []


@pytest.mark.parametrize("kind", [{"build": Build.ASAN}, {"configure": ("--with-lto",)}])
def test_other_builds_are_refused(cold, kind):
    with pytest.raises(Unavailable, match="only release and debug"):
        provider_named("standalone").releases(
            cold, Target(libc=Libc.GLIBC, arch=Arch.X86_64, **kind)
        )


def test_uv_has_a_debug_build_for_each_release_that_it_lists(cold, tmp_path):
    keys = [
        f"cpython-{release}+debug-linux-x86_64-gnu"
        for release in provider_named("standalone").releases(cold, GLIBC)
    ]
    options = ["--no-bin", "--no-cache", "-i", tmp_path, "--mirror", tmp_path.as_uri()]
    said = subprocess.run(
        [find_uv_bin(), "python", "install", *options, *keys], capture_output=True, text=True
    ).stderr
    assert said.count("Failed to install") == len(keys) > 50


def test_a_cell_runs_on_it_and_nothing_is_written_at_home(
    project, mirror, services, monkeypatch, tmp_path
):
    (choice,) = resolver_for(services).resolve(EnvRequest(python="3.11.1"))
    real = interpreter_for(services, choice).installation.executable
    name_own_list(monkeypatch, tmp_path, mirror, [None])
    mirror.answers[".*"] = archive("3.11", f'exec "{real}" "$@"')
    project.write("crash.py", "import ctypes; ctypes.string_at(0)")
    (home := tmp_path / "home").mkdir()
    env = {"CRASHMATRIX_PROVIDERS": "standalone", "CRASHMATRIX_CACHE_DIR": tmp_path / "c"}
    env |= {"HOME": home, "XDG_BIN_HOME": home, "UV_PYTHON_CACHE_DIR": home}
    for _ in range(2):
        cell = project.cell("crash.py", "--python", "3.11", "--no-backtrace", env=env)
        assert (cell["outcome"], cell["environment"]["provider"]) == ("segfault", "standalone")
    assert mirror.requests == ["/20250101/None.tar.gz"]
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("release", "target", "ending"),
    [
        ("3.12.8", GLIBC, "x86_64-unknown-linux-gnu-install_only.tar.gz"),
        (
            "3.13.7",
            Target(libc=Libc.MUSL, arch=Arch.AARCH64),
            "aarch64-unknown-linux-musl-install_only.tar.gz",
        ),
        (
            "3.14.4",
            Target(libc=Libc.GLIBC, arch=Arch.X86_64, free_threaded=True),
            "x86_64-unknown-linux-gnu-freethreaded-install_only.tar.gz",
        ),
    ],
)
def test_the_unstripped_archive_is_preferred(cold, mirror, release, target, ending):
    content = archive(".".join(release.split(".")[:2]), "echo here")
    publish(cold, mirror, release, target, content)
    mirror.answers[".*"] = content
    installed = provider_named("standalone").install(
        cold, release, target, lambda: host_runtime(cold)
    )
    _, request = mirror.requests
    assert (
        request == f"/{installed.distribution}/cpython-{release}+{installed.distribution}-{ending}"
    )
    assert subprocess.check_output(installed.executable) == b"here\n"


def test_a_prerelease(cold, mirror):
    # uv drops the pre-releases of older series, so none can be named here.
    newest = max(
        release
        for release in provider_named("standalone").releases(cold, GLIBC)
        if release.is_prerelease
    )
    mirror.answers[f".*cpython-{newest}.*"] = content = archive(f"3.{newest.minor}", "echo early")
    publish(cold, mirror, str(newest), GLIBC, content)
    installed = provider_named("standalone").install(
        cold, str(newest), GLIBC, lambda: host_runtime(cold)
    )
    assert subprocess.check_output(installed.executable) == b"early\n"


def test_the_unstripped_archive_is_verified(cold, mirror):
    publish(cold, mirror, "3.12.8", GLIBC, b"the real one")
    mirror.answers[".*"] = archive("3.12")
    with pytest.raises(Outage, match="Hash mismatch"):
        provider_named("standalone").install(cold, "3.12.8", GLIBC, lambda: host_runtime(cold))
    assert mirror.requests[-1].endswith("install_only.tar.gz")


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_mirror_without_it_is_asked_for_the_stripped_one(cold, mirror, has_checksums):
    if has_checksums:
        publish(cold, mirror, "3.12.8", GLIBC, b"")
    mirror.answers[".*_stripped.tar.gz"] = archive("3.12")
    with pytest.raises(Outage, match=r"uv cannot download Python 3\.12\.8.*Hash mismatch"):
        provider_named("standalone").install(cold, "3.12.8", GLIBC, lambda: host_runtime(cold))
    assert mirror.requests[-1].endswith("install_only_stripped.tar.gz")
    assert any(path.endswith("only.tar.gz") for path in mirror.requests) == has_checksums


@pytest.mark.parametrize(
    "setting",
    ["UV_PYTHON_PREFERENCE=only-system", "UV_NO_MANAGED_PYTHON=1", "UV_PYTHON_DOWNLOADS=never"],
)
def test_the_users_taste_in_interpreters_does_not_count(cold, mirror, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    mirror.answers[".*tar.gz"] = content = archive("3.12", "echo here")
    publish(cold, mirror, "3.12.8", GLIBC, content)
    installed = provider_named("standalone").install(
        cold, "3.12.8", GLIBC, lambda: host_runtime(cold)
    )
    assert subprocess.check_output(installed.executable) == b"here\n"


def test_a_debug_build_is_its_own_archive(cold, mirror, monkeypatch, tmp_path):
    name_own_list(monkeypatch, tmp_path, mirror, [None, "debug"])
    mirror.answers[".*/debug.tar.gz"] = archive("3.11", "echo debug")
    target = Target(libc=Libc.GLIBC, arch=host_arch(), build=Build.DEBUG)
    installed = provider_named("standalone").install(
        cold, "3.11.1", target, lambda: host_runtime(cold)
    )
    assert subprocess.check_output(installed.executable) == b"debug\n"


def test_a_debug_build_that_uv_lacks_is_unavailable(cold, mirror, monkeypatch, tmp_path):
    name_own_list(monkeypatch, tmp_path, mirror, [None])
    target = Target(libc=Libc.GLIBC, arch=host_arch(), build=Build.DEBUG)
    with pytest.raises(Unavailable, match="--provider source"):
        provider_named("standalone").install(cold, "3.11.1", target, lambda: host_runtime(cold))


@pytest.mark.parametrize(
    "answer", [404, 503, b"<html>sign in</html>", archive("3.12")[:150]], ids=range(4)
)
def test_a_failed_download_is_an_outage_and_leaves_nothing(cold, mirror, answer):
    mirror.answers[".*"] = answer
    with pytest.raises(Outage, match=r"uv cannot download Python 3\.12\.8") as raised:
        provider_named("standalone").install(cold, "3.12.8", GLIBC, lambda: host_runtime(cold))
    assert "127.0.0.1" not in str(raised.value) + raised.value.log
    assert list((cold.store.root / "interpreters").iterdir()) == []
