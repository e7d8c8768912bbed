"""Making the project's objects and calling its functions, with no knowledge of their arguments.

A call is the text of an expression, in which `obj` is an object, so a script can be made of it.
"""

from __future__ import annotations

import gc
import itertools
import re
import resource
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .session import ExplorerSession

_COMMON = ("4", "'a'", "b'a'", "[1, 2]", "{'a': 1}", "1.5", "len", "None")
_RARE = ("0", "64", "'1'", "['a']", "[('a', 1)]", "int", "bytes(32)", "bytearray(8)", "(1, 2)")
ARGUMENTS = (
    "",
    *_COMMON,
    *_RARE,
    "io.BytesIO(b'a')",
    *map(", ".join, itertools.product(("0", *_COMMON[:4], "len"), repeat=2)),
    "4, 4",
    *map(", ".join, itertools.product(_COMMON[:3], repeat=3)),
    *(", ".join([value] * count) for value in ("4", "'a'", "None") for count in range(4, 7)),
)
# What is meant to end, signal or delete something is never called.
_DANGEROUS = re.compile(r"(?i)kill|signal|exit$|abort|reboot|shutdown|unlink|rmtree|rmdir|system")
_NOT_USES = re.compile(
    r"__(new|init|del|class|doc|module|dict|weakref|slots|(get|set|del)attr(ibute)?|subclasshook"
    r"|init_subclass|class_getitem|\w+_cython|pyx_\w+|\w+signature|\w+offset)__|_+(pybind11|pyx)\w+"
)
_CALL_SECONDS, _MORE_MEMORY = 1.0, 1 << 30
_WORKING_CALLS = 3


class Trial(NamedTuple):
    # Once one trial of a group crashes or blocks, the others are left out.
    group: str
    # Statements that bind `obj`.
    steps: str
    call: str


class Result(NamedTuple):
    # "returned", "raised", "crashed", or "left" if it blocked or exited.
    kind: str
    # The exception; or the id of the returned object's type, if that is the project's.
    detail: Any = None
    stack: Sequence[int] = ()


def imports_for(session: ExplorerSession, text: str) -> list[str]:
    """Return the import statements that generated calls need."""
    names = ["contextlib", "gc", "io", *_module_names(session)]
    return [f"import {name}" for name in names if re.search(rf"(?<![\w.]){name}\.", text)]


def _module_names(session: ExplorerSession) -> list[str]:
    """Return the extension modules and the packages above them, the outermost first."""
    names: set[str] = set()
    for name in session.native.modules:
        names.update(itertools.accumulate(name.split("."), "{}.{}".format))
    return sorted(names, key=lambda name: (name.count("."), name))


def run_trials(
    session: ExplorerSession, trials: Sequence[Trial], enough: int = 0
) -> dict[Trial, Result]:
    """Run many trials in each child, and go on in a new one after a crash.

    A group also ends once `enough` of its trials have returned.
    """
    results: dict[Trial, Result] = {}
    waiting = list(dict.fromkeys(trials))
    while waiting and session.seconds_left > -session.plan["timeout"]:
        ending = session.attempt(lambda batch=waiting: _run_here(session, batch, enough))  # type: ignore[misc]
        for note in ending.notes:
            if "kind" in note:
                results[waiting[note["index"]]] = Result(note["kind"], note["detail"])
        index = ending.noted("starting")
        if (ending.status == 0 and ending.noted("is_done")) or index is None:
            break
        last, is_alone = waiting[index], len(waiting) == 1
        if ending.crashed and not is_alone:
            # An earlier trial may have damaged the heap.
            results.update(run_trials(session, [last]))
        else:
            kind = "crashed" if ending.crashed else "left"
            results[last] = Result(kind, stack=ending.noted("crash", ()))
        waiting = waiting[index + 1 :]
        if last not in results or results[last].kind in ("crashed", "left"):
            waiting = [trial for trial in waiting if trial.group != last.group]
    return results


def _run_here(session: ExplorerSession, trials: Sequence[Trial], enough: int) -> None:
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * resource.getpagesize() + _MORE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    modules: dict[str, Any] = {}
    exec("import contextlib, gc, io, " + ", ".join(_module_names(session)), modules)
    made: dict[str, int] = {}
    for index, trial in enumerate(trials):
        if enough and made.get(trial.group, 0) >= enough:
            continue
        session.note(starting=index)
        signal.setitimer(signal.ITIMER_REAL, _CALL_SECONDS)
        variables = dict(modules)
        try:
            exec(trial.steps, variables)
            cls = type(eval(trial.call, variables))
            result = Result("returned", id(cls) if session.native.bases_of(cls) else None)
            made[trial.group] = made.get(trial.group, 0) + 1
        except BaseException as error:  # PyO3's panics are no Exception
            result = Result("raised", f"{type(error).__name__}: {error}"[:60])
        variables.clear()
        gc.collect()
        session.note(index=index, kind=result.kind, detail=result.detail)
    session.note(is_done=True)


class Specimen:
    """One of the project's types, and what has been learnt about using it."""

    def __init__(self, cls: type, expression: str) -> None:
        self.cls, self.expression = cls, expression
        self.name = expression if "(" not in expression else cls.__name__
        # Expressions that make a sound instance.
        self.recipes: list[str] = []
        # How each call ends on such an instance.
        self.calls: dict[Trial, Result] = {}
        # Whether `Survey.study` would learn more of it.
        self.is_waiting = True

    @property
    def arguments(self) -> list[str]:
        """Return the arguments with which its constructor is known to work."""
        start = f"{self.expression}("
        return [recipe[len(start) : -1] for recipe in self.recipes if recipe.startswith(start)]


