"""Nothing of the user's is lost or given away, and odd surroundings end in no traceback."""

import os
import re
import shlex
import signal
import subprocess
import sys

import msgspec
import pytest

from crashmatrix.model.results import Frame
from crashmatrix.reports.merge import results_file
from crashmatrix.reports.runs import read_run

from support.mirror import WHEEL, Mirror, wheel
from support.project import Project, wait_until
from support.results import cell, run_of

OWN = ("--python", sys.executable)


def behind(project, *prefix):
    wrapped = Project(project.path)
    wrapped.command = (*prefix, *project.command)
    return wrapped


def as_stranger(project):
    """As a user with no entry in the password file, and none of root's powers."""
    prefix = ("unshare", "--map-user=54321", "--map-group=54321")
    if subprocess.call([*prefix, "true"]):
        pytest.skip("this machine allows no user namespaces")
    return behind(project, "env", "-u", "HOME", "-u", "XDG_CACHE_HOME", *prefix)


@pytest.fixture
def small_downloads():
    """The variables that make an empty cache quick to fill."""
    with Mirror() as mirror:
        yield mirror.serve_packages()


def test_clearing_a_cache_that_shares_the_user_s_folder(project, small_downloads):
    mine = [
        project.write(name, "mine") for name in ("c/downloads/a.pdf", "c/logs/b", "c/store/x/y")
    ]
    project.write("a.py", "import tiny")
    env = small_downloads | {"CRASHMATRIX_CACHE_DIR": "c"}
    project.crashmatrix("run", "a.py", "--python", "3.11.2", "--with", "tiny", env=env, status=0)
    project.crashmatrix("cache", "clear", env=env, status=0)
    left = [path for path in project.path.glob("c/**/*") if path.is_file() and path.stat().st_size]
    assert sorted(left) == mine


@pytest.mark.parametrize(
    "command",
    [
        "report runs --format jsonl -o runs/baseline.jsonl",
        "watch runs --state known.json --merged runs/baseline.jsonl",
        "watch runs/new.jsonl --state runs/old.json",
    ],
)
def test_a_run_is_never_overwritten(project, command):
    stored = results_file(run_of(cell(), tool_version="0.1.0"))
    document = msgspec.json.encode(run_of(cell(), tool_version="0.1.0"))
    runs = {"baseline.jsonl": stored, "new.jsonl": stored, "old.json": document}
    for name, content in runs.items():
        project.write(f"runs/{name}", content)
    assert "overwrit" in project.crashmatrix(*command.split(), status=2).stderr
    assert {path.name: path.read_bytes() for path in project.path.glob("runs/*")} == runs


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("resume", [("--name", "baseline", "--resume"), ("--resume",)])
def test_a_named_run_is_replaced_only_by_a_finished_one(project, number, resume):
    go, started = project.write("go", ""), project.path / "started"
    project.write("repros/a.py", f"open({str(project.path / 'ran')!r}, 'a').write('x')")
    waits = f"open({str(started)!r}, 'w')\nwhile not os.path.exists({str(go)!r}): time.sleep(0.02)"
    project.write("repros/b.py", f"import os, time\n{waits}")
    project.crashmatrix("run", *OWN, "--name", "baseline", status=0)
    baseline = project.path / "results/baseline.jsonl"
    before = baseline.read_bytes()
    go.unlink(), started.unlink()
    with project.start("run", *OWN, "--name", "baseline", "-j1") as run:
        next(line for line in run.stderr if "a/default" in line)
        wait_until(started.exists, "b runs")
        run.send_signal(number)
        run.communicate()
    assert baseline.read_bytes() == before
    go.touch()
    assert len(project.cells(*OWN, *resume, status=0)) == 2
    assert (project.path / "ran").read_text() == "xx"
    assert list(project.path.glob("results/*")) == [baseline]
    assert read_run(baseline).complete
    assert baseline.read_bytes() != before


def test_no_password_or_home_path_is_told_and_the_command_still_works(project, services):
    home = project.path / "home/me"
    project.write(home / "proj/helper.py", "")
    project.write("a.py", "import helper, os, tiny; print(os.environ['URL']); os.abort()")
    env = {"HOME": home, "CRASHMATRIX_CACHE_DIR": services.settings.cache_dir}
    with Mirror() as mirror:
        mirror.answers[f"/{WHEEL}.*"] = wheel()
        address = mirror.address.replace("//", "//user:hunter2@")
        flags = ("a.py", "--python=3.11.2", "--with", f"tiny @ {address}/{WHEEL}?token=hunter2")
        flags += (f"--env=PYTHONPATH={home}/proj", f"--env=URL={address}", f"--python-arg=-X{home}")
        flags = tuple(flag.replace("-X/", "-Xpycache_prefix=/") for flag in flags)
        told = [
            project.crashmatrix("run", *flags, "--name=run", "-v", env=env, status=1),
            project.crashmatrix("list", *flags, "--write-pins=pins.json", "--json", env=env),
            project.crashmatrix("triage", *flags, "--json", "--budget=20", env=env, status=0),
            project.crashmatrix("bisect", *flags, "--python=3.11.1", "--json", env=env, status=0),
        ]
        (result,) = read_run(project.path / "results/run.jsonl").cells
        command = result.rerun.replace("crashmatrix", shlex.join(project.command), 1)
        again = subprocess.run(
            ["sh", "-c", command],
            cwd=project.path,
            env=os.environ | {name: str(value) for name, value in env.items()},
            capture_output=True,
            text=True,
        )
    assert f"unexpected: {result.id}: abort" in again.stdout
    stored = [*project.path.glob("results/*"), project.path / "pins.json"]
    for text in (*(done.stdout for done in told), *(path.read_text() for path in stored)):
        assert not re.search(r"hunter2|home/me", text)
    assert not any("hunter2" in done.stderr for done in told)


