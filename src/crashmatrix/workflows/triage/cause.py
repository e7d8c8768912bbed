"""What the memory check says of a crash, and whether the search is better made with it."""

import ast

from msgspec.structs import replace

from crashmatrix.engine.classify.frames import telling_functions
from crashmatrix.engine.evidence import ANY_FINDING, Evidence
from crashmatrix.engine.sampler import Sample
from crashmatrix.model.cells import Cell
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.vocabulary import Check
from crashmatrix.reading.languages import parsed
from crashmatrix.workflows.triage import variants
from crashmatrix.workflows.triage.experiments import CHECKED_RUNS, Experiments, runs_to_clear
from crashmatrix.workflows.triage.findings import Diagnosis, Investigation

_SHARE = 0.15
_TRIES_OF_A_FLAKY_CRASH = 3


def diagnose(experiments: Experiments, known: Investigation) -> Diagnosis | None:
    """The crash's cell under the check, and beside it the first release that seems fixed."""
    crash = known.crash
    if not (crash and _may_be_of_memory(crash)):
        return None
    checking = seeking_findings(experiments)
    runs = _TRIES_OF_A_FLAKY_CRASH if crash.standing.rate.passes else 1
    cells = [variants.under_valgrind(each.cell) for each in (crash, *known.first_clean[:1])]
    found, *fixed = checking.measure(cells, runs, _SHARE)
    if not found.standing.has_bug:
        return Diagnosis(checked=found)
    tops = [telling_functions(each.result.frames)[:1] for each in (crash, found)]
    if not (tops[0] and tops[0] == tops[1]) and comes_with_the_imports(checking, found):
        return Diagnosis(checked=found, is_unrelated=True)
    alike = (e for e in fixed if e.standing.has_bug and e.signatures[:1] == found.signatures[:1])
    return Diagnosis(checked=found, remains_in=next(alike, None))


def made_certain(experiments: Experiments, known: Investigation) -> Diagnosis | None:
    """Of a crash that may stay away: a finding that comes in every run."""
    assert known.crash
    by_layout = known.layout and known.layout.sensitive and not known.layout.certain_with
    if not (known.crash.standing.rate.passes or by_layout):
        return None
    if not ((diagnosis := diagnose(experiments, known)) and diagnosis.finding):
        return None
    checking = seeking_findings(experiments)
    (found,) = checking.measure([diagnosis.checked.cell], CHECKED_RUNS, _SHARE, bugs=CHECKED_RUNS)
    is_certain = found.standing.count(Evidence.BUG) == found.standing.runs >= CHECKED_RUNS
    return Diagnosis(checked=found, is_certain=True) if is_certain else None


def misses_the_crash(experiments: Experiments, known: Investigation) -> bool:
    """Whether a release that the check calls fixed crashes without it. valgrind runs one thread
    at a time, so it can hide a race."""
    assert known.crash
    own = known.crash.cell.options
    cells = [
        each.cell.with_options(check=own.check, env=own.env, timeout=own.timeout)
        for each in known.first_clean
    ]
    samples = experiments.measure(cells, runs_to_clear(known.crash), _SHARE)
    return any(each.standing.has_bug for each in samples)


def seeking_findings(experiments: Experiments) -> Experiments:
    """Any other ending under valgrind, such as a timeout, may be its own doing."""
    return replace(experiments, sought=replace(experiments.sought, symptoms=(ANY_FINDING,)))


def comes_with_the_imports(experiments: Experiments, found: Sample) -> bool:
    """Then it is some library's own, and would be found in any program that uses that."""
    cell = found.cell
    if not (imports := _imports_of(cell)):
        return False
    case = replace(cell.case, name=f"{cell.case.name}+imports", run=("-c", imports), endless=False)
    (alone,) = experiments.measure([replace(cell, case=case)], 1, _SHARE)
    return alone.standing.has_bug and alone.signatures[:1] == found.signatures[:1]


def _imports_of(cell: Cell) -> str:
    """Nothing for a script that does no more than import, or has no packages to import."""
    program = PythonArguments.of(cell.case.run)
    script = cell.repro.files.get(program.script or "", "".join(program.program[1:2]).encode())
    if not (any(cell.packages()) and (tree := parsed(script))):
        return ""
    own = {name.partition("/")[0].partition(".")[0] for name in cell.repro.files}
    own |= {each.name.partition(".")[0] for each in cell.case.native}
    imports = [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
    foreign = [each for each in imports if own.isdisjoint(_tops_of(each))]
    return "" if imports == tree.body else "\n".join(map(ast.unparse, foreign))


def _tops_of(statement: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(statement, ast.ImportFrom):
        return [(statement.module or "").partition(".")[0]]
    return [each.name.partition(".")[0] for each in statement.names]


def _may_be_of_memory(crash: Sample) -> bool:
    result = crash.result
    return result.outcome.crashed and not result.cause and crash.cell.check is Check.NONE
