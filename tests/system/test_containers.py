"""What is particular to containers. Their outcomes are in test_outcomes.py."""

import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import docker
import pytest
import requests

from crashmatrix.config.settings import Settings
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch
from crashmatrix.runtimes.container import daemon
from crashmatrix.runtimes.container.daemon import OWNER_LABEL
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.channels import debian
from crashmatrix.store.files import digest

from support import SLOWDOWN
from support.project import Project, processes_holding, wait_until

pytestmark = pytest.mark.usefixtures("engine")
INSIDE = ("--python", "3.12", "--container")
# Each kind of manifest, and the kind of list that holds it.
MANIFESTS = {
    f"application/vnd.{one}+json": f"application/vnd.{many}+json"
    for one, many in (
        ("docker.distribution.manifest.v2", "docker.distribution.manifest.list.v2"),
        ("oci.image.manifest.v1", "oci.image.index.v1"),
    )
}


def containers_of(engine, run):
    everyone = engine.containers(all=True, filters={"label": OWNER_LABEL})
    return [
        container["Id"]
        for container in everyone
        if container["Labels"][OWNER_LABEL].endswith(f"/{run.pid}")
    ]


def sleeper(project, name="a.py"):
    mark = uuid.uuid4().hex
    project.write(name, f"import time; held = open({mark!r}, 'w'); time.sleep(600)")
    return mark


def test_a_cell_sees_no_network_and_none_of_the_host(project):
    secret = project.write("secret.txt", "")
    project.write(
        "a.py",
        f"""
        import os, socket, sys
        print([name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "lo"))])
        print(os.path.exists({str(secret)!r}), *(os.access(p, os.W_OK) for p in (sys.prefix, "/")))
        """,
    )
    assert project.cell("a.py", *INSIDE)["stdout"] == "['lo']\nFalse False False\n"


def test_the_supervisor_gives_up_privileges_and_selinux_is_kept_out(project, engine):
    mark = sleeper(project)
    with project.start("run", "a.py", *INSIDE, "--timeout", "600") as run:
        (program,) = wait_until(lambda: processes_holding(mark), "the cell runs")
        status = Path(f"/proc/{program}/status").read_text()
        config = engine.inspect_container(containers_of(engine, run)[0])["HostConfig"]
        run.terminate()
        run.communicate()
    assert "NoNewPrivs:\t1" in status
    assert config["SecurityOpt"] == ["label=disable"]


