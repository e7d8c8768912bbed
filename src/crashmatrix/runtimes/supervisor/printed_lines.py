"""Looking for the expected lines in all of a program's standard output, in constant memory."""

from typing import Any

_MAX_LINE_BYTES = 1 << 20
_MAX_KEPT_LENGTH = 1000
_MAX_KEPT_LINES = 20


class PrintedLines:
    """Matches a program's output against the expected lines, with whitespace collapsed."""

    def __init__(self, expected: list[str], sought: list[str]) -> None:
        """Look for the `expected` lines in order, and for the `sought` lines anywhere."""
        self._awaited = expected[::-1]
        self._expected, self._sought = set(expected), set(sought)
        self._first_words = {line.partition(" ")[0] for line in expected}
        self._unfinished = b""
        self._found: set[str] = set()
        # What may have come in place of an expected line: the lines that begin like one, and
        # those that follow the last match.
        self._similar: dict[str, None] = {}
        self._following: dict[str, None] = {}

    def feed(self, chunk: bytes) -> None:
        if self._awaited or self._found != self._sought:
            finished, _, rest = (self._unfinished + chunk).rpartition(b"\n")
            self._unfinished = rest[:_MAX_LINE_BYTES]
            for line in finished.decode(errors="replace").splitlines():
                self._take(" ".join(line.split()))

    def report(self) -> dict[str, Any]:
        """Return the fields of a `JobReport`, once the output has ended."""
        self.feed(b"\n")
        if not self._awaited:
            return {"printed_lines": sorted(self._found)}
        lines = dict.fromkeys((*sorted(self._found), *self._following, *self._similar))
        return {"missing_line": self._awaited[-1], "printed_lines": list(lines)}

    def _take(self, line: str) -> None:
        if line in self._sought:
            self._found.add(line)
        if self._awaited and line == self._awaited[-1]:
            self._awaited.pop()
            self._following.clear()
        elif 0 < len(line) <= _MAX_KEPT_LENGTH and line not in self._expected:
            if len(self._following) < _MAX_KEPT_LINES:
                self._following[line] = None
            if len(self._similar) < _MAX_KEPT_LINES and line.partition(" ")[0] in self._first_words:
                self._similar[line] = None
