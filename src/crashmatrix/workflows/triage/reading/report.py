"""From a report's text to the repro that it describes."""

import re
from collections.abc import Sequence

import msgspec

from crashmatrix.config.repro_file import ReproTable
from crashmatrix.config.repros import script_keys
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Native
from crashmatrix.model.requirements import name_of
from crashmatrix.workflows.triage.reading import installs
from crashmatrix.workflows.triage.reading.clues import Clues, Command, Source
from crashmatrix.workflows.triage.reading.gather import gather, take_setup_files
from crashmatrix.workflows.triage.reading.names import inside
from crashmatrix.workflows.triage.reading.natives import (
    named_natives,
    natives_of,
    with_compiled_python,
)
from crashmatrix.workflows.triage.reading.programs import Candidate, choose, programs_of

MAX_REPORT_BYTES = 1 << 20
MAX_LINES = 10_000
MAX_PIECES = 200
SCRIPT = "repro.py"


class Extraction(msgspec.Struct, frozen=True, kw_only=True):
    table: ReproTable
    files: dict[str, str]
    # What was left out or decided, each with the option that changes it.
    notes: tuple[str, ...]


def extract(data: bytes, blocks: Sequence[int] = ()) -> Extraction:
    """`blocks` settles which code is the repro, by the numbers that an error lists."""
    text = _text_of(data)
    clues = gather(text)
    if len(clues.sources) + len(clues.commands) + len(clues.recipes) > MAX_PIECES:
        raise UsageError(f"it has over {MAX_PIECES} blocks and commands; keep those that matter")
    take_setup_files(clues)
    clues.sources = with_compiled_python(clues.sources, clues.recipes)
    programs = programs_of(clues) or [_importing_program(clues)]
    program = choose(programs, blocks, clues.guessed)
    notes = [
        f"not run: {each}; --block {number} chooses it"
        for number, each in enumerate(programs, start=1)
        if each != program and number not in blocks
    ]

    requires_python = _read_script_block(program, clues)
    requirements, overridden = installs.in_force(clues.installs, program.command.line)
    installed = [name_of(each).replace("-", "_") for each in requirements]
    sources = named_natives(clues.sources, clues.recipes, program.code, installed)
    run, files = _run_of(program, sources)
    natives, refused = natives_of(files, clues.recipes)
    files, natives = _reachable(files, natives, run)
    notes += (f"the compiler flag {flag[:100]!r} is left out" for flag in refused)
    notes += (
        f"line {each.line}: nothing uses {each.name or 'this block'}, so it is left out"
        for each in sources
        if each.name not in files and each not in (program.source for program in programs)
    )
    heading = re.match(r"\s*# +(.{1,200})\n", text) if program.line > 1 else None
    table = ReproTable(
        title=heading[1].strip() if heading else "",
        requires_python=requires_python,
        dependencies=tuple(requirements),
        env=program.command.env,
        native=tuple(natives),
        run=run,
    )
    return Extraction(
        table=table, files=files, notes=tuple(dict.fromkeys([*notes, *overridden, *clues.notes]))
    )


def _text_of(data: bytes) -> str:
    if len(data) > MAX_REPORT_BYTES:
        raise UsageError("it is larger than the limit of 1 MiB; cut its logs")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"it is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise UsageError("it holds NUL bytes, as UTF-16 does; save it as UTF-8")
    text = re.sub(r"\r\n?", "\n", text)
    if text.count("\n") > MAX_LINES:
        raise UsageError(f"it is longer than the limit of {MAX_LINES:,} lines; cut its logs")
    return text


def _importing_program(clues: Clues) -> Candidate:
    """A Cython report often has no Python at all: its module crashes as it is imported."""
    clues.sources = named_natives(clues.sources, clues.recipes, "", ())
    files = {each.name: each.text for each in clues.sources if each.name}
    modules = [each for each in natives_of(files, clues.recipes)[0] if each.kind == "extension"]
    if not modules:
        details = "".join(f"\n  {note}" for note in clues.notes)
        raise UsageError(f"it has no Python code to run; put the code in a ``` fence{details}")
    code = "".join(f"import {each.name}\n" for each in modules)
    line = clues.sources[-1].line
    return Candidate(
        command=Command(line=line, env=clues.exported),
        source=Source(language="python", text=code, line=line),
    )


def _read_script_block(program: Candidate, clues: Clues) -> str | None:
    """Of a PEP 723 block, only what any tool would read; not its local paths or compiler flags."""
    keys = script_keys(program.code.encode())
    wanted, python = keys.pop("dependencies", []), keys.pop("requires-python", None)
    if isinstance(wanted, list):
        installs.read_install(map(str, wanted), program.line, clues)
    if keys:
        clues.notes.append(f"line {program.line}: a report's [tool.crashmatrix] is left out")
    return python if isinstance(python, str) else None


def _run_of(
    program: Candidate, sources: Sequence[Source]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """What follows `python`, and every named file as it stands when the command runs."""
    command, main = program.command, program.source
    files: dict[str, str] = {}
    for each in sources:
        if each.name and (each.name not in files or each.line <= command.line):
            files[each.name] = each.text
    arguments = [name if (name := inside(each)) in files else each for each in command.arguments]
    if main:
        name = main.name or (f"run_{SCRIPT}" if _is_taken(SCRIPT, files, main.text) else SCRIPT)
        files[name] = main.text
        if command.code is not None or arguments[:1] != ["-m"]:
            arguments.insert(0, name)
    return (*command.flags, *map(str, arguments)), files


def _is_taken(script: str, files: dict[str, str], code: str) -> bool:
    stem = script.removesuffix(".py")
    return f"import {stem}" in code or any(name.startswith(f"{stem}.") for name in files)


def _reachable(
    files: dict[str, str], natives: Sequence[Native], run: Sequence[str]
) -> tuple[dict[str, str], list[Native]]:
    """What the command leads to by name. The rest is quoted source, or another attempt."""
    words = set(re.findall(r"\w+", " ".join(run)))
    collects = "pytest" in run or "unittest" in run
    kept: dict[str, str] = {}
    built: list[Native] = []
    while True:
        built = [
            each
            for each in natives
            if {each.name.rpartition(".")[2], f"lib{each.name}"} & words
            or any(f"-l{each.name}" in other.ldflags for other in built)
        ]
        sources = {name for each in built for name in each.sources}
        found = {
            name: text
            for name, text in files.items()
            if name in sources
            or {re.split(r"\W", name)[0], re.split(r"\W", name)[-2]} & words - {"__init__"}
            or (collects and name.endswith(".py"))
        }
        if found.keys() <= kept.keys():
            return kept, built
        kept |= found
        words.update(re.findall(r"\w+", "\n".join(found.values())))
