"""Removing and replacing parts of a Python file, while the rest keeps its text. This is pure."""

import ast
import io
import re
import tokenize
from collections.abc import Collection, Iterator, Mapping

Replaceable = ast.stmt | ast.expr
_REST_OF_LINE = re.compile(rb"[ \t\f]*;?[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\r|\n|\Z)")
_SEMICOLON = re.compile(rb"[ \t\f]*;[ \t\f]*")


def bodies_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """Yield the lists of statements directly within a module or a compound statement."""
    for _, value in ast.iter_fields(node):
        if not (isinstance(value, list) and value):
            continue
        if isinstance(value[0], ast.stmt):
            yield value
        elif isinstance(value[0], ast.ExceptHandler | ast.match_case):
            yield from (clause.body for clause in value)


def edited(
    source: bytes,
    tree: ast.Module,
    dropped: Collection[ast.stmt],
    replaced: Mapping[Replaceable, str],
) -> bytes:
    """Return the source with these changes to nodes of its tree. An emptied body gets `pass`."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
    # The tree's columns count bytes of UTF-8.
    text = _Text(source.decode(encoding, "surrogateescape").encode(errors="surrogateescape"))
    edits = [(*text.span(node), new.encode()) for node, new in replaced.items()]
    for parent in ast.walk(tree):
        if not isinstance(parent, ast.Module | ast.stmt):
            continue
        for block in bodies_of(parent):
            is_emptied = parent is not tree and all(node in dropped for node in block)
            for node in block:
                if node in dropped:
                    edits.append(text.removal(node, leaves_pass=is_emptied and node is block[-1]))
    return text.after(edits).decode(errors="surrogateescape").encode(encoding, "surrogateescape")


class _Text:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._line_starts = [0]
        for line in text.splitlines(keepends=True):
            self._line_starts.append(self._line_starts[-1] + len(line))

    def span(self, node: Replaceable) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        if decorators := getattr(node, "decorator_list", None):
            start = self._text.rindex(b"@", 0, self.span(decorators[0])[0])
        return start, self._line_starts[node.end_lineno - 1] + node.end_col_offset

    def removal(self, node: ast.stmt, *, leaves_pass: bool) -> tuple[int, int, bytes]:
        start, end = self.span(node)
        line_start = max(self._text.rfind(newline, 0, start) for newline in (b"\n", b"\r")) + 1
        rest = _REST_OF_LINE.match(self._text, end)
        if not rest and (semicolon := _SEMICOLON.match(self._text, end)):
            return start, semicolon.end(), b""
        is_elif = isinstance(node, ast.If) and self._text.startswith(b"elif", start)
        is_continued = self._text.endswith((b"\\\n", b"\\\r\n"), 0, line_start)
        starts_line = not self._text[line_start:start].strip()
        if rest and (is_elif or (starts_line and not leaves_pass and not is_continued)):
            return line_start, rest.end(), b""
        return start, end, b"pass"

    def after(self, edits: list[tuple[int, int, bytes]]) -> bytes:
        """Apply the edits, except those that lie within another."""
        pieces, position = [], 0
        for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= position:
                pieces += [self._text[position:start], new]
                position = end
        return b"".join([*pieces, self._text[position:]])
