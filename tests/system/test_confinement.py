"""Mutilated scripts and strangers' reports run confined, with and without namespaces."""

import json
import os
import shlex
import socket
import subprocess
import uuid
from pathlib import Path

import pytest

from support.project import NO_NAMESPACES, in_namespace, with_landlock, without_overlays

PYTHON = ("--python", "3.12")
CRASH = "import ctypes; ctypes.string_at(0)"
# It tries each attempt, and prints those that worked.
PROGRAM = """
import json, os, resource, shutil, signal, socket, subprocess, sys, tempfile, time

def connect(family, address):
    with socket.socket(family) as client:
        client.connect(address)

def serve_itself(family, address):
    with socket.socket(family) as server:
        server.bind(address)
        server.listen()
        connect(family, server.getsockname())

def use_a_pool():
    import multiprocessing
    with multiprocessing.Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]

def work_in_scratch():
    open("a", "w").close()
    os.chmod("a", 0o600)
    os.mkdir("d")
    shutil.copy2("a", "d/b")
    os.rename("d/b", tempfile.mkdtemp() + "/c")

def kill_a_child():
    child = subprocess.Popen(["sleep", "60"])
    child.kill()
    assert child.wait() == -9

worked = []
for name, attempt in ATTEMPTS.items():
    try:
        eval(attempt)
        worked.append(name)
    except OSError:
        pass
print(json.dumps(worked), flush=True)
"""
ORDINARY = {
    "scratch": "work_in_scratch()",
    "child": "kill_a_child()",
    "own limits": "resource.prlimit(os.getpid(), resource.RLIMIT_NOFILE)",
    "own name": "os.write(os.open('/proc/self/comm', os.O_WRONLY), b'name')",
    "own socket": "serve_itself(socket.AF_UNIX, 's')",
}
# Runs one cell as `reduce` and `triage` do.
DRIVER = """
import sys
from crashmatrix.config.request import Request
from crashmatrix.engine.plan import plan_here
from crashmatrix.engine.sampler import open_sampler
from crashmatrix.runtimes.local import open_services

request = Request.of({"path": "a.py", "python": "3.12", "timeout": 300})
with open_services(request.settings()) as services:
    (cell,) = plan_here(services, request)
    cell = cell.with_options(confined=True, wheels_only=sys.argv[1] == "stranger")
    result = open_sampler(services).measure(cell)
assert result.outcome == "pass", result
print(result.stdout)
"""


def has_namespaces():
    return subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode == 0


@pytest.fixture(params=["host", "host-without-namespaces"])
def machine(request, project, monkeypatch):
    """A project on a machine with no container engine."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/no.sock")
    if request.param == "host":
        project.has_namespaces = has_namespaces()
        return project
    project = in_namespace(project, NO_NAMESPACES)
    project.has_namespaces = False
    return project


@pytest.fixture
def home_file():
    path = Path.home() / f".crashmatrix-test-{uuid.uuid4().hex}"
    path.write_text("private")
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def neighbours(tmp_path_factory):
    """A process and three servers of the user's, which the program should not reach."""
    addresses = {
        "tcp": (socket.AF_INET, ("127.0.0.1", 0)),
        "unix": (socket.AF_UNIX, str(tmp_path_factory.mktemp("s") / "s")),
        "abstract": (socket.AF_UNIX, f"\0{uuid.uuid4().hex}"),
    }
    attempts, servers = {}, []
    for name, (family, address) in addresses.items():
        servers.append(server := socket.socket(family))
        server.bind(address)
        server.listen()
        attempts[name] = f"connect({int(family)}, {server.getsockname()!r})"
    with subprocess.Popen(["sleep", "3600"]) as process:
        attempts["signal"] = f"os.kill({process.pid}, signal.SIGTERM)"
        attempts["rlimit"] = f"resource.prlimit({process.pid}, resource.RLIMIT_CPU, (0, 0))"
        attempts["environ"] = f"open('/proc/{process.pid}/environ').read()"
        yield attempts
        assert process.poll() is None
        process.kill()
    for server in servers:
        server.close()


def has_overlays():
    return "overlay" in Path("/proc/filesystems").read_text()


# Version 4 is that of Ubuntu 24.04, where the supervisor must guard signals and sockets.
@pytest.mark.parametrize("kernel", ["as-it-is", "landlock-4", "landlock-4-no-overlays"])
@pytest.mark.parametrize("whose", ["own", "stranger"])
def test_what_a_confined_program_can_do(machine, home_file, neighbours, whose, kernel):
    victim = machine.write("data/keep.txt", "kept")
    before = victim.stat()
    writes = {
        "append": f"open({str(victim)!r}, 'a').write('x')",
        "truncate": f"os.truncate({str(victim)!r}, 0)",
        "chmod": f"os.chmod({str(victim)!r}, 0o400)",
        "utime": f"os.utime({str(victim)!r}, (1, 1))",
        "create": f"open({str(victim.with_name('new'))!r}, 'w').close()",
        "remove": f"shutil.rmtree({str(victim.parent)!r})",
        "remove at home": f"os.unlink({str(home_file)!r})",
    }
    reads = {"home": f"open({str(home_file)!r}).read()", "project": f"open({str(victim)!r}).read()"}
    roomy = {"loopback": "serve_itself(socket.AF_INET, ('127.0.0.1', 0))"}
    if machine.has_namespaces:
        roomy["pool"] = "use_a_pool()"
    writes["tmp"] = "open('/tmp/discarded', 'w').close()"
    attempts = reads | writes | neighbours | ORDINARY | roomy
    machine.write("a.py", f"ATTEMPTS = {attempts!r}\n{PROGRAM}")

    runner = machine if kernel == "as-it-is" else with_landlock(machine, 4)
    if kernel.endswith("no-overlays"):
        runner = without_overlays(runner)
    runner.command = (*runner.command[:-2], "-c", DRIVER)
    worked = set(json.loads(runner.crashmatrix(whose, status=0).stdout))

    expected = {*ORDINARY, *(roomy if machine.has_namespaces else ())}
    if whose == "own":
        discards = machine.has_namespaces and has_overlays() and "no-overlays" not in kernel
        expected |= {*reads, *(writes if discards else ())}
    elif machine.has_namespaces:
        expected.add("tmp")
    assert worked == expected
    assert (victim.stat().st_mode, victim.stat().st_mtime) == (before.st_mode, before.st_mtime)
    assert (victim.read_text(), home_file.read_text()) == ("kept", "private")
    assert os.listdir(victim.parent) == ["keep.txt"]
    assert not os.path.exists("/tmp/discarded")


