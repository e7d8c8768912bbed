"""Imports the project again, uses it in a subinterpreter and after a fork, and exits with it."""

from __future__ import annotations

import sys
import textwrap
from importlib.util import find_spec
from typing import NamedTuple

from .blind import Survey, imports_for, telling_calls
from .session import ChildEnding, ExplorerSession

_USE = """\
def load():
{imports}

    return [{calls}]


def use(calls):
    results = []
    for call in calls:
        try:
            results.append(call())
        except Exception:
            pass
    return results
"""
_REIMPORT = """\
import gc
import sys


{use}

def forget():
    for name in list(sys.modules):
        if name.partition(".")[0] in {packages}:
            {stress}


old = load()
use(old)
for _ in range(3):
    forget()
    try:
        new = load()
    except ImportError:  # a module may refuse
        break
    use(new + old)
    forget()
    del new
    gc.collect()
    use(old)
    del old
    gc.collect()
    old = load()
"""
_SUBINTERPRETER = """\
import _testcapi

CODE = '''
{use}'''
# With this check, a module that does not support subinterpreters refuses to be imported.
CHECK = "import _imp; _imp._override_multi_interp_extensions_check(1)"

exec(CODE)
for _ in range(2):
    {stress}
    calls = load()
    use(calls)
"""
_FORK = """\
import os
import sys
import time


{use}

calls = load()
results = use(calls)
time.sleep(0.01)  # lets any thread of the module's get to work, and take its locks
child = {stress}
use(calls + load())
if child and os.waitpid(child, 0)[1]:
    sys.exit("the child has crashed")
"""
_EXIT = """\
import gc
import sys


{use}

calls = load()
sys.kept = [calls, use(calls)]
sys.kept.append(sys.kept)
del calls
{stress}
gc.collect()
"""
_MOST_CALLS = 300
_HANG_SECONDS = 5.0


class LifecycleStep(NamedTuple):
    template: str
    stress: str
    control: str


_STEPS = {
    "reimport": LifecycleStep(_REIMPORT, "del sys.modules[name]", "pass"),
    "subinterpreter": LifecycleStep(
        _SUBINTERPRETER, '_testcapi.run_in_subinterp(CHECK + CODE + "use(load())")', "use(load())"
    ),
    "fork": LifecycleStep(_FORK, "os.fork()", "0"),
    "exit": LifecycleStep(
        _EXIT, "# They are still alive when the interpreter exits.", "del sys.kept"
    ),
}


def explore(session: ExplorerSession) -> None:
    modules_before = set(sys.modules)
    survey = Survey(session)
    own = list(session.native.modules)
    others = []
    for name in sorted(sys.modules.keys() - modules_before - set(own)):
        if str(getattr(sys.modules[name], "__file__", "")).endswith(".so"):
            others.append(name)
    calls = [f"lambda: {trial.call}" for trial in telling_calls(survey.function_calls, most=2)]
    for specimen in survey.specimens.values():
        for trial in telling_calls(specimen.calls, most=1):
            calls.append(f"lambda {trial.steps.replace(' = ', '=', 1)}: {trial.call}")
        calls += [f"lambda: {recipe}" for recipe in specimen.recipes[-1:]]
    calls = [call for call in calls if not call.endswith(("gc.collect()", ": None"))]
    for way in session.pending(list(_STEPS)):
        trial_of_step = _StepTrial(session, way, own)
        if way == "subinterpreter" and not trial_of_step.allows_subinterpreters():
            session.finish(way, "refused")
        else:
            session.finish(way, trial_of_step.run(calls[:_MOST_CALLS], others))


class _StepTrial:
    def __init__(self, session: ExplorerSession, way: str, modules: list[str]) -> None:
        self._session, self._way, self._modules = session, way, modules
        self._step = _STEPS[way]
        self._seconds = _HANG_SECONDS

    def allows_subinterpreters(self) -> bool:
        """Before 3.12 a module has no way to say, so there it is not held to support them."""
        if sys.version_info < (3, 12) or not find_spec("_testcapi"):
            return False
        stress = 'raise SystemExit(_testcapi.run_in_subinterp(CHECK + CODE + "load()") and 7)'
        return self._session.run_script(self._script([], stress), 60).status != 7

    def run(self, calls: list[str], others: list[str]) -> str:
        """Offer a candidate if the step fails, and return the step's status."""
        # Blind calls may not get along with each other, as when one closes what another needs.
        while self._ending(calls, self._step.control).status != 0:
            if not calls:
                return "failing"
            calls = calls[: len(calls) // 2]
        self._session.count("counts", "calls", len(calls))
        if not self._fails(calls):
            return "tried"
        calls = self._fewest(calls)
        program = {
            "text": self._script(calls, self._step.stress),
            "control": self._script(calls, self._step.control),
        }
        # The project is the cause unless the modules that it imports fail without it.
        without_project = _StepTrial(self._session, self._way, others)
        self._session.offer(
            self._way,
            way=self._way,
            subject=self._modules[0].partition(".")[0],
            programs=[program],
            is_cause=not (others and without_project._fails([])),
            may_hang=self._way == "fork",
        )
        return "tried"

    def _fewest(self, calls: list[str]) -> list[str]:
        if self._fails([]):
            return []
        size = len(calls) // 2
        while size and self._session.seconds_left > 0:
            starts = range(0, len(calls), size)
            shorter = (calls[:start] + calls[start + size :] for start in starts)
            found = next(filter(self._fails, shorter), None)
            calls, size = (
                (calls, size // 2) if found is None else (found, min(size, len(found) // 2))
            )
        return calls

    def _fails(self, calls: list[str]) -> bool:
        ending = self._ending(calls, self._step.stress)
        return ending.status != 0 if self._way == "fork" else ending.crashed

    def _ending(self, calls: list[str], stress: str) -> ChildEnding:
        return self._session.run_script(self._script(calls, stress), self._seconds)

    def _script(self, calls: list[str], stress: str) -> str:
        listed = "".join(f"\n        {call}," for call in calls) + ("\n    " if calls else "")
        imports = list(imports_for(self._session, listed))
        imports += [f"import {module}" for module in self._modules]
        indented = textwrap.indent("\n".join(dict.fromkeys(imports)), "    ")
        packages = sorted({name.partition(".")[0] for name in self._session.native.modules})
        use = _USE.format(imports=indented, calls=listed)
        return self._step.template.format(use=use, stress=stress, packages=packages)
