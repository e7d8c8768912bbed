"""One output stream of a program: its head and its tail, in constant memory."""

import os
from collections.abc import Callable

_MAX_EXCERPTS = 8
# Enough to hold the line before, which tells a message from a traceback that quotes it.
_CONTEXT = 500


class Output:
    def __init__(
        self,
        keep: int,
        sought: list[str],
        watch: Callable[[bytes], None] = lambda chunk: None,
        ends: tuple[int, int] | None = None,
    ) -> None:
        """Keep `keep` bytes, and from the part that is cut, the lines with a `sought` text.

        `watch` is given all of the stream, as it comes. `ends` take the place of a new pipe's.
        """
        self._watch = watch
        self.reader, self.writer = ends or os.pipe()
        os.set_blocking(self.reader, False)
        self._head_limit = keep // 4
        self._tail_limit = keep - self._head_limit
        self._head = b""
        self._tail = bytearray()
        self.total = 0
        # For each text, by the line that holds it: where it starts and ends, and its context.
        self._excerpts: dict[bytes, dict[bytes, tuple[int, int, bytes]]] = {
            text.encode(errors="replace"): {} for text in sought
        }

    def drain(self) -> bool:
        """Read the waiting output. Return False once every writer has gone."""
        # Bounded, or a fast writer could keep the supervisor from its clock.
        for _ in range(32):
            try:
                chunk = self._read()
            except BlockingIOError:
                break
            if not chunk:
                return False
            self._watch(chunk)
            self.total += len(chunk)
            self._head += chunk[: self._head_limit - len(self._head)]
            self._tail += chunk
            if len(self._tail) > self._tail_limit + self._head_limit:
                self._take_excerpts()
                del self._tail[: -self._tail_limit - self._head_limit]
        return True

    def text(self) -> str:
        dropped = self.total - self._head_limit - self._tail_limit
        if dropped <= 0:
            return self._tail.decode(errors="replace")
        cut = range(self._head_limit, self._head_limit + dropped)
        excerpts: list[tuple[int, int, bytes]] = []
        for by_line in self._excerpts.values():
            excerpts += by_line.values()
        excerpts.sort()
        kept = (lines for start, end, lines in excerpts if end > cut.start and start < cut.stop)
        gap = f"\n[... {dropped:,} bytes left out ...]\n".encode()
        middle = gap + b"".join(lines + b"\n[...]\n" for lines in kept)
        return (self._head + middle + self._tail[-self._tail_limit :]).decode(errors="replace")

    def _read(self) -> bytes:
        return os.read(self.reader, 65536)

    def _take_excerpts(self) -> None:
        """Save the lines with a sought text, before they are dropped from the tail."""
        recent, offset = self._tail, self.total - len(self._tail)
        for text, excerpts in self._excerpts.items():
            end = _CONTEXT if offset else 0  # the start was searched before, with its context
            while len(excerpts) < _MAX_EXCERPTS and (at := recent.find(text, end)) >= 0:
                earliest, after = max(0, at - _CONTEXT), at + len(text)
                start = recent.rfind(b"\n", earliest, at) + 1 or earliest
                end = after + len(recent[after : after + _CONTEXT].partition(b"\n")[0])
                before = recent.find(b"\n", earliest, start) + 1 if earliest else 0
                lines = bytes(recent[before or earliest : end])
                excerpts.setdefault(bytes(recent[start:end]), (offset + at, offset + after, lines))
