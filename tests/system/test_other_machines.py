"""What other distributions and systems do differently, as far as it can be staged here."""

import hashlib
import os
import subprocess
import sys
import uuid

import pytest
from docker.types import Mount

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import Unavailable
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.channels import debian

from support import ROOT
from support.mirror import Mirror
from support.project import Project

needs_apt = pytest.mark.skipif(debian.distribution() is None, reason="needs apt")
needs_x86_64 = pytest.mark.skipif(host_arch() is Arch.AARCH64, reason="arm64 is native here")


def as_on(project, platform):
    """With the libraries loaded first, since they would believe it too."""
    lacking = ["resource", "inotify_simple"] if platform == "win32" else []
    other = Project(project.path)
    start = (
        f"import sys; from crashmatrix.cli import main; sys.platform = {platform!r}; "
        f"sys.modules.update(dict.fromkeys({lacking})); main()"
    )
    other.command = (sys.executable, "-c", start)
    return other


@pytest.mark.parametrize("command", ["run a.py", "doctor", "triage a.py", "cache info"])
@pytest.mark.parametrize(("platform", "name"), [("darwin", "macOS"), ("win32", "Windows")])
def test_another_system_is_pointed_to_the_recipe(project, platform, name, command):
    said = as_on(project, platform).crashmatrix(*command.split(), status=3).stderr
    assert said.startswith(f"crashmatrix: this needs Linux, and does not run on {name}.")
    assert "containers/crashmatrix" in said


def test_reports_can_still_be_read_there(project):
    baseline = ROOT / "results/baseline.jsonl"
    assert as_on(project, "darwin").crashmatrix("report", baseline, "--format", "markdown").stdout


@pytest.fixture
def base_with_python(engine, services, tmp_path):
    """In place of Debian's image, with this machine's certificates and index."""
    root, name = tmp_path / "root", f"crashmatrix-test-{uuid.uuid4().hex}"
    packages = ["python3-venv", "libdw1", "dash", "coreutils", "libc-bin"]
    debian.unpack(services, host_arch(), packages, root, with_dependencies=True)
    certificates = "/etc/ssl/certs/ca-certificates.crt"
    with open(os.environ.get("SSL_CERT_FILE", certificates)) as trusted:
        Project(root).write(certificates[1:], trusted.read())
    (root / "tmp").mkdir(exist_ok=True)
    subprocess.run(["tar", "-cf", tmp_path / "root.tar", "-C", root, "."], check=True)
    passed_on = ("PIP_INDEX_URL", "CRASHMATRIX_CONDA_CHANNEL", "HTTPS_PROXY", "https_proxy")
    env = {name: os.environ[name] for name in passed_on if name in os.environ}
    env |= {"PIP_CERT": certificates, "PATH": "/usr/sbin:/usr/bin"}
    env["PIP_COMPILE"] = "0"  # most of what pip installs is never imported here
    changes = [f"ENV {key}={value}" for key, value in env.items()]
    engine.import_image(str(tmp_path / "root.tar"), name, "latest", changes=changes)
    yield name
    engine.remove_image(name, force=True)


@needs_apt
def test_crashmatrix_itself_runs_in_a_container(project, engine, base_with_python):
    def in_a_container(*arguments):
        mounts = [Mount("/cache", name), Mount("/work", str(project.path / "work"), "bind")]
        config = engine.create_host_config(mounts=mounts, network_mode="host", shm_size="4g")
        container = engine.create_container(name, arguments, host_config=config)
        try:
            engine.start(container)
            return engine.wait(container, timeout=600)["StatusCode"], engine.logs(
                container
            ).decode()
        finally:
            engine.remove_container(container, force=True)

    project.write("work/a.py", "import ctypes; ctypes.string_at(0)")
    name = f"{base_with_python}-built"
    built = engine.build(
        str(ROOT),
        dockerfile="containers/crashmatrix/Containerfile",
        tag=name,
        buildargs={"BASE": base_with_python},
        network_mode="host",
        forcerm=True,
        decode=True,
    )
    assert not [event for event in list(built) if "error" in event]
    try:
        run = ("run", "a.py", "--python", "3.12", "--provider", "conda-forge", "--results", "/tmp")
        for options in ((), ("--offline",)):
            status, said = in_a_container(*run, *options, "--json")
            assert (status, '"segfault: string_at' in said) == (1, True), said
    finally:
        engine.remove_image(name, force=True)
        engine.remove_volume(name)


