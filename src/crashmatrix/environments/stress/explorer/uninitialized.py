"""Uses each of the project's types when it is only half made."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from .blind import Result, Specimen, Survey, Trial, imports_for, run_trials, telling_calls
from .session import ExplorerSession

_SCRIPT = """\
{imports}


def make():
{steps}
    return obj


for use in [
{uses}
]:
    with contextlib.suppress(Exception):  # an exception would be a sound answer
        use(make())
"""
_WRONG_VALUES = ("None", "-1", "'a'", "object()", "[None]", "2**62")
_FAILED_INITS, _USES_IN_A_SCRIPT = 4, 12


def explore(session: ExplorerSession) -> None:
    survey = Survey(session)
    specimens = {specimen.name: specimen for specimen in survey.specimens.values()}
    for name in session.pending(list(specimens)):
        survey.study(specimens[name])
        _try_type(session, survey, specimens[name])
        is_cut = session.seconds_left <= -session.plan["timeout"]
        session.finish(name, "slow" if is_cut else "tried")


def _try_type(session: ExplorerSession, survey: Survey, specimen: Specimen) -> None:
    for trial, result in specimen.calls.items():
        if result.kind == "crashed":
            session.count("set_aside", "without-stress")
            session.report["crashing_calls"].append(f"{trial.steps}; {trial.call}")
    uses = _uses(survey, specimen)
    known: set[object] = set()
    for way, variants in _ways(session, survey, specimen):
        crashes: dict[Trial, Result] = {}
        for steps in variants:
            results = run_trials(session, [Trial("itself", steps, "None")])
            if all(result.kind == "returned" for result in results.values()):
                results = run_trials(session, [use._replace(steps=steps) for use in uses])
            session.count("counts", "calls", len(results))
            for trial, result in results.items():
                if result.kind == "crashed":
                    crashes[trial] = result
        # A failed __init__ often just leaves the object as __new__ has made it.
        crashes = {trial: crash for trial, crash in crashes.items() if trial.group not in known}
        if way == "new":
            known = {trial.group for trial in crashes}
        if crashes:
            _offer(session, specimen, way, crashes)


def _uses(survey: Survey, specimen: Specimen) -> list[Trial]:
    """Return the calls that do no harm to a sound object, with what they return in use too."""
    if not specimen.recipes:
        # Nothing would show whether an integer is taken for an address.
        return [use for use in survey.uses_of(specimen, "") if not re.search(r"[( ]\d", use.call)]
    uses = telling_calls(specimen.calls, most=3)
    for use in list(uses):
        result = specimen.calls[use]
        if result.kind == "returned" and result.detail:
            uses.append(use._replace(call=f"next(iter({use.call}))"))
            uses.append(use._replace(call=f"repr({use.call})"))
        if use.call.endswith("(obj)") and use.call.startswith("obj."):
            uses.append(use._replace(call=specimen.recipes[-1] + use.call[len("obj") :]))
    return uses


def _ways(
    session: ExplorerSession, survey: Survey, specimen: Specimen
) -> Iterator[tuple[str, list[str]]]:
    """Yield each way to spoil an object, with the statements of its variants."""
    cls, arguments = specimen.expression, specimen.arguments
    bare = [f"obj = {cls}.__new__({cls})"]
    bare += [f"obj = {cls}.__new__({cls}, {listed})" for listed in arguments[-1:] if listed]
    if any(base.__name__ == "pybind11_object" for base in specimen.cls.__mro__):
        # pybind11 gives every method raw memory then, and no binding can tell.
        session.count("counts", "pybind11-types")
        bare = []
    yield "new", bare
    sound = [f"obj = {recipe}" for recipe in specimen.recipes[-1:]]
    if specimen.cls.__init__ is not object.__init__:  # type: ignore[misc]
        variants = []
        for steps in (*bare[:1], *sound):
            for wrong in _failing_arguments(session, steps, arguments):
                failing = f"with contextlib.suppress(Exception):\n    obj.__init__({wrong})"
                variants.append(f"{steps}\n{failing}")
        yield "failed-init", variants
        pairs = [(first, second) for first in arguments for second in arguments]
        again = [f"obj = {cls}({first})\nobj.__init__({second})" for first, second in pairs]
        yield "second-init", again
    members = survey.members_of(specimen)
    names = [name for name, member in members.items() if hasattr(type(member), "__delete__")]
    yield "deleted-attribute", [f"{steps}\ndel obj.{name}" for steps in sound for name in names]


def _failing_arguments(session: ExplorerSession, steps: str, working: list[str]) -> list[str]:
    """Return arguments with which `__init__` fails, one for each error that it has."""
    guesses = ["", *_WRONG_VALUES]
    for listed in filter(None, working):
        for value in _WRONG_VALUES:
            guesses += [f"{listed}, {value}", f"{listed.rpartition(', ')[0] or listed}, {value}"]
    # One that crashes the constructor as well is no matter of a half-made object.
    trials = [Trial(guess, steps, f"type(obj)({guess})") for guess in guesses]
    by_error: dict[str, str] = {}
    for trial, result in run_trials(session, trials).items():
        if result.kind == "raised":
            by_error.setdefault(re.sub(r"'.*|\d+|, not .*", "", result.detail), trial.group)
    # Those that get past the parsing of arguments have changed most.
    errors = sorted(by_error, key=lambda error: error.startswith("TypeError"))
    return [by_error[error] for error in errors[:_FAILED_INITS]]


def _offer(
    session: ExplorerSession, specimen: Specimen, way: str, crashes: dict[Trial, Result]
) -> None:
    def obscurity(trial: Trial) -> tuple[object, ...]:
        depth = session.native.depth_in(list(crashes[trial].stack))
        return depth is None, trial.group.startswith("_"), depth or 0

    ranked = sorted(crashes, key=obscurity)
    steps = ranked[0].steps
    uses = [trial.call for trial in ranked if trial.steps == steps][:_USES_IN_A_SCRIPT]
    sound = f"obj = {specimen.recipes[-1]}" if specimen.recipes else "obj = None"
    program = {"text": _script(session, steps, uses), "control": _script(session, sound, uses)}
    reached_by = [trial.group for trial in ranked if trial.group != "itself"]
    if way == "deleted-attribute":
        reached_by = [trial.steps.rpartition("obj.")[2] for trial in ranked]
    # A subclass or a twin type has the same fault.
    owner = session.report["memory"].setdefault("owners", {})
    key = f"{way} {specimen.name}"
    stacks = [list(crash.stack) for crash in crashes.values()]
    places = [
        f"{way} {session.native.place_in(stack)}"
        for stack in stacks
        if session.native.depth_in(stack) is not None
    ]
    key = next((owner[place] for place in places if place in owner), key)
    owner.update(dict.fromkeys(places, key))
    session.offer(
        key,
        way=way,
        subject=specimen.name,
        reached_by=list(dict.fromkeys(reached_by)),
        programs=[program],
        # Only its own slots were called, so a crash without its frame is a tail call.
        is_cause=True,
    )


def _script(session: ExplorerSession, steps: str, calls: list[str]) -> str:
    uses = "\n".join(f"    lambda obj: {call}," for call in calls)
    imports = "\n".join(imports_for(session, f"contextlib. {steps} {uses}"))
    return _SCRIPT.format(imports=imports, steps=textwrap.indent(steps, "    "), uses=uses)
