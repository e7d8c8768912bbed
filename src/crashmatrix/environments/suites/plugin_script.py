"""Runs in the cell's pytest, on 3.7 or newer, and keeps a journal of what each process is doing.

It changes no test's outcome. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator
from importlib import import_module
from typing import Any

import pytest

bytecode = import_module("crashmatrix_bytecode")
ids = import_module("crashmatrix_ids")
shared = import_module("crashmatrix_journal")

START, ROOT, LOGS, WISHES = shared.START, shared.ROOT, shared.LOGS, shared.WISHES
DETAILS_KEPT, FAILURES_DETAILED = shared.DETAILS_KEPT, shared.FAILURES_DETAILED
MESSAGE_KEPT, as_text = shared.MESSAGE_KEPT, shared.as_text
IS_FIRST = "PYTEST_XDIST_WORKER" not in os.environ


def reason_of(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = report.longreprtext.strip().splitlines() or [""]
    if lines[-1].startswith("HINT: "):
        return str(lines[0].rstrip(":"))
    raised = [line[1:].strip() for line in lines if line.startswith("E ")]
    return str(crash.message if crash else raised[-1] if raised else lines[-1])


class Recorder:
    """Records tests in a process that runs them: the only one, or one of xdist's workers."""

    def __init__(self, config: Any, journal: Any) -> None:
        self.config, self.journal = config, journal
        pytest_root = str(getattr(config, "rootpath", None) or config.rootdir)
        scratch = LOGS and os.path.dirname(LOGS)
        stable_ids = ids.StableIds(pytest_root, START, ROOT, scratch, WISHES["cleaning"])
        self.id_of, self.as_typed = stable_ids.id_of, stable_ids.as_typed
        self.names: dict[str, str] = {}
        self.reports: list[Any] = []
        self.failures = 0
        # Each test that has started here, with the names of its fixtures.
        self.started: list[tuple[str, list[str]]] = []
        # Whether the test has its result already, and runs only to restore the state.
        self.is_replaying = False
        self.is_setting_up = False

    def ending(self, reports: list[Any]) -> dict[str, object]:
        failed = next((report for report in reports if report.failed), None)
        if failed:
            self.failures += 1
            details = failed.longreprtext if self.failures <= FAILURES_DETAILED else ""
            where = {"setup": "in its set-up: ", "teardown": "in its teardown: "}.get(
                failed.when, ""
            )
            message = where + reason_of(failed).strip().partition("\n")[0][:MESSAGE_KEPT]
            details = as_text(details[-DETAILS_KEPT:])
            return {"outcome": "fail", "message": as_text(message), "details": details}
        # A subtest's report comes before that of its test.
        before_teardown = [report for report in reports if report.when != "teardown"]
        if not before_teardown or (
            before_teardown[-1].when == "setup" and before_teardown[-1].passed
        ):
            return {"outcome": "not-run"}
        last = before_teardown[-1]
        if hasattr(last, "wasxfail"):
            outcome = "xfailed" if last.skipped else "xpassed"
            return {"outcome": outcome, "message": as_text(last.wasxfail)[:200]}
        if last.skipped:
            return {"outcome": "skipped", "message": as_text(reason_of(last))[:200]}
        return {"outcome": "pass"}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        name = self.id_of(collector.nodeid)
        if name in AVOIDED:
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
        # Ids that differ only by an address or a secret are numbered before a plugin reorders them.
        for item in items:
            self.id_of(item.nodeid)
        try:
            all_ids = [self.id_of(item.nodeid) for item in items]
            unwanted = ids.deselected_by(self.config.getoption("deselect") or [], all_ids)
        except ValueError as problem:
            raise pytest.UsageError(str(problem)) from None
        yield
        self.names = {item.nodeid: self.id_of(item.nodeid) for item in items}
        if WISHES["order"]:
            self.names = ids.matched_to_plan(self.names, WISHES["order"])
            # A plugin that shuffles the tests would choose another order in each start.
            positions = {name: position for position, name in enumerate(WISHES["order"])}
            items.sort(key=lambda item: positions.get(self.names[item.nodeid], len(positions)))
        self.deselect(items, unwanted | set(WISHES["deselect"]))
        if os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0":
            bytecode.save(ROOT, f"{LOGS}/../.keepable", f"{LOGS}/../.bytecode")
        self.journal.add("plan", ids=[self.names[item.nodeid] for item in items])

    def deselect(self, items: list[Any], unwanted: set[str]) -> None:
        only = set(WISHES["only"])
        is_selected = ids.selection_by(ARGUMENTS)
        kept: list[Any] = []
        dropped: list[Any] = []
        for item in items:
            name = self.names[item.nodeid]
            is_wanted = name not in unwanted and (not only or ids.is_among(name, only))
            is_wanted = is_wanted and is_selected(name, self.as_typed(item.nodeid))
            (kept if is_wanted else dropped).append(item)
        if dropped:
            items[:] = kept
            self.config.hook.pytest_deselected(items=dropped)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        self.is_setting_up = True
        yield
        self.is_setting_up = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        """Note who used a shared fixture as it is torn down, in case that crashes."""
        yield
        if fixturedef.scope == "function":
            return
        first_user = max(0, len(self.started) - 1)

        def announce_teardown() -> None:
            # The first may have asked for it at run time, with `getfixturevalue`.
            users = [name for name, _ in self.started[first_user : first_user + 1]]
            # A test that is still being set up is replacing it, for another parameter.
            later = self.started[first_user + 1 : -1 if self.is_setting_up else None]
            users += [name for name, fixtures in later if fixturedef.argname in fixtures]
            fixture = f"{fixturedef.scope} fixture {fixturedef.argname}"
            self.journal.add("teardown", ids=users, fixture=fixture)

        # The last finalizer to be added is the first to run.
        request.addfinalizer(announce_teardown)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function":
            self.journal.add("teardown", ids=[])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, Any, None]:
        name, self.reports = self.names.get(item.nodeid) or self.id_of(item.nodeid), []
        self.started.append((name, getattr(item, "fixturenames", [])))
        self.journal.add("start", id=name)
        result = yield
        if result.excinfo:
            self.journal.add("stopped", message=as_text(repr(result.excinfo[1]))[:MESSAGE_KEPT])
            return
        reports, self.reports = self.reports, []
        ending = self.ending(reports)
        if WISHES["leaks"] and ending["outcome"] in ("pass", "xpassed", "xfailed"):
            ending["leaks"] = json.dumps(
                import_module("crashmatrix_repeat").left_by(item, nextitem)
            )
        seconds = round(sum(getattr(report, "duration", 0) for report in reports), 4)
        self.journal.add("end", id=name, seconds=seconds, **({} if self.is_replaying else ending))

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)


