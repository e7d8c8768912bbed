"""Reading pasted stacks. Whole logs are tested with `identify`."""

import time

import pytest

from crashmatrix.reading.stacks import native_stack, python_stack

from support.pasted import LOGS


def names(text):
    return [frame.function for frame in native_stack(text)]


def bt(*functions, first=0):
    """Return gdb's backtrace. A function is in the library after its `@`, or in `libx.so`."""
    lines = []
    for number, function in enumerate(functions, first):
        name, _, module = function.partition("@")
        lines.append(f"#{number}  0x01 in {name} () from /lib/{module or 'libx.so'}")
    return "\n".join(lines)


def threads(*stacks, last=1):
    numbers = range(last + len(stacks) - 1, 0, -1)
    return "\n\n".join(
        f"Thread {number} (Thread 0x7f0{number} (LWP 4{number})):\n{stack}"
        for number, stack in zip(numbers, stacks, strict=False)
    )


IDLE = bt("??@libc.so.6", "pthread_cond_wait@libc.so.6", "worker")


@pytest.mark.parametrize(
    ("text", "top"),
    [
        (threads(IDLE, bt("parse"), IDLE), ["parse"]),
        (threads(bt("do_spin", "gomp_barrier_wait_end"), bt("poll_items")), ["poll_items"]),
        (threads(bt("parse"), bt("parse"), IDLE), ["parse"]),
        (threads(bt("parse"), bt("raise@libc.so.6", "abort@libc.so.6")), ["raise", "abort"]),
        ("[Switching to Thread 0x7f01 (LWP 41)]\n" + threads(bt("a"), bt("b")), ["b"]),
        (threads(bt("parse"), bt("render")), []),
        (threads(IDLE, IDLE), []),
        # The thread that crashed, or the top of its stack, may have been left out.
        (threads(IDLE, bt("parse"), last=5), [None, "parse"]),
        (threads(bt("poll@libc.so.6")), [None, "poll"]),
        (bt("parse", first=4), [None, "parse"]),
    ],
)
def test_which_thread_crashed(text, top):
    assert names(text) == top


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (bt("raise@libc.so.6", "on_signal", "<signal handler called>", "parse"), ["parse"]),
        (bt("segv_handler", "??@libc.so.6", "parse"), ["parse"]),
        # The crash may be in the handler.
        (bt("sample", "<signal handler called>", "parse"), [None, "parse"]),
        # libc also calls back where there is no signal.
        (bt("compare", "??@libc.so.6", "sort"), ["compare", None, "sort"]),
        (
            bt("raise@libc.so.6", "abort@libc.so.6", "close", "??@libc.so.6", "main"),
            ["raise", "abort", "close", None, "main"],
        ),
    ],
)
def test_a_handler_is_taken_off(text, expected):
    assert names(text) == expected


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN4grid3sumIdEET_PKS1_m", "grid::sum"),
        ("_ZN4grid5TableD2Ev.cold", "grid::Table::~Table"),
        ("_ZZN1a1bEvENKUliE_clEi", "a::b::{lambda#1}::operator()"),
        (
            "_ZN42_$LT$a..Row$u20$as$u20$core..ops..Drop$GT$4drop17h0123456789abcdefE",
            "a::Row::drop",
        ),
        ("_RNvC4grid5total", "grid::total"),
        ("_ZN4grid5Tab", "_ZN4grid5Tab"),
    ],
)
def test_symbols_are_demangled(symbol, name):
    assert names(bt(symbol)) == [name]


def test_an_ips_report_may_be_cut_short():
    text = LOGS["macos-ips"][1]
    assert names(text.partition(',{"id":7004')[0] + ',{"id')[0] == "grid::Table::lookup"
    assert names(text.partition('"sourceFile"')[0]) == []


@pytest.mark.parametrize("name", ["pystack", "pystack-native"])
def test_pystack_gives_the_python_stack_of_the_busy_thread(name):
    stack = python_stack(LOGS[name][1])
    assert [frame.function for frame in stack[:2]] == ["work", "run"]


def test_code_and_prose_are_no_stack():
    text = "#1 first step\nx = a/b[0x10]\nimport lib.so\n3.12 works\n1 python 0x10\nprint(a/b)[0]"
    assert (native_stack(text), python_stack(text)) == ((), ())


@pytest.mark.parametrize(
    "piece",
    [
        *(
            " ",
            "\t",
            "\n",
            "> ",
            "a/",
            "(",
            "1",
            "*",
            "#0 0x1 in a ()\n",
            "#0 0x1 in a (\n     at ",
        ),
        *("     at x\n", "a.so(+0x1", "Thread 1 (\n#0 0x1 in a ()\n", '"threads":[', 'File "'),
        *("Traceback for thread 1\n", "Stack (most recent call first):\n", "Thread 1 "),
    ],
)
def test_reading_is_linear(piece):
    def seconds(size):
        text = "#0 0x1 in a ()\n" + piece * (size // len(piece))
        start = time.process_time()
        native_stack(text), python_stack(text)
        return time.process_time() - start

    assert seconds(160_000) < 24 * seconds(20_000) + 0.2
