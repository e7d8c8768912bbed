"""The first runs of a report's program, as the reporter had it, and the mends they call for."""

import re

from msgspec.structs import replace

from crashmatrix.engine.classify.tracebacks import raised_at
from crashmatrix.engine.execute.missing_packages import TESTS_HELPER, missing_plugins
from crashmatrix.environments.contents import Contents
from crashmatrix.investigate.experiments import InstallOutOfTime
from crashmatrix.investigate.findings import ObstacleKind, Remedy, StartingPoint, TriageObstacle
from crashmatrix.investigate.symptoms import script_of
from crashmatrix.model.cells import Cell, options_for
from crashmatrix.model.errors import CellStopped, Outage, Unavailable, Unsupported
from crashmatrix.model.module_names import is_standard_module, provided_name
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.reading.mending import Mended, going_on_after
from crashmatrix.reading.symptoms import LEAK
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.obstacles import OUT_OF_TIME
from crashmatrix.workflows.triage.steps.packages import SYSTEM_LIBRARIES, NoPackage, PackageSupplier
from crashmatrix.workflows.triage.steps.scripts import renamed, with_script
from crashmatrix.workflows.triage.steps.sources import NoSources, with_its_sources
from crashmatrix.workflows.triage.subject import Program

_MAX_MENDS = 8
_SHARE = 0.5
_IS_ABOUT_AN_IMPORT = re.compile(
    r"ImportError|ModuleNotFoundError|\S*python[\w.]*: No module|.*\binstall(ed)?\b"
)
# A library that catches the ImportError says it in its own words.
_MISSING_MODULE = re.compile(
    r"No module named '?([\w.]+)|Missing optional dependency '(\w+)'|pip install (\w+)[`'\".]"
    r"|['\"`](\w+)['\"`] (?:\w+ )?(?:is required|is needed|is not installed|must be installed)"
    r"|(?:requires|Required module|install) (?:the )?['\"`](\w+)['\"`]"
    r"|Error: (\w+) (?:is required|is not installed|must be installed)"
)
_UNDEFINED = re.compile(r"NameError: name '([a-z]\w{3,})' is not defined")
_MISSING_LIBRARY = re.compile(r"Error: (lib[\w+-]+?)(?:-[\d.]+)?\.so[\d.]*: cannot open shared")


def start_of(context: Context, program: Program) -> tuple[StartingPoint, TriageObstacle | None]:
    """Run the program once with the reporter's versions, mending it while that helps."""
    releases = context.pythons.releases
    bare = Cell(
        repro=replace(program.repro, dependencies=()),
        case=program.repro.cases[0],
        choice=(context.stated_pythons(releases) or releases[-1:])[0],
        options=options_for(program.repro.cases[0], context.options),
    )
    has_several = len({other.read.block for other in context.subject.programs}) > 1
    block = program.read.block if has_several and not bare.case.origin else None
    start = StartingPoint(cell=bare, mends=program.read.mends, block=block)
    if error := program.read.syntax_error:
        remedy = Remedy.EDIT_THE_PLAN
        return start, TriageObstacle(ObstacleKind.SYNTAX_ERROR, subject=error, remedy=remedy)
    if context.claim and context.claim.symptom == LEAK and bare.check is Check.NONE:
        start = _under_the_leak_check(start)
    try:
        if bare.case.origin:
            program, start = with_its_sources(context, program, start)
        try:
            return _built_if_need_be(context, program, start), None
        except Unsupported:
            if not bare.repro.conda:
                raise
        repro = replace(start.cell.repro, conda=())
        mend = "took the packages from PyPI, since conda-forge does not have them together"
        start = replace(start, cell=renamed(start.cell, "pypi", repro), mends=(*start.mends, mend))
        return _mended(context, program, start), None
    except CellStopped as stop:
        return start, _obstacle_of(stop)


def _built_if_need_be(context: Context, program: Program, start: StartingPoint) -> StartingPoint:
    """Do without what cannot be had: first the needs of a project's tests, and then builds."""
    try:
        return _mended(context, program, start)
    except (Unsupported, Unavailable) as failure:
        if set(start.cell.repro.dependencies) - {"pytest"}:
            repro = replace(start.cell.repro, dependencies=("pytest",))
            start = replace(start, cell=replace(start.cell, repro=repro))
            subject = "the requirements of their tests were left out, to install the rest"
            lack = TriageObstacle(ObstacleKind.NO_SOURCES, subject=subject)
            return _built_if_need_be(context, program, replace(start, lacks=(*start.lacks, lack)))
        index, built = context.index, context.index.buildable
        for name in built:
            index.allow_builds(name, allowed=False)
        if start.cell.case.from_source or not (built and all(map(index.usable, built))):
            raise
        mend = f"took only wheels, since `{failure}`"
    return _mended(context, program, replace(start, mends=(*start.mends, mend)), may_build=False)


def _obstacle_of(stop: CellStopped) -> TriageObstacle:
    if isinstance(stop, InstallOutOfTime):
        return OUT_OF_TIME
    if isinstance(stop, NoPackage):
        kind, remedy = ObstacleKind.NO_PACKAGE, Remedy.NAME_THE_PACKAGE
    elif isinstance(stop, NoSources):
        kind, remedy = ObstacleKind.NO_SOURCES, Remedy.EDIT_THE_PLAN
    else:
        kind = ObstacleKind.CANNOT_INSTALL
        remedy = Remedy.TRY_AGAIN if isinstance(stop, Outage) else Remedy.EDIT_THE_PLAN
    return TriageObstacle(kind, subject=str(stop), remedy=remedy)


