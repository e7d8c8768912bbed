"""What was read from a report, as the user is shown it before anything runs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from crashmatrix.config.repro_file import SOURCE_SUFFIXES
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.module_names import packages_providing
from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.requirements import name_of
from crashmatrix.model.text import counted, printable
from crashmatrix.reading.claim import Claim, Packages
from crashmatrix.reading.statements import Topic
from crashmatrix.reports.findings.phrases import command_of, phrases_of
from crashmatrix.workflows.triage.subject import Program, Subject


def providers_of(module: str, report: Packages, given: Collection[str]) -> list[str]:
    """Return the packages that may provide the module, those that the user gave first."""
    own = [name for name in packages_providing(module, given) if name in given]
    named = report.providers.get(module) or packages_providing(module, sorted(report.named))
    return list(dict.fromkeys([*own, *named]))


def first_guesses(
    modules: Iterable[str], report: Packages, given: Collection[str]
) -> dict[str, str]:
    """Return the package that is tried first for each module."""
    return {module: providers_of(module, report, given)[0] for module in modules}


def describe(subject: Subject, options: CellOptions) -> str:
    """Show all that would run. Nothing is cut, since this is what the user agrees to."""
    lines, variants = [], Counter[int]()
    for program in subject.programs:
        block = program.read.block
        variants[block] += 1
        if len(subject.programs) > 1:
            variant = f", variant {variants[block]}" if variants[block] > 1 else ""
            lines.append(f"=== block {block}{variant}")
        lines += _program(program, subject, options)
    lines.append(
        f"claims:   {', '.join(phrases_of(subject.claim)) or 'nothing that was understood'}"
    )
    notes = dict.fromkeys(note for program in subject.programs for note in program.read.notes)
    text = "\n".join([*lines, *(f"note: {note}" for note in notes)])
    # `printable` would drop an escape sequence, and with it any code that hides inside.
    return printable(text.replace("\x1b", "\\x1b"))


def describe_statements(claim: Claim) -> Iterator[str]:
    """Yield each statement with its line of the report, in the report's order."""
    for statement in sorted(claim.statements, key=lambda statement: statement.line):
        place = f"line {statement.line}" if statement.line else "added"
        value = statement.value if statement.topic is Topic.VERSION else f"{statement.value!r}"
        said = f"{statement.name} {value}" if statement.value else statement.name
        doubt = " (doubtful)" if statement.is_doubtful else ""
        yield printable(f"{place + ':':<9} {statement.topic}: {said}{doubt}")


def packages_shown(subject: Subject, options: CellOptions) -> tuple[str, ...]:
    """Return the packages that `describe` names for an import."""
    return tuple(
        name
        for program in subject.programs
        for name in _packages(program, subject, options)[1].values()
    )


def _packages(
    program: Program, subject: Subject, options: CellOptions
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the requirement of each package that is asked for, and each import's package."""
    wanted = (*program.repro.conda, *program.repro.dependencies, *options.requirements)
    given = {name_of(requirement): requirement for requirement in wanted}
    return given, first_guesses(program.read.modules, subject.packages, given)


def _program(program: Program, subject: Subject, options: CellOptions) -> Iterator[str]:
    repro, (case,) = program.repro, program.repro.cases
    for name, content in repro.files.items():
        yield f"--- {name}"
        if b"\0" in content and not name.endswith((".py", *SOURCE_SUFFIXES)):
            yield f"  ({counted(len(content), 'byte')} of binary data)"
            continue
        for line in content.decode(errors="backslashreplace").removesuffix("\n").split("\n"):
            yield f"  | {line}".rstrip()
    yield "---"
    yield from (f"mended:   {mend}" for mend in program.read.mends)
    if origin := case.origin:
        place = f" from {origin.repository} {origin.revision}".rstrip() if origin.repository else ""
        yield f"project:  {' '.join([origin.package + place, *program.read.requirement_files])}"
    if case.from_source:
        yield f"builds:   {case.from_source} from its source distribution"
    for native in case.native:
        flags = (*native.cython_flags, *native.cflags, *native.ldflags)
        yield f"builds:   {native.name} from {' '.join([*native.sources, *flags])}"
    command = command_of(case, options, whole_case=True)
    yield f"runs:     {command}" + (" (meant to be endless)" if case.endless else "")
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
