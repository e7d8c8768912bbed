"""Finding code in text that has no fences, such as a page copied from a browser."""

import ast
import re
from collections.abc import Iterator

from crashmatrix.reading.blocks import CodeBlock
from crashmatrix.reading.languages import OUTPUT, tree_of

OPENS_A_FILE = re.compile(
    r"(lazy )?(c?import [\w.]+( as \w+)?(, ?[\w.]+( as \w+)?)* *($|[;#])|from [\w.]+ c?import )"
    r"|# *(cython|distutils) *:|#include"
)
# Lines that do not parse alone, or are not the harness's Python.
_CODE = re.compile(
    r"(async )?(def|class) \w+ ?[(\[:]|(cp?def|ctypedef|static|PyMODINIT_FUNC)\b|@[\w.]+\(|@[\w.]+$"
    r"|(if|elif|else|for|while|with|try|except|finally|match|case|async)\b.*(: *(#.*)?|[(\[,])$"
    r"|(else|try|except|finally)\b[^:]*: |type \w+(\[.*\])? = "
    r"|[\w.\[\], ]+ = ([\w.]*[(\[{]|\w?[\"'])|[\w.]+\(.*[(\[{,)]$|.*(\);|\{)$"
)
_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|#.*""")
_GLUED_SENTENCE = re.compile(r"(?<=[a-z\d_)\]\"'])[A-Z]")


def unfenced_blocks(text: str) -> Iterator[CodeBlock]:
    """Yield each stretch of code. Sentences within one become comments."""
    lines = text.replace("\xa0", " ").split("\n")
    spans: list[list[int]] = []
    depth, in_string, in_code, in_output = 0, False, False, False
    for number, line in enumerate(lines):
        opens = OPENS_A_FILE.match(line)
        if not (in_string or opens) and line.strip()[:1] in ("", "#"):
            continue
        in_output = not opens and (in_output or bool(spans and OUTPUT.match(line)))
        is_quoted = number > 0 and lines[number - 1].lstrip().startswith('File "')
        code = line if depth > 0 or in_string or opens else _code_in(line, in_code)
        if in_output or (is_quoted and not opens) or code is None:
            lines[number], in_code, depth = f"# {line}", False, 0
            continue
        if not spans or (opens and not in_code):
            spans.append([number, number])
        lines[number], spans[-1][1], in_code = code, number, code == line
        in_string ^= len(re.findall("\"\"\"|'''", code)) % 2 == 1
        bare = "" if in_string else _STRING_OR_COMMENT.sub("", code[:1000])
        depth = max(0, depth + sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}")))
    for first, last in spans:
        lead = tuple(line.removeprefix("# ") for line in lines[max(0, first - 2) : first] if line)
        code = "\n".join(lines[first : last + 1])
        yield CodeBlock(text=f"{code}\n", line=first + 1, lead=lead)


def _code_in(line: str, follows_code: bool) -> str | None:
    """Return the code on a line, without a sentence glued to its end. Return None for prose."""
    if line[0] in " \t":
        return line if follows_code else None
    if _is_statement(line) or _CODE.match(line[:1000]):
        return line
    ends = [found.start() for found in _GLUED_SENTENCE.finditer(line[:300])]
    heads = (line[:end] for end in reversed(ends) if follows_code)
    return next(filter(_is_statement, heads), None)


def _is_statement(line: str) -> bool:
    """Tell a statement from prose that parses, such as `Code`, `OS: Linux` or `this is bad`."""
    *_, last = None, *tree_of(line).body
    match last:
        case ast.Expr():
            return re.match(r"[\w.]+ \(", line) is None and bool(re.search(r"\w[(\[]|^await", line))
        case ast.AnnAssign(value=value):
            return value is not None
        case statement:
            return statement is not None or line.startswith(('"""', "'''"))
