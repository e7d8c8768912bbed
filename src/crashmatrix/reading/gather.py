"""Reading a report block by block."""

import re

from msgspec.structs import replace

from crashmatrix.reading import names, recipes
from crashmatrix.reading.blocks import Block, blocks_of
from crashmatrix.reading.clues import Clues, Command, Source
from crashmatrix.reading.commands import read_sessions, read_transcript
from crashmatrix.reading.installs import read_install
from crashmatrix.reading.languages import (
    is_python,
    language_of,
    language_of_name,
    language_of_tag,
    without_output,
)
from crashmatrix.reading.mending import without_prose
from crashmatrix.reading.sessions import PROMPT
from crashmatrix.reading.transcripts import (
    before_first_prompt,
    has_prompt,
    is_command,
)

_SETUP = re.compile(r"^(from|import) (setuptools|distutils|Cython\.Build)\b", re.M)
_SHELL_TAGS = ("sh", "bash", "shell", "zsh", "console", "dockerfile", "docker")
_SAID_TO_WORK = re.compile(
    r"work-?around|(?<!not )(?<!n't )\bworks\b|\bis fine"
    r"|(\bno|\bnot|n't)\W{1,2}(\w+ )?(crash|segf|hang)",
    re.I,
)


def gather(text: str) -> Clues:
    clues = Clues()
    # Valid Python is no Markdown, whatever its indented lines and docstrings look like.
    blocks = [] if is_python(text) else list(blocks_of(text))
    for block in blocks:
        _read_block(block, clues)
    if not (clues.sources or clues.commands):
        # What crashes the parser need not look like Python; then the tag is all there is.
        clues.sources += (
            Source(language="python", text=code, line=each.line)
            for each in blocks
            if language_of_tag(each.info) == "python"
            and (code := without_output(each.text)).strip()
        )
    if not blocks or not (clues.sources or clues.commands or "```" in text):
        clues = Clues()
        _read_block(Block(text=text, line=1), clues)
    for path in clues.requirement_files:
        listed = next((each for each in clues.sources if each.name == names.inside(path)), None)
        if listed:
            lines = (line.partition("#")[0].strip() for line in listed.text.split("\n"))
            read_install(filter(None, lines), listed.line, clues)
        else:
            clues.notes.append(f"the report does not show {path[:100]!r}; --with adds a package")
    return clues


def _read_block(block: Block, clues: Clues) -> None:
    text = block.text
    if block.inline:
        if is_command(text.removeprefix("$ ")):
            read_transcript(text, block.line, clues)
    elif is_python(text) and not is_command(text):
        _read_code(block, clues)
    elif has_prompt(text):
        if (above := before_first_prompt(text)).strip():
            _read_block(replace(block, text=above), clues)
        read_transcript(text, block.line, clues)
    elif (
        _opens_with_command(text)
        or block.info.lower() in _SHELL_TAGS
        or re.match(r"FROM \S+\n", text)
    ):
        known = len(clues.commands)
        read_transcript(text, block.line, clues)
        if len(clues.commands) == known:
            read_sessions(text, Command(line=block.line, env=dict(clues.exported)), clues)
    elif PROMPT.search(text) and not _in_docstring(text):
        read_sessions(text, Command(line=block.line, env=dict(clues.exported)), clues)
    else:
        _read_code(block, clues)


def _opens_with_command(text: str) -> bool:
    lines = (line for line in text.split("\n") if line.strip() and not line.startswith("#"))
    return is_command(next(lines, ""))


def _in_docstring(text: str) -> bool:
    """Cython's own tests keep a doctest in each function."""
    return bool(re.search(r"\"\"\"|'''", PROMPT.split(text, maxsplit=1)[0]))


def _read_code(block: Block, clues: Clues) -> None:
    for part in _files_in(block):
        name = names.stated_name(part)
        mended = without_prose(without_output(part.text))
        code = mended.code
        language = language_of(code, part.info)
        if name is None:
            taken = [each.name for each in clues.sources if each.name]
            name = names.name_in_prose(part, language, taken)
            if name and names.is_standard(name):
                clues.notes.append(f"line {part.line}: taken for a quotation of Python's {name}")
                continue
        language = language_of_name(name) if name else language
        if language == "data":
            code = part.text
        if language and code.strip():
            lead = part.lead[-1][-300:] if part.lead else ""
            works = bool(_SAID_TO_WORK.search(re.split(r"[.!?]\s", lead.strip())[-1]))
            clues.sources.append(
                Source(
                    language=language,
                    text=code,
                    line=part.line,
                    name=name,
                    mends=mended.mends,
                    said_to_work=works,
                )
            )


def _files_in(block: Block) -> list[Block]:
    """One block may hold several files, each under a comment with its name."""
    lines = block.text.split("\n")
    starts = [n for n, line in enumerate(lines) if line[:1] in ("#", "/") and names.label_in(line)]
    if len(starts) < 2 or "".join(lines[: starts[0]]).strip():
        return [block]
    return [
        Block(text="\n".join(lines[start:end]).rstrip("\n") + "\n", line=block.line + start)
        for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)
    ]


def take_setup_files(clues: Clues) -> None:
    """A setup.py is read for what it builds, and is no part of the repro."""
    for source in list(clues.sources):
        builds = source.language == "python" and _SETUP.search(source.text)
        if source.name == "setup.py" or (builds and "setup(" in source.text):
            clues.sources.remove(source)
            clues.recipes += recipes.from_setup(source.text)