def test_the_engine_of_dockers_current_context_is_used(project, engine, monkeypatch):
    address = f"unix://{engine._custom_adapter.socket_path}"
    context = {"Name": "desktop", "Metadata": {}, "Endpoints": {"docker": {"Host": address}}}
    folder = hashlib.sha256(b"desktop").hexdigest()
    project.write(f"docker/contexts/meta/{folder}/meta.json", json.dumps(context))
    project.write("docker/config.json", '{"currentContext": "desktop"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(project.path / "docker"))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    assert daemon._addresses()[0] == address


def test_one_container_serves_an_environment(project):
    for number in range(4):
        project.write(f"repros/r{number}.py", "import os; print(os.uname().nodename)")
    names = {cell["stdout"] for cell in project.cells(*INSIDE, "-j4", status=0)}
    assert len(names) == 1
    assert names != {os.uname().nodename + "\n"}


def test_hogs_are_capped_and_later_cells_are_unaffected(project):
    project.write("repros/a_memory.py", "held = [b'x' * (1 << 20) for _ in range(4096)]")
    project.write("repros/b_kills_itself.py", "import os; os.kill(os.getpid(), 9)")
    project.write(
        "repros/c_forks.py",
        """
        import os, time
        for _ in range(9):
            os.fork()
        time.sleep(600)
        """,
    )
    project.write(
        "repros/d_later.py", "import os; print(sum(map(str.isdigit, os.listdir('/proc'))))"
    )
    cells = project.cells(
        *INSIDE,
        "-j1",
        "--no-backtrace",
        "--timeout",
        30 * SLOWDOWN,
        "--process-limit",
        100,
        "-k",
        "_",
        env={"CRASHMATRIX_CONTAINER_MEMORY_MB": 1024},
    )
    assert [cell["outcome"] for cell in cells] == ["out-of-memory", "signal", "over-limit", "pass"]
    assert "memory limit of 1.1 GB" in cells[0]["message"]
    assert cells[-1]["stdout"] == "3\n"  # the supervisor, its spawner and this cell


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_the_harness(project, engine, number):
    mark = sleeper(project)
    with project.start("run", "a.py", *INSIDE, "--timeout", "600") as run:
        wait_until(lambda: processes_holding(mark), "the cell runs")
        assert len(containers_of(engine, run)) == 1
        run.send_signal(number)
        run.communicate()
    wait_until(lambda: not containers_of(engine, run), "its container is gone")
    assert processes_holding(mark) == []


def test_a_container_that_is_killed_is_an_error_and_not_a_signal(project, engine):
    mark = sleeper(project, "repros/a.py")
    project.write("repros/b.py", "")
    with project.start("run", *INSIDE, "--timeout", "600", "-j1", "--json") as run:
        wait_until(lambda: processes_holding(mark), "the cell runs")
        engine.kill(containers_of(engine, run)[0])
        cells = json.loads(run.communicate()[0])["cells"]
    assert ([cell["outcome"] for cell in cells], run.returncode) == (["error", "pass"], 3)


def test_an_interpreter_by_path_can_go_in_a_container(project):
    project.write("a.py", "import msgspec")
    cell = project.cell("a.py", "--python", sys.executable, "--container", status=0)
    assert (cell["environment"]["provider"], cell["environment"]["runtime"]) == (
        "path",
        "container",
    )


@pytest.fixture(scope="module")
def image_for(engine, tmp_path_factory):
    """Imports Debian's Python, with no compiler, as a user's own image."""
    made = {}

    def image(arch):
        if arch not in made:
            root = tmp_path_factory.mktemp("root")
            with open_services(Settings.from_environment()) as services:
                debian.unpack(services, arch, ["python3"], root, with_dependencies=True)
            archive = root.with_suffix(".tar")
            # The engine compresses all of it for each push.
            unused = ("./usr/share", "gconv", "libdb-*", "libsqlite3*", "libcrypto*", "*krb5*")
            excluded = (f"--exclude={pattern}" for pattern in unused)
            subprocess.run(["tar", "-cf", archive, "-C", root, *excluded, "."], check=True)
            made[arch] = f"crashmatrix-test-{os.getpid()}-{arch.debian}"
            engine.import_image(str(archive), made[arch], "latest")
            shutil.rmtree(root)
            archive.unlink()
        return made[arch]

    yield image
    for name in made.values():
        engine.remove_image(name, force=True)


@pytest.mark.parametrize("arch", sorted({host_arch(), Arch.AARCH64}))
def test_an_image_is_what_its_interpreter_says_whatever_its_label(project, image_for, arch):
    project.write("a.py", "import six, ctypes; ctypes.string_at(0)")
    cell = project.cell("a.py", "--image", image_for(arch), "--with", "six")
    assert cell["outcome"] == "segfault", cell
    environment = cell["environment"]
    assert (environment["provider"], environment["arch"]) == ("image", arch)
    assert environment["emulated"] == (arch is not host_arch())
    assert any(frame["module"].startswith("_ctypes") for frame in cell["frames"])


@pytest.fixture
def helper_is_gone(project, monkeypatch):
    """As Docker Desktop leaves things in WSL2."""
    project.write("docker/config.json", '{"credsStore": "desktop.exe"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(project.path / "docker"))


@pytest.mark.usefixtures("helper_is_gone")
def test_a_recipe_is_built_on_a_local_base(project, engine, image_for):
    base = image_for(Arch.AARCH64)
    project.write("a.py", "import os; print(os.path.exists('/usr/bin/python3'))")
    before = {listed["Id"] for listed in engine.images(filters={"label": "crashmatrix.recipe"})}
    cell = project.cell("a.py", *INSIDE, "--arch", "arm64", env={"CRASHMATRIX_BASE_IMAGE": base})
    for image in engine.images(filters={"label": "crashmatrix.recipe"}):
        on_base = engine.inspect_image(base)["Id"] in {
            layer["Id"] for layer in engine.history(image)
        }
        if on_base and image["Id"] not in before:
            engine.remove_image(image["Id"], force=True)
    assert cell["stdout"] == "True\n", cell


def test_an_image_that_is_not_what_was_asked_for_is_an_error(project, image_for):
    project.write("a.py", "")
    cell = project.cell("a.py", "--image", image_for(host_arch()), "--libc", "musl", status=3)
    assert (cell["outcome"], cell["message"]) == (
        "error",
        "the interpreter is glibc where musl was asked for",
    )


def test_an_image_without_a_compiler_makes_native_cells_unavailable(project, image_for):
    project.write("bug/a.c", "")
    project.write("bug/repro.py", "")
    project.write("bug/repro.toml", '[[native]]\nname = "a"\nsources = "a.c"')
    cell = project.cell("bug", "--image", image_for(host_arch()), status=3)
    assert cell["outcome"] == "unavailable"
    assert "has no C compiler" in cell["message"]


class OwnEngine:
    """A second dockerd, which a test may kill."""

    def __init__(self, folder):
        self.folder = folder
        self.address = f"unix://{folder}/docker.sock"

    def start(self):
        settings = {
            "hosts": [self.address],
            **{name: f"{self.folder}/{name}" for name in ("data-root", "exec-root", "pidfile")},
            **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
            "bridge": "none",
            # Where the machine's containerd is shared, the other engine's containers stay apart.
            "containerd-namespace": f"test{os.getpid()}",
        }
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        for stale in ("pidfile", "exec-root/containerd/containerd.pid"):
            (self.folder / stale).unlink(missing_ok=True)
        self.process = subprocess.Popen(
            # In the machine's network namespace, it would delete the other engine's bridge.
            ["unshare", "--net", "dockerd", f"--config-file={self.folder}/daemon.json"],
            env=os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin"},
        )
        wait_until(self._listens, "the engine listens")
        self.api = docker.APIClient(self.address, version="auto", timeout=300)

    def _listens(self):
        assert self.process.poll() is None, "dockerd did not start"
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(f"{self.folder}/docker.sock") == 0

    def stop(self, number):
        self.api.close()
        self.process.send_signal(number)
        self.process.wait()


@pytest.fixture
def own_engine():
    if os.geteuid() or not shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("starting an engine takes root and dockerd")
    # Not under tmp_path, which is too long for the engine's sockets.
    own = OwnEngine(Path(tempfile.mkdtemp(prefix="engine.")))
    own.start()
    yield own
    own.stop(signal.SIGTERM)
    subprocess.run(["umount", f"{own.folder}/exec-root/netns/default"], capture_output=True)
    subprocess.run(["umount", f"{own.folder}/data-root"], capture_output=True)
    shutil.rmtree(own.folder, ignore_errors=True)


def test_an_engine_that_is_killed_costs_no_finished_cell(project, engine, image_for, own_engine):
    image = image_for(host_arch())
    own_engine.api.load_image(b"".join(engine.get_image(image)))
    mark = uuid.uuid4().hex
    project.write("repros/a.py", "import os; print(os.uname().nodename)")
    project.write("repros/b.py", f"import time; held = open({mark!r}, 'w'); time.sleep(8)")
    project.write("repros/c.py", "")
    options, env = ("--image", image, "-j1"), {"DOCKER_HOST": own_engine.address}
    with project.start("run", *options, "--json", env=env) as run:
        wait_until(lambda: processes_holding(mark), "the second cell runs")
        own_engine.stop(signal.SIGKILL)
        cells = json.loads(run.communicate()[0])["cells"]
    own_engine.start()
    assert ([cell["outcome"] for cell in cells], run.returncode) == (["pass", "error", "error"], 3)

    again = project.cells(*options, "--resume", env=env, status=0)
    assert [cell["outcome"] for cell in again] == ["pass"] * 3
    assert again[0]["stdout"] == cells[0]["stdout"]
    assert own_engine.api.containers(all=True) == []
    assert processes_holding(mark) == []


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("registry"))
    if not shutil.which("docker-registry"):
        outcome = pytest.fail if os.environ.get("CRASHMATRIX_REQUIRE_ENGINE") else pytest.skip
        outcome("no registry to pull from: `sudo apt-get install docker-registry`")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    storage = {"filesystem": {"rootdirectory": str(project.path / "registry")}}
    settings = {"version": 0.1, "storage": storage, "http": {"addr": "{}:{}".format(*address)}}
    config = project.write("registry.yml", json.dumps(settings))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", config], **quiet) as server:
        wait_until(listening, "the registry listens")
        yield settings["http"]["addr"]
        server.terminate()


def push(engine, image, name):
    engine.tag(image, *name.rsplit(":", 1))
    events = engine.push(name, stream=True, decode=True, auth_config={})
    assert not [event for event in events if "error" in event]
    engine.remove_image(name)


def push_for_both(engine, image_for, registry):
    """One name for two platforms, each labelled as what it is."""
    address, manifests = f"http://{registry}/v2/both", []
    for arch in Arch:
        push(engine, image_for(arch), f"{registry}/both:{arch}")
        accept = {"Accept": ", ".join(MANIFESTS)}
        manifest = requests.get(f"{address}/manifests/{arch}", headers=accept).json()
        config = requests.get(f"{address}/blobs/{manifest['config']['digest']}").json()
        config = json.dumps(config | {"architecture": arch.debian}).encode()
        manifest["config"] |= described(config)
        upload = requests.post(f"{address}/blobs/uploads/").headers["Location"]
        requests.put(upload, config, params=described(config)).raise_for_status()
        platform = {"os": "linux", "architecture": arch.debian}
        manifests.append(
            put_manifest(f"{address}/manifests/{arch}", manifest) | {"platform": platform}
        )
    kind = MANIFESTS[manifests[0]["mediaType"]]
    index = {"schemaVersion": 2, "mediaType": kind, "manifests": manifests}
    put_manifest(f"{address}/manifests/latest", index)
    return f"{registry}/both:latest"


def described(content):
    return {"digest": f"sha256:{hashlib.sha256(content).hexdigest()}", "size": len(content)}


def put_manifest(address, manifest):
    content, kind = json.dumps(manifest).encode(), manifest["mediaType"]
    requests.put(address, content, headers={"Content-Type": kind}).raise_for_status()
    return described(content) | {"mediaType": kind}


@pytest.mark.skipif(host_arch() is Arch.AARCH64, reason="x86-64 is not emulated")
def test_one_name_for_two_platforms(project, engine, image_for, registry):
    name = push_for_both(engine, image_for, registry)
    project.write("a.py", "import os; print(os.uname().machine)")
    try:
        for arch in (None, "aarch64", None, "x86_64", "aarch64"):
            cell = project.cell("a.py", "--image", name, *(("--arch", arch) if arch else ()))
            assert cell["stdout"] == f"{arch or 'x86_64'}\n", cell
            assert engine.inspect_image(name)["Architecture"] == "amd64"
    finally:
        for tag in (name, f"crashmatrix-pulled-arm64:{digest(name)}"):
            with suppress(docker.errors.NotFound):
                engine.remove_image(tag)


@pytest.mark.usefixtures("helper_is_gone")
def test_an_image_is_pulled_when_needed(project, engine, image_for, registry):
    name = f"{registry}/python:latest"
    push(engine, image_for(host_arch()), name)
    project.write("a.py", "")
    try:
        assert "pulling" in project.crashmatrix("run", "a.py", "--image", name, status=0).stderr
        assert "pulling" not in project.crashmatrix("run", "a.py", "--image", name, status=0).stderr
    finally:
        engine.remove_image(name)
    missing = project.cell("a.py", "--image", f"{registry}/python:none", status=3)
    assert (missing["outcome"], missing["message"][:11]) == ("error", "cannot pull")
