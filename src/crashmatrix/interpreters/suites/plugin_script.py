"""Runs in the cell's pytest, on 3.7 or newer, and keeps a journal of what each process is doing.

It changes no test's outcome. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import faulthandler
import json
import os
import sys
from collections.abc import Generator
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import pytest

bytecode = import_module("crashmatrix_bytecode")

START = os.getcwd()
# Stands for that folder in a test's id, since each run has another.
HERE = "<project>"
# Unset in `crashmatrix shell`.
LOGS = os.environ.get("CRASHMATRIX_SUITE")
ROOT = os.path.abspath(os.environ.get("CRASHMATRIX_ROOT", ""))
IS_FIRST = "PYTEST_XDIST_WORKER" not in os.environ
DETAILS_KEPT, FAILURES_DETAILED = 4000, 100


class BuiltPackages:
    """The project's packages come from its build, whatever pytest puts on `sys.path`."""

    def __init__(self) -> None:
        places = json.loads(os.environ.get("CRASHMATRIX_BUILT", "{}"))
        self.places = {name: os.path.abspath(place) for name, place in places.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None or name not in self.places:
            return None
        spec = PathFinder.find_spec(name, [self.places[name]])
        return spec if spec and spec.has_location else None  # a namespace has other parts


class Journal:
    def __init__(self) -> None:
        # Held here, out of the reach of a test that replaces them.
        self.write, self.getpid, self.encode = os.write, os.getpid, json.JSONEncoder().encode
        self.pid = os.getpid()
        self.file = os.open(f"{LOGS}/../.journal", os.O_WRONLY | os.O_APPEND)
        self.stacks = os.open(f"{LOGS}/stack.{self.pid}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.dump_stacks_here()
        self.add("hello")

    def dump_stacks_here(self) -> None:
        faulthandler.enable(self.stacks)

    def add(self, event: str, **fields: object) -> None:
        if self.getpid() == self.pid:
            line = self.encode({"event": event, "pid": self.pid, **fields}) + "\n"
            self.write(self.file, line.encode())


def as_text(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()


def reason_of(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = report.longreprtext.strip().splitlines() or [""]
    raised = [line[1:].strip() for line in lines if line.startswith("E ")]
    return str(crash.message if crash else raised[-1] if raised else lines[-1])


class Recorder:
    """In a process that runs tests: the only one, or one of xdist's workers."""

    def __init__(self, config: Any, journal: Journal) -> None:
        self.config, self.journal = config, journal
        self.root = str(getattr(config, "rootpath", None) or config.rootdir)
        self.reports: list[Any] = []
        self.failures = 0

    def id_of(self, nodeid: str) -> str:
        """As it is typed in the folder where pytest starts."""
        file, separator, test = nodeid.partition("::")
        file = file and os.path.relpath(os.path.join(self.root, file), START)
        return as_text(file + separator + test).replace(START, HERE)

    def ending(self, reports: list[Any]) -> dict[str, object]:
        failed = next((each for each in reports if each.failed), None)
        if failed:
            self.failures += 1
            details = failed.longreprtext if self.failures <= FAILURES_DETAILED else ""
            where = {"setup": "in its set-up: ", "teardown": "in its teardown: "}.get(
                failed.when, ""
            )
            message = where + reason_of(failed).strip().partition("\n")[0][:500]
            details = as_text(details[-DETAILS_KEPT:])
            return {"outcome": "fail", "message": as_text(message), "details": details}
        # A subtest's report comes before that of its test.
        telling = [each for each in reports if each.when != "teardown"]
        if not telling or (telling[-1].when == "setup" and telling[-1].passed):
            return {"outcome": "not-run"}
        last = telling[-1]
        if hasattr(last, "wasxfail"):
            outcome = "xfailed" if last.skipped else "xpassed"
            return {"outcome": outcome, "message": as_text(last.wasxfail)[:200]}
        if last.skipped:
            return {"outcome": "skipped", "message": as_text(reason_of(last))[:200]}
        return {"outcome": "pass"}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        name = self.id_of(collector.nodeid)
        if name in WISHES["avoid"]:
            collector.collect = list
        self.journal.add("collecting", id=name)
        result = yield
        if not result.excinfo:
            report = result.get_result()
            self.journal.add(
                "collected", id=name, **({} if report.passed else self.ending([report]))
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, None]:
        yield
        if WISHES["only"]:
            wanted = set(WISHES["only"])
            items[:] = [item for item in items if self.id_of(item.nodeid) in wanted]
        if os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0":
            bytecode.save(ROOT, f"{LOGS}/../.bytecode")
        self.journal.add("plan", ids=[self.id_of(item.nodeid) for item in items])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, Any, None]:
        name, self.reports = self.id_of(item.nodeid), []
        self.journal.add("start", id=name)
        result = yield
        if result.excinfo:
            self.journal.add("stopped", message=as_text(repr(result.excinfo[1]))[:500])
            return
        reports, self.reports = self.reports, []
        ending = self.ending(reports)
        if WISHES["leaks"] and ending["outcome"] == "pass":
            ending["leaks"] = json.dumps(
                import_module("crashmatrix_repeat").left_by(item, nextitem)
            )
        seconds = round(sum(getattr(each, "duration", 0) for each in reports), 4)
        self.journal.add("end", id=name, seconds=seconds, **ending)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)


class Session:
    """In every process."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """The harness starts again with the tests that are left, as it does without xdist."""
        if error:
            self.journal.add("lost", worker=node.gateway.id, message=as_text(error)[-500:])
            sys.stdout.flush()
            os._exit(1)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, None]:
        self.journal.add("finish", gil=getattr(sys, "_is_gil_enabled", bool)())
        yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    if WISHES["one_process"] and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
    # One file that cannot be imported would keep every other test from running.
    config.option.continue_on_collection_errors = True
    config.args[:] = [str(each).replace(HERE, START) for each in config.args]
    yield


@pytest.hookimpl(trylast=True)
def pytest_configure(config: Any) -> None:
    if JOURNAL is None:
        return
    JOURNAL.add(
        "configured",
        worker=getattr(config, "workerinput", {}).get("workerid"),
        maxfail=config.option.maxfail or 0,
        paths=list(map(as_text, config.option.file_or_dir or ())),
    )
    # pytest has just taken faulthandler for itself, and turns it off when it ends.
    JOURNAL.dump_stacks_here()
    config.add_cleanup(JOURNAL.dump_stacks_here)
    config.pluginmanager.register(Session(JOURNAL))
    if not config.pluginmanager.has_plugin("dsession"):
        config.pluginmanager.register(Recorder(config, JOURNAL))


def read_wishes() -> dict[str, Any]:
    wishes = {"only": [], "avoid": [], "leaks": False, "one_process": False}
    if LOGS:
        with open(f"{LOGS}/../.wishes", encoding="utf-8") as file:
            wishes.update(json.load(file))
    return wishes


WISHES = read_wishes()
JOURNAL = Journal() if LOGS else None
sys.meta_path.insert(0, BuiltPackages())
if LOGS and IS_FIRST:
    bytecode.restore(ROOT, os.environ["CRASHMATRIX_BYTECODE"])
