"""Runs in the cell's pytest, on 3.7 or newer: repeats one test, and counts what it leaves."""

from __future__ import annotations

import functools
import gc
import tracemalloc
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

from _pytest.runner import runtestprotocol

counting = import_module("crashmatrix_leaks")
REFUSED = counting.keep_code_mortal()


class Unrepeatable(Exception):
    pass


def run(item: Any, nextitem: Any) -> None:
    """With its fixtures, which would otherwise keep what each run hands them."""
    with warnings.catch_warnings(record=True):
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    del item._report_sections[:], item.user_properties[:]
    if not all(report.passed for report in reports):
        raise Unrepeatable


def run_fixtures(item: Any, nextitem: Any) -> None:
    item.runtest = lambda: None
    try:
        run(item, nextitem)
    finally:
        del item.runtest


def growth(item: Any) -> dict[str, Any]:
    """Less what pytest and the fixtures leave by themselves, as a run without the test shows."""
    # Its module's and its session's fixtures stay as they are.
    with_test = functools.partial(run, item, item.parent)
    without_test = functools.partial(run_fixtures, item, item.parent)

    def beyond_fixtures(census: Any) -> dict[str, int]:
        found, usual = (counting.growth_of(census, each) for each in (with_test, without_test))
        return dict((found - usual).most_common(counting.SHOWN))

    for _ in range(counting.WARMING - 1):
        with_test()
    blocks, references = counting.count(with_test)
    if blocks or references:
        usual_blocks, usual_references = counting.count(without_test)
        blocks = max(0, blocks - usual_blocks)
        references = references and max(0, references - usual_references)
    if not blocks:
        return {"blocks": blocks, "references": references}
    kinds, was_tracing = beyond_fixtures(counting.objects_by_type), tracemalloc.is_tracing()
    tracemalloc.start()
    lines = beyond_fixtures(counting.blocks_by_line)
    if not was_tracing:
        tracemalloc.stop()
    return {"blocks": blocks, "references": references, "types": kinds, "lines": lines}


def left_by(item: Any, nextitem: Any) -> dict[str, Any]:
    """In the words of the check for a whole program."""
    if REFUSED:
        return {"refused": REFUSED}
    counting.start_counting()
    counting.FROZEN_CACHES[:] = counting.caches()
    # What is there already need not be searched again after each run.
    gc.freeze()
    try:
        return growth(item)
    except Unrepeatable:
        return {"refused": "it fails when it is repeated in one process"}
    finally:
        gc.unfreeze()
        # Tears down whatever the next test has no use for.
        with suppress(Unrepeatable):
            run_fixtures(item, nextitem)
