"""A triage without the parts that take most of its time, for tests that assert on none of them.

The short triage has no memory check, tries no other heap layouts, varies no condition, and is
content with few runs. A test names the parts that it needs: "memory check", "layouts", "repeats"
for a flaky crash, or a factor to vary, such as "allocator". A few tests run the whole triage.
"""

import sys
from functools import partial


def with_short_triage(project, *kept):
    """Return the same project, with a command whose triage is short but for the `kept` parts."""
    short = type(project)(project.path)
    short.command = (sys.executable, "-P", __file__, ",".join(kept))
    return short


def _replace(owner, name, value):
    assert hasattr(owner, name), f"{owner} no longer has {name}"
    setattr(owner, name, value)


def shorten_triage(kept=(), replace=_replace):
    """Shorten the triage in this process. A test gives `monkeypatch.setattr` as `replace`."""
    from crashmatrix.investigate import experiments
    from crashmatrix.investigate.bisect.search import STEADY_RATE, Rules
    from crashmatrix.investigate.findings import Approach
    from crashmatrix.workflows.triage import pipeline, workflow
    from crashmatrix.workflows.triage.steps import attempts, cause, ranges, vary

    replace(vary, "CONDITIONS", [entry for entry in vary.CONDITIONS if entry.factor in kept])
    replace(experiments, "Rules", partial(Rules, confidence=0.6))
    for module in (experiments, cause):
        replace(module, "CHECKED_RUNS", 2)
    left_out = [] if "layouts" in kept else [pipeline.examine_layouts, pipeline.check_neighbors]
    if "memory check" not in kept:
        left_out.append(pipeline.find_cause)
        no_attempt = attempts.PlannedAttempt(Approach.MEMORY_CHECK, [], 1)
        replace(attempts.Planner, "_under_valgrind", lambda planner: no_attempt)
        replace(ranges, "made_certain", lambda *arguments: None)
    if "repeats" not in kept:
        replace(experiments, "_SLOW_SECONDS", 0)
        replace(experiments, "_VERY_SLOW_SECONDS", 0)
        replace(attempts, "Rules", partial(Rules, min_rate=STEADY_RATE))
    replace(workflow, "ALL_STEPS", [step for step in pipeline.ALL_STEPS if step not in left_out])


if __name__ == "__main__":
    from crashmatrix.cli import main

    parts = sys.argv.pop(1).split(",")
    if "triage" in sys.argv:
        shorten_triage(parts)
    main()
