"""Cutting the user's own code down to a repro that has the crash in a new folder."""

import ast
import os
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from symtable import symtable

from msgspec.structs import replace

from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.command.cells import (
    SESSION_VARIABLES,
    has_windows,
    in_place_of,
    log_of,
    plan_of,
    without_variables,
)
from crashmatrix.investigate.command.findings import Need, NeedKind, Standalone
from crashmatrix.investigate.command.own_code import OwnProgram, links_to_data, own_programs
from crashmatrix.investigate.command.places import is_own_file, top_level
from crashmatrix.investigate.command.proofs import Trials
from crashmatrix.investigate.command.secrets import (
    secrets_in_arguments,
    secrets_in_code,
    shown_value,
)
from crashmatrix.investigate.minimize import runs_to_find
from crashmatrix.model.cells import Cell
from crashmatrix.model.in_place import HookLog
from crashmatrix.model.privacy import home_pattern, shareable, shareable_file
from crashmatrix.model.secrets import HIDDEN
from crashmatrix.model.user_environment import Package, PrivateEnvironment
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.languages import parsed
from crashmatrix.reading.slicing import (
    StatementId,
    imported_modules,
    statements,
    with_only,
    without_imports,
)

_MAX_VARIABLES = 8


class StandaloneSearch:
    def __init__(self, trials: Trials, smallest: Cell, environment: PrivateEnvironment) -> None:
        """Prepare a search.

        `smallest` is the user's command with the fewest imports and variables.
        """
        # The lines of a copy have other numbers.
        self._trials, self._environment = replace(trials, is_tied_to_the_line=False), environment
        self._command, self._folder = smallest, smallest.repro.path

    def find(self, deadline: float) -> list[Sample]:
        """Return crashing runs of a copy that is cut down by the deadline, and of a whole one."""
        start = self._first_that_crashes()
        if start is None:
            return []
        program, links = start
        # Any cut may make a program wait for ever, so only a crash can be told from such damage.
        if self._trials.original.outcome is Outcome.TIMEOUT:
            return self._confirmed([_tidied(program), program], links)

        def cell_with(kept: Sequence[tuple[str, StatementId]]) -> Cell:
            smaller = _with_statements(program, kept)
            # A NameError is known without a run, so the empty program stands in for it.
            is_broken = not _undefined_names(smaller) <= undefined
            return self._cell(_with_statements(program, ()) if is_broken else smaller, links)

        undefined, reducing = _undefined_names(program), replace(self._trials, deadline=deadline)
        found = reducing.minimize(_statements_of(program), cell_with, needs_many=True)
        reduced = _with_statements(program, found.kept)
        (whole,) = self._trials.measure([self._cell(program, links)], 1)
        return [*self._confirmed([_tidied(reduced), reduced], links), whole]

    def choose(self, copies: Sequence[Sample], needs: Sequence[Need]) -> Standalone | None:
        """Describe the first copy whose crash needs what the command's crash needs.

        A cut may bring a crash of its own with the same signature, as by dropping the reference
        that kept a buffer alive.
        """
        modules = {need.name for need in needs if need.kind is NeedKind.IMPORT}
        for copy in copies:
            if not modules <= self._modules_in(log_of(copy.result)):
                continue
            if copy is not copies[-1] and not self._still_needs(copy.cell, needs):
                continue
            if copy is copies[-1] and len(copies) > 1:
                # The whole copy has run only with its comments, and with all the data beside it.
                program = OwnProgram(copy.cell.repro.files, copy.cell.case.run)
                plainer = self._confirmed([_tidied(program), program], in_place_of(copy.cell).links)
                return self._described(plainer[0] if plainer else copy)
            return self._described(copy)
        return None

    def _still_needs(self, copy: Cell, needs: Sequence[Need]) -> bool:
        """Tell whether the copy's crash stays away without each needed test and variable."""
        controls = []
        for need in needs:
            if need.kind is NeedKind.VARIABLE:
                controls.append(without_variables(copy, [need.name]))
            elif need.kind is NeedKind.TEST and need.name in copy.case.run:
                arguments = tuple(word for word in copy.case.run if word != need.name)
                controls.append(replace(copy, case=replace(copy.case, run=arguments)))
        samples = self._trials.measure(controls, runs_to_find(self._trials.rate))
        return all(sample.was_tried and not sample.standing.has_bug for sample in samples)

    def _confirmed(self, programs: list[OwnProgram], links: dict[str, str]) -> list[Sample]:
        """Return runs of the first program with the crash, if possible without data or input."""
        for program in programs:
            cell = self._cell(program, links)
            alone = replace(in_place_of(cell), links={}, input_file=None)
            for in_place in (alone, replace(in_place_of(cell), links={}), in_place_of(cell)):
                variant = replace(cell, case=replace(cell.case, in_place=in_place))
                (sample,) = self._trials.measure([variant], runs_to_find(self._trials.rate))
                if sample.standing.has_bug:
                    return [sample]
        return []

    def _first_that_crashes(self) -> tuple[OwnProgram, dict[str, str]] | None:
        """Return the simplest copy that has the crash, and links to the data beside the code."""
        plan, arguments = plan_of(self._command), self._command.case.run
        log = log_of(self._trials.original)
        programs = own_programs(arguments, self._folder, log, plan.tests, self._environment)
        copied: list[str] = []
        for copy in programs:
            copied += copy.files
        links = links_to_data(self._folder, copied)
        # If slicing has taken too much, the imports stay for now.
        for copy in [*(_without_modules(copy, plan.missing) for copy in programs), *programs]:
            if self._trials.has_crash(self._cell(copy, links)):
                return copy, links
        return None

    def _cell(self, program: OwnProgram, links: dict[str, str]) -> Cell:
        cell = without_variables(self._command, ["PYTHONPATH"])
        plan, missing = plan_of(cell), plan_of(cell).missing
        for name, content in program.files.items():
            if name.endswith(".py") and not set(imported_modules(content)).isdisjoint(missing):
                missing = ()  # it is not known what those modules need in turn
        plan = replace(plan, missing=missing, stubbed=(), tests=None, lists_data_files=True)
        in_place = replace(in_place_of(cell), folder=None, links=links, plan=plan)
        case = replace(cell.case, run=program.arguments, in_place=in_place)
        return replace(cell, case=case, repro=replace(cell.repro, files=program.files))

    def _described(self, sample: Sample) -> Standalone:
        cell, log, in_place = sample.cell, log_of(sample.result), in_place_of(sample.cell)
        input_file = in_place.input_file and self._name_of(in_place.input_file)
        names = [
            self._name_of(file) for file in log.data_files if not file.endswith((".py", ".pyc"))
        ]
        if in_place.links and not names:
            # Native code opens files unseen.
            words = b" ".join([*cell.repro.files.values(), *map(str.encode, cell.case.run)])
            names = [link for link in in_place.links if link.encode() in words] or ["."]
        secrets = self._command.secrets | secrets_in_arguments(self._command.case.run)
        for content in cell.repro.files.values():
            secrets |= secrets_in_code(content)
        files, variables = {}, {}
        for name, content in cell.repro.files.items():
            files[name] = shareable_file(name, content, secrets, logins=True)
            if name.endswith(".py"):
                files[name] = os.fsencode(home_pattern().sub("~", os.fsdecode(files[name])))
        given = without_variables(cell, SESSION_VARIABLES).case.env
        # So many were not minimized, and most are no part of the crash.
        has_too_many = len(given) > _MAX_VARIABLES
        for name, value in given.items():
            if name in self._environment.public.variables or not has_too_many:
                shown = shown_value(name, value, self._environment)
                variables[name] = HIDDEN if shown is None else shown
        return Standalone(
            files=files,
            arguments=tuple(shareable(word, secrets) for word in cell.case.run),
            variables=variables,
            packages=self._packages_loaded(sample),
            needs_other_variables=has_too_many,
            needs_display=has_windows(cell, self._environment),
            input_file=input_file,
            data_files=tuple(dict.fromkeys([*names, *filter(None, [input_file])])),
            rate=self._trials.rate,
            timeout=cell.timeout,
        )

    def _name_of(self, file: str) -> str:
        path = Path(file)
        return (
            str(path.relative_to(self._folder)) if path.is_relative_to(self._folder) else path.name
        )

    def _modules_in(self, log: HookLog) -> frozenset[str]:
        """Return the top-level modules that a copy loads, and the user's own, which it may hold."""
        modules = {top_level(load.name) for load in log.modules}
        for load in log_of(self._trials.original).modules:
            if load.file.endswith(".py") and is_own_file(load.file, self._environment):
                modules.add(top_level(load.name))
        return frozenset(modules)

    def _packages_loaded(self, sample: Sample) -> tuple[Package, ...]:
        environment, log = self._environment, log_of(sample.result)
        names = {environment.package_of_module(load.name) for load in log.modules}
        for path in log.library_paths:
            names.add(environment.package_of_library(Path(path).resolve().name))
        copied = {name.split("/")[0].partition(".")[0] for name in sample.cell.repro.files}
        packages = []
        for package in environment.public.packages:
            is_copied = package.is_local and not copied.isdisjoint(package.modules)
            if package.name in names and not is_copied:
                packages.append(package)
        return tuple(packages)


