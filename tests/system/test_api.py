"""The Python API, on real interpreters."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import crashmatrix

from support import DATA, ROOT
from support.short_triage import shorten_triage

SINCE_3_11_2 = "import ctypes, sys\nif sys.version_info >= (3, 11, 2): ctypes.string_at(0)"
SHORTENING = "from support.short_triage import shorten_triage\nshorten_triage()\n"
TWO = ">=3.11.1,<=3.11.2"


def children():
    lists = Path("/proc/self/task").glob("*/children")
    return {pid for path in lists for pid in path.read_text().split()}


@pytest.fixture
def script(project, monkeypatch, capfd):
    """After the test, nothing has been printed or written, and no process is left."""
    monkeypatch.chdir(project.path)
    before, path = children(), project.write("crash.py", SINCE_3_11_2)
    yield "crash.py"
    assert (capfd.readouterr(), children()) == (("", ""), before)
    assert {entry.name for entry in project.path.iterdir()} - {"asked"} == {path.name}


def as_json(record):
    return msgspec.json.decode(msgspec.json.encode(record))


def test_run_gives_the_cells_of_the_command_line(script, project):
    run = crashmatrix.run(script, python=["3.11.1", "3.11.2"], env={"A": "b"})
    assert [(c.environment.python, c.outcome, c.signature) for c in run.cells] == [
        ("3.11.1", "pass", None),
        ("3.11.2", "segfault", "segfault: string_at"),
    ]
    printed = project.json("run", script, "--python=3.11.1", "--env=A=b", "--results=asked")
    assert as_json(run).keys() >= printed.keys()
    assert as_json(run.cells[0]) | {"seconds": 0} == printed["cells"][0] | {"seconds": 0}


def test_results_are_written_when_asked_for_and_read_again(script):
    run = crashmatrix.run(Path(script), python=Path(sys.executable), results="asked", name="run")
    assert crashmatrix.read("asked/run.jsonl") == run
    assert crashmatrix.read("asked").cells == run.cells


def test_bisect_and_triage_in_a_running_event_loop(script, monkeypatch):
    shorten_triage(replace=monkeypatch.setattr)

    async def notebook_cell():
        # `refresh` makes it ask conda-forge, whose client has an event loop of its own.
        found = crashmatrix.bisect(script, python=TWO, min_rate=0.5, refresh=True)
        return found, crashmatrix.triage(script, python="3.11.1")

    bisection, triage = asyncio.run(notebook_cell())
    assert [(b.before, b.after, b.from_, b.to) for b in bisection.boundaries] == [
        ("3.11.1", "3.11.2", "pass", "segfault")
    ]
    assert bisection.answered
    assert triage.markdown.startswith("**Not reproduced**: no crash or hang on 3.11.1.")


def test_a_report_is_not_run_on_this_machine_without_consent(script, monkeypatch, project):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/none")
    monkeypatch.setattr("crashmatrix.workflows.isolation.why_unconfinable", lambda _: "no Landlock")
    with pytest.raises(crashmatrix.Error, match="--yes"):
        crashmatrix.triage(DATA / "triage/template.md", python="3.12.1")


def test_an_interrupted_call_leaves_no_process(script, project):
    class Interrupting(crashmatrix.Progress):
        def step(self, text):
            raise KeyboardInterrupt

    slow = project.write("asked/slow.py", "import time; time.sleep(600)")
    with pytest.raises(KeyboardInterrupt):
        crashmatrix.run(slow, script, python="3.11.1", jobs=2, progress=Interrupting())


def test_the_examples_of_the_api_page_run(project):
    page = (ROOT / "docs/api.md").read_text()
    source = "".join(block.partition("```")[0] for block in page.split("```python\n")[1:])
    project.write("crash.py", SINCE_3_11_2)
    example = project.write("example.py", SHORTENING + source)
    env = os.environ | {"CRASHMATRIX_PROVIDERS": "conda-forge", "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run([sys.executable, example], cwd=project.path, env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"3.11.1 -> 3.11.2" in done.stdout


def test_verbose_shows_commands_and_why_a_provider_was_chosen(project):
    project.write("a.py", "")
    run = ("a.py", "--python", "latest", "--build", "debug")
    for words in (("-v", "run", *run), ("run", *run, "--verbose")):
        said = project.crashmatrix(*words, status=0).stderr
        assert "+ latest-debug: from apt (conda-forge has only release builds for glibc)" in said
        assert re.search(r"\+ \S+/usr/bin/python3\.\d+d a\.py\n", said)
    assert "+ " not in project.crashmatrix("run", *run, status=0).stderr
