"""The ways to run something that a report offers, the likeliest first."""

import re
import shlex
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.model.errors import UsageError
from crashmatrix.reading.clues import Clues, Command, Source
from crashmatrix.reading.commands import asks_version, read_shebang
from crashmatrix.reading.mending import is_data
from crashmatrix.reading.names import inside
from crashmatrix.reading.natives import imports_of

_MAX_LISTED = 20


class Candidate(msgspec.Struct, frozen=True, kw_only=True):
    command: Command
    # What `command` runs. None for a module that is not in the report.
    source: Source | None
    # False for a block of code that no command runs.
    shown_running: bool = True

    @property
    def line(self) -> int:
        return self.source.line if self.source else self.command.line

    @property
    def code(self) -> str:
        return self.source.text if self.source else ""

    def __str__(self) -> str:
        command = self.command
        words = [*(f"{name}={value}" for name, value in command.env.items()), "python"]
        how = shlex.join([*words, *command.flags, *command.arguments])
        lines = [line.strip() for line in self.code.split("\n") if line.strip()]
        telling = [line for line in lines if not line.startswith(("#", "import ", "from "))]
        parts = (how if how != "python" else "", *(telling or lines)[-1:])
        return f"line {self.line}: {' ... '.join(part[:70] for part in parts if part)}"


def programs_of(clues: Clues) -> list[Candidate]:
    """In the report's order. Nameless blocks that a command runs get their names in `clues`."""
    found = [each for command in clues.commands if (each := _program(command, clues))]
    scripts = [each for each in clues.sources if each.language == "python"]
    texts = [(each, each.text) for each in clues.sources] + [(p.source, p.code) for p in found]
    imported = [(owner, imports_of(text)) for owner, text in texts]
    for source in scripts:
        top = re.split(r"[./]", source.name or "")[0]
        is_module = any(top in names for owner, names in imported if owner != source)
        is_module |= (source.name or "").endswith(("__init__.py", "conftest.py"))
        is_run = any(each.code.strip() == source.text.strip() for each in found)
        if not (is_module or is_run or is_data(source.text) or asks_version(source.text)):
            command = read_shebang(source, clues)
            found.append(Candidate(command=command, source=source, shown_running=False))
    distinct: dict[object, Candidate] = {}
    for each in found:
        command = each.command
        key = (each.code.strip(), command.flags, command.arguments, *sorted(command.env.items()))
        if key not in distinct or (command.shows_crash and not distinct[key].command.shows_crash):
            distinct[key] = each
    return sorted(distinct.values(), key=lambda each: (each.line, each.command.line))


def _program(command: Command, clues: Clues) -> Candidate | None:
    if command.code is not None:
        source = Source(language="python", text=command.code, line=command.line)
        return Candidate(command=command, source=source)
    first, *rest = command.arguments
    if first == "-m":
        tested = [each.partition("::")[0] for each in rest if re.search(r"\.py(::|$)", each)]
        own = [each for each in clues.sources if each.name == f"{rest[0].replace('.', '/')}.py"]
        script = _script(tested[0], command, clues) if tested else next(iter(own), None)
        if tested and script and script.name:
            rest = [each.replace(tested[0], script.name) for each in rest]
        return Candidate(command=replace(command, arguments=(first, *rest)), source=script)
    if script := _script(first, command, clues):
        return Candidate(command=replace(command, arguments=tuple(rest)), source=script)
    clues.notes.append(f"line {command.line} runs {first[:100]!r}, which the report does not show")
    return None


def _script(path: str, command: Command, clues: Clues) -> Source | None:
    """The block of that name, or else a nameless one: the nearest above, or the next below."""
    name = inside(path)
    if name is None:
        return None
    scripts = [each for each in clues.sources if each.language == "python"]
    base = name.rpartition("/")[2]
    candidates = (
        [each for each in scripts if each.name == name]
        or [each for each in scripts if (each.name or "").rpartition("/")[2] == base]
        or [each for each in scripts if each.name is None]
    )
    above = [each for each in candidates if each.line <= command.line]
    script = next(iter(above[-1:] or candidates), None)
    if script and script.name is None:
        at = clues.sources.index(script)
        script = clues.sources[at] = replace(script, name=base)
        if len(above) != 1 and len(candidates) > 1:
            clues.guessed.append(script)
    return script


def chosen(programs: Sequence[Candidate], numbers: Sequence[int]) -> Candidate:
    """`numbers` count from 1; several are joined into one script."""
    if any(number > len(programs) for number in numbers):
        listing = "".join(
            f"\n  {n}. {each}" for n, each in enumerate(programs[:_MAX_LISTED], start=1)
        )
        raise UsageError(f"--block: the report has only these to run:{listing}")
    parts = [programs[number - 1] for number in numbers]
    last = parts[-1]
    joined = last.source and replace(last.source, text="".join(each.code for each in parts))
    return replace(last, source=joined)


def by_likelihood(programs: Sequence[Candidate], guessed: Sequence[Source]) -> list[Candidate]:
    def doubt(program: Candidate) -> tuple[object, ...]:
        command, source = program.command, program.source
        # A command that fits several nameless blocks says little about which of them crashes.
        is_run = program.shown_running and source not in guessed
        return (
            not (is_run and command.shows_crash),
            source is None or source.said_to_work,
            not (is_run and command.code is None),
            # Added settings are there to bring the crash out.
            -len(command.flags) - len(command.env),
        )

    return sorted(programs, key=doubt)
