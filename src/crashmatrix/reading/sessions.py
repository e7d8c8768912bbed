"""Turning a `>>>` or IPython session, or a notebook's cell, into a script that does the same."""

import ast
import doctest
import re

from crashmatrix.reading.clues import Clues, Source
from crashmatrix.reading.languages import parsed, tree_of
from crashmatrix.reading.mending import Mended, guarded

PROMPT = re.compile(r"^ *(>>>|In \[\d+\]:) +\S", re.M)
_RAISED = re.compile(r"Traceback \(most recent call last\)|^\w*(Error|Exception)(:|$)", re.M)
_TIMING = re.compile(r"\A%%?time(it)?(\s+(?![-\s])|$)")
_SHELL_ESCAPES = ("!", "%pip ", "%conda ")
_SETTINGS = ("%load_ext ", "%matplotlib", "%autoreload", "%config ")
_NEVER_RAN = re.compile(r"^(Syntax|Indentation)Error\b", re.M)


def read_session(text: str, line: int, clues: Clues) -> tuple[str, list[str]]:
    """Return a session's script and its shell commands. Its Cython cells go to `clues`."""
    statements, shell_lines, cells = list[str](), list[str](), 0
    examples = doctest.DocTestParser().get_examples(_as_doctest(text))
    for example in examples:
        source, is_last = example.source, example is examples[-1]
        source = _TIMING.sub("", source)
        first = source.partition("\n")[0]
        if code := cython_cell(source):
            cells += 1
            name = f"cell_{cells}.pyx"
            clues.sources.append(Source(language="cython", text=code, line=line, name=name))
            statements.append(f"from cell_{cells} import *\n")
        elif first.startswith(_SHELL_ESCAPES):
            shell_lines.append(first[1:])
        elif first.startswith("%") or first.endswith("?"):
            if not first.startswith("%load_ext"):
                clues.left_out(line, f"IPython's `{first}`")
        elif is_last or not _NEVER_RAN.search(example.want):
            # A value that showed nothing was None. The crash may be in the last one's repr.
            shown = _displayed(source) if example.want.strip() or is_last else source
            if shown != source and "import sys\n" not in statements:
                statements.append("import sys\n")
            survived = _RAISED.search(example.want) and not is_last
            statements.append(guarded(shown) if survived else shown)
    return "".join(statements), shell_lines


def cython_cell(cell: str) -> str | None:
    """Return a `%%cython` cell as the source of a .pyx file, or None for any other text."""
    first, _, code = cell.partition("\n")
    if not first.startswith("%%cython"):
        return None
    return f"# distutils: language = c++\n{code}" if "+" in first or "cplus" in first else code


def without_magics(own: Mended) -> tuple[Mended, list[str]]:
    """Return a notebook cell as plain Python, and the shell commands that it held.

    The code stays as it is unless that makes it valid, since any other magic may run the bug.
    """
    lines, shell_lines = [], []
    for line in own.code.split("\n"):
        if line.startswith(_SHELL_ESCAPES):
            shell_lines.append(line[1:])
        is_no_code = line.startswith((*_SHELL_ESCAPES, *_SETTINGS))
        lines.append(f"# {line}" if is_no_code else _TIMING.sub("", line))
    code = "\n".join(lines)
    if code == own.code or parsed(own.code) or not parsed(code):
        return own, []
    return own.changed(code, "left out the notebook's `%` and `!` commands"), shell_lines


def _as_doctest(text: str) -> str:
    """Mend what doctest would refuse: other prompts, ragged margins, `...` as output."""
    lines, in_statement = list[str](), False
    for line in text.replace("\xa0", " ").split("\n"):
        is_open = in_statement and re.search(r"[:,(\[{]\s*$|^\.\.\.  ", lines[-1])
        if start := re.match(r" *(?:>>>|In \[\d+\]:)(?: |$)(.*)", line):
            lines.append(f">>> {start[1]}")
            in_statement = True
        elif in_statement and (more := re.match(r" *\.\.\.+:?(?: |$)(.*)", line)):
            lines.append(f"... {more[1]}")
        elif is_open and line[:1] in (" ", "\t"):
            # Pasted without its continuation prompts.
            lines.append(f"... {line}")
        elif line.strip():
            lines.append(line.strip().lstrip(".>") or "-")
            in_statement = False
    # With the marker doubled, a comment is no option for doctest to refuse.
    return re.sub(r"#(\s*doctest:)", r"# -\1", "\n".join(lines)) + "\n"


def _displayed(source: str) -> str:
    """Show a last expression as the prompt does, which also keeps its value alive as `_`."""
    *_, last = None, *tree_of(source).body
    if not isinstance(last, ast.Expr):
        return source
    data = source.encode().splitlines(keepends=True)
    start = len(b"".join(data[: last.lineno - 1])) + last.col_offset
    expression = ast.get_source_segment(source, last) or ""
    if re.match(r"(print|exit|quit)\(", expression):
        return source
    if isinstance(last.value, ast.Tuple):
        expression = f"({expression})"
    return f"{source.encode()[:start].decode()}sys.displayhook({expression})\n"
