"""crashmatrix against nox, tox and the bare processes, with 2 jobs. Run by `nox -s bench`."""

import argparse
import os
import re
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import suite
import work
from msgspec.structs import replace

from crashmatrix.config.settings import Settings
from crashmatrix.reports.runs import read_run
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.upkeep import sizes

ROOT = Path(__file__).resolve().parent.parent
EIGHT = [word for release in work.RELEASES for word in ("--python", release)]
Timer = Callable[[], float]


def peak_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Not from rusage, which starts at the size of the process that forked it."""
    peak = 0
    while process.poll() is None:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1])
        time.sleep(0.05)
    return peak / 1024


def after_removing(timer: Timer, *folders: Path) -> Timer:
    def run() -> float:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()
        return timer()

    return run


class Bench:
    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder, self.rounds = folder, rounds
        self.users_environment = dict(os.environ)
        os.environ["CRASHMATRIX_CACHE_DIR"] = str(folder / "cache")
        os.environ["RATTLER_CACHE_DIR"] = str(folder / "nox-cache")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        self.services = open_services(Settings.from_environment())
        self.pythons = work.interpreters(self.services, work.RELEASES)
        self.peers = folder / "peers"
        work.write_peers(self.peers, self.pythons)
        self.watch_memory, self.peak_megabytes = False, 0.0

    def timed(self, *command: str, cwd: Path | None = None, status: int = 0, env=None) -> float:
        with tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                command, cwd=cwd or self.peers, env=env, stdout=log, stderr=log
            )
            if self.watch_memory:
                self.peak_megabytes = peak_megabytes(process)
            process.wait()
            seconds = time.perf_counter() - started
            log.seek(0)
            if process.returncode != status:
                raise SystemExit(f"{command} gave {process.returncode}:\n{log.read().decode()}")
        return seconds

    def ours(self, copies: int, *options: str, prefix: tuple[str, ...] = ()) -> Timer:
        repros = self.folder / f"repros-{copies}"
        work.write_repros(repros, copies)
        command = (*prefix, work.tool("crashmatrix"), "run", str(repros), *EIGHT, "-j2", *options)

        def run() -> float:
            seconds = self.timed(*command, "--name", "run", cwd=self.folder, status=1)
            outcomes = [cell.outcome for cell in read_run(self.folder / "results/run.jsonl").cells]
            each_half = work.CRASHING * copies * len(work.RELEASES)
            assert outcomes.count("pass") == sum(o.crashed for o in outcomes) == each_half
            return seconds

        return run

    def floor(self, copies: int) -> Timer:
        command = work.floor(self.peers, self.pythons, [f"{n}_0.py" for n in work.SCRIPTS] * copies)
        return lambda: self.timed(*command)

    def compare(self, title: str, *, warm_up: bool = True, **timers: Timer) -> dict[str, float]:
        """Medians of runs taken in turn, after one each to warm up. Ratios are paired by round."""
        turns = range(self.rounds + warm_up)
        rounds = [{name: timer() for name, timer in timers.items()} for _ in turns][warm_up:]
        medians = {name: statistics.median(times[name] for times in rounds) for name in timers}
        base = next(iter(timers))
        print(title)
        for name, seconds in medians.items():
            ratios = sorted(times[name] / times[base] for times in rounds)
            ratio = (
                f"{statistics.median(ratios):7.2f} x {base} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            )
            print(f"  {name:22}{seconds:8.2f} s {ratio}", flush=True)
        return medians

    def warm_80(self) -> None:
        # Where a user may have one, an empty network namespace shows that no request is made.
        isolated = ("unshare", "-rn")
        prefix = isolated if subprocess.call([*isolated, "true"]) == 0 else ()
        self.ours(1)()
        medians = self.compare(
            "80 warm cells" + (", crashmatrix with no network" if prefix else ""),
            floor=self.floor(1),
            crashmatrix=self.ours(1, prefix=prefix),
            no_backtrace=self.ours(1, "--no-backtrace", prefix=prefix),
            nox=lambda: self.timed(work.tool("nox"), "-j2", "-R"),
            tox=lambda: self.timed(work.tool("tox"), "run-parallel", "-p2", "--skip-pkg-install"),
        )
        extra = (medians["crashmatrix"] - medians["no_backtrace"]) / (work.CRASHING * 8)
        print(f"  backtraces add {extra * 1000:.0f} ms of wall time for each crashed cell")

    def confined(self) -> None:
        self.ours(1)()
        medians = self.compare(
            "80 warm cells", unconfined=self.ours(1), confined=self.ours(1, "--confined")
        )
        # Two cells run at a time.
        extra = (medians["confined"] - medians["unconfined"]) * 2 / 80
        print(f"  confinement adds {extra * 1000:.0f} ms to each run")

    def warm_800(self) -> None:
        self.compare(
            "800 warm cells", floor=self.floor(10), crashmatrix=self.ours(10, "--no-backtrace")
        )

    def environments(self) -> None:
        ours, store = self.ours(1, "--no-backtrace"), self.services.store.root
        tox = (work.tool("tox"), "run-parallel", "-p2")
        self.compare(
            "80 cells, environments to be made, packages cached",
            nox=after_removing(lambda: self.timed(work.tool("nox"), "-j2"), self.peers / ".nox"),
            # An unpacked package is the interpreter, so what is left to make is in these.
            crashmatrix=after_removing(ours, store / "builds", store / "facts"),
            with_nothing_cached=after_removing(ours, store),
            tox=after_removing(lambda: self.timed(*tox), self.peers / ".tox"),
        )

    def with_own_cache(self, name: str, *command: str, **options) -> tuple[Timer, Timer, Path]:
        """The command with an empty cache, the same with what that left, and the cache."""
        cache = self.folder / name
        env = options.pop("env", os.environ) | {"CRASHMATRIX_CACHE_DIR": str(cache)}

        def warm() -> float:
            return self.timed(work.tool("crashmatrix"), *command, "-j2", env=env, **options)

        return after_removing(warm, cache), warm, cache

    def every_release(self) -> None:
        script = self.folder / "one/serialise_0.py"
        work.write_repros(script.parent, 1)
        cold, warm, cache = self.with_own_cache(
            "every-release", "run", str(script), "--python=>=3.9"
        )
        archives, unpacked = work.archives(self.services, ">=3.9"), self.folder / "unpacked"

        def download() -> float:
            started = time.perf_counter()
            work.download_and_unpack(self.services, archives, unpacked)
            return time.perf_counter() - started

        self.compare(
            f"one script on every release, cold: {len(archives)} archives",
            warm_up=False,
            floor=after_removing(download, unpacked),
            crashmatrix=cold,
        )
        shutil.rmtree(unpacked)
        with open_services(replace(self.services.settings, cache_dir=cache)) as services:
            pythons = work.interpreters(services, (">=3.9",))
        floor = work.floor(self.peers, pythons, [script.name])
        self.compare(
            f"the same on {len(pythons)} releases, warm, in {self.gigabytes(cache)}",
            floor=lambda: self.timed(*floor),
            crashmatrix=warm,
        )

    def default_matrix(self) -> None:
        no_engine = self.users_environment | {"DOCKER_HOST": f"unix://{self.folder}/no-engine"}
        run = ("run", "--no-strict", "--results", str(self.folder / "results"))
        cold, warm, cache = self.with_own_cache("default-matrix", *run, cwd=ROOT, env=no_engine)
        self.compare("the default matrix without an engine", warm_up=False, cold=cold, warm=warm)
        print(f"  the cache takes {self.gigabytes(cache)}")

    def gigabytes(self, cache: Path) -> str:
        with open_services(replace(self.services.settings, cache_dir=cache)) as services:
            return f"{sum(sizes(services.store).values()) / 1e9:.2f} GB"

    def container(self) -> None:
        def passing(count: int, *options: str) -> Timer:
            folder = self.folder / f"passing-{count}"
            folder.mkdir(exist_ok=True)
            for number in range(count):
                (folder / f"s{number}.py").write_text("pass")
            command = (work.tool("crashmatrix"), "run", str(folder), "--python", "3.11.2", "-j1")
            return lambda: self.timed(*command, *options)

        medians = self.compare(
            "passing cells in one environment, one at a time",
            host_100=passing(100),
            container_100=passing(100, "--container"),
        )
        extra = (medians["container_100"] - medians["host_100"]) * 10
        print(f"  a container adds {extra:.1f} ms a cell, its start and removal included")

    def many_cells(self) -> None:
        print("many cells, once each")
        self.ours(1, "--no-backtrace")()
        self.watch_memory = True
        for copies in (25, 125):
            seconds = self.ours(copies, "--no-backtrace")()
            cells = copies * 80
            each = f"{seconds / cells * 1000:.2f} ms a cell"
            print(f"  {cells:6} cells{seconds:8.1f} s, {each}, peak {self.peak_megabytes:.0f} MB")
        self.watch_memory = False

    def suite(self) -> None:
        ours, theirs = (suite.unpack(self.folder / name) for name in ("ours", "theirs"))
        (found,) = work.interpreters(self.services, (suite.RELEASE,))
        python = found.installation.executable
        plain, tox = suite.plain_pytest(theirs, python), suite.tox(theirs, python)
        needs = (f"--with={requirement}" for requirement in suite.NEEDS)
        test = (work.tool("crashmatrix"), "test", f"--python={suite.RELEASE}", *needs)
        self.compare(
            f"the warm suite of {suite.PROJECT} {suite.VERSION}",
            pytest=lambda: self.timed(*plain, cwd=theirs),
            crashmatrix=lambda: self.timed(*test, "--results", str(self.folder), cwd=ours),
            tox=lambda: self.timed(*tox, cwd=theirs),
        )

    def crashing_suite(self) -> None:
        ours = suite.write_crashing_suite(self.folder / "crashing-ours/large")
        theirs = suite.write_crashing_suite(self.folder / "crashing-theirs/large")
        (found,) = work.interpreters(self.services, (suite.RELEASE,))
        plain = suite.plain_pytest(theirs, found.installation.executable, needs=("pytest",))
        test = (work.tool("crashmatrix"), "test", f"--python={suite.RELEASE}", "--name=crashing")
        total = suite.FILES * suite.TESTS_PER_FILE

        def run_ours() -> float:
            seconds = self.timed(*test, "--results", str(self.folder), cwd=ours, status=1)
            (cell,) = read_run(self.folder / "crashing.jsonl").cells
            assert cell.tests.counts == {"pass": total - suite.CRASHES, "segfault": suite.CRASHES}
            return seconds

        self.compare(
            f"{total:,} tests with {suite.CRASHES} crashes, which plain pytest deselects",
            pytest=lambda: self.timed(*plain, "-k", "not test_crash", cwd=theirs),
            crashmatrix=run_ours,
        )

    def nox_overhead(self) -> None:
        selection = (
            "repros/longjmp-frame-pop",
            "--python",
            "3.11.2",
            "--results",
            str(self.folder),
        )
        here = {"cwd": ROOT, "env": self.users_environment}
        self.compare(
            "one repro of this checkout",
            crashmatrix=lambda: self.timed(work.tool("crashmatrix"), "run", *selection, **here),
            nox=lambda: self.timed(work.tool("nox"), "-s", "matrix", "--", *selection, **here),
        )


ROWS = (
    *("warm_80", "confined", "warm_800", "environments", "container"),
    *("many_cells", "suite", "crashing_suite", "nox_overhead", "default_matrix", "every_release"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it for next time")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench((arguments.keep or Path(temporary)).resolve(), arguments.rounds)
        with bench.services:
            for row in arguments.rows or ROWS:
                getattr(bench, row)()


if __name__ == "__main__":
    main()
