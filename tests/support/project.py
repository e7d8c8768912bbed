"""Using crashmatrix as a user does."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest

import crashmatrix

from support import ROOT

# A set-up for `in_namespace`.
NO_NAMESPACES = "for kind in user mnt net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done"


class Project:
    """A folder in which a user writes files and types commands."""

    command = (sys.executable, "-m", "crashmatrix")

    def __init__(self, path):
        self.path = path

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.command, *map(str, arguments)],
            cwd=self.path,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            encoding="utf-8",
            **(pipes | options),
        )

    def crashmatrix(self, *arguments, env=None, input=None, status=None):
        """Run a command to its end. None may end in a traceback of the harness's own."""
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        with self.start(*arguments, env=env, stdin=stdin) as process:
            stdout, stderr = process.communicate(input)
        assert "crashmatrix/cli/__init__.py" not in stderr, stderr
        assert status in (None, process.returncode), stdout[-3000:] + stderr[-3000:]
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def stopped_at(self, text, *arguments):
        """Run a search until it reports the text, then stop it and return the answer so far."""
        # A file, since nothing reads the answer while the progress is being read.
        with tempfile.TemporaryFile("w+", encoding="utf-8") as answer:
            with self.start(*arguments, stdout=answer) as process:
                said = ""
                while text not in said and (line := process.stderr.readline()):
                    said += line
                process.terminate()
                said += process.stderr.read()
            assert text in said, said
            assert "crashmatrix/cli/__init__.py" not in said, said
            answer.seek(0)
            return answer.read()

    def json(self, *arguments, **options):
        done = self.crashmatrix(*arguments, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def cells(self, *arguments, **options):
        return self.json("run", *arguments, **options)["cells"]

    def cell(self, *arguments, **options):
        (only,) = self.cells(*arguments, **options)
        return only


def in_namespace(project, setup):
    """The same project, with its commands run after `setup` in new user and mount namespaces."""
    prefix = ("unshare", "-rm", "sh", "-ec", f'{setup}; exec "$@"', "sh")
    trial = subprocess.run([*prefix, "true"], cwd=project.path, capture_output=True)
    if trial.returncode:
        pytest.skip("this machine allows no user namespaces")
    inside = Project(project.path)
    inside.command = (*prefix, *project.command)
    return inside


def with_landlock(project, version):
    """The same project, on a kernel that seems to have no newer Landlock than this. 0 is none."""
    code = f"_real = version\ndef version(): return min(_real(), {version})"
    return _with_changed_supervisor(project, "confine/landlock.py", code)


def without_overlays(project):
    """The same project, on a kernel that seems to lack overlayfs."""
    code = "_real = mount\ndef mount(kind, *more): return kind != 'overlay' and _real(kind, *more)"
    return _with_changed_supervisor(project, "namespaces.py", code)


def _with_changed_supervisor(project, module, code):
    project = project if hasattr(project, "source") else _with_own_source(project)
    with (project.source / "runtimes/supervisor" / module).open("a") as file:
        file.write(f"\n{code}\n")
    return project


def _with_own_source(project):
    copy = Path(tempfile.mkdtemp(dir=project.path.parent), "src/crashmatrix")
    shutil.copytree(Path(crashmatrix.__file__).parent, copy)
    copy.parents[1].joinpath("containers").symlink_to(ROOT / "containers")
    changed = Project(project.path)
    changed.command = ("env", f"PYTHONPATH={copy.parent}", *project.command)
    changed.source = copy
    return changed


def processes_holding(mark):
    """Processes, in containers too, that hold a file of this name or were given it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            held = [os.readlink(link) for link in (process / "fd").iterdir()]
            if any(
                mark in text for text in [*held, (process / "cmdline").read_text(errors="replace")]
            ):
                found.append(int(process.name))
    return found


def supervisor_of(program, run):
    """Return the id of the process that traces a program of the run, for a test to signal.

    Skip the test if the run has no such process. Without ptrace the kernel reports 0, and a signal
    to 0 reaches the whole process group of the tests. A debugger of the tests is spared too.
    """
    tracer = ancestor = _process_id_in_status(program, "TracerPid")
    while ancestor:
        ancestor = _process_id_in_status(ancestor, "PPid")
        if ancestor == run.pid:
            return tracer
    run.terminate()  # its program would wait for the test for ever
    pytest.skip("crashmatrix cannot use ptrace here")


def _process_id_in_status(process, field):
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition(f"\n{field}:")[2].split()[0])


def wait_until(condition, what):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result
