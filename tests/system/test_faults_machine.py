"""Signals, damage to the cache, full disks and repros that fight back."""

import json
import os
import shlex
import shutil
import signal
import uuid

import pytest

from crashmatrix.config.settings import Settings
from crashmatrix.reports.runs import read_run

from support.mirror import Mirror
from support.project import (
    NO_NAMESPACES,
    in_namespace,
    processes_holding,
    supervisor_of,
    wait_until,
)

ONE = ("--python", "3.11.2")
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
SUPERVISOR = (
    "import os, re, sys, time; "
    "pid = int(re.search(r'TracerPid:\\s*(\\d+)', open('/proc/self/status').read())[1])"
)


def waits_for_go(project):
    """A script that says where it runs, and then holds a marked file until `go` exists."""
    mark = uuid.uuid4().hex
    source = f"""
        import os, time
        held = open({mark!r}, "w")
        os.symlink(os.getcwd(), {str(project.path / "started")!r} + str(os.getpid()))
        while not os.path.exists({str(project.path / "go")!r}):
            time.sleep(0.02)
        import json, sqlite3
        """
    return source, mark


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_during_a_run_loses_nothing_and_resume_finishes_it(project, number):
    source, mark = waits_for_go(project)
    project.write("repros/a.py", f"open({str(project.path / 'ran')!r}, 'a').write('x')")
    project.write("repros/b.py", source)
    project.write("repros/c.py", "")
    with project.start("run", *ONE, "-j1", start_new_session=True) as run:
        (started,) = wait_until(lambda: list(project.path.glob("started*")), "b runs")
        (results,) = project.path.glob("results/*.jsonl")
        wait_until(lambda: results.read_text().count("\n") == 2, "a is recorded")
        os.killpg(run.pid, number)
        assert "Traceback" not in run.communicate()[1]
    wait_until(lambda: not processes_holding(mark), "b has been killed")
    wait_until(lambda: not started.readlink().parent.parent.exists(), "the scratch folder is gone")
    with results.open("a") as file:
        file.write('{"id":"b/default@3.1')
    stopped = read_run(results)
    assert ([cell.repro for cell in stopped.cells], stopped.complete) == (["a"], False)

    project.write("go", "")
    cells = project.cells(*ONE, "--resume", status=0)
    assert sorted(cell["repro"] for cell in cells) == ["a", "b", "c"]
    assert (project.path / "ran").read_text() == "x"
    assert read_run(results).complete


def test_resume_does_not_mix_in_results_of_edited_files(project):
    project.write("a.py", "")
    project.crashmatrix("run", "a.py", *ONE, "--name", "run", status=0)
    results = project.path / "results/run.jsonl"
    results.write_text("".join(results.read_text().splitlines(keepends=True)[:-1]))
    project.write("a.py", "raise SystemExit(1)")
    assert project.cell("a.py", *ONE, "--resume")["outcome"] == "fail"


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_during_a_build(project, number):
    mark = uuid.uuid4().hex
    compiler = project.write(
        "slow-cc",
        f'#!/bin/sh\ntest -e "{project.path}/go" && exec cc "$@"\nexec sleep 600 3>{mark}\n',
    )
    compiler.chmod(0o755)
    project.write("bug/one.c", "int one(void) { return 1; }")
    project.write("bug/repro.py", "import ctypes; print(ctypes.CDLL('./libone.so').one())")
    project.write("bug/repro.toml", '[[native]]\nname = "one"\nkind = "library"\nsources = "one.c"')
    with project.start("run", "bug", *ONE, env={"CC": compiler}) as run:
        wait_until(lambda: processes_holding(mark), "the compiler runs")
        run.send_signal(number)
        run.communicate()
    wait_until(lambda: not processes_holding(mark), "the compiler has been killed")
    project.write("go", "")
    assert project.cell("bug", *ONE, env={"CC": compiler})["stdout"] == "1\n"


def test_a_supervisor_that_is_killed_is_an_error_and_the_run_goes_on(project):
    source, mark = waits_for_go(project)
    project.write("repros/a.py", source)
    project.write("repros/b.py", "")
    with project.start("run", *ONE, "-j1", "--json") as run:
        (program,) = wait_until(lambda: processes_holding(mark), "a runs")
        os.kill(supervisor_of(program, run), signal.SIGKILL)
        cells = json.loads(run.communicate()[0])["cells"]
    assert ([cell["outcome"] for cell in cells], run.returncode) == (["error", "pass"], 3)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGABRT])
def test_a_repro_that_signals_its_parent_keeps_its_outcome_and_so_does_the_next(project, number):
    project.write("repros/a.py", f"import os; os.kill(os.getppid(), {number:d}); os._exit(4)")
    project.write("repros/b.py", "import os\nif not os.fork(): os.abort()\nos.wait()")
    project.write("repros/c.py", "")
    cells = project.cells(*ONE, "-j1", "--no-backtrace")
    assert [cell["outcome"] for cell in cells] == ["fail", "abort", "pass"]


