"""What was read from a report, as the user is shown it before anything runs."""

from collections.abc import Iterator

from crashmatrix.model.cells import CellOptions
from crashmatrix.model.command_line import shell_word
from crashmatrix.model.privacy import shareable_requirement, shareable_setting
from crashmatrix.model.repro import Case
from crashmatrix.model.requirements import name_of
from crashmatrix.model.secrets import NO_SECRETS, Secrets
from crashmatrix.model.text import counted, printable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.workflows.triage.subject import Program, Subject
from crashmatrix.workflows.triage.supply import first_guesses


def command_of(case: Case, options: CellOptions, *, whole_case: bool = False) -> str:
    """Return how to start the program by hand, with each secret left for the shell to fill in.

    With `whole_case`, nothing of the case is hidden: the user must see what a report would run.
    """
    secrets = NO_SECRETS if whole_case else Secrets.of_variables(case.env) | options.secrets
    settings = {}
    for name, value in case.env.items():
        settings[name] = (
            f"{name}={value}" if whole_case else shareable_setting(name, value, secrets)
        )
    for setting in options.shareable_env:
        settings[setting.partition("=")[0]] = setting
    variables = []
    for name, setting in settings.items():
        _, equals, value = setting.partition("=")
        variables.append(f"{name}={shell_word(value)}" if equals else f'{name}="${name}"')
    arguments = (*options.shareable_arguments(options.python_args), *map(secrets.hide, case.run))
    return " ".join([*variables, "python", *map(shell_word, arguments)])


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
    command = command_of(case, options, whole_case=True)
    yield f"runs:     {command}" + " (meant to be endless)" * case.endless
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
