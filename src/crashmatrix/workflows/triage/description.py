"""What was read from a report, as the user is shown it before anything runs."""

from collections.abc import Iterator

from crashmatrix.model.cells import CellOptions
from crashmatrix.model.command_line import shell_word
from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.repro import Case
from crashmatrix.model.requirements import name_of
from crashmatrix.model.text import counted, printable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.workflows.triage.reading.claim import Claim
from crashmatrix.workflows.triage.subject import Program, Subject
from crashmatrix.workflows.triage.supply import first_guesses


def command_of(case: Case, options: CellOptions) -> str:
    """How to start the program by hand."""
    env = case.env | dict(options.env)
    variables = [f"{name}={shell_word(value)}" for name, value in env.items()]
    return " ".join([*variables, "python", *map(shell_word, (*options.python_args, *case.run))])


def phrases_of(claim: Claim) -> list[str]:
    """Such as "Python 3.11.3", "msgspec 0.15.0" and "abort"."""
    phrases = (
        claim.python and f"Python {claim.python}",
        claim.free_threaded and "free-threaded",
        claim.build and f"{claim.build} build",
        claim.system,
        claim.arch,
        claim.libc,
        *(f"{name} {version or '(no version)'}" for name, version in claim.packages.items()),
        "hang" if claim.symptom == Outcome.TIMEOUT else claim.symptom,
        claim.frames and f"a stack of {counted(len(claim.frames), 'frame')}",
    )
    return [str(each) for each in phrases if each]


def describe(subject: Subject, options: CellOptions) -> str:
    """All of what would run. Nothing is cut, since this is what the user agrees to."""
    lines = []
    for program in subject.programs:
        if len(subject.programs) > 1:
            lines.append(f"=== block {program.read.block}")
        lines += _program(program, subject, options)
    lines.append(
        f"claims:   {', '.join(phrases_of(subject.claim)) or 'nothing that was understood'}"
    )
    notes = dict.fromkeys(note for each in subject.programs for note in each.read.notes)
    text = "\n".join([*lines, *(f"note: {note}" for note in notes)])
    # `printable` would drop an escape sequence, and with it any code that hides inside.
    return printable(text.replace("\x1b", "\\x1b"))


def packages_shown(subject: Subject, options: CellOptions) -> tuple[str, ...]:
    """Those that `describe` names for an import."""
    return tuple(
        name for each in subject.programs for name in _packages(each, subject, options)[1].values()
    )


def _packages(
    program: Program, subject: Subject, options: CellOptions
) -> tuple[dict[str, str], dict[str, str]]:
    """The requirement of each package that is asked for, and the package for each import."""
    given = {name_of(each): each for each in (*program.repro.dependencies, *options.requirements)}
    return given, first_guesses(program.read.modules, subject.packages, given)


def _program(program: Program, subject: Subject, options: CellOptions) -> Iterator[str]:
    repro, (case,) = program.repro, program.repro.cases
    for name, content in repro.files.items():
        yield f"--- {name}"
        yield from (
            f"  | {line}".rstrip() for line in content.decode().removesuffix("\n").split("\n")
        )
    yield "---"
    yield from (f"mended:   {each}" for each in program.read.mends)
    for native in case.native:
        flags = (*native.cython_flags, *native.cflags, *native.ldflags)
        yield f"builds:   {native.name} from {' '.join([*native.sources, *flags])}"
    yield f"runs:     {command_of(case, options)}" + " (meant to be endless)" * case.endless
    given, guesses = _packages(program, subject, options)
    packages = [
        *map(shareable_requirement, given.values()),
        *(
            f"{name} (for `import {module}`)"
            for module, name in guesses.items()
            if name not in given
        ),
    ]
    yield f"packages: {', '.join(packages) or 'none'}"
