"""What the difference between two versions' runs means."""

import random

import pytest
from msgspec.structs import replace

from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.engine.judge import judge
from crashmatrix.investigate.compare import Trend, compare
from crashmatrix.model.results import Frame

from support.results import cell, raised, tally_of

CRASHES = Sought(symptoms=(ANY_CRASH,))


def crash(*stack, line=3, outcome="segfault", **more):
    python_stack = (Frame(function="<module>", file="repro.py", line=line),)
    return cell(outcome, stack=stack or ["parse"], python_stack=python_stack, **more)


PASS, CRASH, HANG = cell(), crash(), crash("wait", outcome="timeout")
BAD_HEAP = crash("other", line=9, outcome="abort", message="free(): invalid pointer")


@pytest.fixture(params=["tally", "tally with a bug in mind", "stored result"])
def compared(request):
    """Compare two lists of runs, in each of the forms that callers have them in."""

    def compare_runs(before, after, **options):
        sides = [tally_of(*before), tally_of(*after)]
        if request.param == "stored result":
            sides = [judge(side, ()) for side in sides]
        return compare(*sides, CRASHES if "bug" in request.param else None, **options)

    return compare_runs


CASES = {
    "both pass": ([PASS], [PASS], "same"),
    "both crash": ([CRASH], [CRASH], "same"),
    "fixed": ([CRASH] * 5, [PASS] * 5, "fixed"),
    "one run of each proves nothing": ([CRASH], [PASS], "unknown"),
    "a flaky crash and lucky runs": ([CRASH] + [PASS] * 9, [PASS] * 20, "unknown"),
    "a flaky crash and enough runs": ([CRASH, PASS] * 5, [PASS] * 30, "fixed"),
    "introduced": ([PASS] * 5, [CRASH] * 5, "introduced"),
    "two hangs and many passes": ([PASS] * 13, [HANG] * 2, "introduced"),
    "two passes do not fix a hang": ([HANG] * 2, [PASS] * 2, "unknown"),
    "a rare hang": ([PASS] * 10, [HANG] * 2 + [PASS] * 8, "unknown"),
    "a crash becomes a hang": ([CRASH] * 13, [HANG] * 2, "different-crash"),
    "both stacks move": ([CRASH] * 5, [crash("draw", line=9)] * 5, "different-crash"),
    "both stacks move, in one run": ([CRASH], [crash("draw", line=9)], "unknown"),
    "only the native stack moves": ([CRASH] * 5, [crash("draw")] * 5, "same"),
    "only the Python stack moves": ([CRASH] * 5, [crash(line=9)] * 5, "same"),
    "a helper is no longer inlined": ([CRASH] * 5, [crash("peek", "parse", line=9)] * 5, "same"),
    "a segfault drifts to the heap's abort": ([CRASH] * 5, [BAD_HEAP] * 5, "same"),
    "it drifts within one side": ([CRASH, BAD_HEAP] * 5, [BAD_HEAP] * 5, "same"),
    "the collector meets the damage": ([CRASH] * 5, [crash("visit_decref", line=9)] * 5, "same"),
    "flaky on both sides": ([CRASH, PASS] * 5, [CRASH, PASS, PASS] * 3, "flaky"),
    "no longer builds": ([CRASH], [cell("build-error")], "broken"),
    "no longer loads": ([PASS] * 5, [raised("ImportError: no")] * 5, None),
    "could not run": ([CRASH] * 5, [cell("unavailable")], "unknown"),
    "could not run before": ([cell("error")], [PASS] * 5, "unknown"),
}


@pytest.mark.parametrize(("before", "after", "change"), CASES.values(), ids=CASES)
def test_the_change(compared, before, after, change):
    found = compared(before, after)
    assert found.change in ([change] if change else ["broken", "introduced"])
    assert found.is_fix == (change == "fixed")


def test_an_exception_from_the_line_that_crashed_is_a_fix(compared):
    found = compared([CRASH] * 5, [raised("ValueError: empty", line=3)] * 5)
    assert (found.change, found.exception, found.is_fix) == ("now-raises", "ValueError", True)


def test_an_exception_from_another_line_is_no_fix(compared):
    found = compared([CRASH] * 5, [raised("ValueError: empty", line=2)] * 5)
    assert (found.change, found.exception, found.is_fix) == ("now-raises", "ValueError", False)


def test_a_package_that_raises_as_it_is_imported_is_not_fixed(compared):
    source = 'import pkg\n  File "/lib/pkg/__init__.py", line 7, in <module>'
    found = compared([CRASH] * 5, [raised("ValueError: bad ABI", line=3, source=source)] * 5)
    assert (found.change, found.is_fix) == ("now-raises", False)


