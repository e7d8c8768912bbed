"""Why there is no answer, what would settle it, and what to ask the reporter."""

from crashmatrix.engine.evidence import why_no_evidence
from crashmatrix.investigate.conditions import condition_named
from crashmatrix.investigate.findings import (
    Findings,
    ObstacleKind,
    Remedy,
    StartingPoint,
    TriageObstacle,
)
from crashmatrix.model.text import in_prose
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim, is_development
from crashmatrix.reports.findings.phrases import approach_of, quoted
from crashmatrix.reports.markup import code, words

_LACKS = (
    ObstacleKind.MISSING_PACKAGE,
    ObstacleKind.MISSING_PYTHON,
    ObstacleKind.MISSING_CONDITION,
    ObstacleKind.MISSING_SYSTEM,
)
_FOR_A_SCRIPT = "Could you post a complete script that shows it, and any file that it reads?"
_FOR_VERSIONS = "What do `python -VV` and `pip freeze` print in the environment where it happens?"
_FOR_A_COMPILER = "Which compiler and Python are these (`cc --version`, `python -VV`)?"
_FOR_PYTHON = "What does `python -VV` print, and where did that Python come from?"
_FOR_A_STACK = "What does it print when you run it with `python -X faulthandler`?"
_QUESTIONS = {
    ObstacleKind.NO_CODE: _FOR_A_SCRIPT,
    ObstacleKind.NO_SYMPTOM: "What exactly does it print, and what should it print?",
    ObstacleKind.WAITS_FOR_A_USER: "Could the script make the clicks or keystrokes by itself?",
    ObstacleKind.SYNTAX_ERROR: "Could you attach the exact script as a file?",
    ObstacleKind.NEVER_CALLED: "How is this code called, and with which arguments?",
    ObstacleKind.NO_PACKAGE: (
        "Which package provides `import {subject}`, and how did you install it?"
    ),
    ObstacleKind.NO_SOURCES: "Does it also happen with the tests of a release, and which?",
    ObstacleKind.ENDS_EARLY: _FOR_A_SCRIPT,
    ObstacleKind.TOO_SLOW: "How long does it take when it works, and how long did you wait?",
    ObstacleKind.ENDLESS: "After how many turns of the loop does it stop making progress?",
    ObstacleKind.MISSING_PACKAGE: "Does it also happen with a released wheel from PyPI, and which?",
    ObstacleKind.MISSING_PYTHON: "Does it also happen on another release of Python, and which?",
    ObstacleKind.MISSING_CONDITION: "Does it also happen without {subject}?",
    ObstacleKind.MISSING_SYSTEM: "Does it also happen with CPython 3 on x86-64 or arm64 Linux?",
    ObstacleKind.UNUSABLE_COMMAND: _FOR_A_SCRIPT,
    ObstacleKind.RELEASES_WITHOUT_WHEELS: "Which version do you have, and where did it come from?",
    ObstacleKind.LEAK_UNSEEN: "How much does memory grow with each call, and how is that measured?",
}


def why_no_answer(findings: Findings) -> str | None:
    obstacles = findings.all(TriageObstacle)
    lacks = []
    for obstacle in (obstacle for obstacle in obstacles if obstacle.hindrance in _LACKS):
        together = " with the report's other versions" if obstacle.was_had_apart else ""
        lacks.append(_lacking(obstacle) + together)
    reasons = [f"{in_prose(lacks)} could not be had"] if lacks else []
    reasons += (_reason(obstacle) for obstacle in obstacles if obstacle.hindrance not in _LACKS)
    return "; ".join(reasons) or None


def remedy(findings: Findings, command: str) -> str | None:
    """Say what the user could do. An option is offered only if it could remove every obstacle."""
    obstacles, claim = findings.all(TriageObstacle), findings.claim
    options = [_option_for(obstacle, claim) for obstacle in obstacles]
    if all(options):
        words_of_all: list[str] = []
        for option_words in options:
            words_of_all += option_words
        return f"This would settle it: {code(' '.join([command, *dict.fromkeys(words_of_all)]))}"
    # An edited plan may do without a command that cannot be used.
    others = [found for found in obstacles if found.hindrance is not ObstacleKind.UNUSABLE_COMMAND]
    remedies = {obstacle.remedy for obstacle in others}
    if remedies == {Remedy.TRY_AGAIN}:
        return "To settle it, run it again once that works"
    if (
        not claim
        or None in remedies
        or remedies.isdisjoint((Remedy.EDIT_THE_PLAN, Remedy.RUN_ELSEWHERE))
    ):
        return None
    how = (
        "and run that folder on such a system"
        if Remedy.RUN_ELSEWHERE in remedies
        else "edit it, and triage that folder"
    )
    return (
        f"To settle it, save the plan with {code(f'{command} --extract-only --save plan')}, {how}"
    )


