"""The crash parser, on real captures. A file has the signal, the native frames and the right
answers, then a blank line, then standard error as it was written."""

import signal

import pytest
from msgspec.structs import replace

from crashmatrix.engine.classify.outcome import STACK_OVERFLOW, classify, read_signal
from crashmatrix.engine.classify.python_stack import python_stack
from crashmatrix.engine.classify.signature import signature
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.runtimes.supervisor.demangle import bare_name

from support import DATA

LOGS = sorted(DATA.glob("logs/*.log"))


def frame(text):
    function, file, module = (None if word == "-" else word for word in text.split())
    return Frame(function=function, file=file, module=module)


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_captured_log(path):
    head, _, stderr = path.read_text().partition("\n\n")
    fields = [line.split(": ", 1) for line in head.splitlines()]
    right = dict(fields)
    frames = [frame(value) for key, value in fields if key == "frame"]
    ending = classify(JobReport(signal=signal.Signals[right["signal"]], stderr=stderr))
    cause = ending.finding and ending.finding.cause
    frames = frames or (ending.finding.frames if cause else ())
    assert signature(ending.outcome, ending.message, frames, cause=cause) == right["signature"]
    innermost = [frame.function for frame in python_stack(stderr) or ()][:1]
    assert innermost == right.get("python", "").split()


@pytest.mark.parametrize(
    "suffix", [".isra.0.cold", ".warm", ".org.0", ".llvm.123.cold.1", ".cold/1"]
)
def test_compiler_suffixes_do_not_change_a_signature(suffix):
    plain = [frame("f f.c ext.so"), frame("g f.c ext.so")]
    optimised = [
        replace(plain[0], function=f"f{suffix}"),
        replace(plain[1], function="g.lto_priv.0"),
    ]
    assert {signature(Outcome.SEGFAULT, "", frames) for frames in (plain, optimised)} == {
        "segfault: f < g"
    }


@pytest.mark.parametrize("top", ["", "leaf", "b", "leaf b"])
def test_a_stack_overflow_is_its_cycle_wherever_the_stack_ran_out(top):
    frames = [frame(f"{name} x.c x.so") for name in [*top.split(), *"ab" * 20]]
    assert signature(Outcome.SEGFAULT, STACK_OVERFLOW, frames) == "segfault: stack overflow in a, b"


def test_the_allocators_own_assertion_is_a_heap_check():
    said = "python: malloc.c:2379: sysmalloc: Assertion `old_top == initial_top (av)' failed.\n"
    assert read_signal(signal.SIGABRT, said)[0] is Outcome.ABORT


def test_an_exception_is_named_by_its_first_line():
    said = 'Traceback (most recent call last):\n  File "a.py", line 1\n'
    said += "ImportError: no\n\nSee the guide.\n"
    assert classify(JobReport(exit_code=1, stderr=said)).message == "ImportError: no"


@pytest.mark.parametrize(
    ("full", "bare"),
    [
        ("unsigned long x::Page::Push<x::Batch>(x::Batch const&, float)", "x::Page::Push"),
        ("(anonymous namespace)::A<B<int> >::get[abi:cxx11]() const", "A::get"),
        (
            "std::vector<int, std::allocator<int> >::operator[](unsigned long)",
            "std::vector::operator[]",
        ),
        ("A::operator<<(int) const", "A::operator<<"),
        ("A::~A()", "A::~A"),
        ("core::ptr::read::h0123456789abcdef", "core::ptr::read"),
    ],
)
def test_a_mangled_name_loses_its_types(full, bare):
    assert bare_name(full) == bare


def test_a_fractions_digits_are_no_identifier():
    said = ("took 0.1234567890123456", "took 0.12345678901234567")
    assert {signature(Outcome.ABORT, message) for message in said} == {"abort: took N"}


@pytest.mark.parametrize("folder", ["<cache>/store/a1/lib", "<scratch>/tmp", "~/app", "/usr/lib"])
def test_a_signature_names_a_file_without_its_folder(folder):
    said = f"ImportError: cannot import name 'x' ({folder}/urls.py)"
    assert signature(Outcome.FAIL, said) == "fail: ImportError: cannot import name 'x' (urls.py)"


@pytest.mark.parametrize(
    ("last_line", "detail"),
    [
        ("This plugin does not support grabbing the keyboard", "f"),
        ("QStandardPaths: XDG_RUNTIME_DIR not set, defaulting to '/tmp/runtime-a'", "f"),
        (
            "Available platform plugins are: eglfs, xcb.",
            "no Qt platform plugin could be initialized",
        ),
        ("QThread: Destroyed while thread is still running", None),
    ],
)
def test_qts_last_line_is_the_signature_only_if_it_says_why(last_line, detail):
    outcome, message = read_signal(signal.SIGABRT, f"starting\n{last_line}\n")
    assert signature(outcome, message, [frame("f f.c ext.so")]) == f"abort: {detail or last_line}"
