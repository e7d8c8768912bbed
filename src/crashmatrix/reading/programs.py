"""The ways to run something that a report offers, the likeliest first."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from crashmatrix.model.errors import UsageError
from crashmatrix.reading.clues import Clues, Command, Source
from crashmatrix.reading.commands import asks_version, read_shebang
from crashmatrix.reading.mending import is_data
from crashmatrix.reading.names import inside, top_module
from crashmatrix.reading.natives import imports_of
from crashmatrix.reading.tools import CHECKERS, RUNNERS, is_about, versioned_words

SCRIPT = "repro.py"
_MAX_LISTED = 20
_FILE = re.compile(r"[\w./\\~:-]*\w\.[a-z][a-z\d]{0,6}")
# A last argument that is neither a subcommand nor the value of an option.
_FOLDER = re.compile(r"( \.|/|(^| [^- ]\S*|=\S*) (?!check$|format$|run$)\w[\w/]*)$")
_LACKS_FILE = "it needs a file that the report does not show"


class CandidateProgram(msgspec.Struct, frozen=True, kw_only=True):
    command: Command
    # What `command` runs. None for a module that is not in the report.
    source: Source | None
    # False for a block of code that no command runs.
    shown_running: bool = True

    @property
    def line(self) -> int:
        return self.source.line if self.source else self.command.line

    @property
    def checker(self) -> str | None:
        """Return the tool that reads the code without running it, if the command starts one."""
        arguments = self.command.arguments
        tool = self.command.tool or ("".join(arguments[1:2]) if arguments[:1] == ("-m",) else None)
        return tool if tool in CHECKERS else None

    @property
    def code(self) -> str:
        return self.source.text if self.source else ""

    def __str__(self) -> str:
        command = self.command
        variables = (f"{name}={value}" for name, value in command.env.items())
        how = shlex.join([*variables, command.tool or "python", *command.flags, *command.arguments])
        lines = [line.strip() for line in self.code.split("\n") if line.strip()]
        telling = [line for line in lines if not line.startswith(("#", "import ", "from "))]
        parts = (how if how != "python" else "", *(telling or lines)[-1:])
        return f"line {self.line}: {' ... '.join(part[:70] for part in parts if part)}"


def programs_of(clues: Clues) -> list[CandidateProgram]:
    """List the programs in the report's order, and name the blocks that commands run."""
    found = []
    for command in [*clues.commands, *_implied_commands(clues)]:
        if program := (_tool_program if command.tool else _python_program)(command, clues):
            found.append(program)
    # A block that a tool is given may also be a script, unless a checker is what fails.
    taken = set()
    for program in found:
        if program.shown_running if program.checker else not program.command.tool:
            taken.add(program.code.strip())
    texts = [(source, source.text) for source in clues.sources]
    texts += [(program.source, program.code) for program in found if program.source]
    imported = [(owner, imports_of(text)) for owner, text in texts]
    for source in clues.sources:
        top = top_module(source.name or "")
        is_module = any(top in names for owner, names in imported if owner != source)
        is_module |= (source.name or "").endswith(("__init__.py", "conftest.py"))
        if source.language != "python" or is_module or source.text.strip() in taken:
            continue
        if not (is_data(source.text) or asks_version(source.text)):
            command = read_shebang(source, clues)
            found.append(CandidateProgram(command=command, source=source, shown_running=False))
    distinct: dict[object, CandidateProgram] = {}
    for program in found:
        command = program.command
        words = (command.tool, command.flags, command.arguments, *sorted(command.env.items()))
        key = (program.code.strip(), words)
        if key not in distinct or (command.shows_crash and not distinct[key].command.shows_crash):
            distinct[key] = program
    return sorted(distinct.values(), key=lambda program: (program.line, program.command.line))


def _implied_commands(clues: Clues) -> Iterator[Command]:
    """Yield a command for a checker whose bug form shows only the checker's input."""
    scripts = [source for source in clues.sources if source.language == "python"]
    if clues.commands or not scripts:
        return
    imported = imports_of("\n".join(script.text for script in scripts).lower())
    for tool in CHECKERS:
        is_unimported = tool in clues.tools and tool not in (*imported, "cython")
        if is_unimported and is_about(tool, clues.report):
            form = re.search(rf"(?i)\b{tool}\W{{1,3}}version\b", clues.report)
            if form or tool in versioned_words(clues.report.lower()):
                yield Command(line=scripts[0].line, tool=tool)


