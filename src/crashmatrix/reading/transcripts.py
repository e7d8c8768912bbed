"""Cutting a shell transcript into commands, each with its input and its output."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence

import msgspec

KNOWN_COMMAND = (
    r"(?:[A-Z_][A-Z_0-9]*=\S* +)*(?:\S{0,200}[/\\])?"
    r"(?:python[\d.]*[td]{0,2}(?:-dbg|\.exe|\.bat)?|py|ipython3?|pip[\d.]*|uv|pytest|cythonize|cython"
    r"|gcc|g\+\+|cc|clang(?:\+\+)?|cat|echo|export|env|gdb|valgrind|cd|git|conda|sudo|make|time|RUN|ENV"
    r"|(?:micro)?mamba|uvx|pipx|poetry|docker|podman|cmake|meson|tox|nox|wget|curl|apt(?:-get)?"
    r"|bash|xvfb-run|ulimit|tar(?= -?x)|unzip|gh(?= repo)|(?<=\./)[\w.-]+)"
    r"(?: +(?![=(:]| )|$)"
)
_PROMPT = re.compile(
    r"(?:\([\w .-]{1,60}\) ?){0,2}"
    r"(?:(?:\[[^\]]{1,200}\]|[\w.-]{1,60}@[\w.-]{1,60}(?:[: ][^$#%>]{0,200})?"
    r"|(?:ba|z)?sh-[\d.]+) ?[$#%>]"
    r"|(?:[~/][^\s$]{0,200} ?)?[$\u276f\u03bb]|(?:PS )?[A-Z]:\\[^>]{0,200}>"
    rf"|(?:[\w~/.-]{{0,200}} ?[%>$]|\u279c +\S+(?: git:\S+)?(?: \u2717)?)(?= +{KNOWN_COMMAND}))"
    rf"(?: +|$|(?={KNOWN_COMMAND}))"
)
# What shows a line with no prompt to be a command: an option, a file, or something to install.
_ARGUMENT = re.compile(r" (--?[A-Za-z]|\.$|[\w./-]*\w\.[a-z]{1,5}( |$)|\w+:app|(install|clone) )")
_FIRST_WORD = re.compile(r"(?:[A-Z_][A-Z_0-9]*=\S* +)*(?:\S{0,200}bin/)?([\w-]+) +(?![=(:]|v?\d)")
_ENGLISH = re.compile(
    r" (the|an?|and|is|are|was|it|my|on|in|to|for|with|then|\w+(ails|shes|rks))\b"
)
# zsh puts this before the command that has died.
_SHELLS_NOTICE = re.compile(
    r"^(segmentation fault|bus error|abort|illegal hardware instruction)( \(core dumped\))? +"
)
_C_STRING = re.compile(r"(?<= )\$'((?:[^'\\]|\\.)*)'")
_MAX_CONTINUATIONS = 300


class ShellStep(msgspec.Struct, frozen=True, kw_only=True):
    words: tuple[str, ...]
    line: int
    heredoc: str | None = None
    output: str = ""
    # Without prompts, the lines between it and the next command, which may be commands too.
    unread: tuple[str, ...] = ()


def index_of_first(is_wanted: Callable[[str], object], items: Sequence[str]) -> int:
    """Return the index of the first item that is wanted, or the number of items if none is."""
    return next((index for index, item in enumerate(items) if is_wanted(item)), len(items))


def has_prompt(text: str) -> bool:
    return any(map(_PROMPT.match, text.split("\n")))


def is_command(line: str, tools: Collection[str] = ()) -> bool:
    start = _FIRST_WORD.match(line)
    starts_tool = start and start[1] in tools and _ARGUMENT.search(line[:500].partition("\n")[0])
    return bool(starts_tool or re.match(KNOWN_COMMAND, line))


def command_in_prose(line: str, tools: Collection[str]) -> str | None:
    """Return the command that makes up a line of prose, or the value of a form's field."""
    command = re.sub(r"^[\w *-]{1,60}:\** +|^[Rr]un +", "", line[:500]).strip()
    command = _SHELLS_NOTICE.sub("", command)
    is_plain = _ARGUMENT.search(command) and not _ENGLISH.search(re.sub("[\"'].*", "", command))
    return command if is_plain and is_command(command, tools) else None


def before_first_prompt(text: str) -> str:
    lines = text.split("\n")
    first = index_of_first(_PROMPT.match, lines)
    return "".join(f"{line}\n" for line in lines[:first])


def steps_of(text: str, first_line: int, tools: Collection[str]) -> Iterator[ShellStep]:
    """Yield the commands. Where there are no prompts, each line that begins like one counts."""
    lines = text.removesuffix("\n").split("\n")
    if is_prompted := has_prompt(text):
        typed = [prompt and prompt.string[prompt.end() :] for prompt in map(_PROMPT.match, lines)]
    else:
        typed = [line if is_command(line, tools) else None for line in lines]
    at = 0
    while at < len(lines):
        command, number = typed[at], first_line + at
        at += 1
        if command is None:
            continue
        words, at = _whole_command(command, lines, at)
        heredoc = None
        if "<<" in words[:-1]:
            heredoc, at = _heredoc(words[words.index("<<") + 1].lstrip("-"), lines, at)
        end = at
        while end < len(lines) and typed[end] is None:
            end += 1
        output = "".join(f"{line}\n" for line in lines[at:end])
        between = () if is_prompted or end == len(lines) else map(str.strip, lines[at:end][:20])
        unread = tuple(line for line in between if line[:1] not in ("", "#"))
        yield ShellStep(words=words, line=number, heredoc=heredoc, output=output, unread=unread)
        at = end


def words_of(command: str) -> tuple[str, ...] | None:
    """Split a command into words and operators. Return None while a quotation is open."""

    def spelled_out(found: re.Match[str]) -> str:
        escapes = {"n": "\n", "t": "\t"}
        return shlex.quote(re.sub(r"\\(.)", lambda pair: escapes.get(pair[1], pair[1]), found[1]))

    # A Windows path to the program, whose backslashes escape nothing.
    command = re.sub(r"^[\w.:\\-]+\\(?=\w)", "", command)
    lexer = shlex.shlex(_C_STRING.sub(spelled_out, command), posix=True, punctuation_chars=";&|<>")
    lexer.whitespace_split = True
    try:
        return tuple(lexer)
    except ValueError:
        return None


def _whole_command(command: str, lines: list[str], start: int) -> tuple[tuple[str, ...], int]:
    may_be_whole = True
    for at in range(start, min(start + _MAX_CONTINUATIONS, len(lines)) + 1):
        # Only a quotation mark can end a quotation, so other lines need no new try.
        if may_be_whole and (words := words_of(command)) is not None:
            return words, at
        if at < len(lines):
            line = _without_second_prompt(lines[at])
            joined = command.endswith("\\") and words_of(command[:-1]) is not None
            command = command[:-1] + line if joined else f"{command}\n{line}"
            may_be_whole = joined or "'" in line or '"' in line
    return (), start


def _heredoc(marker: str, lines: list[str], start: int) -> tuple[str, int]:
    """Return a here-document, and the index of the line after its end."""
    end = start
    while end < len(lines) and _without_second_prompt(lines[end]).strip() != marker:
        end += 1
    body = lines[start:end]
    if end < len(lines) and lines[end].strip() != marker:
        body = list(map(_without_second_prompt, body))
    return "".join(f"{line}\n" for line in body), end + 1


def _without_second_prompt(line: str) -> str:
    return re.sub(r"^(?:heredoc|d?quote)?>(?: |$)", "", line)
