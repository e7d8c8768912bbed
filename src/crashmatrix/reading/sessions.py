"""Turning a `>>>` or IPython session into a script that does the same."""

import ast
import doctest
import re
import textwrap

import msgspec

from crashmatrix.reading.languages import parsed

PROMPT = re.compile(r"^ *(>>>|In \[\d+\]:) +\S", re.M)
_BANNER = re.compile(r"^(?=Python \d\.\d+\.\d+\S* [(|ef])", re.M)
_RAISED = re.compile(r"Traceback \(most recent call last\)|^\w*(Error|Exception)(:|$)", re.M)
_NEVER_RAN = re.compile(r"^(Syntax|Indentation)Error\b", re.M)


class Session(msgspec.Struct, frozen=True, kw_only=True):
    code: str
    # What `%%cython` cells hold, by module name.
    modules: dict[str, str]
    shell_lines: tuple[str, ...]
    left_out: tuple[str, ...]


def split_sessions(text: str) -> list[str]:
    """One block may show the same steps on two versions, each under its banner."""
    return [part for part in _BANNER.split(text) if PROMPT.search(part)]


def read_session(text: str) -> Session:
    statements: list[str] = []
    modules: dict[str, str] = {}
    shell_lines, left_out = [], []
    examples = doctest.DocTestParser().get_examples(_as_doctest(text))
    for example in examples:
        source, is_last = example.source, example is examples[-1]
        source = re.sub(r"\A%%?time(it)?\s+(?!-)", "", source)
        first, _, rest = source.partition("\n")
        if first.startswith("%%cython"):
            name = f"cell_{len(modules) + 1}"
            modules[name] = (
                f"# distutils: language = c++\n{rest}" if "+" in first or "cplus" in first else rest
            )
            statements.append(f"from {name} import *\n")
        elif first.startswith(("!", "%pip ")):
            shell_lines.append(first[1:])
        elif first.startswith("%") or first.endswith("?"):
            if not first.startswith("%load_ext"):
                left_out.append(first)
        elif is_last or not _NEVER_RAN.search(example.want):
            # A value that showed nothing was None. The crash may be in the last one's repr.
            shown = _displayed(source) if example.want.strip() or is_last else source
            if shown != source and "import sys\n" not in statements:
                statements.append("import sys\n")
            survived = _RAISED.search(example.want) and not is_last
            statements.append(_guarded(shown) if survived else shown)
    return Session(
        code="".join(statements),
        modules=modules,
        shell_lines=tuple(shell_lines),
        left_out=tuple(left_out),
    )


def _as_doctest(text: str) -> str:
    """Mend what doctest would refuse: other prompts, ragged margins, `...` as output."""
    lines, in_statement = [], False
    for line in text.replace("\xa0", " ").split("\n"):
        if start := re.match(r" *(?:>>>|In \[\d+\]:)(?: |$)(.*)", line):
            lines.append(f">>> {start[1]}")
            in_statement = True
        elif in_statement and (more := re.match(r" *\.\.\.+:?(?: |$)(.*)", line)):
            lines.append(f"... {more[1]}")
        elif in_statement and line[:1] in (" ", "\t") and _is_open(lines):
            # Pasted without its continuation prompts.
            lines.append(f"... {line}")
        elif line.strip():
            lines.append(line.strip().lstrip(".>") or "-")
            in_statement = False
    # With the marker doubled, a comment is no option for doctest to refuse.
    return re.sub(r"#(\s*doctest:)", r"# -\1", "\n".join(lines)) + "\n"


def _is_open(lines: list[str]) -> bool:
    return lines[-1].rstrip().endswith((":", ",", "(", "[", "{")) or lines[-1].startswith("...  ")


def _displayed(source: str) -> str:
    """The prompt takes an expression's repr, and keeps its value alive as `_`."""
    tree = parsed(source)
    last = tree.body[-1] if tree and tree.body else None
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


def _guarded(source: str) -> str:
    """The session went on after this statement's exception."""
    if '"""' in source or "'''" in source:
        source = f"exec({source!r})"
    return f"try:\n{textwrap.indent(source.rstrip(), '    ')}\nexcept Exception:\n    pass\n"
