"""What a report's shell commands mean. They are read, and never run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from posixpath import basename

from msgspec.structs import replace

from crashmatrix.reading import recipes
from crashmatrix.reading.clues import Clues, Command, ShellCommand, Source
from crashmatrix.reading.installs import read_conda_install, read_install
from crashmatrix.reading.languages import CRASH, language_of_name
from crashmatrix.reading.names import inside
from crashmatrix.reading.sessions import PROMPT, read_session
from crashmatrix.reading.statements import seems_unaffected
from crashmatrix.reading.tools import UTILITIES, why_unusable
from crashmatrix.reading.transcripts import ShellStep, index_of_first, steps_of, words_of

PYTHON_PROGRAM = re.compile(r"python[\d.]*[td]{0,2}(-dbg|_d)?(\.exe|\.bat)?|py|ipython3?")
_WRAPPED = re.compile(
    rf"{PYTHON_PROGRAM.pattern}|pip[\d.]*|pytest|cythonize|make|docker|apt(-get)?"
)
_COMPILER = re.compile(r"(gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(-\d+)?")
_WRAPPER = re.compile(r"env|time(out)?|sudo|gdb|lldb|valgrind|uvx?|pipx|poetry|pixi|xvfb-run")
_WRAPPER_OPTIONS = ("--with", "--python")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S | re.A)
# These describe the reporter's machine, or act on the tools around a cell.
FOREIGN_VARIABLE = re.compile(
    r"(LD|DYLD|QEMU|PIP|UV|CRASHMATRIX)_\w+|\w*PATH|\w*HOME|TMPDIR|CC|CXX|\w*FLAGS"
    r"|PYTHON(STARTUP|INSPECT|USERBASE|PYCACHEPREFIX)"
)
_SET_IN_PROSE = re.compile(
    r"\b(?:[Ss]et|[Ww]ith|[Ww]hen|[Ii]f) (?:the )?(env\w* var\w* )?`?([A-Z][A-Z\d_]+)`?"
    r"( env\w* var\w*)?(?: (?:is )?set)?(?: to |=)[`\"']?([\w.,:-]*\w)"
)
_BANNER = re.compile(r"^(?=Python \d\.\d+\.\d+\S* [(|ef])", re.M)
_PROSE = re.compile(r"and|then|or|to|in|on|with|the|is|it|for|fails")
_SETS_UP = ("venv", "virtualenv", "build", "ensurepip", "sysconfig", "site", "platform")
_ASKS_VERSION = re.compile(
    r"(import|from) .*|.*(version|platform\.|sysconfig\.|show_config|show_runtime).*", re.I
)


def read_transcript(text: str, line: int, clues: Clues) -> None:
    for step in steps_of(text, line, clues.tools):
        words, piped = list[str](), None
        for word in (*step.words, ";"):
            if word in (";", "&&", "||", "&", "|", "|&"):
                written = _read_command(words, piped, step, clues)
                words, piped = [], written if word in ("|", "|&") else None
            else:
                words.append(word)


def read_shebang(source: Source, clues: Clues) -> Command:
    """Return how a script starts itself, as by `#!/usr/bin/env -S NAME=value python -X dev`."""
    first = source.text.partition("\n")[0]
    words = list(words_of(first[2:300]) or ()) if first.startswith("#!") else []
    start = index_of_first(PYTHON_PROGRAM.fullmatch, list(map(basename, words)))
    env = clues.exported | _variables(words[:start], source.line, clues)
    return Command(line=source.line, flags=tuple(split_flags(words[start + 1 :])[0]), env=env)


def variables_in_prose(report: str, code: str) -> Iterator[tuple[str, str]]:
    """Yield the variables that a sentence sets, if it calls them so or the code reads them."""
    for found in _SET_IN_PROSE.finditer(report):
        is_variable = found[1] or found[3] or re.search(rf"[\"']{found[2]}[\"']", code)
        start, end = found.span()
        is_cure = seems_unaffected(report[max(0, start - 200) : start], report[end : end + 200])
        if is_variable and not (is_cure or FOREIGN_VARIABLE.fullmatch(found[2])):
            yield found[2], found[4]


def read_sessions(text: str, start: Command, clues: Clues) -> None:
    """Note the sessions in a block. `start` is how Python was started, as far as is shown."""
    # One block may show the same steps on two versions, each under its banner.
    for part in filter(PROMPT.search, _BANNER.split(text)):
        line = start.line + text[: text.index(part)].count("\n")
        code, shell_lines = read_session(part, line, clues)
        for command in shell_lines:
            read_transcript(command, line, clues)
        if code and not asks_version(code):
            crashes = bool(CRASH.search(part))
            clues.commands.append(replace(start, line=line, code=code, shows_crash=crashes))


def asks_version(code: str) -> bool:
    """Tell whether code only imports, and prints what is installed."""
    statements = [part.strip() for part in re.split(r"[;\n]", code) if part.strip()]
    prints = any(not statement.startswith(("import ", "from ")) for statement in statements)
    return len(code) < 400 and prints and all(map(_ASKS_VERSION.fullmatch, statements))


def _redirected(words: list[str]) -> tuple[list[str], dict[str, str]]:
    kept: list[str] = []
    redirections = {}
    rest = iter(words)
    for word in rest:
        if word in (">", ">>", "<", "<<", "<<<", ">&", "&>"):
            to_stderr = word[0] == ">" and kept[-1:] == ["2"]
            redirections[f"{kept.pop()}{word}" if to_stderr else word] = next(rest, "")
        else:
            kept.append(word)
    return kept, redirections


def _read_command(words: list[str], piped: str | None, step: ShellStep, clues: Clues) -> str | None:
    """Note what a simple command shows. Return what it would write, if that is plain."""
    line = step.line
    words, redirections = _redirected(words)
    given = step.heredoc if "<<" in redirections else redirections.get("<<<", piped)
    while words[:1] in (["do"], ["then"], ["while"], ["RUN"]):
        words = words[1:]
    start = index_of_first(lambda word: not _ASSIGNMENT.fullmatch(word), words)
    if words[start:] and _WRAPPER.fullmatch(words[start]):
        words, start = _unwrapped(words, start, line, clues)
    if start == len(words):
        return None
    program, arguments = basename(words[start]), words[start + 1 :]
    crashes = bool(CRASH.search(step.output))
    command = Command(line=line, text=shlex.join(words[start:]), shows_crash=crashes)
    is_local = words[start].startswith("./") and "/bin/" not in words[start]
    if reason := why_unusable(shlex.join([program, *arguments])[:1000]):
        clues.cannot_run(command.text, line, reason)
    settings = map(_ASSIGNMENT.fullmatch, words if program == "export" else words[:start])
    clues.shell_commands.append(
        ShellCommand(
            line=line,
            words=(program, *arguments),
            env={found[1]: found[2] for found in settings if found},
            shows_crash=crashes,
            unread=step.unread,
        )
    )

    if program in ("export", "ENV"):
        clues.exported |= _variables(arguments, line, clues)
    elif program in ("cat", "tee", "echo", "type"):
        return _read_file([program, *arguments], redirections, given, step, clues)
    elif _COMPILER.fullmatch(program):
        clues.recipes += recipes.from_compiler(arguments)
    elif program == "cythonize":
        clues.recipes += recipes.from_cythonize(arguments)
    elif program.startswith("pip") and "install" in arguments:
        read_install(_before_prose(arguments[arguments.index("install") + 1 :]), line, clues)
        if (crashes or "subprocess-exited-with-error" in step.output) and not reason:
            clues.cannot_run(command.text, line, "the installation itself is what fails")
    elif program in ("conda", "mamba", "micromamba") and {"install", "create"} & set(arguments):
        read_conda_install(_before_prose(arguments[1:]), clues)
    elif program == "pytest" or PYTHON_PROGRAM.fullmatch(program):
        command = replace(command, env=clues.exported | _variables(words[:start], line, clues))
        arguments = ["-m", "pytest", *arguments] if program == "pytest" else arguments
        if "<" in redirections:
            arguments = [*(word for word in arguments if word != "-"), redirections["<"]]
        if is_local and split_flags(arguments)[1][:2] == ["-m", "test"]:
            clues.cannot_run("the reporter's build of CPython", line, "releases stand in for it")
        _read_python(arguments, command, given, step, clues)
    elif reason or UTILITIES.fullmatch(program) or {"--version", "-V"} & set(arguments):
        pass
    elif program in clues.tools and not is_local and (arguments or crashes):
        if program == "cython":
            clues.recipes += recipes.from_cythonize(arguments)
            arguments = list(map(recipes.as_pyx, arguments))
        env = clues.exported | _variables(words[:start], line, clues)
        clues.commands.append(replace(command, tool=program, arguments=tuple(arguments), env=env))
    elif program.endswith(".py"):
        return _read_command([*words[:start], "python", *words[start:]], given, step, clues)
    elif is_local or crashes:
        clues.cannot_run(command.text, line, "it runs a program that the report does not provide")
    return None


def _before_prose(arguments: list[str]) -> list[str]:
    """Cut off a sentence that goes on after a command, since its words may be names on PyPI."""
    return arguments[: index_of_first(_PROSE.fullmatch, arguments)]


def _unwrapped(words: list[str], start: int, line: int, clues: Clues) -> tuple[list[str], int]:
    """Return the words, and the index of the program that a wrapper such as `uv run` starts."""
    joined = tuple(f"{option}=" for option in _WRAPPER_OPTIONS)
    words = [part for word in words for part in word.split("=", int(word.startswith(joined)))]
    # The positions of the words that may be the program.
    known, tools, files = [], [], []
    for index, (before, word) in enumerate(pairwise(words[start:]), start + 1):
        if before in _WRAPPER_OPTIONS:
            continue
        if _WRAPPED.fullmatch(basename(word)):
            known.append(index)
        # A word of the title may also be a wrapper's subcommand.
        if word in clues.tools and word not in ("run", "tool", "add"):
            tools.append(index)
        if word.endswith(".py") or word.startswith("./"):
            files.append(index)
    starts_tools = words[start] in ("uvx", "pipx") or "run" in words or not known
    if starts_tools and not {"install", "add"} & set(words):
        known = sorted(known + tools)
    start = [*known, *files, len(words)][0]
    added = [word for before, word in pairwise(words[:start]) if before == "--with"]
    read_install(added, line, clues)
    # A requirement such as `name==1.2` would pass for a variable.
    kept = [word for word in words[:start] if word not in ("--with", *added)]
    return [*kept, *words[start:]], len(kept)


def _variables(words: Sequence[str], line: int, clues: Clues) -> dict[str, str]:
    variables = {}
    for found in filter(None, map(_ASSIGNMENT.fullmatch, words)):
        name, value = found.groups()
        if FOREIGN_VARIABLE.fullmatch(name) or "$" in value or "`" in value:
            clues.left_out(line, f"the variable {name}", "--env sets one")
        else:
            variables[name] = value
    return variables


def _read_file(
    argv: list[str], targets: dict[str, str], given: str | None, step: ShellStep, clues: Clues
) -> str | None:
    """Note the file that `cat`, `tee` or `echo` shows or writes. Return the command's output."""
    program, *words = argv
    paths = [word for word in words if not word.startswith("-")]
    target = targets.get(">")
    if program == "echo":
        given = " ".join(word for word in words if word not in ("-e", "-n")) + "\n"
        given = given.replace("\\n", "\n") if "-e" in words else given
    if ">>" in targets:
        target, given = targets[">>"], given or ""
        if shown := clues.file(inside(target)):
            clues.sources[clues.sources.index(shown)] = replace(shown, text=shown.text + given)
            return None
    elif program == "tee":
        target = paths[0] if paths else None
    elif program != "echo" and len(paths) == 1 and "|" in step.words:
        return shown.text if (shown := clues.file(inside(paths[0]))) else None
    elif program != "echo" and len(paths) == 1 and not target:
        target, given = paths[0], step.output.rstrip("\n") + "\n"
    elif given is None:
        given = step.output
    name = inside(target or "")
    if name and given and given.strip() and (language := language_of_name(name)):
        clues.sources.append(Source(language=language, text=given, line=step.line, name=name))
    return given


