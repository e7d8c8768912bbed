"""Which of a script's imports the failure needs, and in which order."""

import ast
import time
from collections.abc import Callable, Iterator, Sequence

from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.findings import Failure, Finding, Findings, NeededImport
from crashmatrix.investigate.minimize import Minimizer
from crashmatrix.investigate.symptoms import script_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.languages import is_import, tree_of
from crashmatrix.reading.mending import bound_names
from crashmatrix.reading.modules import foreign_modules
from crashmatrix.reading.slicing import imported_modules, without_imports
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.steps.scripts import statements_of, with_script

_SHARE = 0.2


def find_needed_imports(
    context: Context, findings: Findings, failure: Failure
) -> Iterator[Finding]:
    """Minimize the imports that come before the failing one, and then those that are never used."""
    failing, cell = failure.sample, failure.sample.cell
    imports = _imports_by_module(cell)
    if len(imports) < 2 or failing.standing.outcome is Outcome.TIMEOUT:
        return
    crashing = _crashing_module(failing, imports)
    earlier = list(imports)[: list(imports).index(crashing)]

    def with_first(modules: Sequence[str]) -> Cell:
        body, first = statements_of(cell), list[ast.stmt]()
        start = min(statement.lineno for statement in next(iter(imports.values())))
        for module in (*modules, crashing):
            first += imports[module]
        position = sum(statement.lineno < start for statement in body)
        code = "\n".join(map(ast.unparse, [*body[:position], *first, *body[position:]]))
        return with_script(cell, code, f"{'-then-'.join([*modules, crashing])}-first")

    ordered = _needed(context, failing, earlier, with_first)
    for module, sample in ordered.items():
        yield NeededImport(module=module, without=sample, before=crashing)

    used = {node.id for node in ast.walk(tree_of(script_of(cell))) if isinstance(node, ast.Name)}
    unused = []
    for module, statements in imports.items():
        if module != crashing and module not in ordered and used.isdisjoint(_bound_by(statements)):
            unused.append(module)

    def with_only(modules: Sequence[str]) -> Cell:
        dropped = [module for module in unused if module not in modules]
        code = without_imports(script_of(cell), dropped).decode(errors="replace")
        return with_script(cell, code, f"without-{'-'.join(dropped)}")

    for module, sample in _needed(context, failing, unused, with_only).items():
        yield NeededImport(module=module, without=sample)


def _needed(
    context: Context, failing: Sample, modules: list[str], variant: Callable[[Sequence[str]], Cell]
) -> dict[str, Sample]:
    """Return each module without which the script always passes, with the runs that show it."""
    experiments = context.following(failing)
    minimizer = Minimizer[str](
        context.lab.sampler,
        failing.sought,
        lambda kept: failing.cell if len(kept) == len(modules) else variant(kept),
        deadline=time.monotonic() + _SHARE * experiments.seconds_left,
        rate=failing.standing.rate,
    )
    found, needed = minimizer.search(modules), {}
    for module, sample in found.without.items():
        if found.is_needed(module) and not sample.standing.fails:
            needed[module] = sample
    return needed


def _imports_by_module(cell: Cell) -> dict[str, list[ast.stmt]]:
    """Return the script's top-level imports of packages, with `import a, b` split in two."""
    own = [*cell.repro.files, *(native.name for native in cell.case.native)]
    imports: dict[str, list[ast.stmt]] = {}
    for statement in filter(is_import, statements_of(cell)):
        parts = [statement]
        if isinstance(statement, ast.Import):
            parts = [ast.Import([alias], lineno=statement.lineno) for alias in statement.names]
        for part in parts:
            code = ast.unparse(part)
            if foreign_modules({"-.py": code}, own):
                imports.setdefault(imported_modules(code.encode())[0], []).append(part)
    return imports


def _crashing_module(failing: Sample, imports: dict[str, list[ast.stmt]]) -> str:
    """Return the module that the failing line is in, imports or uses; or else the last one."""
    stack = failing.sought.stack
    for frame in stack:
        if (module := (frame.file or "").partition("/")[0]) in imports:
            return module
    lines = [frame.line for frame in stack if frame.file in failing.cell.case.run]
    names = set()
    for node in ast.walk(tree_of(script_of(failing.cell))):
        if isinstance(node, ast.Name) and node.lineno in lines[:1]:
            names.add(node.id)
    for module, statements in reversed(imports.items()):
        is_imported_there = any(statement.lineno in lines for statement in statements)
        if is_imported_there or not names.isdisjoint(_bound_by(statements)):
            return module
    return list(imports)[-1]


def _bound_by(imports: Sequence[ast.stmt]) -> set[str]:
    return bound_names("\n".join(map(ast.unparse, imports)))
