"""Reading what the start-up hook wrote down during a run of the user's own command."""

import ast
from collections import defaultdict
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from crashmatrix.model.in_place import HookLog, ModuleLoad
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.results import CellResult


def with_hook_log(result: CellResult, report: JobReport) -> CellResult:
    log = hook_log_of(report)
    return replace(result, hook_log=log) if log else result


def hook_log_of(report: JobReport) -> HookLog | None:
    """Join the logs of all the run's processes. Return None if the hook was not loaded."""
    events: dict[str, list[Any]] = defaultdict(list)
    tests_by_process: dict[str, list[str]] = defaultdict(list)
    logs = [log for log in report.logs if log.tool.startswith("hook-")]
    for log in sorted(logs, key=lambda log: (log.child, log.pid, log.tool)):
        for line in log.text.splitlines():
            with suppress(SyntaxError, ValueError):  # a line that the log's limit cut
                kind, *fields = ast.literal_eval(line)
                events[kind].append(fields)
                if kind == "test began":
                    tests_by_process[log.pid].append(fields[0])
    if not events:
        return None

    def values(kind: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(fields[0] for fields in events[kind]))

    modules: dict[str, ModuleLoad] = {}
    for name, file, inside in events["module"]:
        modules.setdefault(name, ModuleLoad(name=name, file=file, inside=inside))
    own_imports: dict[str, tuple[str, int]] = {}
    for name, file, number in events["own import"]:
        own_imports.setdefault(name, (file, number))
    ended = set(values("test ended"))
    # Under xdist, the worker that died is the one whose last test never ended.
    tests = max(tests_by_process.values(), key=lambda begun: begun[-1] not in ended, default=[])
    return HookLog(
        modules=tuple(modules.values()),
        own_imports=own_imports,
        tests=tuple(tests),
        running_test=tests[-1] if tests and tests[-1] not in ended else None,
        passed_tests=values("test passed"),
        test_files=values("test file"),
        passed_the_line=bool(events["line ended"] and not events["line raised"]),
        tried_to_connect=bool(events["connection"]),
        data_files=values("data file"),
        library_paths=report.crash.libraries if report.crash else report.hung_libraries,
    )
