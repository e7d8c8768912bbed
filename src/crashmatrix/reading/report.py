"""From a report's text to the repro that it describes."""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.config.repro_file import ReproTable
from crashmatrix.config.repros import script_keys
from crashmatrix.model.errors import UsageError
from crashmatrix.model.module_names import packages_providing
from crashmatrix.model.repro import Native
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reading.claim import Claim, Packages, read_claim
from crashmatrix.reading.clues import Clues, Command, Source
from crashmatrix.reading.gather import gather, take_setup_files
from crashmatrix.reading.installs import conda_spec, in_force, read_install
from crashmatrix.reading.languages import ABOUT_SYNTAX, syntax_error_in
from crashmatrix.reading.mending import runs_for_ever
from crashmatrix.reading.modules import files_read, foreign_modules
from crashmatrix.reading.names import inside
from crashmatrix.reading.natives import imports_of, named_natives, natives_of, with_compiled_python
from crashmatrix.reading.programs import (
    SCRIPT,
    CandidateProgram,
    by_likelihood,
    chosen,
    programs_of,
)
from crashmatrix.reading.projects import read_project, version_of_tag
from crashmatrix.reading.sessions import PROMPT
from crashmatrix.reading.statements import Statement
from crashmatrix.reading.symptoms import symptom_statements
from crashmatrix.reading.tools import RUNNERS, executes_its_input
from crashmatrix.reading.variants import Variant, variants_of

MAX_REPORT_BYTES = 1 << 20
MAX_LINES = 10_000
MAX_PIECES = 200
MAX_BLOCKS = 8
# The variables that let a program run without a display, each with the modules that read it.
_HEADLESS = (
    ("SDL_VIDEODRIVER", "dummy", "pygame|sdl2"),
    ("SDL_AUDIODRIVER", "dummy", "pygame|sdl2"),
    ("QT_QPA_PLATFORM", "offscreen", r"PyQt\d|PySide\d?|qtpy|pyqtgraph"),
    ("MPLBACKEND", "Agg", "pyplot|pylab"),
)
_NEEDS_DISPLAY = {"tkinter", "turtle", "wx", "Gtk", "Gdk", "glfw", "pyglet"}
_ASK_FOR_CODE = "; ask the reporter for a script that shows the bug, and add it in a ``` fence"
# The program of a failed build. A compiler may only warn of a function that is gone.
_IMPORTS_EXTENSIONS = """\
# A build counts only if it made extension modules, and they load.
import glob, importlib, re, sysconfig

pattern = re.sub("[a-z]", lambda found: "[%s%s]" % (found[0], found[0].upper()), "{name}")
(record,) = glob.glob(sysconfig.get_path("platlib") + "/" + pattern.replace("-", "?") + "-*/RECORD")
modules = re.findall(r"(?m)^([\\w/]+)\\.(?:cpython|abi3)[\\w-]*\\.so,", open(record).read())
if not modules:
    raise ImportError("it was built as pure Python")
for module in modules:
    importlib.import_module(module.replace("/", "."))
"""
_QUOTATION = re.compile(r"(?:^(?:> .*|>)\n?)+", re.M)


class NoCode(UsageError):
    def __init__(self, message: str, unusable: tuple[Statement, ...] = ()) -> None:
        super().__init__(message)
        self.unusable = unusable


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
    # The line of the report at which its code starts.
    line: int = 0
    # It reaches a loop with no way out, so a timeout is no hang.
    is_endless: bool = False
    # Why no release of Python can parse its script.
    syntax_error: str | None = None
    # Those of `modules` that `table.conda` provides.
    conda_modules: tuple[str, ...] = ()
    # The files in `table.project` whose requirements the report installs.
    requirement_files: tuple[str, ...] = ()


class Reading(msgspec.Struct, frozen=True, kw_only=True):
    # The likeliest first.
    programs: tuple[Extraction, ...]
    claim: Claim
    packages: Packages
    # Commands that the bug may need and that cannot be run, and the steps of a project's recipe.
    unusable: tuple[Statement, ...] = ()


