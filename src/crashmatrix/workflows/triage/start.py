"""The first runs of a report's program, where the reporter stood, and the mends that follow."""

import re

import msgspec
from msgspec.structs import replace

from crashmatrix.engine.classify.tracebacks import raised_at
from crashmatrix.engine.sampler import Sample
from crashmatrix.interpreters.contents import Contents
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.mending import Mended, going_on_after
from crashmatrix.reading.modules import is_standard_module, provided_name
from crashmatrix.workflows.triage.experiments import Experiments
from crashmatrix.workflows.triage.ground import Ground
from crashmatrix.workflows.triage.subject import Program
from crashmatrix.workflows.triage.supply import NeedsConsent, Supply

_MAX_MENDS = 6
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
_MISSING_LIBRARY = re.compile(r"Error: (lib[\w+-]+?)(?:-[\d.]+)?\.so[\d.]*: cannot open shared")
# What wheels expect of the system, and conda-forge's package with each.
_SYSTEM_LIBRARIES = {
    "libGL": "libgl", "libEGL": "libegl", "libOpenGL": "libopengl", "libglib": "libglib",
    "libgthread": "libglib", "libX11": "xorg-libx11", "libXext": "xorg-libxext",
    "libXrender": "xorg-libxrender", "libSM": "xorg-libsm", "libICE": "xorg-libice",
    "libxcb": "libxcb", "libxkbcommon": "libxkbcommon", "libfontconfig": "fontconfig",
    "libdbus": "dbus", "libgomp": "libgomp", "libexpat": "libexpat", "libodbc": "unixodbc",
}  # fmt: skip


class Start(msgspec.Struct, frozen=True, kw_only=True):
    program: Program
    cell: Cell
    mends: tuple[str, ...] = ()
    # Why it could not be given what it imports, and whether only for lack of the user's word.
    problem: str | None = None
    needs_consent: bool = False


def start_of(program: Program, experiments: Experiments, ground: Ground, supply: Supply) -> Start:
    repro, (case,) = replace(program.repro, dependencies=()), program.repro.cases
    bare = Cell(repro=repro, case=case, choice=ground.reported[-1], options=ground.options)
    start, modules = (
        Start(program=program, cell=bare, mends=program.read.mends),
        [*program.read.modules],
    )
    try:
        for _ in range(_MAX_MENDS):
            cell, contents = supply.supplied(bare, program.repro.dependencies, modules)
            start = replace(start, cell=cell)
            (sample,) = experiments.measure([cell], cell.repeat, _SHARE)
            if not sample.was_tried or sample.result.outcome is not Outcome.FAIL:
                break
            if (module := _missing_module(sample.result, contents)) and module not in modules:
                modules.append(module)
                mend = f"added a package for `{module}`, which was missing at run time"
            elif (
                library := _missing_library(sample.result, cell)
            ) and library not in bare.repro.conda:
                bare = _as_new_case(bare, library, conda=(*bare.repro.conda, library))
                mend = f"added the system library `{library}` from conda-forge"
            else:
                return _past_exceptions(start, sample, experiments)
            start = replace(start, mends=(*start.mends, mend))
    except (CellStopped, NeedsConsent) as stop:
        return replace(start, problem=str(stop), needs_consent=isinstance(stop, NeedsConsent))
    return start


def _missing_module(run: CellResult, contents: Contents) -> str | None:
    if not _IS_ABOUT_AN_IMPORT.match(run.message):
        return None
    names = [provided_name("".join(each)) for each in _MISSING_MODULE.findall(run.stderr)]
    foreign = (name for name in names if name not in contents.modules and name.isidentifier())
    return next((name for name in foreign if not is_standard_module(name)), None)


def _missing_library(run: CellResult, cell: Cell) -> str | None:
    """With the user's full rights, nothing is installed that the user has not seen."""
    found = _MISSING_LIBRARY.search(run.stderr)
    is_apart = cell.choice.request.container or cell.options.confined
    return _SYSTEM_LIBRARIES.get(found[1]) if found and is_apart else None


def _past_exceptions(start: Start, sample: Sample, experiments: Experiments) -> Start:
    """A variant that raises may stand above the one that crashes. Kept only if that then does."""
    script, cell, mends = start.program.read.script, start.cell, start.mends
    for _ in range(_MAX_MENDS):
        raised = raised_at(sample.result.stderr)[-1:] if sample.was_tried else ()
        if not (script and raised and raised[0].file == script and sample.standing.has_run):
            break
        mended = going_on_after(
            Mended(cell.repro.files[script].decode(), mends), raised[0].line or 0
        )
        if mended.mends == mends:
            break
        files, mends = cell.repro.files | {script: mended.code.encode()}, mended.mends
        cell = _as_new_case(cell, str(raised[0].line), files=files)
        (sample,) = experiments.measure([cell], cell.repeat, _SHARE)
        if sample.standing.has_bug:
            return replace(start, cell=cell, mends=mends)
    return start


def _as_new_case(cell: Cell, suffix: str, **changes: object) -> Cell:
    """Runs are kept by the cell's id, so what runs differently needs another name."""
    case = replace(cell.case, name=f"{cell.case.name}+{suffix}")
    return replace(cell, repro=replace(cell.repro, cases=(case,), **changes), case=case)