class SessionRecorder:
    """Records the end of the pytest session, and lost workers. Every process has one."""

    def __init__(self, journal: Any) -> None:
        self.journal = journal

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """End the run, so that the harness starts pytest again, as it does without xdist."""
        if error:
            self.journal.add("lost", worker=node.gateway.id, message=as_text(error)[-500:])
            sys.stdout.flush()
            os._exit(1)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, None]:
        self.journal.add("finish", **shared.state_at_end())
        os.environ.pop(shared.IN_TESTS, None)
        yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    if WISHES["one_process"] and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
    # One file that cannot be imported would keep every other test from running.
    config.option.continue_on_collection_errors = True
    ARGUMENTS[:] = map(str, config.args)
    config.args = ids.arguments_for_pytest(ARGUMENTS, AVOIDED)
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
    config.pluginmanager.register(SessionRecorder(JOURNAL))


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: Any) -> None:
    config = session.config
    # xdist's controller runs no test. It is not yet known as one while pytest is configured.
    if JOURNAL is None or config.pluginmanager.has_plugin("dsession"):
        return
    if shared.IS_COMMAND:
        os.environ[shared.IN_TESTS] = "1"
    recorder = Recorder(config, JOURNAL)
    config.pluginmanager.register(recorder)
    if WISHES["search"] and IS_FIRST:
        search = import_module("crashmatrix_search").CrashSearch(JOURNAL, recorder)
        config.pluginmanager.register(search)


AVOIDED = set(WISHES["avoid"])
# The tests and paths that pytest was asked for.
ARGUMENTS: list[str] = []
JOURNAL = shared.Journal() if LOGS else None
if LOGS and IS_FIRST:
    bytecode.restore(ROOT, os.environ["CRASHMATRIX_BYTECODE"], set(map(os.path.abspath, AVOIDED)))
