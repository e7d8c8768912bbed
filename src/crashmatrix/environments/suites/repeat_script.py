"""Runs in the cell's pytest, on 3.7 or newer: repeats one test, and counts what it leaves."""

from __future__ import annotations

import functools
import gc
import os
import sys
import tracemalloc
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any, Callable

from _pytest.doctest import DoctestModule
from _pytest.fixtures import FixtureDef
from _pytest.runner import runtestprotocol

counting = import_module("crashmatrix_leaks")
REFUSED = counting.keep_code_mortal()
PROJECT = os.path.join(os.path.abspath(os.environ.get("CRASHMATRIX_ROOT", "")), "")
MISSING = object()


class Unrepeatable(Exception):
    """A further run of the test did not end as the first did."""


@contextmanager
def replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    """Set an attribute of an instance for a while."""
    original = vars(owner).get(name, MISSING)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def run_unreported(item: Any, nextitem: Any) -> tuple[list[Any], list[Any]]:
    """Run a test with its fixtures. Return the reports of its phases, and of its subtests.

    A subtest reports straight to the plugins, which would count, print and keep each report.
    """
    subtests: list[Any] = []
    fixtures: list[Any] = []
    plugins = item.config.pluginmanager
    call_hook = plugins._inner_hookexec

    def call_unless_reporting(hook: Any, methods: Any, arguments: Any, *others: Any) -> Any:
        name = getattr(hook, "name", hook)  # pluggy before 1.0 passes the hook itself
        if name == "pytest_runtest_teardown":
            fixtures.extend(getattr(getattr(item, "_request", None), "_fixture_defs", {}).values())
        if name == "pytest_runtest_logreport":
            subtests.append(arguments["report"])
        elif name != "pytest_exception_interact":
            return call_hook(hook, methods, arguments, *others)
        return []

    # A test or a fixture may add a marker each time, and pytest would keep them all.
    markers = [(node, list(node.own_markers)) for node in item.listchain()]
    quiet = replaced(plugins, "_inner_hookexec", call_unless_reporting)
    with quiet, warnings.catch_warnings(record=True):
        phases = runtestprotocol(item, log=False, nextitem=nextitem)
    del item._report_sections[:], item.user_properties[:]
    for node, original in markers:
        node.own_markers[:] = original
    for fixture in fixtures:
        forget_past_uses(fixture)
    return phases, subtests


def forget_past_uses(fixture: Any) -> None:
    """Drop the finalizers that a wide fixture keeps for dependent fixtures that are finished."""
    finalizers = getattr(fixture, "_finalizers", [])
    for finalizer in list(finalizers):
        is_partial = isinstance(finalizer, functools.partial)
        dependent = getattr(finalizer.func, "__self__", None) if is_partial else None
        if isinstance(dependent, FixtureDef) and dependent.cached_result is None:
            finalizers.remove(finalizer)


def run_test(item: Any) -> None:
    """Run the test once more. The fixtures of its class, module and session stay as they are."""
    restore_doctest_globals(item)
    phases, subtests = run_unreported(item, item.parent)
    for report in (*phases, *subtests):
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message.partition("\n")[0][:200] if crash else ""
            raise Unrepeatable(f"it fails when it is repeated in one process: {reason}".strip(": "))
    if any(report.skipped and not hasattr(report, "wasxfail") for report in phases):
        raise Unrepeatable("it is skipped when it is repeated in one process")


def run_without_test(item: Any, nextitem: Any, emptied: list[Any]) -> bool:
    """Go through the test's phases with nothing in its body, or in the `emptied` fixtures.

    Return whether the set-up and the teardown passed.
    """
    with ExitStack() as stack:
        # The teardown of a unittest method counts on its body to have made the instance.
        stack.enter_context(replaced(item, "runtest", lambda: getattr(item, "instance", None)))
        for definition in emptied:
            stack.enter_context(replaced(definition, "func", lambda *args, **kwargs: None))
        phases, _ = run_unreported(item, nextitem)
    return not any(report.failed for report in phases if report.when != "call")