def read_report(text: str, blocks: Sequence[int] = ()) -> Reading:
    """Read a report. `blocks` chooses its repro, by the numbers that `--extract-only` shows."""
    if text.count("\n") > MAX_LINES:
        raise UsageError(f"it is longer than the limit of {MAX_LINES:,} lines; cut its logs")
    text = _QUOTATION.sub(_unquoted_session, text)
    if "\nTo reproduce it" in text:
        # A report by `why` also names the command of the whole program, which it does not hold.
        text = re.sub(r"(?m)^- Command: .*(?=\n- Signature: )", "-", text)
    clues = gather(text)
    if len(clues.sources) + len(clues.commands) + len(clues.recipes) > MAX_PIECES:
        raise UsageError(f"it has over {MAX_PIECES} blocks and commands; keep those that matter")
    take_setup_files(clues)
    clues.sources = with_compiled_python(clues.sources, clues.recipes)
    programs = programs_of(clues)
    if all(program.command.tool == "cython" for program in programs):
        programs += _importing_programs(clues)
    of_project, steps = _project_programs(clues, programs)
    # Gentoo's logs have lines that look like a session's.
    has_code = any(program.source and not syntax_error_in(program.code) for program in programs)
    if of_project and not has_code:
        if any(number > len(of_project) for number in blocks):
            raise UsageError(f"--block: the report has only {len(of_project)} to run")
        wanted = [of_project[number - 1] for number in blocks[-1:]] or of_project
        claim, packages = read_claim(text, (), of_project[0].table.dependencies)
        return Reading(programs=tuple(wanted), claim=claim, packages=packages, unusable=steps)
    if not programs:
        unusable = clues.obstacles()
        lines = [f"line {item.line}: cannot run `{item.value}`: {item.name}" for item in unusable]
        message = "it has no Python code to run" + ("" if unusable else _ASK_FOR_CODE)
        message = "\n  ".join([message, *lines, *clues.notes])
        raise NoCode(message if text.strip() else "it is empty", unusable)
    if blocks:
        numbered = [(blocks[-1], chosen(programs, blocks))]
    else:
        ranked = by_likelihood(programs, clues.guessed)
        numbered = [(programs.index(program) + 1, program) for program in ranked]
    for number, program in numbered[MAX_BLOCKS:]:
        clues.notes.append(f"not run: {program}; --block {number} chooses it")
    found, starts = [], {program.line for program in programs}
    for number, program in numbered[:MAX_BLOCKS]:
        for variant in variants_of(program, programs, text):
            found.append(_with_display(_extraction(number, variant, starts, clues)))
    found.sort(key=lambda extraction: (bool(extraction.syntax_error), extraction.is_inert))
    if not blocks and of_project and not any(program.table.native for program in found):
        # The report's code may only quote the project.
        number, is_build = len(programs) + 1, bool(of_project[0].table.from_source)
        found.append(replace(of_project[0], block=number, is_claimed=is_build))
    claim, packages = read_claim(text, *modules_and_installs(found))
    found = [_with_conda(extraction, claim, packages, clues) for extraction in found]
    unusable = clues.obstacles()
    return Reading(programs=tuple(found), claim=claim, packages=packages, unusable=unusable)


def modules_and_installs(programs: Sequence[Extraction]) -> tuple[list[str], list[str]]:
    """Return the modules that the programs import from packages, and their requirements."""
    modules = dict.fromkeys(module for program in programs for module in program.modules)
    installs = [wanted for program in programs for wanted in program.table.dependencies]
    if any(name.endswith(".pyx") for program in programs for name in program.files):
        installs.insert(0, "cython")
    return list(modules), installs


def _project_programs(
    clues: Clues, others: Sequence[CandidateProgram]
) -> tuple[list[Extraction], tuple[Statement, ...]]:
    """Return the runs of a project's tests, or else its build, and the steps that lead there."""
    symptom = next((stated.name for stated in symptom_statements(clues.report)), None)
    recipe = read_project(clues, has_build_error=symptom == Outcome.BUILD_ERROR)
    if not recipe or any(program.command.tool and program.shown_running for program in others):
        return [], ()
    requirements = {name_of(line): line for line in in_force(clues.installs, MAX_LINES)[0]}
    pinned = pinned_version(requirements.pop(recipe.name, ""))
    recipe.version, steps = pinned or recipe.version, tuple(dict.fromkeys(recipe.statements))
    if not recipe.runs:
        if recipe.repository and not version_of_tag(recipe.revision):
            recipe.cannot_use(recipe.repository, steps[0].line, "only releases are built")
        table = ReproTable(dependencies=(recipe.requirement,), from_source=recipe.name)
        files = {SCRIPT: _IMPORTS_EXTENSIONS.format(name=recipe.name)}
        build = Extraction(block=1, table=replace(table, run=(SCRIPT,)), files=files, script=SCRIPT)
        return [build], tuple(dict.fromkeys(recipe.statements))
    table = ReproTable(
        dependencies=(recipe.requirement, *requirements.values()), project=recipe.origin
    )
    programs = []
    for number, run in enumerate({run.arguments: run for run in recipe.runs}.values(), start=1):
        program = Extraction(
            block=number,
            table=replace(table, run=run.arguments, env=run.env),
            files={},
            script=None,
            line=run.line,
            requirement_files=recipe.requirement_files,
        )
        programs.append(program)
    return programs[:MAX_BLOCKS], steps