class Survey:
    """The project's types and functions, found by calling all that its modules offer."""

    def __init__(self, session: ExplorerSession) -> None:
        self._session = session
        session.native.load()
        self._types = {id(cls): cls for cls in _subclasses(object)}
        self.specimens: dict[int, Specimen] = {}
        functions = self._list_members()
        self.function_calls: dict[Trial, Result] = {}
        # The rest of the turn is for using what has been found.
        reserve = session.plan["seconds"] / 2 - session.plan["timeout"] / 2
        for specimen in list(self.specimens.values()):
            if session.seconds_left > reserve:
                self._construct(specimen, ARGUMENTS)
        # Methods and functions return further types, such as iterators.
        while session.seconds_left > reserve:
            waiting = [found for found in self.specimens.values() if found.is_waiting]
            if waiting:
                self.study(max(waiting, key=lambda found: bool(found.recipes)))
            elif functions:
                trials = _calls_of(functions.pop(0), "", [*ARGUMENTS, *self._objects()])
                self.function_calls.update(self._learn(trials))
            else:
                break
        unexamined = len(functions) + sum(found.is_waiting for found in self.specimens.values())
        session.report["counts"]["unexamined"] = unexamined

    def study(self, specimen: Specimen) -> None:
        """Find how to make an instance, and how each call ends on that."""
        if not specimen.is_waiting:
            return
        if not specimen.recipes:
            # A view or a proxy is made from another of the project's objects.
            self._construct(specimen, [*ARGUMENTS, *self._objects()])
        specimen.is_waiting = False
        if specimen.recipes:
            specimen.calls = self._learn(self.uses_of(specimen, f"obj = {specimen.recipes[-1]}"))

    def _objects(self) -> list[str]:
        return [found.recipes[-1] for found in self.specimens.values() if found.recipes][:20]

    def _construct(self, specimen: Specimen, arguments: Sequence[str]) -> None:
        results = self._learn(_calls_of(specimen.expression, "", arguments))
        made = [trial.call for trial in results if results[trial].detail == id(specimen.cls)]
        specimen.recipes = made or specimen.recipes

    def uses_of(self, specimen: Specimen, steps: str) -> list[Trial]:
        """Return a trial for each method and attribute that the project's native code defines."""
        trials = [Trial("deallocation", steps, "None"), Trial("gc", steps, "gc.collect()")]
        for name, member in self.members_of(specimen).items():
            if callable(member) or isinstance(member, (classmethod, staticmethod)):
                trials += _calls_of(f"obj.{name}", steps, ["", "obj", *ARGUMENTS])
            elif hasattr(member, "__get__"):
                trials.append(Trial(name, steps, f"obj.{name}"))
                for value in _COMMON:
                    trials.append(Trial(f"{name} =", steps, f"setattr(obj, {name!r}, {value})"))
        return [*trials, Trial("buffer", steps, "bytes(memoryview(obj))")]

    def members_of(self, specimen: Specimen) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for base in reversed(self._session.native.bases_of(specimen.cls)):
            members.update(vars(base))
        return {name: members[name] for name in sorted(members) if _may_use(name)}

    def _list_members(self) -> list[str]:
        """Make a specimen of each type that a module names, and return the native functions."""
        functions, native = [], self._session.native
        for module in _module_names(self._session):
            for name, value in sorted(vars(sys.modules[module]).items()):
                if not _may_use(name):
                    continue
                if isinstance(value, type):
                    if native.bases_of(value)[:1] == [value] and id(value) not in self.specimens:
                        self.specimens[id(value)] = Specimen(value, f"{module}.{name}")
                elif module in native.modules and callable(value):
                    home = str(getattr(value, "__module__", None) or module)
                    if home.rpartition(".")[2] == module.rpartition(".")[2]:
                        functions.append(f"{module}.{name}")
        return functions

    def _learn(self, trials: Sequence[Trial]) -> dict[Trial, Result]:
        """Run trials, and keep as a recipe any that returns an object of a new type."""
        results = run_trials(self._session, trials, _WORKING_CALLS)
        for trial, result in results.items():
            if result.kind != "returned" or result.detail not in self._types:
                continue
            recipe = trial.steps[len("obj = ") :].join(re.split(r"\bobj\b", trial.call))
            cls = self._types[result.detail]
            specimen = self.specimens.setdefault(id(cls), Specimen(cls, f"type({recipe})"))
            if not specimen.recipes:
                specimen.recipes, specimen.is_waiting = [recipe], True
        return results


def telling_calls(results: dict[Trial, Result], most: int) -> list[Trial]:
    """Choose a few calls of each function: those that work, then those that get furthest."""
    fatal = {trial.group for trial, result in results.items() if result.kind in ("crashed", "left")}
    groups: dict[str, list[Trial]] = {}
    for trial in results:
        if trial.group not in fatal:
            groups.setdefault(trial.group, []).append(trial)
    chosen = []
    for trials in groups.values():
        working = [trial for trial in trials if results[trial].kind == "returned"]
        raising = [trial for trial in trials if results[trial].kind == "raised"]
        fitting = [trial for trial in raising if not results[trial].detail.startswith("TypeError")]
        chosen += (working[:most] + fitting[:1]) or raising[:1]
    return chosen


def _calls_of(function: str, steps: str, arguments: Iterable[str]) -> list[Trial]:
    group = function.removeprefix("obj.")
    return [Trial(group, steps, f"{function}({listed})") for listed in arguments]


def _may_use(name: object) -> bool:
    is_name = isinstance(name, str) and name.isidentifier()
    return is_name and not (_DANGEROUS.search(str(name)) or _NOT_USES.fullmatch(str(name)))


def _subclasses(root: type) -> list[type]:
    found, seen = [root], {id(root)}
    for cls in found:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                found.append(subclass)
    return found