def test_a_user_with_no_home_is_told_what_to_set_and_then_runs(project):
    project.write("a.py", "")
    user = behind(as_stranger(project), "env", "-u", "CRASHMATRIX_CACHE_DIR")
    assert "set CRASHMATRIX_CACHE_DIR" in user.crashmatrix("run", "a.py", *OWN, status=2).stderr
    env = {"CRASHMATRIX_CACHE_DIR": "cache"}
    as_stranger(project).crashmatrix("run", "a.py", *OWN, "--with", "six", env=env, status=0)


def test_a_script_whose_name_begins_with_a_tilde(project):
    project.write("~crash.py", "import os; os.abort()")
    first = project.cell("~crash.py", *OWN, status=1)
    assert project.cell(*shlex.split(first["rerun"])[2:])["outcome"] == "abort"
    for command in ("run", "bisect", "triage", "reduce", "shell", "report"):
        project.crashmatrix(command, "~nobody-at-all/a.py", status=2)


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&-", ">&- 2>&- <&-"])
@pytest.mark.parametrize("form", [(), ("--json",)])
def test_closed_standard_streams(project, closed, form):
    project.write("a.py", "")
    shell = behind(project, "sh", "-c", f'exec "$@" {closed}', "sh")
    shell.crashmatrix("run", "a.py", *OWN, *form, "--name", "run", status=0)
    assert read_run(project.path / "results/run.jsonl").complete


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("report deep.json", 2),
        ("diff deep.json deep.json", 2),
        ("run --pins deep.json", 2),
        ("watch deep.json --state known.json", 3),
        ("watch nothing --state deep.json", 2),
    ],
)
@pytest.mark.parametrize("start", ["", '{"x": ', '{"schema": 1}\n'])
def test_a_file_of_brackets_is_refused(project, command, status, start):
    project.write("deep.json", start + "[" * 200_000)
    project.crashmatrix(*command.split(), status=status)


@pytest.mark.parametrize("python", [sys.executable, "3.11.2"])
def test_a_read_only_cache_names_the_remedy(project, python):
    project.write("a.py", "")
    (project.path / "cache").mkdir(mode=0o555)
    env = {"CRASHMATRIX_CACHE_DIR": "cache"}
    done = as_stranger(project).crashmatrix("run", "a.py", "--python", python, env=env, status=3)
    assert "set CRASHMATRIX_CACHE_DIR to another folder" in done.stdout


def test_a_user_with_no_home_can_download(project, small_downloads):
    project.write("a.py", "")
    env = small_downloads | {"CRASHMATRIX_CACHE_DIR": "cache"}
    as_stranger(project).crashmatrix("run", "a.py", "--python", "3.11.2", env=env, status=0)


def test_a_cache_whose_path_has_list_separators(project, engine):
    project.write("a.py", "import os, six; os.system('python -V'); os.abort()")
    env = {"CRASHMATRIX_CACHE_DIR": "a:b,c"}
    for place in ((), ("--container",)):
        result = project.cell("a.py", "--python", "3.11.1", "--with", "six", *place, env=env)
        assert (result["signature"], result["stdout"]) == ("abort: os_abort", "Python 3.11.1\n")
    assert project.json("cache", "size", env=env)["path"] == str(project.path / "a:b,c")
    project.crashmatrix("cache", "clear", env=env, status=0)


@pytest.mark.parametrize("command", ["diff run.jsonl run.jsonl", "watch run.jsonl --state known"])
def test_a_comparison_does_not_hold_the_programs_output(project, command):
    """The file has 100 MB of output. The state that `watch` writes is read the second time."""
    frames = (Frame(function="f"),) * 20
    cells = (cell("abort", repro=f"r{n}", stdout=f"{n:20000}", frames=frames) for n in range(5000))
    project.write("run.jsonl", results_file(run_of(*cells)))
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    merged = ["--merged", "merged.jsonl"] if "watch" in command else []
    for _ in range(2 if merged else 1):
        done = behind(project, sys.executable, "-c", measure).crashmatrix(*command.split(), *merged)
        assert int(done.stdout) < 90_000
    if merged:
        whole = read_run(project.path / "merged.jsonl")
        assert (whole.complete, whole.cells[7].stdout) == (True, f"{7:20000}")