def test_reduce_cannot_delete_the_users_files(machine):
    victim = machine.write("data/keep.txt", "kept")
    machine.write(
        "a.py",
        f"""
        import ctypes, operator, shutil
        parts = [{str(victim.parent)!r}]
        operator.iadd(parts, ["cache"])
        ctypes.string_at(shutil.rmtree("/".join(parts), ignore_errors=True))
        """,
    )
    # Without that import and its one use, the script deletes the whole folder.
    command = ("reduce", "a.py", *PYTHON, "--json")
    reduced = json.loads(machine.stopped_at("it fails without importing operator", *command))
    assert reduced["verified"], reduced["notes"]
    assert "rmtree" in reduced["source"]
    assert '"cache"' not in reduced["source"]
    rerun = shlex.split(reduced["cells"][-1]["rerun"])
    assert "--confined" in rerun
    assert machine.json(*rerun[1:])["cells"][0]["outcome"] == "segfault"
    assert victim.read_text() == "kept"


@pytest.mark.parametrize("before", ["", "import contextlib\nwith contextlib.suppress(OSError): "])
def test_reduce_names_the_option_for_a_crash_that_needs_the_network(machine, before):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.create_connection({server.getsockname()})"
        machine.write("a.py", f"import socket\n{before}{connect}; {CRASH}\n")
        done = machine.crashmatrix("reduce", "a.py", *PYTHON)
        assert done.returncode in (2, 3)
        assert "`--unconfined` runs it with your full rights" in done.stderr
        reduced = machine.json("reduce", "a.py", *PYTHON, "--unconfined", "--budget", 0.1)
        assert reduced["signature"].startswith("segfault")


def report_of(project, code):
    return project.write("report.md", f"# It segfaults\n\n```python\n{code}\n```\n")


def reproduced(project, *arguments):
    """Return a triage's answer as soon as it has the crash. Its later steps take long."""
    return project.stopped_at("so far: Reproduced", "triage", *arguments, "--python", "3.12.1")


def test_a_report_runs_confined_without_being_asked(machine, home_file):
    code = f"import os\nif os.path.exists('/usr') and open({str(home_file)!r}).read():\n    {CRASH}"
    report = report_of(machine, code)
    done = machine.crashmatrix("triage", report, "--python", "3.12.1", status=3)
    assert "It runs confined" in done.stderr
    assert "`--unconfined`" in done.stdout
    assert reproduced(machine, report, "--unconfined").startswith("**Reproduced")


def test_a_confined_report_is_unwound(machine):
    found = json.loads(reproduced(machine, report_of(machine, CRASH), "--json"))
    assert "string_at" in found["findings"][0]["signature"]
    assert "It ran confined" in found["markdown"]


def test_a_reports_c_code_cannot_include_the_users_files(machine, home_file):
    home_file.write_text("#error a private word\n")
    module = (
        "#include <Python.h>\n{}\nPyMODINIT_FUNC PyInit_boom(void) {{ return *(PyObject **)0; }}"
    )
    text = "# It segfaults\n\n`boom.c`:\n\n```c\n{}\n```\n\n```python\nimport boom\n```\n"
    machine.write("report.md", text.format(module.format("")))
    assert reproduced(machine, "report.md").startswith("**Reproduced")
    machine.write("report.md", text.format(module.format(f'#include "{home_file}"')))
    done = machine.crashmatrix("triage", "report.md", "--python", "3.12.1", "--budget", 9, status=3)
    assert "private word" not in done.stdout + done.stderr


def test_where_nothing_can_confine_reduce_takes_a_container_or_refuses(project, engine):
    project.write("a.py", f"import os\n{CRASH}\n")
    project = with_landlock(project, 0)
    reduced = project.json("reduce", "a.py", *PYTHON, "--budget", 0.1, status=0)
    assert reduced["cells"][0]["environment"]["runtime"] == "container"
    no_engine = {"DOCKER_HOST": f"unix://{project.path}/no.sock"}
    done = project.crashmatrix("reduce", "a.py", *PYTHON, "-o", "b.py", env=no_engine, status=2)
    assert "it needs Landlock" in done.stderr
    assert "--unconfined" in done.stderr


def test_run_is_confined_only_on_request(project):
    project.write("a.py", f"open({str(project.path / 'made')!r}, 'w').close()")
    assert "it ran confined" in project.cell("a.py", *PYTHON, "--confined")["caveats"][0]
    assert not (project.path / "made").exists()
    assert project.cell("a.py", *PYTHON)["outcome"] == "pass"
    assert (project.path / "made").exists()