def _without_modules(program: OwnProgram, modules: Collection[str]) -> OwnProgram:
    files = {}
    for name, content in program.files.items():
        if name.split("/")[0].partition(".")[0] not in modules:
            files[name] = without_imports(content, modules) if name.endswith(".py") else content
    return replace(program, files=files)


def _statements_of(program: OwnProgram) -> list[tuple[str, StatementId]]:
    everything = []
    for name, content in program.files.items():
        if name.endswith(".py"):
            everything += [(name, statement) for statement in statements(content)]
    return everything


def _with_statements(program: OwnProgram, kept: Sequence[tuple[str, StatementId]]) -> OwnProgram:
    files = dict(program.files)
    for name, content in program.files.items():
        if name.endswith(".py"):
            files[name] = with_only(
                content, [statement for file, statement in kept if file == name]
            )
    return replace(program, files=files)


def _undefined_names(program: OwnProgram) -> set[tuple[str, str]]:
    """Return each file's global names that it uses and never binds, built-in ones included."""
    undefined = set()
    for file, content in program.files.items():
        used, bound, tables = set[str](), set[str](), []
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            tables = (
                [symtable(decode_source(content), file, "exec")] if file.endswith(".py") else []
            )
        top = tables[:1]
        while tables:
            table = tables.pop()
            tables += table.get_children()
            for symbol in table.get_symbols():
                if table in top or symbol.is_global():
                    is_bound = symbol.is_assigned() or symbol.is_imported()
                    (bound if is_bound else used).add(symbol.get_name())
        undefined |= {(file, name) for name in used - bound}
    return undefined


def _tidied(program: OwnProgram) -> OwnProgram:
    """Drop comments, which may say anything, and the files and arguments that are left over."""
    files = {}
    for name, content in program.files.items():
        tree = parsed(content) if name.endswith(".py") else None
        if tree is None:
            files[name] = content
        elif tree.body:
            files[name] = f"{ast.unparse(tree)}\n".encode()
    scripts = [index for index, word in enumerate(program.arguments) if word in files]
    code = b"\n".join(files.values())
    reads_arguments = any(word in code for word in (b"argv", b"parse_", b"click", b"typer"))
    if scripts and not reads_arguments and "pytest" not in program.arguments:
        return OwnProgram(files, program.arguments[: scripts[0] + 1])
    return OwnProgram(files, program.arguments)