def split_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return Python's own options and the rest, with `-Bc` taken apart and `-mx` as `-m x`."""
    flags: list[str] = []
    rest = iter(arguments)
    for word in rest:
        if found := re.fullmatch(r"-([^-XWcm]*)([cm])(.*)", word, re.S):
            flags += [f"-{found[1]}"] if found[1] else []
            return flags, [f"-{found[2]}", *filter(None, [found[3]]), *rest]
        if word == "-" or not word.startswith("-"):
            return flags, [word, *rest]
        if re.fullmatch(r"-[^-XW]*[XW]", word):
            flags += [word, next(rest, "")]
        # The Windows launcher's choice of version, and a prompt that nobody would answer.
        elif not re.fullmatch(r"-\d.*|-V:.*|-i|--", word):
            flags.append(word)
    return flags, []


def _read_python(
    arguments: list[str], command: Command, given: str | None, step: ShellStep, clues: Clues
) -> None:
    flags, rest = split_flags(arguments)
    module = rest[1] if rest[:1] == ["-m"] and rest[1:] else ""
    command, code = replace(command, flags=tuple(flags)), None
    is_query = {"-V", "-VV", "--version", "-h", "--help"} & set(flags) or rest in (["-c"], ["-m"])
    if is_query or module in _SETS_UP or module == "test.pythoninfo" or rest[:1] == ["setup.py"]:
        return
    if module in ("pip", "cython", "Cython.Build.Cythonize"):
        _read_command([module.rpartition(".")[2].lower(), *rest[2:]], None, step, clues)
        return
    if rest[:1] == ["-c"]:
        code, rest = rest[1].lstrip("\n"), rest[2:]
    elif rest[:1] in ([], ["-"]):
        code, rest = given, rest[1:]
        if code is None:
            read_sessions(step.output, command, clues)
            return
    if code is None or not asks_version(code):
        code = code and code.rstrip("\n") + "\n"
        clues.commands.append(replace(command, arguments=tuple(rest), code=code))