def questions(findings: Findings) -> list[str]:
    """Return the one or two questions for the reporter that would help most."""
    asked = []
    for obstacle in findings.all(TriageObstacle):
        if question := _QUESTIONS.get(obstacle.hindrance):
            is_lack = obstacle.hindrance in _LACKS
            subject = _lacking(obstacle) if is_lack else obstacle.subject.replace("`", "")
            asked.append(question.format(subject=subject))
    claim = findings.claim or Claim()
    if claim.symptom == Outcome.BUILD_ERROR and not findings.last(StartingPoint):
        return [_FOR_A_COMPILER]
    has_all_versions = claim.python and all(claim.packages.values())
    if not (asked and has_all_versions):
        asked.insert(
            1, _FOR_VERSIONS if claim.packages or not findings.last(StartingPoint) else _FOR_PYTHON
        )
    is_a_crash = claim.symptom in (Outcome.SEGFAULT, Outcome.ABORT, "crash")
    if is_a_crash and not (claim.frames or claim.python_stack):
        asked.append(_FOR_A_STACK)
    return list(dict.fromkeys(asked))[:2]


def _lacking(obstacle: TriageObstacle) -> str:
    subject = obstacle.subject
    if obstacle.hindrance is ObstacleKind.MISSING_PYTHON:
        return f"{'a build of ' if is_development(subject) else ''}Python {words(subject)}"
    condition = condition_named(subject)
    return condition.noun if condition else words(subject)


def _reason(obstacle: TriageObstacle) -> str:
    subject, run = obstacle.subject, obstacle.run
    how = approach_of(obstacle.attempt) if obstacle.attempt else ""
    match obstacle.hindrance:
        case ObstacleKind.STOPPED:
            return "it was stopped before a failure showed"
        case ObstacleKind.OUT_OF_TIME:
            when = f"while it was being tried {how}" if how else "before anything had run"
            return f"time ran out {when}; raise `--budget`"
        case ObstacleKind.NO_CODE:
            return f"the report has {'a stack, but ' if subject else ''}no code to run"
        case ObstacleKind.NO_SYMPTOM:
            ending = f", and its code ends in {quoted(run.message)}" if run else ""
            return f"no symptom could be read from the report{ending}"
        case ObstacleKind.WAITS_FOR_A_USER:
            return "it waits in its event loop, and nobody clicks or types here"
        case ObstacleKind.SYNTAX_ERROR:
            return f"its code is not valid Python ({quoted(subject)})"
        case ObstacleKind.NEVER_CALLED:
            return "nothing calls what the code defines, so it never ran"
        case ObstacleKind.NO_PACKAGE:
            return f"no wheel on the index is known to provide {code(subject)}"
        case ObstacleKind.NO_SOURCES:
            return f"the reporter's sources could not be had ({words(subject)})"
        case ObstacleKind.CANNOT_INSTALL:
            return f"its packages could not be installed ({quoted(subject)})"
        case ObstacleKind.HARNESS_ERROR if run:
            return f"it could not be tested {how} ({quoted(run.message)})"
        case ObstacleKind.ENDS_EARLY if run and run.ran_no_test:
            return "every test was skipped, so the code under test never ran"
        case ObstacleKind.ENDS_EARLY if run and run.ignored_exception:
            return f"a part of the repro stopped early ({quoted(run.ignored_exception)})"
        case ObstacleKind.ENDS_EARLY if run:
            return f"the repro ran to its end on no release ({quoted(why_no_evidence(run))})"
        case ObstacleKind.ENDS_OTHERWISE if run:
            return f"where it should fail, it ends in another way ({quoted(why_no_evidence(run))})"
        case ObstacleKind.TOO_SLOW if run and run.outcome is Outcome.TIMEOUT:
            return f"it had not crashed, and was {words(run.message)}; raise `--timeout`"
        case ObstacleKind.TOO_SLOW if run:
            return f"it is slow, and ended after {run.seconds:.0f} s; raise `--timeout`"
        case ObstacleKind.ENDLESS:
            return "it has a loop with no way out, which cannot be told from a hang"
        case ObstacleKind.UNUSABLE_COMMAND:
            return f"{quoted(subject)} could not be used ({words(obstacle.reason)})"
        case ObstacleKind.RELEASES_WITHOUT_WHEELS:
            return f"it names no version, and {words(subject)} have no wheel and were not all built"
        case ObstacleKind.UNKNOWN_PACKAGES:
            return "what imports do to each other depends on the other packages that are installed"
        case _:
            return (
                "the leak check finds nothing, but it sees only what Python's allocator hands out"
            )


def _option_for(obstacle: TriageObstacle, claim: Claim | None) -> list[str]:
    python = claim.python if claim and claim.python and not is_development(claim.python) else None
    condition = condition_named(obstacle.subject)
    match obstacle.remedy:
        case Remedy.MORE_TIME:
            return ["--budget 3600"]
        case Remedy.LONGER_TIMEOUT:
            return ["--timeout 300"]
        case Remedy.HIGHER_LIMIT if obstacle.run and obstacle.run.outcome is Outcome.OUT_OF_MEMORY:
            return ["--memory-limit SIZE"]
        case Remedy.NAME_THE_PACKAGE:
            return ["--with PACKAGE"]
        case Remedy.GIVE_A_BUILD:
            return [f"--with ./PATH-TO-{obstacle.subject.replace(' ', '-')}"]
        case Remedy.BUILD_PYTHON:
            release = [f"--python {python}"] if python else []
            return [*release, condition.options if condition else "--provider source"]
        case _:
            return []
