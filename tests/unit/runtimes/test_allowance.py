"""Cells share the machine, and one that outgrows its share runs alone."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.limits import Limits, Resource
from crashmatrix.model.sizes import parse_size
from crashmatrix.runtimes import allowance
from crashmatrix.runtimes.allowance import Allowance

GB = 10**9
MACHINE = Limits(memory=8 * GB, processes=4000, disk=8 * GB, output=GB)


class Machine:
    """Runs jobs whose only argument is the memory that they need."""

    def __init__(self):
        self.lock, self.promised, self.most_promised, self.runs = threading.Lock(), 0, 0, 0

    def execute(self, job):
        with self.lock:
            self.runs += 1
            self.promised += job.limits.memory
            self.most_promised = max(self.most_promised, self.promised)
        time.sleep(0.001)
        with self.lock:
            self.promised -= job.limits.memory
        fits = int(job.argv[0]) <= job.limits.memory
        return JobReport(exit_code=0) if fits else JobReport(exceeded=Resource.MEMORY)


def needing(memory, limit=None):
    return Job(argv=(str(memory),), env={}, timeout=1, limits=Limits(memory=limit))


@pytest.mark.parametrize("jobs", [1, 2, 8])
def test_the_number_of_jobs_changes_no_outcome_and_the_machine_is_never_overdrawn(jobs):
    generator = random.Random(jobs)
    needs = [generator.randrange(10 * GB) for _ in range(40)]
    machine, shared = Machine(), Allowance(MACHINE, jobs)
    with ThreadPoolExecutor(jobs) as threads:
        reports = list(threads.map(lambda need: shared.run(needing(need), machine.execute), needs))
    assert [report.ok for report in reports] == [need <= 8 * GB for need in needs]
    assert machine.most_promised <= 8 * GB
    assert machine.runs == len(needs) + sum(len(report.replaced) for report in reports)


def test_a_small_limit_is_final_and_a_large_one_is_granted():
    machine, shared = Machine(), Allowance(MACHINE, 2)
    report = shared.run(needing(2 * GB, limit=GB), machine.execute)
    assert report.limit_message.startswith("it went over the memory limit of 1.0 GB")
    assert machine.runs == 1
    assert shared.run(needing(9 * GB, limit=10 * GB), machine.execute).ok


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "300000000", "memory.stat": "anon 60000000\nfile 9\nshmem 40000000"},
        {"memory/memory.limit_in_bytes": "300000000", "memory/memory.stat": "total_rss 100000000"},
    ],
)
def test_a_control_group_above_ours_bounds_what_is_free(tmp_path, monkeypatch, files):
    groups = {"/proc/self/cgroup": "4:memory:/a/b\n0::/a/b\n"}
    read_text = allowance.read_text
    monkeypatch.setattr(allowance, "read_text", lambda path: groups.get(path) or read_text(path))
    for name, text in (files | {"pids.max": "90", "pids.current": "20"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert allowance.free_memory(tmp_path) == 200_000_000
    assert allowance.free_processes(tmp_path) == 70


def test_a_rerun_command_asks_for_exactly_the_same_limit():
    generator = random.Random(1)
    for size in (GB, 1 << 30, 5 << 20, 1500 * 10**6, *generator.sample(range(1, 10**12), 200)):
        assert parse_size(dict(Limits(memory=size).options())["--memory-limit"]) == size