def _under_the_leak_check(start: StartingPoint) -> StartingPoint:
    """Turn on the leak check, and bound an endless loop, since the check repeats the program."""
    cell, mends = start.cell, start.mends
    if cell.case.endless:
        script = script_of(cell).decode()
        if (bounded := re.sub(r"\bwhile (True|1):", "for _ in range(100):", script)) != script:
            cell = with_script(
                replace(cell, case=replace(cell.case, endless=False)), bounded, "100"
            )
            mends = (*mends, "ended the endless loop after 100 turns")
    return replace(start, cell=cell.with_options(check=Check.LEAKS), mends=mends)


def _mended(
    context: Context, program: Program, start: StartingPoint, *, may_build: bool = True
) -> StartingPoint:
    bare, supplier = start.cell, PackageSupplier(context, start.cell.case, may_build=may_build)
    modules = [*filter(None, [bare.case.console_script]), *program.read.modules]
    for _ in range(_MAX_MENDS):
        cell, contents = supplier.supplied(bare, program.repro.dependencies, modules)
        start = replace(start, cell=cell)
        (sample,) = context.seeking(cell).measure([cell], cell.repeat, _SHARE)
        # A suite that cannot be collected has no result.
        failures = (Outcome.FAIL, Outcome.ERROR) if cell.case.suite else (Outcome.FAIL,)
        if not sample.was_tried or sample.result.outcome not in failures:
            break
        if plugins := _missing_plugins(sample.result, cell):
            repro = replace(bare.repro, dependencies=(*bare.repro.dependencies, *plugins))
            bare, mend = replace(bare, repro=repro), f"added `{' '.join(plugins)}` for pytest"
        elif (module := _missing_module(sample.result, contents)) and module not in modules:
            modules.append(module)
            mend = f"added a package for `{module}`, which was missing at run time"
        elif (
            module := _unimported_package(context, sample.result, cell)
        ) and module not in modules:
            modules.append(module)
            bare = with_script(bare, f"import {module}\n{script_of(bare).decode()}", module)
            mend = f"added `import {module}`"
        elif (library := _missing_library(sample.result, cell)) and library not in cell.repro.conda:
            conda = (*bare.repro.conda, library)
            bare = renamed(bare, library, replace(bare.repro, conda=conda))
            mend = f"added the system library `{library}` from conda-forge"
        else:
            is_final = sample.standing.has_bug or cell.case.origin
            return start if is_final else _past_exceptions(context, start)
        start = replace(start, mends=(*start.mends, mend))
    return start


def _missing_module(run: CellResult, contents: Contents) -> str | None:
    is_of_tests = bool(run.tests) or run.outcome is Outcome.ERROR
    if is_of_tests or _IS_ABOUT_AN_IMPORT.match(run.message):
        for groups in _MISSING_MODULE.findall(_complaints(run) if is_of_tests else run.stderr):
            name = provided_name("".join(groups))
            is_foreign = name.isidentifier() and not is_standard_module(name)
            is_foreign &= not (is_of_tests and TESTS_HELPER.fullmatch(name))
            if is_foreign and name not in contents.modules:
                return name
    return None


def _missing_plugins(run: CellResult, cell: Cell) -> list[str]:
    plugins = missing_plugins(_complaints(run), []) if cell.case.origin else ()
    return [name for name in dict.fromkeys(plugins) if name not in run.packages]


def _complaints(run: CellResult) -> str:
    messages = [failure.message for failure in run.tests.failures] if run.tests else [run.stderr]
    return "\n".join([run.message, *messages])


def _unimported_package(context: Context, run: CellResult, cell: Cell) -> str | None:
    """Name a native package that the script uses as a module, and never imports."""
    found = _UNDEFINED.match(run.message)
    if not (found and f"{found[1]}.".encode() in script_of(cell)):
        return None
    releases = context.index.usable(name_of(found[1]))
    return found[1] if releases and releases[-1].is_compiled else None


def _missing_library(run: CellResult, cell: Cell) -> str | None:
    """Name the conda package to add. With the user's full rights, nothing unseen is installed."""
    found = _MISSING_LIBRARY.search(run.stderr)
    is_isolated = cell.choice.request.container or cell.options.confined
    return SYSTEM_LIBRARIES.get(found[1]) if found and is_isolated else None


def _past_exceptions(context: Context, start: StartingPoint) -> StartingPoint:
    """Catch the exceptions of a script's earlier statements, if a later one then crashes."""
    cell, mended = start.cell, Mended(script_of(start.cell).decode(), start.mends)
    for _ in range(_MAX_MENDS):
        sample = context.seeking(cell).sample(cell)
        raised = raised_at(sample.result.stderr)[-1:] if sample.standing.has_run else ()
        if not (raised and raised[0].file in cell.case.run):
            break
        earlier, mended = mended, going_on_after(mended, raised[0].line or 0)
        if mended == earlier:
            break
        cell = with_script(cell, mended.code, str(raised[0].line))
        if context.seeking(cell).measure([cell], cell.repeat, _SHARE)[0].standing.has_bug:
            return replace(start, cell=cell, mends=mended.mends)
    return start