def _tool_program(command: Command, clues: Clues) -> CandidateProgram | None:
    """Give a console script its input, under the name that the command uses."""
    arguments, source = list(command.arguments), None
    for index, word in enumerate(arguments):
        # A server is given `module:attribute`.
        path = re.sub(r"^([a-z_]\w*):[a-z_]\w*$", r"\1.py", word)
        if path.endswith((".py", ".pyx")):
            if not (source := _script(path, command, clues)):
                return None
            arguments[index] = str(source.name) if path == word else word
    has_code = any(block.language == "python" for block in clues.sources)
    if source is None and command.tool in CHECKERS:
        # The block stands in for the folder that the checker was given.
        if _FOLDER.search(" ".join(["", *arguments])):
            folder = arguments.pop()
            if folder != "." or not has_code:
                clues.cannot_run(command.text, command.line, _LACKS_FILE)
        if has_code and (source := _script(SCRIPT, command, clues, any_name=True)):
            arguments.append(str(source.name))
        elif not command.shows_crash or len(arguments) < len(command.arguments):
            return None
    if command.tool == "cython" and source:
        stem = str(source.name).removesuffix(".pyx")
        users = [*(other.text for other in clues.sources), *(run.code for run in clues.commands)]
        if not command.shows_crash and stem in imports_of("\n".join(filter(None, users))):
            return None  # It is only the step that builds a script's extension.
    command = replace(command, arguments=tuple(arguments))
    _note_missing_files(command, clues)
    is_suspect = command.shows_crash or is_about(str(command.tool), clues.report)
    is_shown = is_suspect or command.tool in RUNNERS
    return CandidateProgram(command=command, source=source, shown_running=is_shown)


def _python_program(command: Command, clues: Clues) -> CandidateProgram | None:
    if command.code is not None:
        source = Source(language="python", text=command.code, line=command.line)
        return CandidateProgram(command=command, source=source)
    first, *rest = command.arguments
    if first != "-m":
        script, command = _script(first, command, clues), replace(command, arguments=tuple(rest))
        if script:
            _note_missing_files(command, clues)
        return CandidateProgram(command=command, source=script) if script else None
    if tested := [word.partition("::")[0] for word in rest if re.search(r"\.py(::|$)", word)]:
        if not (script := _script(tested[0], command, clues)):
            return None
        rest = [word.replace(tested[0], str(script.name)) for word in rest]
        return CandidateProgram(command=replace(command, arguments=(first, *rest)), source=script)
    has_tests = any("def test" in source.text for source in clues.sources)
    if rest[0] == "pytest" and not (has_tests or "--pyargs" in rest):
        clues.cannot_run(command.text, command.line, "it runs tests that the report does not show")
        return None
    return CandidateProgram(command=command, source=clues.file(f"{rest[0].replace('.', '/')}.py"))


def _note_missing_files(command: Command, clues: Clues) -> None:
    shown = {source.name for source in clues.sources if source.name}
    for before, word in pairwise(("", *command.arguments)):
        if _FILE.fullmatch(word) and inside(word) not in shown and not re.match("--?o", before):
            clues.cannot_run(command.text, command.line, _LACKS_FILE)


def _script(path: str, command: Command, clues: Clues, *, any_name: bool = False) -> Source | None:
    """Find the block of that name, or else a nameless one: the nearest above, or the next below."""
    name = inside(path) or ""
    base = name.rpartition("/")[2]
    language = "cython" if name.endswith(".pyx") else "python"
    scripts = [source for source in clues.sources if name and source.language == language]
    candidates = (
        [script for script in scripts if script.name == name]
        or [script for script in scripts if (script.name or "").rpartition("/")[2] == base]
        or [script for script in scripts if script.name is None or any_name]
    )
    above = [script for script in candidates if script.line <= command.line]
    script = next(iter(above[-1:] or candidates), None)
    if script is None:
        note = f"line {command.line} runs {path[:100]!r}, which the report does not show"
        clues.notes.append(note)
        clues.cannot_run(command.text, command.line, _LACKS_FILE)
    elif script.name is None:
        at = clues.sources.index(script)
        script = clues.sources[at] = replace(script, name=base)
        if len(above) != 1 and len(candidates) > 1:
            clues.guessed.append(script)
    return script


def chosen(programs: Sequence[CandidateProgram], numbers: Sequence[int]) -> CandidateProgram:
    """Return the program of that number, counted from 1. Several are joined into one script."""
    if any(number > len(programs) for number in numbers):
        numbered = enumerate(programs[:_MAX_LISTED], start=1)
        listing = (f"{number}. {program}" for number, program in numbered)
        raise UsageError("\n  ".join(["--block: the report has only these to run:", *listing]))
    parts = [programs[number - 1] for number in numbers]
    last = parts[-1]
    joined = last.source and replace(last.source, text="".join(part.code for part in parts))
    return replace(last, source=joined)


def by_likelihood(
    programs: Sequence[CandidateProgram], guessed: Sequence[Source]
) -> list[CandidateProgram]:
    def doubt(program: CandidateProgram) -> tuple[object, ...]:
        command, source = program.command, program.source
        # A command that fits several nameless blocks says little about which of them crashes.
        is_run = program.shown_running and source not in guessed
        return (
            not (is_run and command.shows_crash),
            source.said_to_work if source else not command.tool,
            not (is_run and command.code is None),
            # A tool that is mentioned in passing.
            bool(command.tool) and not program.shown_running,
            # Added settings are there to bring the crash out.
            -len(command.flags) - len(command.env),
        )

    return sorted(programs, key=doubt)
