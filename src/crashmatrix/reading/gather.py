"""Reading a report block by block."""

import re
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from crashmatrix.reading import languages, mending, names, recipes, transcripts
from crashmatrix.reading.blocks import CodeBlock, blocks_of
from crashmatrix.reading.clues import Clues, Command, Source
from crashmatrix.reading.commands import read_sessions, read_transcript
from crashmatrix.reading.installs import read_conda_listings, read_install
from crashmatrix.reading.languages import is_python, language_of_name, parsed, without_output
from crashmatrix.reading.manual_steps import note_manual_steps
from crashmatrix.reading.mending import Mended
from crashmatrix.reading.sessions import PROMPT, cython_cell, without_magics
from crashmatrix.reading.tools import tools_in
from crashmatrix.reading.transcripts import before_first_prompt, has_prompt, is_command
from crashmatrix.reading.unfenced import OPENS_A_FILE, unfenced_blocks

_SETUP = re.compile(r"^(from|import) (setuptools|distutils|Cython\.Build)\b", re.M)
_SHELL_TAGS = ("sh", "bash", "shell", "zsh", "console", "dockerfile", "docker")
_SAID_TO_WORK = re.compile(
    r"work-?around|(?<!not )(?<!n't )\bworks\b|\bis fine"
    r"|(\bno|\bnot|n't)\W{1,2}(\w+ )?(crash|segf|hang)",
    re.I,
)
_REMEDY = re.compile(
    r"work-?around|(not|n't) tried|(went|goes) away|(fixe|solve|resolve)[sd] (it|this|the)\b", re.I
)
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_ALL_GOOD = re.compile(
    r"\W{0,9}((this|it|all|is|runs) ){0,3}(good|fine|ok(ay)?|works( fine| as expected)?"
    r"|(no|does not|doesn't) (crash|segfault|hang|error|problem))( here| now)?\W{0,9}",
    re.I,
)
_FAILURE_IN_COMMENT = re.compile(r"#.{0,200}(crash|segf|abort|hang|die[sd]|fail|error|boom)", re.I)


def gather(text: str) -> Clues:
    """Collect the code and the commands of a report."""
    # Valid Python is no Markdown, whatever its indented lines and docstrings look like.
    if is_python(text):
        return _read_blocks([CodeBlock(text=text, line=1)], text)
    blocks = list(blocks_of(text))
    clues = _read_blocks(blocks, text)
    has_code = _has_code(clues)
    if not has_code:
        # What crashes the parser need not look like Python; then the tag is all there is.
        for block in blocks:
            is_tagged = languages.language_of_tag(block.info) == "python"
            if is_tagged and (code := without_output(block.text)).strip():
                clues.sources.append(Source(language="python", text=code, line=block.line))
    if not (has_code or clues.sources) or not any(block.kind == "fence" for block in blocks):
        clues = _read_blocks(_with_unfenced(blocks, text, has_code=has_code), text)
    read_conda_listings(text, clues)
    note_manual_steps(blocks, clues)
    for number, path in clues.requirement_files:
        if listed := clues.file(names.inside(path)):
            lines = (line.partition("#")[0].strip() for line in listed.text.split("\n"))
            read_install(filter(None, lines), listed.line, clues)
        else:
            clues.notes.append(f"the report does not show {path[:100]!r}; --with adds a package")
            clues.cannot_run(f"pip install -r {path}", number, "the report lacks that file")
    return clues


def _has_code(clues: Clues) -> bool:
    return bool(clues.sources) or any(command.code for command in clues.commands)


def _with_unfenced(blocks: list[CodeBlock], text: str, *, has_code: bool) -> list[CodeBlock]:
    """Add the code outside any fence, which Markdown takes for prose and indented blocks."""
    lines, fences = text.split("\n"), [block for block in blocks if block.kind == "fence"]
    for number in _lines_of(fences):
        lines[number - 1 : number] = [""]
    outside = "\n".join(lines)
    if not has_code and (PROMPT.search(outside) or _opens_with_command(outside, ())):
        transcript = [*fences, CodeBlock(text=outside, line=1)]
        if _has_code(_read_blocks(transcript, text)):
            return transcript
        # A script may follow the command that installs its packages.
        for block in unfenced_blocks(outside):
            if OPENS_A_FILE.match(block.text.partition("\n")[0]):
                transcript.append(block)
        return transcript
    above = before_first_prompt(outside)
    found = list(unfenced_blocks(above))
    indented = {block.line for block in blocks if block.kind == "indented"}
    if has_code and indented.isdisjoint(_lines_of(found)):
        return blocks
    if has_prompt(outside):
        found.append(CodeBlock(text=outside[len(above) :], line=above.count("\n") + 1))
    covered = _lines_of(found)
    found += (block for block in blocks if block.kind == "fence" or block.line not in covered)
    return sorted(found, key=lambda block: block.line)


def _lines_of(blocks: Iterable[CodeBlock]) -> set[int]:
    numbers: set[int] = set()
    for block in blocks:
        numbers.update(range(block.line, block.line + block.text.count("\n")))
    return numbers


def _read_blocks(blocks: list[CodeBlock], report: str) -> Clues:
    clues = Clues(report=report, tools=tools_in(report))
    for block in blocks:
        _read_block(block, clues)
    return clues


