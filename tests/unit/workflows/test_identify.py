"""Reading traces, on real captures of `tests/data/checks/faulty.c`, and matching them."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from crashmatrix.engine.classify.findings import valgrind
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.identify.known import KnownCrashes, load_known, matches_of
from crashmatrix.workflows.identify.text import markdown_blocks, terminal_lines
from crashmatrix.workflows.identify.traces import sighting_in
from crashmatrix.workflows.identify.workflow import identified

from support import DATA, ROOT
from support.pasted import LOGS, PASTED
from support.world import World

USE_AFTER_FREE = "sanitizer: use after free in use_after_free"
POPPED = "base + size == tstate->datastack_top"
CAPTURES = {
    "gdb": "segfault: null",
    "lldb": "segfault: null",
    "gdb-abort": "abort: double free or corruption (fasttop)",
    "faulthandler": "segfault",
    "faulthandler-3.14": "segfault: _ctypes",
    "timeout": "timeout",
    "valgrind-3.19": USE_AFTER_FREE,
    "asan": USE_AFTER_FREE,
    "ubsan": "sanitizer: undefined behaviour in undefined",
    "tsan": "sanitizer: data race in count",
}


def capture(name):
    return (DATA / f"traces/{name}.txt").read_text()


def places(frames):
    return [(frame.function, frame.file, frame.line) for frame in frames]


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_has_its_signature_however_it_is_pasted(name):
    seen = sighting_in(capture(name))
    assert seen.signature == CAPTURES[name]
    for way, pasted in PASTED.items():
        assert sighting_in(pasted(capture(name))) == seen, way


@pytest.mark.parametrize("name", LOGS)
def test_a_log_has_its_signature_however_it_is_pasted(name):
    signature, text = LOGS[name]
    seen = sighting_in(text)
    assert (seen.signature if seen else "none") == signature
    for way, pasted in PASTED.items():
        assert sighting_in(pasted(text)) == seen, way


@pytest.mark.parametrize("name", ["valgrind-3.19", "asan", "memcheck"])
def test_each_tool_gives_the_same_history(name):
    if name == "memcheck":
        found = valgrind.finding_in_xml((DATA / "traces/memcheck.xml").read_text())
    else:
        found = sighting_in(capture(name))
    assert places(found.frames[:1]) == [("use_after_free", "faulty.c", 17)]
    assert places(found.cause.freed[:1]) == [("drop", "faulty.c", 11)]
    assert ("use_after_free", "faulty.c", 15) in places(found.cause.allocated)


def test_a_race_has_both_threads():
    cause = sighting_in(capture("tsan")).cause
    assert (cause.kind, places(cause.other)) == ("race", [("count", "faulty.c", 70)])


def test_a_hang_is_the_main_threads():
    stack = sighting_in(capture("timeout")).python_stack
    assert [frame.function for frame in stack] == ["wait", "wait", "wait", "<module>"]


def test_a_stack_with_no_word_of_its_end_claims_none():
    seen = sighting_in("#0  inner () at a.c:3\n#1  outer () at a.c:9")
    assert (seen.outcome, seen.signature) == (None, "crash: inner < outer")


def gdb(*names, said="Program received signal SIGSEGV", lines=True):
    where = "at a.c:3" if lines else "from /lib/extension.so"
    return "\n".join([said, *(f"#{n}  0x01 in {name} () {where}" for n, name in enumerate(names))])


def dump(*frames):
    lines = (f'  File "/home/them/{file}", line {line} in {name}' for file, line, name in frames)
    head = "Fatal Python error: Segmentation fault\n\nCurrent thread 0x1 (most recent call first):"
    return "\n".join([head, *lines])


def bases(text, *names, **changes):
    (run,) = World("3.12.0", lambda _: "segfault").run(python="3.12")
    frames = tuple(Frame(function=name, line=1, module="extension.so") for name in names)
    known = KnownCrashes([], {Path("run.jsonl"): [replace(run, frames=frames, **changes)]}, [])
    return [match.by for match in matches_of(sighting_in(text), known)]


@pytest.mark.parametrize(
    ("text", "recorded", "matched"),
    [
        (gdb("read", "parse"), "read parse", ["signature"]),
        (gdb("parse", "load", lines=False), "read parse load", ["stack"]),
        (gdb("read", "parse", said=""), "read parse", ["stack"]),
        (gdb("parse", "load"), "read parse load", []),
        (gdb("PyObject_GetAttr", "theirs"), "PyObject_GetAttr ours", []),
        (gdb("visit_decref", "list_traverse", "a"), "visit_decref list_traverse b", []),
        (gdb("??", "parse", lines=False), "read parse", []),
        (gdb("read", "parse", said="Program received signal SIGFPE"), "read parse", []),
        (dump(("repro.py", 3, "<module>")), "read", ["python-stack"]),
        (dump(("repro.py", 4, "<module>")), "read", []),
        (dump(("repro.py", 3, "<module>"), ("other.py", 1, "main")), "read", []),
    ],
)
def test_what_is_the_same_crash(text, recorded, matched):
    assert bases(text, *recorded.split()) == matched


def test_the_first_line_says_how_sure_a_match_is():
    def headline(text):
        (run,) = World("3.12.0", lambda _: "segfault").run(python="3.12")
        known = KnownCrashes([], {Path("run.jsonl"): [run]}, [])
        return next(terminal_lines(identified(sighting_in(text), known)))[0]

    assert headline(gdb("culprit")) == "This looks like a known crash: repro."
    assert headline(dump(("repro.py", 3, "<module>"))) == "This may be a known crash: repro."
    assert headline(gdb("other")).startswith("This crash was not recognized: no match among")


def test_one_message_from_two_places_is_two_crashes():
    said = "free(): invalid pointer\nProgram received signal SIGABRT"
    aborted = {"outcome": Outcome.ABORT, "message": "free(): invalid pointer"}
    assert bases(gdb("abort", "close", said=said), "close", **aborted) == ["signature"]
    assert bases(gdb("abort", "other", said=said), "close", **aborted) == []


def test_an_assertion_is_known_by_its_expression():
    said = "python: Python/pystate.c:2231: _PyThreadState_PopFrame: "
    said += "Assertion `base + size == tstate->datastack_top' failed."
    known = load_known([ROOT / "repros"])
    match, *others = matches_of(sighting_in(gdb("abort", said=said)), known)
    assert match.repro == "longjmp-frame-pop"
    assert [match.repro for match in others] == ["real-cypari2", "real-cysignals"]
    assert "Python >=3.11, debug build" in match.expected


@pytest.mark.parametrize(
    "text",
    [
        f"python: Python/pystate.c:2231: _PyThreadState_PopFrame: Assertion `{POPPED}' failed.",
        f"pystate.c:2231: pop: Assertion `{POPPED}' failed.\nlib.so(+0x89db)[0x7f3a1b5089db]",
        f"Assertion failed: ({POPPED}), function pop, file pystate.c, line 2231.",
        f"Assertion failed: {POPPED}, file pystate.c, line 2231",
    ],
)
def test_an_assertion_needs_no_usable_stack(text):
    matches = matches_of(sighting_in(text), load_known([ROOT / "repros"]))
    names = [match.repro for match in matches]
    assert names == ["longjmp-frame-pop", "real-cypari2", "real-cysignals"]


@pytest.mark.parametrize(
    ("stack", "matched"),
    [
        ("Push SimpleDMatrix Create XGDMatrixCreateFromMat_omp", True),
        ("?? ?? ?? XGDMatrixCreateFromMat_omp", True),
        ("a b c PyObject_GetAttr XGDMatrixCreateFromMat_omp", False),
    ],
)
def test_an_expected_frame_may_be_the_entry_point_of_the_library(stack, matched):
    known = load_known([ROOT / "repros/real-xgboost-opencv"])
    matches = matches_of(sighting_in(gdb(*stack.split(), lines=False)), known)
    assert [match.by for match in matches] == (["frame"] if matched else [])


def test_other_last_words_are_no_crash_without_a_stack():
    assert sighting_in("free(): invalid pointer\nAborted") is None


def test_a_strangers_names_stay_text():
    seen = sighting_in(dump(("```\\@someone <img>", 3, "`x`")))
    _, stacks = markdown_blocks(identified(seen, KnownCrashes([], {}, [])))
    assert "````text\n`x` at" in stacks
