"""Whether a run met the reporter's conditions, and whether its crash is the reported one."""

import pytest

from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.engine.sampler import until
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import EnvRequest
from crashmatrix.reading.claim import Claim, read_claim
from crashmatrix.workflows.triage.conditions import unmet
from crashmatrix.workflows.triage.likeness import likeness

from support.world import Place, World, repro_with


def sample_of(ending):
    """The world's segfault is in `culprit`."""
    lab, repro = World("3.12.1", lambda place: ending).lab(), repro_with(())
    (choice,) = lab.resolver.resolve(EnvRequest(python="3.12.1"))
    cell = Cell(repro=repro, case=repro.cases[0], choice=choice)
    return lab.sampler.further(cell, Sought(symptoms=(ANY_CRASH,)), until(1))


@pytest.mark.parametrize(
    ("report", "reported", "stack"),
    [
        ("It crashes.", None, None),
        ("Segfault\n#0 0x1 in inlined ()\n#1 0x2 in culprit ()", None, "matches"),
        ("Segfault\n#0 0x1 in elsewhere ()", "a crash in `elsewhere`", "differs"),
        ("Segfault\n#0 0x1 in visit_decref ()", None, "may be the same fault"),
        ("# It hangs", "a hang", None),
        ("Fatal Python error: lost the lock", "abort (`lost the lock`)", None),
        ("Fatal Python error: bad trailing pad byte", None, None),
        ("a.c:1: f: Assertion `x != NULL' failed.", None, None),
    ],
)
def test_a_segfault_is_compared_with_the_report(report, reported, stack):
    found = likeness(read_claim(report, (), ())[0], sample_of("segfault"))
    assert found.reported == reported
    assert stack in found.stack if stack else found.stack is None


@pytest.mark.parametrize(
    ("report", "ending", "is_alike"),
    [
        ("bad ID: Allocated using API ' ', verified using API 'm'", "bad ID", True),
        ("bad trailing pad byte", "bad ID", True),
        ("lost the lock", "bad ID", False),
        ("thread 0x16b3c holds 13 locks", "wrong count", True),
        ("thread 0x16b3c holds 13 frames", "wrong count", False),
    ],
)
def test_a_fatal_error_is_the_same_whatever_values_it_prints(report, ending, is_alike):
    claim = read_claim(f"Fatal Python error: check_it: {report}", (), ())[0]
    assert (likeness(claim, sample_of(ending)).reported is None) == is_alike


def test_runs_with_another_exception_do_not_read_as_passes():
    lab, repro = World("3.12.1", lambda place: ["unrelated", "no attribute"]).lab(), repro_with(())
    (choice,) = lab.resolver.resolve(EnvRequest(python="3.12.1"))
    cell = Cell(repro=repro, case=repro.cases[0], choice=choice)
    sample = lab.sampler.further(cell, Sought(symptoms=(ANY_CRASH,)), until(4))
    assert str(sample) == "fail in 4 of 4 runs"


@pytest.mark.parametrize(
    ("claim", "lacking"),
    [
        (Claim(python="3.12"), []),
        (Claim(python="3.12.1"), []),
        (Claim(python="3.12.2"), ["Python 3.12.2"]),
        (Claim(python="main"), ["a build of Python main"]),
        (Claim(python="3.12", build="debug"), ["a debug build of Python 3.12"]),
        (Claim(free_threaded=True, libc="musl"), ["a free-threaded build", "musl"]),
        (Claim(system="Windows"), ["Windows"]),
    ],
)
def test_a_pass_elsewhere_meets_no_condition(claim, lacking):
    assert [each.what for each in unmet(claim, [sample_of("pass").result])] == lacking


def test_a_provider_with_only_the_newest_build_does_not_hide_the_reporters(tmp_path):
    (path := tmp_path / "report.md").write_text("Python 3.14.0t segfaults.\n```\nprint()\n```")
    releases = ["3.13.0", "3.14.0", "3.14.1", "3.14.2"]
    providers = {
        "conda-forge": lambda target: releases[:-1] if target.free_threaded else releases,
        "standalone": lambda target: releases,
    }
    world = World("", lambda at: "segfault" if at.free_threaded else "pass", providers=providers)
    found = world.triage_report(path)
    assert found.markdown.startswith("**Reproduced: segfault on CPython 3.13.0t and 3.14.0t to")
    assert next(iter(world.seen)) == Place("3.14.0", free_threaded=True)