def _read_block(block: CodeBlock, clues: Clues) -> None:
    text = block.text
    is_tagged_shell = block.info.lower() in _SHELL_TAGS or re.match(r"FROM \S+\n", text)
    if block.kind == "prose":
        if command := transcripts.command_in_prose(text, clues.tools):
            read_transcript(command, block.line, clues)
    elif block.kind == "span":
        # A lone word, such as `make` or `./data`, is a name and no command.
        is_a_command = " " in text and is_command(text.removeprefix("$ "), clues.tools)
        if is_a_command and not _is_a_remedy(block, clues.report):
            read_transcript(text, block.line, clues)
    elif is_python(text) and not is_command(text, clues.tools):
        _read_code(block, clues)
    elif has_prompt(text):
        if (above := before_first_prompt(text)).strip():
            _read_block(replace(block, text=above), clues)
        read_transcript(text, block.line, clues)
    elif _opens_with_command(text, clues.tools) or is_tagged_shell:
        known = len(clues.commands)
        read_transcript(text, block.line, clues)
        if len(clues.commands) == known:
            read_sessions(text, Command(line=block.line, env=dict(clues.exported)), clues)
    # Cython's own tests keep a doctest in each function's docstring.
    elif (prompt := PROMPT.search(text)) and not re.search("\"\"\"|'''", text[: prompt.start()]):
        read_sessions(text, Command(line=block.line, env=dict(clues.exported)), clues)
    else:
        _read_code(block, clues)


def _is_a_remedy(span: CodeBlock, report: str) -> bool:
    """Tell whether a sentence offers an install command as a way out, and not as a step."""
    start = report.find(span.text) if " install " in span.text else -1
    if start < 0:
        return False
    end = start + len(span.text)
    before = _SENTENCE_END.split(report[max(0, start - 200) : start])[-1]
    after = _SENTENCE_END.split(report[end : end + 200])[0]
    return bool(_REMEDY.search(f"{before} {after}"))


def _opens_with_command(text: str, tools: Collection[str]) -> bool:
    lines = (line for line in text.split("\n") if line.strip() and not line.startswith("#"))
    return is_command(next(lines, ""), tools)


def _read_code(block: CodeBlock, clues: Clues) -> None:
    for part in _files_in(block):
        name = names.stated_name(part)
        cell = cython_cell(part.text)
        mended = Mended(without_output(cell or part.text))
        if not (mended.code.isascii() or languages.ABOUT_SYNTAX.search(clues.report)):
            mended = mending.with_plain_characters(mended)
        mended, shell_lines = without_magics(mending.without_prose(mended))
        for command in shell_lines:
            read_transcript(command, part.line, clues)
        language = languages.language_of(mended.code, "cython" if cell else part.info)
        if name is None:
            taken = [source.name for source in clues.sources if source.name]
            name = names.name_in_prose(part, language, taken)
            if name and names.is_standard(name):
                clues.notes.append(f"line {part.line}: taken for a quotation of Python's {name}")
                continue
        language = language_of_name(name) if name else language
        if language == "data":
            mended = Mended(part.text)
        elif language in ("python", "cython") and not parsed(mended.code):
            code = (indented := mending.with_indentation(mended)).code
            if indented != mended and (language == "cython" or parsed(code)):
                mended = indented
                if code.count("\n    ") > 1 or not code.rstrip().rpartition("\n")[2][0].isspace():
                    clues.cannot_run(code.partition("\n")[0], part.line, "its indentation is lost")
        if language and mended.code.strip():
            source = Source(language=language, text=mended.code, line=part.line, name=name)
            works = _is_said_to_work(mended.code, part.lead)
            clues.sources.append(replace(source, mends=mended.mends, said_to_work=works))
        elif languages.language_of_tag(part.info) == "data" and part.info != "txt":
            clues.left_out(part.line, f"the {part.info} block has no name, so")


def _is_said_to_work(code: str, lead: tuple[str, ...]) -> bool:
    """Tell whether the sentence above a block, or the comment that ends it, says that it works."""
    above, is_comment, comment = code.rstrip().rpartition("#")
    # A block may show the call that fails and then one that does not.
    if is_comment and _ALL_GOOD.fullmatch(comment) and not _FAILURE_IN_COMMENT.search(above):
        return True
    paragraph = lead[-1][-300:] if lead else ""
    return bool(_SAID_TO_WORK.search(re.split(r"[.!?]\s", paragraph.strip())[-1]))


def _files_in(block: CodeBlock) -> list[CodeBlock]:
    """Split a block that holds several files, each under a comment with its name."""
    lines = block.text.split("\n")
    starts = []
    for index, line in enumerate(lines):
        if line[:1] in ("#", "/") and names.label_in(line):
            starts.append(index)
    if len(starts) < 2 or "".join(lines[: starts[0]]).strip():
        return [block]
    return [
        CodeBlock(text="\n".join(lines[start:end]).rstrip("\n") + "\n", line=block.line + start)
        for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)
    ]


def take_setup_files(clues: Clues) -> None:
    """Read each setup.py for what it builds, and take it out of the repro."""
    for source in list(clues.sources):
        builds = source.language == "python" and _SETUP.search(source.text)
        if source.name == "setup.py" or (builds and "setup(" in source.text):
            clues.sources.remove(source)
            clues.recipes += recipes.from_setup(source.text)
    is_native = any(source.language in ("cython", "c", "c++") for source in clues.sources)
    if (clues.recipes or is_native) and not any("clone" in item.value for item in clues.unusable):
        # These commands build the report's own extension, which the harness does too.
        builds_own = re.compile(r"setup\.py build_ext|(setup\.py \w+|install .*\.)$")
        clues.unusable = [item for item in clues.unusable if not builds_own.search(item.value)]
