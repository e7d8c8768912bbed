"""What a command's crash needs: which earlier tests, imports, order of imports and variables.

Each search starts from the smallest variant that the earlier ones have left.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.investigate.command.cells import (
    log_of,
    plan_of,
    with_plan,
    with_unused_module,
    without_modules,
    without_variables,
)
from crashmatrix.investigate.command.findings import Need, NeedKind, SetSearch
from crashmatrix.investigate.command.places import is_own_file, modules_on_the_stacks, top_level
from crashmatrix.investigate.command.proofs import Trials, Verdict
from crashmatrix.investigate.minimize import Minimum
from crashmatrix.model.cells import Cell
from crashmatrix.model.in_place import HookLog, ModuleLoad
from crashmatrix.model.privacy import shareable, shareable_path, shareable_setting
from crashmatrix.model.user_environment import PrivateEnvironment
from crashmatrix.reading.modules import is_standard_module

_ALWAYS_SET = ("PATH", "HOME")
_Proved = tuple[Need, tuple[Verdict, int]]


class NeedsSearch:
    def __init__(self, trials: Trials, cell: Cell, environment: PrivateEnvironment) -> None:
        self._trials, self._environment = trials, environment
        # The command with only the tests that it needs, and with as little else as possible.
        self._whole = self.smallest = cell
        self._log = log_of(trials.original)
        self._on_the_stacks = modules_on_the_stacks(trials.original, self._log, environment)
        # The imports whose order is worth trying.
        self._movable: list[str] = []

    def searches(self) -> Iterator[SetSearch]:
        if self._log.tests:
            yield self._of_tests()
        if self._log.modules:
            yield self._of_imports()
        if self._movable and self._on_the_stacks:
            yield self._of_order(self._on_the_stacks[0])
        yield self._of_variables()

    def _of_tests(self) -> SetSearch:
        cell, victim = self._whole, self._log.running_test
        earlier = [test for test in self._log.tests if test != victim]

        def cell_with(tests: Sequence[str]) -> Cell:
            selected = (*tests, victim) if victim else tuple(tests)
            return with_plan(cell, replace(plan_of(cell), tests=selected))

        found = self._trials.minimize(earlier, cell_with)
        if not self._trials.has_crash(cell_with(found.kept)):
            return SetSearch(kind=NeedKind.TEST, is_finished=False)
        self._whole = self.smallest = cell_with(found.kept)
        proved = []
        for test in found.kept if found.is_finished else ():
            without = cell_with([other for other in found.kept if other != test])
            need = Need(kind=NeedKind.TEST, name=shareable(test, cell.secrets))
            proved.append((need, self._trials.prove(self.smallest, without, without)))
        return _summary(NeedKind.TEST, earlier, found, proved)

    def _of_imports(self) -> SetSearch:
        cell, candidates, required = self.smallest, list[str](), self._required_modules()
        for module in self._telling_modules():
            if module not in required:
                candidates.append(module)
            elif not self._is_own(module):
                self._movable.append(module)
        found = self._trials.minimize(
            candidates, lambda kept: without_modules(cell, set(candidates) - set(kept))
        )
        self.smallest = without_modules(cell, set(candidates) - set(found.kept))
        if found.sample.standing.has_bug:
            self._log = log_of(found.sample.result)
        kept = [module for module in found.kept if not self._only_imports_others(module, found)]
        proved = []
        for module in kept if found.is_finished else ():
            # With a stub on both sides, all that differs is whether the module is loaded.
            unused = with_unused_module(self.smallest, module)
            is_used = module in self._log.own_imports and not self._trials.has_crash(unused)
            without, whole = (without_modules(c, [module]) for c in (self.smallest, self._whole))
            proof = self._trials.prove(self.smallest, without, whole, needs_the_line=is_used)
            proved.append((replace(self._need_of(NeedKind.IMPORT, module), is_used=is_used), proof))
            if proof[0] is not Verdict.UNPROVED or not self._is_own(module):
                self._movable.append(module)
        return _summary(NeedKind.IMPORT, candidates, found, proved)

    def _of_order(self, crashing: str) -> SetSearch:
        """Find the modules that must stay on their side of the one in which the crash is."""
        cell, loads = self.smallest, _top_level_loads(self._log)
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
            plan = replace(plan_of(base), imported_first=(*first, crashing), postponed=(*modules,))
            return with_plan(base, plan)

        found = self._trials.minimize(modules, lambda staying: ordered(cell, staying))
        proved = []
        for module in found.kept if found.is_finished else ():
            others = [other for other in found.kept if other != module]
            side = {"before" if module in earlier else "after": crashing}
            proof = self._trials.prove(
                ordered(cell, found.kept), ordered(cell, others), ordered(self._whole, others)
            )
            proved.append((replace(self._need_of(NeedKind.ORDER, module), **side), proof))
        return replace(_summary(NeedKind.ORDER, modules, found, proved), around=crashing)

    def _of_variables(self) -> SetSearch:
        cell, telling = self.smallest, self._environment.public.variables
        names = [name for name in cell.case.env if name not in _ALWAYS_SET]
        names.sort(key=lambda name: name not in telling)
        found = self._trials.minimize(
            names, lambda kept: without_variables(cell, set(names) - set(kept))
        )
        self.smallest = without_variables(cell, set(names) - set(found.kept))
        proved = []
        for name in found.kept if found.is_finished else ():
            setting = shareable(shareable_setting(name, cell.case.env[name], cell.secrets))
            value = setting.partition("=")[2] if "=" in setting else None
            without, whole = (without_variables(c, [name]) for c in (self.smallest, self._whole))
            need = Need(kind=NeedKind.VARIABLE, name=name, value=value)
            proved.append((need, self._trials.prove(self.smallest, without, whole)))
        return _summary(NeedKind.VARIABLE, names, found, proved)

    def _telling_modules(self) -> list[str]:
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
            is_telling = module in native or module in self._log.own_imports
            is_standard = is_standard_module(module) and not self._is_own(module)
            if is_telling and not is_standard and module not in self._on_the_stacks[:1]:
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


def _summary(
    kind: NeedKind, items: Sequence[str], found: Minimum[str], proved: Sequence[_Proved]
) -> SetSearch:
    needs: dict[Verdict, list[Need]] = {verdict: [] for verdict in Verdict}
    for need, (verdict, clean_runs) in proved:
        needs[verdict].append(replace(need, clean_runs=clean_runs))
    return SetSearch(
        kind=kind,
        needs=tuple(needs[Verdict.NEEDED]),
        partial_needs=tuple(needs[Verdict.PARTLY_NEEDED]),
        dropped=tuple(item for item in items if item not in found.kept),
        is_finished=found.is_finished,
    )