def deb(folder, name, files):
    """A text that starts with `->` makes a link."""
    tree = Project(folder / name)
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    tree.write("DEBIAN/control", control)
    for path, text in files.items():
        if text.startswith("->"):
            (tree.path / path).symlink_to(text[2:])
        else:
            tree.write(path, text)
    subprocess.run(["dpkg-deb", "-b", tree.path], check=True, capture_output=True)
    return folder / f"{name}.deb"


@needs_apt
def test_a_package_that_ships_lib_does_not_replace_the_link(services, tmp_path):
    packages = [
        deb(tmp_path, "base", {"usr/lib/one": "", "lib": "->usr/lib"}),
        deb(tmp_path, "old", {"lib/two": ""}),
    ]
    debian.extract(services, packages, tmp_path / "root")
    assert (tmp_path / "root/lib").is_symlink()
    assert sorted(os.listdir(tmp_path / "root/usr/lib")) == ["one", "two"]


@needs_apt
@needs_x86_64
@pytest.mark.parametrize("ports_have_it", [True, False])
def test_ubuntu_keeps_arm64_on_another_mirror(tmp_path, monkeypatch, ports_have_it):
    index = b"Package: libc6\nVersion: 1\nArchitecture: arm64\nFilename: pool/libc6.deb\nSize: 1\n"
    release = (
        "Suite: noble\nArchitectures: amd64 arm64\nComponents: main\n"
        "Date: Thu, 25 Apr 2024 15:10:33 UTC\n"
        f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} main/binary-arm64/Packages\n"
    )
    with Mirror() as mirror, open_services(Settings(cache_dir=tmp_path)) as services:
        mirror.answers["/.*/dists/noble/Release"] = release.encode()
        if ports_have_it:
            mirror.answers["/ports/dists/noble/main/binary-arm64/Packages"] = index
        own = debian.AptRepository(f"[trusted=yes] {mirror.address}/ubuntu", "noble", "main")
        monkeypatch.setattr(debian, "distribution", lambda: ("ubuntu", "noble"))
        monkeypatch.setattr(debian, "repositories", lambda services: [own])
        monkeypatch.setattr(debian, "UBUNTU_PORTS", f"[trusted=yes] {mirror.address}/ports")
        if ports_have_it:
            found = debian.packages_for(services, Arch.AARCH64).run("apt-cache", "show", "libc6")
            assert "Architecture: arm64" in found
        else:
            # Not an outage, which would keep other providers from being asked.
            with pytest.raises(Unavailable, match="no arm64 packages"):
                debian.packages_for(services, Arch.AARCH64)


@needs_x86_64
def test_emulated_programs_have_one_glibc_on_every_host(project):
    project.write("a.py", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
    assert project.cell("a.py", "--python", "3.12", "--arch", "arm64")["stdout"] == "glibc 2.34\n"


def test_an_interpreter_that_needs_the_old_libcrypt(project):
    complaint = "error while loading shared libraries: libcrypt.so.1: cannot open shared object"
    project.write("python", f"#!/bin/sh\necho '{complaint}' >&2; exit 127\n").chmod(0o755)
    project.write("a.py", "")
    cell = project.cell("a.py", "--python", "./python")
    assert (cell["outcome"], "libxcrypt-compat" in cell["message"]) == ("unavailable", True)


def test_a_machine_without_certificates(project):
    project.write("a.py", "")
    (none := project.path / "none").mkdir()
    env = {"SSL_CERT_FILE": project.write("empty", ""), "SSL_CERT_DIR": none}
    env |= {"CRASHMATRIX_CACHE_DIR": project.path / "cache", "CRASHMATRIX_PROVIDERS": "conda-forge"}
    assert "install ca-certificates" in project.cell("a.py", "--python", "3.12", env=env)["message"]