def own_fixtures(item: Any) -> list[Any]:
    """Return the project's fixtures that run anew for this test, `setup_method` included."""
    info = getattr(item, "_fixtureinfo", None)
    found = []
    for name, definitions in info.name2fixturedefs.items() if info else ():
        for definition in definitions:
            module = sys.modules.get(getattr(definition.func, "__module__", ""))
            is_own = (getattr(module, "__file__", None) or "").startswith(PROJECT)
            calls_own = name.lstrip("_").startswith(("xunit_setup_", "unittest_setup_"))
            if definition.scope == "function" and (is_own or calls_own):
                found.append(definition)
    return found


def restore_doctest_globals(item: Any) -> None:
    """Give a doctest its module's names again, since doctest clears them after each run."""
    doctest = getattr(item, "dtest", None)
    if doctest is None:
        return
    module = doctest.name if isinstance(item.parent, DoctestModule) else ""
    while module and module not in sys.modules:
        module = module.rpartition(".")[0]
    doctest.globs.update(vars(sys.modules[module]) if module else {"__name__": "__main__"})


def fix_hypothesis_examples(item: Any, stack: ExitStack) -> None:
    """Make Hypothesis try the same examples in each run, since new ones fill its caches."""
    core = sys.modules.get("hypothesis.core")
    if core is None:
        return
    stack.enter_context(replaced(core, "global_force_seed", 0))
    test: Any = getattr(item, "obj", None)
    test = getattr(test, "__func__", test)
    if not hasattr(test, "_hypothesis_internal_use_settings"):
        return
    hypothesis = import_module("hypothesis")
    settings = hypothesis.settings(
        test._hypothesis_internal_use_settings,
        database=None,
        derandomize=False,
        # Counting slows a test down, and each run of a method has another instance.
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    stack.enter_context(replaced(test, "_hypothesis_internal_use_settings", settings))


def baseline_of(item: Any) -> Callable[[], object]:
    """Return a run that shows what pytest and its plugins leave behind by themselves."""
    # A plugin's fixture may need the value of one of the project's.
    for emptied in (own_fixtures(item), []):
        baseline = functools.partial(run_without_test, item, item.parent, emptied)
        if baseline():
            return baseline
    raise Unrepeatable("its fixtures fail without it, so its leaks cannot be told from pytest's")


def growth(item: Any) -> dict[str, Any]:
    """Count what each run of the test and of its own fixtures leaves behind."""
    with_test = functools.partial(run_test, item)
    for _ in range(counting.WARMING - 1):
        with_test()
    blocks, references = counting.count(with_test)
    if not (blocks or references):
        return {"blocks": blocks, "references": references}

    baseline = baseline_of(item)
    usual_blocks, usual_references = counting.count(baseline)
    blocks = max(0, blocks - usual_blocks)
    references = references and max(0, references - usual_references)
    counts = {"blocks": blocks, "references": references}

    def beyond_baseline(census: Any) -> dict[str, int]:
        found = counting.growth_of(census, with_test) - counting.growth_of(census, baseline)
        return dict(found.most_common(counting.SHOWN))

    # The leak stands, even if the test does not survive the runs that say what leaks.
    with suppress(Unrepeatable), ExitStack() as stack:
        if blocks:
            counts["types"] = beyond_baseline(counting.objects_by_type)
            if not tracemalloc.is_tracing():
                tracemalloc.start()
                stack.callback(tracemalloc.stop)
            counts["lines"] = beyond_baseline(counting.blocks_by_line)
    return counts


def left_by(item: Any, nextitem: Any) -> dict[str, Any]:
    """Return what a test leaks, or why that is not known, as the check for a program words it."""
    if REFUSED:
        return {"refused": REFUSED}
    counting.start_counting()
    counting.FROZEN_CACHES[:] = counting.caches()
    # What is there already need not be searched again after each run.
    gc.freeze()
    try:
        with ExitStack() as stack:
            fix_hypothesis_examples(item, stack)
            return growth(item)
    except Unrepeatable as reason:
        return {"refused": str(reason)}
    except Exception as error:  # a plugin's, or pytest.exit(); the other tests must go on
        return {"refused": f"repeating it raised {error!r}"[:300]}
    finally:
        gc.unfreeze()
        # Tears down whatever the next test has no use for.
        with suppress(Exception):
            run_without_test(item, nextitem, [])