def test_a_repro_that_exits_while_a_thread_forks_leaves_nothing_to_the_next(project):
    mark = uuid.uuid4().hex
    project.write(
        "repros/a.py",
        f"""
        import os, random, threading, time
        held = open({mark!r}, "w")
        def fork():
            if not os.fork():
                os.abort()
        ballast = bytearray(b"x") * (64 << 20)
        threading.Thread(target=fork).start()
        time.sleep(random.random() / 500)
        os._exit(0)
        """,
    )
    project.write("repros/b.py", "import time; time.sleep(0.05)")
    for number in range(20):
        shutil.copy(project.path / "repros/a.py", project.path / f"repros/r{number:02}a.py")
        shutil.copy(project.path / "repros/b.py", project.path / f"repros/r{number:02}b.py")
    cells = project.cells(*ONE, "-j1", "--no-backtrace")
    assert {cell["outcome"] for cell in cells if cell["repro"].endswith("b")} == {"pass"}
    assert processes_holding(mark) == []


def test_a_repro_that_stops_itself_times_out(project):
    project.write("a.py", "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)")
    assert project.cell("a.py", *ONE, "--timeout", "2", "--no-backtrace")["outcome"] == "timeout"


def test_the_harness_stays_small_beside_a_gigabyte_of_output(project):
    project.write(
        "a.py",
        f"""
        {SUPERVISOR}
        for _ in range(1024):
            os.write(1, b"x" * (1 << 20))
        for _ in ("supervisor", "harness"):
            status = open(f"/proc/{{pid}}/status").read()
            print(re.search(r"VmHWM:\\s*(\\d+)", status)[1], file=sys.stderr)
            pid = re.search(r"PPid:\\s*(\\d+)", status)[1]
        """,
    )
    project.crashmatrix("run", "a.py", *ONE, "--python-arg=-V")  # so that nothing is installed next
    peaks = list(map(int, project.cell("a.py", *ONE, "--timeout", "120")["stderr"].split()))
    assert len(peaks) == 2
    assert max(peaks) < 100_000


def test_a_read_only_results_folder_is_refused_before_anything_runs(project):
    project.write("a.py", f"open({str(project.path / 'ran')!r}, 'w')")
    inside = in_namespace(project, "mkdir -p results; mount -t tmpfs -o ro none results")
    assert (
        "choose another folder with --results"
        in inside.crashmatrix("run", "a.py", *ONE, status=2).stderr
    )
    assert not (project.path / "ran").exists()


def test_a_full_results_disk_stops_the_run_with_a_remedy(project):
    project.write("a.py", "print('x' * 10000)")
    inside = in_namespace(project, "mkdir -p results; mount -t tmpfs -o size=4k none results")
    said = inside.crashmatrix("run", "a.py", *ONE, status=3).stderr
    assert "No space left on device; make room, then finish the run with --resume" in said


def test_a_full_cache_disk_is_an_error(project):
    project.write("a.py", "")
    inside = in_namespace(project, "mkdir -p small; mount -t tmpfs -o size=64k none small")
    cell = inside.cell("a.py", *ONE, env={"CRASHMATRIX_CACHE_DIR": "small"}, status=3)
    assert cell["outcome"] == "error"


def test_releases_that_the_disk_cannot_hold_are_refused_before_any_is_fetched(project):
    project.write("a.py", "")
    inside = in_namespace(project, "mkdir -p small; mount -t tmpfs -o size=400m none small")
    run = ("run", "a.py", "--python", ">=3.9", "--json")
    done = inside.crashmatrix(*run, env={"CRASHMATRIX_CACHE_DIR": "small"}, status=3)
    ((outcome, message),) = {(c["outcome"], c["message"]) for c in json.loads(done.stdout)["cells"]}
    assert outcome == "error"
    assert "interpreters would take about" in message
    assert "installing" not in done.stderr


def test_a_full_scratch_disk_is_an_error_and_not_a_failure(project):
    project.write("a.py", "open('big', 'wb').write(bytes(4 << 20))")
    # With the usual places read-only, scratch folders go to /dev/shm. The cache may be in one.
    project.crashmatrix("run", "a.py", *ONE, status=0)
    cache = shlex.quote(str(Settings.from_environment().cache_dir))
    setup = f"mount --bind {cache} {cache}; "
    setup += "for d in /tmp /var/tmp; do mount --rbind $d $d; mount -o remount,bind,ro $d; done"
    setup += f"; mount -t tmpfs -o size=1m none /dev/shm; {NO_NAMESPACES}"
    cell = in_namespace(project, setup).cell("a.py", *ONE, status=3)
    assert (cell["outcome"], cell["message"]) == (
        "error",
        "the disk that holds the scratch folder is full",
    )


@pytest.fixture(scope="module")
def own_caches(tmp_path_factory):
    """The variables for a cache with a real interpreter, and for one with a quick stand-in."""
    folder = tmp_path_factory.mktemp("own caché")
    with Mirror() as mirror:
        channel = mirror.serve_packages(own_modules=("encodings", "json"))
        yield {
            "real": {"CRASHMATRIX_CACHE_DIR": str(folder / "real")},
            "stand-in": {"CRASHMATRIX_CACHE_DIR": str(folder / "stand-in"), **channel},
        }
    shutil.rmtree(folder)