def _unquoted_session(quotation: re.Match[str]) -> str:
    """Take a mail's `> ` off a session, whose prompts Markdown would take for more quoting."""
    unquoted = re.sub(r"(?m)^(> |>$)+", "", quotation[0])
    return unquoted if PROMPT.search(unquoted) else quotation[0]


def _extraction(number: int, variant: Variant, lines: set[int], clues: Clues) -> Extraction:
    """Make a variant into a repro. `lines` are those at which the report's programs start."""
    program, tool = variant.program, variant.program.command.tool
    requires_python = _read_script_block(program, clues)
    requirements, notes = in_force(clues.installs, program.command.line)
    installed = [name_of(requirement).replace("-", "_") for requirement in requirements]
    sources = named_natives(clues.sources, clues.recipes, program.code, installed)
    run, files, script = _run_of(program, sources)
    natives, refused = ([], []) if program.checker else natives_of(files, clues.recipes)
    files, natives = _reachable(files, natives, run)
    notes += (f"the compiler flag {flag[:100]!r} is left out" for flag in refused)
    for source in sources:
        if source.name not in files and source.line not in lines:
            name = source.name or "this block"
            notes.append(f"line {source.line}: nothing uses {name}, so it is left out")
    if script and variant.runner:
        started = ("-c", program.code) if variant.runner == "-c" else ("-m", variant.runner, script)
        run = tuple(part for word in run for part in (started if word == script else (word,)))
    runs_code = not program.checker and executes_its_input(tool, run)
    executed = dict(files) if runs_code else {}
    scripts = [code for name, code in executed.items() if name.endswith(".py")]
    for name in files_read("\n".join(scripts)) if variant.is_claimed else ():
        if name not in files:
            clues.cannot_run(name, program.line, "the code reads this file, which the report lacks")
    mends = [mend for source in sources if source.name in files for mend in source.mends]
    if "-m" in run[:-1] and (not tool or run[0] == "python"):
        executed["-m.py"] = f"import {run[run.index('-m') + 1]}"
    heading = re.match(r"\s*# +(.{1,200})\n", clues.report) if program.line > 1 else None
    is_python = runs_code and not ABOUT_SYNTAX.search(clues.report)
    return Extraction(
        block=number,
        table=ReproTable(
            title=heading[1].strip() if heading else "",
            requires_python=requires_python,
            dependencies=_with_tools(requirements, program.command, clues),
            env=program.command.env,
            native=tuple(natives),
            console_script=tool,
            run=run,
        ),
        files=files,
        script=script,
        mends=tuple(dict.fromkeys([*variant.mends, *mends])),
        notes=tuple(dict.fromkeys([*notes, *clues.notes])),
        modules=tuple(foreign_modules(executed, [native.name for native in natives])),
        is_claimed=variant.is_claimed,
        is_inert=variant.is_inert,
        line=program.line,
        is_endless=runs_code and is_endless(program.code, files),
        syntax_error=syntax_error_in(program.code) if is_python else None,
    )


def is_endless(code: str, files: dict[str, str]) -> bool:
    """Tell whether a script, or one of the files that it imports, loops with no way out."""
    imported = imports_of(code)
    helpers = [text for name, text in files.items() if name.removesuffix(".py") in imported]
    return runs_for_ever(code, *helpers)


def _with_tools(requirements: Sequence[str], command: Command, clues: Clues) -> tuple[str, ...]:
    """Put first the package of a command's tool, and that of a tool which this one starts."""
    started = [word for word in command.arguments[:1] if word in RUNNERS]
    tools = [clues.tools[tool] for tool in (command.tool, *started)] if command.tool else []
    return tuple({name_of(spec): spec for spec in (*tools, *requirements)}.values())


def _with_display(extraction: Extraction) -> Extraction:
    """Give a program that opens windows a dummy driver, or else a display."""
    table, mends = extraction.table, list(extraction.mends)
    if not extraction.modules and table.console_script:
        return extraction
    code = "\n".join(extraction.files.values())
    imports = " ".join(re.findall(r"(?:^|;)[ \t]*((?:import|from) [^#;\n]*)", code, re.M))
    imported, env = set(re.findall(r"\w+", imports)), dict(table.env)
    for name, value, modules in _HEADLESS:
        if re.search(rf"\b({modules})\b", imports) and name not in env and name not in code:
            env[name] = value
            mends.append(f"set {name}={value}, so that it needs no display or sound card")
    display = bool(imported & _NEEDS_DISPLAY or {"xcb", "x11", "TkAgg"} & set(env.values()))
    return replace(extraction, table=replace(table, env=env, display=display), mends=tuple(mends))


