"""Whether a run met the reporter's conditions, and whether its crash is the reported one."""

import pytest

from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.engine.sampler import until
from crashmatrix.investigate.symptoms import failure_in
from crashmatrix.model.cells import Cell
from crashmatrix.model.environment import EnvRequest
from crashmatrix.reading.claim import read_claim

from support.world import Place, World, repro_with, summary

CALLERS = "".join(f"\n#{depth} 0x2 in caller{depth} ()" for depth in range(1, 5))


def sample_of(ending):
    """The world's segfault is in `culprit`."""
    lab, repro = World("3.12.1", lambda place: ending).lab(), repro_with(())
    (choice,) = lab.resolver.resolve(EnvRequest(python="3.12.1"))
    cell = Cell(repro=repro, case=repro.cases[0], choice=choice)
    return lab.sampler.further(cell, Sought(symptoms=(ANY_CRASH,)), until(1))


@pytest.mark.parametrize(
    ("prose", "reported", "stack"),
    [
        ("It crashes.", None, None),
        ("Segfault\n#0 0x1 in inlined ()\n#1 0x2 in culprit ()", None, "matches"),
        (f"Segfault\n#0 0x1 in elsewhere (){CALLERS}", "a crash in `elsewhere`", "differs"),
        # Our build may have inlined all of so short a stack.
        ("Segfault\n#0 0x1 in elsewhere ()", None, "may be the same fault"),
        ("Segfault\n#0 0x1 in visit_decref ()", None, "may be the same fault"),
        ("# It hangs", "a hang", None),
        ("Fatal Python error: lost the lock", "abort (`lost the lock`)", None),
        ("Fatal Python error: bad trailing pad byte", None, None),
        ("a.c:1: f: Assertion `x != NULL' failed.", None, None),
    ],
)
def test_a_segfault_is_compared_with_the_report(report, prose, reported, stack):
    answer = World("3.12.1", lambda place: "segfault").triage_report(report(prose))
    headline, _, lines = summary(answer).partition("\n")
    assert headline.partition(" The report has ")[2] == (f"{reported}." if reported else "")
    assert answer.status == ("different-crash" if reported else "reproduced")
    assert stack in lines if stack else "- The stack" not in lines


@pytest.mark.parametrize(
    ("message", "ending", "is_alike"),
    [
        ("bad ID: Allocated using API ' ', verified using API 'm'", "bad ID", True),
        ("bad trailing pad byte", "bad ID", True),
        ("lost the lock", "bad ID", False),
        ("thread 0x16b3c holds 13 locks", "wrong count", True),
        ("thread 0x16b3c holds 13 frames", "wrong count", False),
    ],
)
def test_a_fatal_error_is_the_same_whatever_values_it_prints(message, ending, is_alike):
    claim = read_claim(f"Fatal Python error: check_it: {message}", (), ())[0]
    assert failure_in(sample_of(ending), claim).is_as_reported == is_alike


def test_runs_with_another_exception_do_not_read_as_passes():
    lab, repro = World("3.12.1", lambda place: ["unrelated", "no attribute"]).lab(), repro_with(())
    (choice,) = lab.resolver.resolve(EnvRequest(python="3.12.1"))
    cell = Cell(repro=repro, case=repro.cases[0], choice=choice)
    sample = lab.sampler.further(cell, Sought(symptoms=(ANY_CRASH,)), until(4))
    assert str(sample) == "fail in 4 of 4 runs"


@pytest.mark.parametrize(
    ("prose", "lacking"),
    [
        ("Python 3.12", None),
        ("Python 3.12.1", None),
        ("Python 3.12.2", "Python 3.12.2"),
        ("### CPython versions tested on:\n\nCPython main branch", "a build of Python main"),
        ("Python 3.12, configured --with-pydebug", "a debug build"),
        ("A free-threaded build on Alpine", "a free-threaded build and musl"),
        ("On Windows", "Windows"),
    ],
)
def test_a_pass_elsewhere_meets_no_condition(report, prose, lacking):
    def releases(target):
        is_plain = (target.build, target.libc, target.free_threaded) == ("release", "glibc", False)
        return ["3.12.1", "3.13.0"] if is_plain else []

    world = World("", lambda place: "pass", providers={"conda-forge": releases})
    (finding,) = world.triage_report(report(f"It segfaults.\n\n{prose}")).findings
    assert finding.obstacle == (lacking and f"{lacking} could not be had")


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
    # The ordinary interpreter goes first, since the report's condition is only a guess.
    assert list(world.seen)[:2] == [Place("3.14.0"), Place("3.14.0", free_threaded=True)]
