"""From a report's text to the repro that it describes."""

import re
from collections.abc import Sequence

import msgspec

from crashmatrix.config.repro_file import ReproTable
from crashmatrix.config.repros import script_keys
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Native
from crashmatrix.model.requirements import name_of
from crashmatrix.reading import installs
from crashmatrix.reading.claim import Claim, Packages, read_claim
from crashmatrix.reading.clues import Clues, Command, Source
from crashmatrix.reading.gather import gather, take_setup_files
from crashmatrix.reading.modules import foreign_modules
from crashmatrix.reading.names import inside
from crashmatrix.reading.natives import (
    named_natives,
    natives_of,
    with_compiled_python,
)
from crashmatrix.reading.programs import (
    Candidate,
    by_likelihood,
    chosen,
    programs_of,
)
from crashmatrix.reading.ways import Way, ways_to_run

MAX_REPORT_BYTES = 1 << 20
MAX_LINES = 10_000
MAX_PIECES = 200
MAX_BLOCKS = 8
SCRIPT = "repro.py"


class NoCode(UsageError):
    pass


class Extraction(msgspec.Struct, frozen=True, kw_only=True):
    """One way to run one of the report's blocks."""

    # The number by which `--block` knows it.
    block: int
    table: ReproTable
    files: dict[str, str]
    # The file among them that holds the block, if one does.
    script: str | None
    mends: tuple[str, ...] = ()
    # What was left out or decided, each with the option that changes it.
    notes: tuple[str, ...] = ()
    # The modules that it imports from packages.
    modules: tuple[str, ...] = ()
    # It should crash, by the report. Any other is tried only in case it does.
    is_claimed: bool = True
    # It defines something and never uses it, so a pass shows nothing.
    is_inert: bool = False


class Reading(msgspec.Struct, frozen=True, kw_only=True):
    # The likeliest first.
    programs: tuple[Extraction, ...]
    claim: Claim
    packages: Packages


def read_report(text: str, blocks: Sequence[int] = ()) -> Reading:
    """`blocks` settles which code is the repro, by the numbers that `--extract-only` shows."""
    if text.count("\n") > MAX_LINES:
        raise UsageError(f"it is longer than the limit of {MAX_LINES:,} lines; cut its logs")
    clues = gather(text)
    if len(clues.sources) + len(clues.commands) + len(clues.recipes) > MAX_PIECES:
        raise UsageError(f"it has over {MAX_PIECES} blocks and commands; keep those that matter")
    take_setup_files(clues)
    clues.sources = with_compiled_python(clues.sources, clues.recipes)
    programs = programs_of(clues) or [_importing_program(clues)]
    if blocks:
        numbered = [(blocks[-1], chosen(programs, blocks))]
    else:
        numbered = [
            (programs.index(each) + 1, each) for each in by_likelihood(programs, clues.guessed)
        ]
    clues.notes += (f"not run: {each}; --block {n} chooses it" for n, each in numbered[MAX_BLOCKS:])
    found = [
        _extraction(number, way, programs, text, clues)
        for number, program in numbered[:MAX_BLOCKS]
        for way in ways_to_run(program, programs, text)
    ]
    found.sort(key=lambda each: each.is_inert)
    modules = dict.fromkeys(module for each in found for module in each.modules)
    installs = [requirement for each in found for requirement in each.table.dependencies]
    if any(name.endswith(".pyx") for each in found for name in each.files):
        installs.insert(0, "cython")
    claim, packages = read_claim(text, list(modules), installs)
    return Reading(programs=tuple(found), claim=claim, packages=packages)


def _extraction(
    number: int, way: Way, programs: Sequence[Candidate], text: str, clues: Clues
) -> Extraction:
    program = way.program
    requires_python = _read_script_block(program, clues)
    requirements, notes = installs.in_force(clues.installs, program.command.line)
    installed = [name_of(each).replace("-", "_") for each in requirements]
    sources = named_natives(clues.sources, clues.recipes, program.code, installed)
    run, files, script = _run_of(program, sources)
    natives, refused = natives_of(files, clues.recipes)
    files, natives = _reachable(files, natives, run)
    notes += (f"the compiler flag {flag[:100]!r} is left out" for flag in refused)
    lines = {each.line for each in programs}
    notes += (
        f"line {each.line}: nothing uses {each.name or 'this block'}, so it is left out"
        for each in sources
        if each.name not in files and each.line not in lines
    )
    if script and way.runner:
        started = ("-c", program.code) if way.runner == "-c" else ("-m", way.runner, script)
        run = tuple(word for each in run for word in (started if each == script else (each,)))
    started_module = f"import {run[run.index('-m') + 1]}" if "-m" in run[:-1] else ""
    modules = foreign_modules(files | {"-m.py": started_module}, [each.name for each in natives])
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
        block=number,
        table=table,
        files=files,
        script=script,
        mends=way.mends,
        notes=tuple(dict.fromkeys([*notes, *clues.notes])),
        modules=tuple(modules),
        is_claimed=way.is_claimed,
        is_inert=way.is_inert,
    )


def text_of(data: bytes) -> str:
    if len(data) > MAX_REPORT_BYTES:
        raise UsageError("it is larger than the limit of 1 MiB; cut its logs")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"it is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise UsageError("it holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


def _importing_program(clues: Clues) -> Candidate:
    """A Cython report often has no Python at all: its module crashes as it is imported."""
    clues.sources = named_natives(clues.sources, clues.recipes, "", ())
    files = {each.name: each.text for each in clues.sources if each.name}
    modules = [each for each in natives_of(files, clues.recipes)[0] if each.kind == "extension"]
    if not modules:
        details = "".join(f"\n  {note}" for note in clues.notes)
        raise NoCode(f"it has no Python code to run; put the code in a ``` fence{details}")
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
) -> tuple[tuple[str, ...], dict[str, str], str | None]:
    """What follows `python`, every named file as it stands then, and the block's own file."""
    command, main = program.command, program.source
    files: dict[str, str] = {}
    for each in sources:
        if each.name and (each.name not in files or each.line <= command.line):
            files[each.name] = each.text
    arguments = [name if (name := inside(each)) in files else each for each in command.arguments]
    script = None
    if main:
        script = main.name or (f"run_{SCRIPT}" if _is_taken(SCRIPT, files, main.text) else SCRIPT)
        files[script] = main.text
        if command.code is not None or arguments[:1] != ["-m"]:
            arguments.insert(0, script)
    return (*command.flags, *map(str, arguments)), files, script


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
