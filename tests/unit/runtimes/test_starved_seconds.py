"""How one second of the kernel's counts is turned into time lost to starvation."""

import pytest

from crashmatrix.runtimes.supervisor.starvation import CpuSample, ThreadTimes, seconds_starved


def starved(*, threads, ran, waited, cores, others, throttled=False, children=0.0):
    """`ran` and `waited` are for each thread; `others` is the CPU time of other programs."""
    used = threads * ran + children
    before = CpuSample(
        0.0,
        dict.fromkeys(range(threads), ThreadTimes("S", 0, 0.0, 0.0)),
        {1: 0.0},
        dict.fromkeys(range(cores), 0.0),
        0,
    )
    after = CpuSample(
        1.0,
        dict.fromkeys(range(threads), ThreadTimes("R", 1, ran, waited)),
        {1: used},
        dict.fromkeys(range(cores), (used + others) / cores),
        int(throttled),
    )
    return pytest.approx(seconds_starved(before, after), abs=0.03)


def test_a_thread_that_shares_its_core_with_other_programs():
    assert starved(threads=1, ran=0.25, waited=0.75, cores=2, others=1.75) == 0.75


def test_a_sleeping_job_is_not_starved_on_a_busy_machine():
    assert starved(threads=4, ran=0, waited=0, cores=2, others=2) == 0


def test_threads_that_compete_only_with_one_another():
    assert starved(threads=8, ran=0.25, waited=0.75, cores=2, others=0) == 0


def test_threads_that_wake_together_and_queue_on_an_idle_machine():
    assert starved(threads=50, ran=0.01, waited=0.02, cores=2, others=0) == 0


def test_a_thread_that_competes_with_its_own_short_lived_children():
    assert starved(threads=1, ran=0.2, waited=0.8, cores=2, others=0, children=1.8) == 0


def test_many_threads_lose_only_the_share_that_others_took():
    assert starved(threads=8, ran=0.125, waited=0.875, cores=2, others=1) == 0.5


def test_a_quota_counts_only_below_one_core():
    assert starved(threads=1, ran=0.1, waited=0.9, cores=8, others=0, throttled=True) == 0.9
    assert starved(threads=8, ran=0.25, waited=0.75, cores=8, others=0, throttled=True) == 0


def test_a_wait_that_the_kernel_has_not_counted_yet():
    threads = {1: ThreadTimes("R", 3, 0.5, 0.0)}
    before, after = (CpuSample(time, threads, {1: 0.5}, {0: time}, 0) for time in (1.0, 2.0))
    assert seconds_starved(before, after) == 1
