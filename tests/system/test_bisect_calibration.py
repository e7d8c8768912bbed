"""The search's stated confidence, on more histories than a unit test has time for."""

import math
import runpy

from support import ROOT

simulation = runpy.run_path(str(ROOT / "benchmarks/bisect_simulation.py"))


def test_simulated_searches_are_right_and_no_surer_than_they_should_be():
    trials = [
        trial
        for shape in simulation["SHAPES"]
        for rate in simulation["RATES"]
        for trial in simulation["simulate"](7, shape, rate, 30)
    ]
    assert sum(trial.right for trial in trials) >= 0.99 * len(trials)
    reported, wrong, allowed = simulation["calibration"](trials)
    assert reported > len(trials)
    assert wrong <= allowed + 3 * math.sqrt(allowed)


def test_a_deterministic_boundary_takes_few_versions():
    assert simulation["versions_over_log"]([*range(2, 20), 64, 65, 200]) <= 3