def _with_conda(program: Extraction, claim: Claim, packages: Packages, clues: Clues) -> Extraction:
    """Take from conda-forge the packages that the program uses and the report has from conda."""
    from_pip = {name_of(requirement) for _, requirement in clues.installs}
    used = {module: packages_providing(module, packages.named) for module in program.modules}
    used |= {name: [name] for name in map(name_of, program.table.dependencies)}
    specs = {}
    for key, names in used.items():
        if from_pip.isdisjoint(names) and (spec := conda_spec(names, claim.packages, clues)):
            specs[key] = spec
    from_index = tuple(name for name in program.table.dependencies if name not in specs)
    # Whoever names exact builds, as `why` does, wants each of them, imported or not.
    conda = tuple(({name_of(spec): spec for spec in specs.values()} | clues.conda_builds).values())
    table = replace(program.table, conda=conda, dependencies=from_index)
    provided = tuple(module for module in program.modules if module in specs)
    return replace(program, table=table, conda_modules=provided)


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


def _importing_programs(clues: Clues) -> list[CandidateProgram]:
    """Make a script that imports the extensions of a report that has no Python at all."""
    clues.sources = named_natives(clues.sources, clues.recipes, "", ())
    files = {source.name: source.text for source in clues.sources if source.name}
    built = [native for native in natives_of(files, clues.recipes)[0] if native.kind == "extension"]
    if not built:
        return []
    code = "".join(f"import {native.name}\n" for native in built)
    line = next(source.line for source in clues.sources if source.name in built[0].sources)
    command = Command(line=clues.sources[-1].line, env=clues.exported)
    return [
        CandidateProgram(command=command, source=Source(language="python", text=code, line=line))
    ]


def _read_script_block(program: CandidateProgram, clues: Clues) -> str | None:
    """Note a PEP 723 block's packages and return its Pythons. Paths and flags are left out."""
    keys = script_keys(program.code.encode())
    wanted, python = keys.pop("dependencies", []), keys.pop("requires-python", None)
    if isinstance(wanted, list):
        read_install(map(str, wanted), program.line, clues)
    if keys:
        clues.left_out(program.line, "a report's [tool.crashmatrix]")
    return python if isinstance(python, str) else None


def _run_of(
    program: CandidateProgram, sources: Sequence[Source]
) -> tuple[tuple[str, ...], dict[str, str], str | None]:
    """Return what follows `python`, each named file as it then stands, and the script's name."""
    command, main = program.command, program.source
    files: dict[str, str] = {}
    for source in sources:
        if source.name and (source.name not in files or source.line <= command.line):
            files[source.name] = source.text
    arguments = [name if (name := inside(word)) in files else word for word in command.arguments]
    script = None
    if main:
        is_taken = "import repro" in main.text or any(name.startswith("repro.") for name in files)
        script = main.name or (f"run_{SCRIPT}" if is_taken else SCRIPT)
        files[script] = main.text
        if not command.tool and (command.code is not None or arguments[:1] != ["-m"]):
            arguments.insert(0, script)
    return (*command.flags, *map(str, arguments)), files, script


def _reachable(
    files: dict[str, str], natives: Sequence[Native], run: Sequence[str]
) -> tuple[dict[str, str], list[Native]]:
    """Return what the command leads to by name. The rest is a quotation or another attempt."""
    words = set(re.findall(r"\w+", " ".join(run)))
    collects = "pytest" in run or "unittest" in run
    kept: dict[str, str] = {}
    built: list[Native] = []
    while True:
        linked = {flag for native in built for flag in native.ldflags}
        built = []
        for native in natives:
            is_named = {native.name.rpartition(".")[2], f"lib{native.name}"} & words
            if is_named or f"-l{native.name}" in linked:
                built.append(native)
        sources = {name for native in built for name in native.sources}
        found = {}
        for name, text in files.items():
            parts = re.split(r"\W", name)
            is_mentioned = {parts[0], parts[-2]} & words - {"__init__"}
            if name in sources or is_mentioned or (collects and name.endswith(".py")):
                found[name] = text
        if found.keys() <= kept.keys():
            return kept, built
        kept |= found
        words.update(re.findall(r"\w+", "\n".join(found.values())))
