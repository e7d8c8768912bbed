"""The table of explorers, and the cells in which they run."""

import base64
import re

import msgspec
from msgspec.structs import replace

from crashmatrix.environments.stress import PACKAGE, PROBE, explorer_files
from crashmatrix.investigate.stress.records import Plan, Report, StressProgram
from crashmatrix.model.cells import Cell
from crashmatrix.model.repro import PYTEST, Case
from crashmatrix.model.requirements import LocalProject
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import StressMode

SCRIPT = "repro.py"
_REPORT = re.compile(r"^crashmatrix-report (\S+)$", re.M)
# For starting pytest and collecting the tests, on a busy machine.
_START_SECONDS = 90.0


class Explorer(msgspec.Struct, frozen=True):
    # Its module in `environments/stress/explorer/`.
    name: str
    mode: StressMode
    # What it goes through.
    unit: str
    requirements: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()


EXPLORERS = (
    Explorer("uninitialized", StressMode.UNINITIALIZED, "type"),
    Explorer("lifecycle", StressMode.LIFECYCLE, "step"),
    Explorer("allocation", StressMode.ALLOCATION, "test"),
    Explorer("collection", StressMode.GC, "test"),
    Explorer("threads", StressMode.THREADS, "test"),
    Explorer(
        "parallel",
        StressMode.THREADS,
        "test",
        requirements=("pytest-run-parallel",),
        pytest_args=("--parallel-threads=4", "--iterations=5"),
    ),
)
# In the order in which `stress` tries them.
STRESS_MODES = tuple(dict.fromkeys(explorer.mode for explorer in EXPLORERS))


def script_cell(suite: Cell, name: str, text: str, timeout: float = 60.0) -> Cell:
    """Return a cell that runs a script with the project, and nothing that its tests need."""
    assert suite.case.suite
    project = LocalProject.parse(suite.case.suite.project)
    requires_python = suite.case.requires_python
    case = Case(name=name, run=(SCRIPT,), timeout=timeout, requires_python=requires_python)
    repro = replace(
        suite.repro, cases=(case,), files={SCRIPT: text.encode()}, dependencies=(str(project),)
    )
    return replace(suite, repro=repro, case=case)


def program_cell(suite: Cell, name: str, program: StressProgram, test: str, timeout: float) -> Cell:
    """Return a cell that runs a candidate's script, or its test in a copy of the project."""
    if not program.file:
        return script_cell(suite, name, program.text, timeout)
    assert suite.case.suite
    case = replace(
        suite.case,
        name=name,
        run=(*suite.case.run, test),
        timeout=timeout,
        suite=replace(suite.case.suite, only=(test,), focus=test, in_order=True),
    )
    repro = replace(suite.repro, cases=(case,), files={program.file: program.text.encode()})
    return replace(suite, repro=repro, case=case)


def exploring_cell(suite: Cell, explorer: Explorer, plan: Plan) -> Cell:
    """Return the cell for one turn. It is not traced, since its children crash by the hundred."""
    cell = script_cell(suite, explorer.name, "")
    run: tuple[str, ...] = ("-m", PACKAGE)
    if explorer.unit == "test":
        # Rewriting the assertions would take most of each turn's start.
        plugin = ("-p", f"{PACKAGE}.plugin", f"--ignore={PACKAGE}", "--assert=plain")
        own = (*plugin, *explorer.pytest_args)
        cell, run = suite, (*PYTEST, *own, *suite.case.run[len(PYTEST) :])
    # The debug allocator makes a use of freed or unset memory crash at once.
    env = {"PYTHONHASHSEED": str(plan.seed), "PYTHONMALLOC": "debug"}
    if explorer.mode is StressMode.THREADS:
        env["PYTHON_GIL"] = "0"
    case = replace(
        cell.case,
        name=explorer.name,
        run=run,
        env=cell.case.env | env,
        timeout=plan.seconds + 3 * plan.timeout + _START_SECONDS,
        native=(PROBE,),
        trace=False,
        child_crashes=False,
        explores=True,
    )
    repro = replace(
        cell.repro,
        cases=(case,),
        files=explorer_files(msgspec.json.encode(plan)),
        dependencies=(*cell.repro.dependencies, *explorer.requirements),
    )
    return replace(cell, repro=repro, case=case).with_options(backtrace=False)


def report_in(result: CellResult) -> Report | None:
    """Return the report that an explorer printed, or None if it did not get so far."""
    if not (lines := _REPORT.findall(result.stdout)):
        return None
    try:
        return msgspec.json.decode(base64.b64decode(lines[-1]), type=Report)
    except ValueError:
        return None