class TestOwnCache:
    """These damage an interpreter, so they have a cache to themselves."""

    @pytest.fixture
    def kind(self):
        return "stand-in"

    @pytest.fixture
    def prefix(self, own_caches, kind, project, monkeypatch):
        for name, value in own_caches[kind].items():
            monkeypatch.setenv(name, value)
        project.write("a.py", "import json, _ctypes; print(json.dumps(1))")
        assert project.cell("a.py", *ONE)["stdout"] == "1\n"
        interpreters = Settings.from_environment().cache_dir / "store/interpreters"
        (module,) = interpreters.glob("*/lib/python3.11/json")
        return module.parents[2]

    @pytest.mark.parametrize(
        ("kind", "pattern", "damage"),
        [
            ("stand-in", ".", shutil.rmtree),
            ("real", "bin/python3.11", lambda path: os.truncate(path, 100_000)),
            ("real", "lib/python3.11/lib-dynload/_ctypes.*", lambda path: os.truncate(path, 8192)),
            ("stand-in", "lib/python3.11/json/__init__.py", lambda path: os.truncate(path, 0)),
            ("real", "lib/libssl.so.3", lambda path: os.truncate(path, 8192)),
            ("stand-in", "../*.seal", lambda path: os.truncate(path, 10)),
        ],
    )
    def test_damage_by_hand_is_repaired(self, project, prefix, pattern, damage):
        damage(prefix if pattern == "." else next(prefix.glob(pattern)))
        done = project.crashmatrix("run", "a.py", *ONE, "--json", status=0)
        assert json.loads(done.stdout)["cells"][0]["stdout"] == "1\n"
        assert "installing Python" in done.stderr

    @pytest.mark.parametrize("series", ["3.7", "3.8"])
    def test_an_interpreter_that_cannot_start_is_repaired(self, project, tmp_path, series):
        project.write("a.py", "")
        with Mirror() as mirror:
            env = mirror.serve_packages(series, own_modules=["encodings"])
            env["CRASHMATRIX_CACHE_DIR"] = tmp_path / ".cache"
            project.cell("a.py", "--python", series, env=env, status=0)
            (module,) = tmp_path.glob(f".cache/store/*/*/lib/python{series}/encodings/__init__.py")
            os.truncate(module, 0)
            assert project.cell("a.py", "--python", series, env=env, status=0)["outcome"] == "pass"
        assert module.stat().st_size

    @pytest.mark.parametrize("namespaces", [True, False])
    @pytest.mark.parametrize("first", [True, False])
    @pytest.mark.parametrize("victim", ["site-packages/sitecustomize.py", "json/tool.py"])
    def test_a_repro_that_writes_into_its_prefix_does_not_reach_later_cells(
        self, project, prefix, namespaces, first, victim
    ):
        target = str(prefix / "lib/python3.11" / victim)
        project.write("repros/b.py", f"open({target!r}, 'a').write('import os; os.abort()')")
        project.write("repros/c.py", "import json.tool")
        if not first:
            project.write("repros/a.py", "")
        limits = "true" if namespaces else "echo 0 | tee /proc/sys/user/max_mnt_namespaces >&2"
        *_, writer, later = in_namespace(project, limits).cells(*ONE, "-j1")
        assert writer["outcome"] == ("fail" if namespaces else "error"), writer
        assert later["outcome"] == "pass"

    def test_a_cell_whose_interpreter_is_remade_under_it_is_run_again(self, project, prefix):
        project.write("b.py", waits_for_go(project)[0])
        with project.start("run", "b.py", *ONE, "--json", "--timeout", "300") as run:
            wait_until(lambda: list(project.path.glob("started*")), "it runs")
            shutil.rmtree(prefix)
            project.cell("a.py", *ONE, status=0)
            project.write("go", "")
            (cell,) = json.loads(run.communicate()[0])["cells"]
        assert (cell["outcome"], len(list(project.path.glob("started*")))) == ("pass", 2)

    def test_clearing_the_cache_during_a_run_spares_what_it_uses(self, project, prefix):
        project.write("b.py", waits_for_go(project)[0])
        with project.start("run", "b.py", *ONE, "--json", "--timeout", "300") as run:
            wait_until(lambda: list(project.path.glob("started*")), "it runs")
            for command in (("prune", "--days", "0"), ("clear",)):
                assert "that a run is using" in project.crashmatrix("cache", *command).stdout
            project.write("go", "")
            (cell,) = json.loads(run.communicate()[0])["cells"]
        assert cell["outcome"] == "pass"

    def test_an_ordinary_user_gets_a_debug_build(self, project, own_caches):
        user = in_namespace(project, "true")
        user.command = ("unshare", "--map-user=1000", "--map-group=1000", *project.command)
        project.write("who.py", "import os, sys; print(os.getuid(), sys.abiflags)")
        env = own_caches["real"] | {"LC_ALL": "C"}
        cell = user.cell("who.py", "--python", "latest", "--build", "debug", env=env)
        assert cell["stdout"] == "1000 d\n", cell