@pytest.mark.parametrize(
    "message",
    [
        "OSError: libz.so.9: cannot open shared object file: No such file or directory",
        "OSError: Error loading shared library libz.so.9",
        "OSError: /lib/libm.so.6: version `GLIBC_2.38' not found",
        "OSError: [Errno 28] No space left on device",
        "ImportError: cannot import name 'x'",
        "SyntaxError: invalid syntax",
        "NameError: name 'x' is not defined",
        "FileNotFoundError: data.bin",
        "PermissionError: [Errno 13] data.bin",
        "ConnectionRefusedError: [Errno 111] Connection refused",
        "urllib.error.URLError: <urlopen error>",
        "socket.gaierror: [Errno -3] Temporary failure in name resolution",
        "MemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 8 GiB",
        "RuntimeError: can't start new thread",
        "TypeError: parse() got an unexpected keyword argument 'deep'",
        "OSError: [Errno 25] Inappropriate ioctl for device",
        "sqlite3.OperationalError: unable to open database file",
        "LookupError: unknown encoding: mbcs",
    ],
)
def test_an_error_of_the_environment_is_named_and_is_no_fix(compared, message):
    found = compared([CRASH] * 5, [raised(message, line=3)] * 5)
    assert (found.change, found.exception) == ("now-raises", message.partition(":")[0])
    assert not found.looks_like_a_fix


def test_a_variable_that_is_not_set_is_no_fix(compared):
    source = 'os.environ["DATA"]\n  File "<frozen os>", line 714, in __getitem__'
    assert not compared([CRASH] * 5, [raised("KeyError: 'DATA'", line=3, source=source)] * 5).is_fix
    assert compared([CRASH] * 5, [raised("KeyError: 'DATA'", line=3)] * 5).is_fix


def test_a_system_error_is_the_bug_in_another_form(compared):
    found = compared([CRASH] * 5, [raised("SystemError: bad argument", line=3)] * 5)
    assert (found.change, found.exception, found.is_fix) == ("now-raises", "SystemError", False)


def test_a_crash_that_wanders_between_functions_is_one_crash():
    before = tally_of(*[CRASH, crash("scan")] * 5)
    assert compare(before, tally_of(*[crash("draw", line=9)] * 5), CRASHES).change == "same"


@pytest.mark.parametrize(
    ("other", "change"), [(crash("check", outcome="abort"), "different-crash"), (BAD_HEAP, "same")]
)
def test_a_second_outcome_hides_a_move_only_if_the_heap_is_damaged(other, change):
    before = tally_of(*[CRASH, other] * 5)
    assert compare(before, tally_of(*[crash("draw", line=9)] * 5), CRASHES).change == change


def test_rates_of_95_and_10_percent_are_told_apart(compared):
    usual, rare = [CRASH] * 19 + [PASS], [CRASH] * 2 + [PASS] * 18
    assert compared(usual, rare).trend is Trend.LESS_OFTEN
    assert compared(rare, usual).trend is Trend.MORE_OFTEN
    assert not compared(usual, rare).looks_alike
    assert not compared(usual, rare).looks_like_a_fix


def test_a_caller_that_cannot_add_runs_may_trust_a_steady_side_only(compared):
    assert compared([CRASH], [PASS], assume_steady=True).is_fix
    lucky = compared([CRASH, PASS], [PASS], assume_steady=True)
    assert (lucky.change, lucky.apparent, lucky.is_fix) == ("unknown", "fixed", False)


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.7])
def test_two_versions_that_are_equally_flaky_are_seldom_told_apart(rate):
    chance = random.Random(rate)

    def stored():
        runs = chance.randint(1, 30)
        crashes = sum(chance.random() < rate for _ in range(runs))
        counts = {"segfault": crashes, "pass": runs - crashes}
        counts = {outcome: count for outcome, count in counts.items() if count}
        return cell("segfault" if crashes else "pass", counts=counts)

    conclusions = [compare(stored(), stored()) for _ in range(500)]
    wrong = [found for found in conclusions if found.change in ("fixed", "introduced")]
    assert len(wrong) + sum(found.trend is not None for found in conclusions) <= 5


@pytest.mark.parametrize(
    ("crashed_in", "raised_in", "is_fix"),
    [
        ("ctypes/__init__.py", "ctypes/__init__.py", True),
        ("pathlib.py", "pathlib/_local.py", True),
        (None, "site-packages/pkg/checks.py", True),
        ("ctypes/__init__.py", "random.py", False),
        ("ctypes/__init__.py", None, False),
        (None, "random.py", False),
    ],
)
def test_an_exception_from_another_call_on_the_line_is_no_fix(crashed_in, raised_in, is_fix):
    library = (Frame(function="f", file=crashed_in, line=9),) if crashed_in else ()
    before = replace(CRASH, python_stack=library + CRASH.python_stack)
    called = f'\n  File "<cache>/lib/python3.12/{raised_in}", line 7, in f' if raised_in else ""
    after = raised("ValueError: no", line=3, source=f"f(g()){called}")
    assert compare(tally_of(*[before] * 5), tally_of(*[after] * 5), CRASHES).is_fix == is_fix


def test_a_pass_whose_thread_could_not_import_is_no_fix(compared):
    gave_up = cell("pass", ignored_exception="ModuleNotFoundError: No module named 'imp'")
    assert not compared([CRASH] * 9, [gave_up] * 9).looks_like_a_fix
