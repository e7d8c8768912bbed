"""What a command's crash needs: which earlier tests, imports, order of imports and variables.

Each search starts from the smallest variant that the earlier ones have left. What remains may be
needed only to come as far as the crash, so each thing is then proved by itself.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.investigate.command.cells import (
    SESSION_VARIABLES,
    log_of,
    plan_of,
    with_plan,
    with_unused_module,
    without_modules,
    without_variables,
)
from crashmatrix.investigate.command.findings import Need, NeedKind, SetSearch
from crashmatrix.investigate.command.places import is_own_file, modules_on_the_stacks, top_level
from crashmatrix.investigate.command.proofs import Necessity, Trials
from crashmatrix.investigate.command.secrets import shown_value
from crashmatrix.investigate.minimize import Minimum
from crashmatrix.model.cells import Cell
from crashmatrix.model.in_place import HookLog, ModuleLoad
from crashmatrix.model.module_names import is_standard_module
from crashmatrix.model.privacy import shareable, shareable_path
from crashmatrix.model.user_environment import PrivateEnvironment

_Proved = tuple[Need, tuple[Necessity, int]]


class NeedsSearch:
    def __init__(self, trials: Trials, cell: Cell, environment: PrivateEnvironment) -> None:
        self._trials, self._environment = trials, environment
        # The command with only the tests that it needs, and with as little else as possible.
        self._whole = self._smallest = cell
        self._log = log_of(trials.original)
        self._on_the_stacks = modules_on_the_stacks(trials.original, self._log, environment)
        self._tests: Minimum[str] | None = None
        self._imports: Minimum[str] | None = None
        self._variables: Minimum[str] | None = None
        # The imports whose order is worth trying.
        self._movable: list[str] = []

    def narrow(self) -> Cell:
        """Return the command with the fewest tests, imports and variables that have the crash."""
        if self._log.tests:
            self._narrow_tests()
        if self._log.modules:
            self._narrow_imports()
        self._narrow_variables()
        return self._smallest

    def prove(self) -> Iterator[SetSearch]:
        """After `narrow`, find which of what is left the crash itself needs."""
        if self._tests:
            yield self._of_tests(self._tests)
        if self._imports:
            yield self._of_imports(self._imports)
        if self._movable and self._on_the_stacks:
            yield self._of_order(self._on_the_stacks[0])
        if self._variables:
            yield self._of_variables(self._variables)

    def _narrow_tests(self) -> None:
        cell = self._whole
        earlier = [test for test in self._log.tests if test != self._log.running_test]
        found = self._trials.minimize(earlier, lambda tests: self._with_tests(cell, tests))
        # The search has taken for granted that these tests crash without the later ones.
        if self._trials.has_crash(narrowed := self._with_tests(cell, found.kept)):
            self._tests, self._whole, self._smallest = found, narrowed, narrowed

    def _narrow_imports(self) -> None:
        cell, candidates, required = self._smallest, list[str](), self._required_modules()
        for module in self._candidate_modules():
            if module not in required:
                candidates.append(module)
            elif not self._is_own(module):
                self._movable.append(module)
        self._imports = found = self._trials.minimize(
            candidates, lambda kept: without_modules(cell, set(candidates) - set(kept))
        )
        self._smallest = without_modules(cell, found.dropped)
        if found.sample.standing.has_bug:
            self._log = log_of(found.sample.result)

    def _narrow_variables(self) -> None:
        cell, relevant = self._smallest, self._environment.public.variables
        names = [name for name in cell.case.env if name not in SESSION_VARIABLES]
        names.sort(key=lambda name: name not in relevant)
        found = self._trials.minimize(
            names, lambda kept: without_variables(cell, set(names) - set(kept))
        )
        smaller = without_variables(cell, found.dropped)
        # A missing variable may bring a like crash of its own, which needs none of the imports.
        for module in self._imports.kept if self._imports and found.dropped else ():
            without, control = without_modules(smaller, [module]), without_modules(cell, [module])
            if self._trials.has_crash(without) and not self._trials.has_crash(control):
                return
        self._variables, self._smallest = found, smaller

    def _of_tests(self, found: Minimum[str]) -> SetSearch:
        proved = []
        for test in found.kept if found.is_finished else ():
            others = [other for other in found.kept if other != test]
            without = self._with_tests(self._whole, others)
            need = Need(kind=NeedKind.TEST, name=shareable(test, without.secrets))
            proved.append((need, self._trials.prove(self._whole, without, without)))
        return _summary(NeedKind.TEST, found, proved)

    def _of_imports(self, found: Minimum[str]) -> SetSearch:
        smallest, proved = self._smallest, []
        for module in found.kept if found.is_finished else ():
            if self._only_imports_others(module, found):
                continue
            # With a stub on both sides, all that differs is whether the module is loaded.
            unused = with_unused_module(smallest, module)
            is_used = module in self._log.own_imports and not self._trials.has_crash(unused)
            without, whole = (without_modules(cell, [module]) for cell in (smallest, self._whole))
            proof = self._trials.prove(smallest, without, whole, needs_the_line=is_used)
            proved.append((replace(self._need_of(NeedKind.IMPORT, module), is_used=is_used), proof))
            if proof[0] is not Necessity.UNPROVED or not self._is_own(module):
                self._movable.append(module)
        return _summary(NeedKind.IMPORT, found, proved)

    def _of_order(self, crashing: str) -> SetSearch:
        """Find the modules that must stay on their side of the one in which the crash is."""
        cell, loads = self._smallest, _top_level_loads(self._log)
        modules = []
        for module in loads:
            # One that the crashing module imports itself can still come before it, but not after.
            is_apart = crashing in loads and module not in loads[crashing].inside
            if module in self._movable and is_apart and crashing not in loads[module].inside:
                modules.append(module)
        position = list(loads).index
        earlier = {module for module in modules if position(module) < position(crashing)}

        def ordered(base: Cell, staying: Sequence[str]) -> Cell:
            if len(staying) == len(modules):
                return base
            first = [module for module in modules if (module in earlier) == (module in staying)]
            names = []
            for module in (*first, crashing):
                names += self._parts_of(module)
            plan = replace(
                plan_of(base), imported_first=tuple(names), postponed=(*modules, crashing)
            )
            return with_plan(base, plan)

        # A crash in an import moves to the line at which that import is now made.
        trials = replace(self._trials, is_tied_to_the_line=False)
        found = trials.minimize(modules, lambda staying: ordered(cell, staying))
        proved = []
        for module in found.kept if found.is_finished else ():
            others = [other for other in found.kept if other != module]
            side = {"before" if module in earlier else "after": crashing}
            proof = trials.prove(
                ordered(cell, found.kept), ordered(cell, others), ordered(self._whole, others)
            )
            proved.append((replace(self._need_of(NeedKind.ORDER, module), **side), proof))
        return replace(_summary(NeedKind.ORDER, found, proved), around=crashing)

    def _of_variables(self, found: Minimum[str]) -> SetSearch:
        smallest, proved = self._smallest, []
        for name in found.kept if found.is_finished else ():
            value = shown_value(name, smallest.env[name], self._environment)
            without, whole = (without_variables(cell, [name]) for cell in (smallest, self._whole))
            need = Need(kind=NeedKind.VARIABLE, name=name, value=value)
            proved.append((need, self._trials.prove(smallest, without, whole)))
        return _summary(NeedKind.VARIABLE, found, proved)

    def _parts_of(self, module: str) -> list[str]:
        """Return the module and those of its parts that bring native code or other imports."""
        parts = [module]
        for load in self._log.modules:
            # Only extension modules and the user's own are logged below the top level.
            if load.name.startswith(f"{module}."):
                parts.append(load.name)
        return parts

    def _with_tests(self, cell: Cell, earlier: Sequence[str]) -> Cell:
        tests = (*earlier, *filter(None, [self._log.running_test]))
        return with_plan(cell, replace(plan_of(cell), tests=tests))

    def _candidate_modules(self) -> list[str]:
        """Return what the user's code imports, and whatever else has brought native code along.

        Each comes after those that it imports itself, so that any prefix of the list can be loaded.
        """
        environment, native = self._environment, set[str]()
        for library in environment.loaded:
            native.update(environment.modules_of(library.package) if library.package else ())
        for load in self._log.modules:
            if load.file.endswith(".so"):
                native.add(top_level(load.name))
        modules: list[str] = []
        for module, load in _top_level_loads(self._log).items():
            is_informative = module in native or module in self._log.own_imports
            is_standard = is_standard_module(module) and not self._is_own(module)
            if is_informative and not is_standard and module not in self._on_the_stacks[:1]:
                importers = [modules.index(other) for other in load.inside if other in modules]
                modules.insert(min(importers, default=len(modules)), module)
        return modules

    def _required_modules(self) -> set[str]:
        """Return the modules on the crash's stacks, and those of the packages that they require."""
        environment, modules = self._environment, set(self._on_the_stacks)
        requires = {package.name: package.requires for package in environment.public.packages}
        waiting = list(filter(None, map(environment.package_of_module, self._on_the_stacks)))
        while waiting:
            modules.update(environment.modules_of(name := waiting.pop()))
            waiting += requires.pop(name, ())
        return modules

    def _only_imports_others(self, module: str, found: Minimum[str]) -> bool:
        """Tell whether a module of the user's own is needed as the way to another needed one."""
        loads = _top_level_loads(self._log)
        leads_on = any(
            module in loads[other].inside
            for other in (*found.kept, *self._on_the_stacks)
            if other != module and other in loads
        )
        return self._is_own(module) and leads_on

    def _is_own(self, module: str) -> bool:
        load = _top_level_loads(self._log).get(module)
        is_python = load is not None and not load.file.endswith(".so")
        return load is not None and is_python and is_own_file(load.file, self._environment)

    def _need_of(self, kind: NeedKind, module: str) -> Need:
        place = None
        if module in self._log.own_imports:
            file, line = self._log.own_imports[module]
            path = Path(os.path.join(self._whole.repro.path, file))
            place = f"{file if file.startswith('<') else shareable_path(path)}:{line}"
        package = self._environment.package_of_module(module)
        return Need(kind=kind, name=module, package=package, imported_at=place)


def _top_level_loads(log: HookLog) -> dict[str, ModuleLoad]:
    return {load.name: load for load in log.modules if "." not in load.name}


def _summary(kind: NeedKind, found: Minimum[str], proved: Sequence[_Proved]) -> SetSearch:
    needs: dict[Necessity, list[Need]] = {verdict: [] for verdict in Necessity}
    for need, (verdict, clean_runs) in proved:
        needs[verdict].append(replace(need, clean_runs=clean_runs))
    return SetSearch(
        kind=kind,
        needs=tuple(needs[Necessity.NEEDED]),
        partial_needs=tuple(needs[Necessity.PARTLY_NEEDED]),
        dropped=found.dropped,
    )
