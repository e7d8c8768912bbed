"""One output stream of a program: its head and its tail, in constant memory."""

import os


class Output:
    def __init__(self, keep: int) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._head_limit = keep // 4
        self._tail_limit = keep - self._head_limit
        self._head = b""
        self._tail = bytearray()
        self._total = 0

    def drain(self) -> bool:
        """Take what is waiting; False once every writer has gone."""
        # Bounded, or a fast writer could keep the supervisor from its clock.
        for _ in range(32):
            try:
                chunk = os.read(self.reader, 65536)
            except BlockingIOError:
                break
            if not chunk:
                return False
            self._total += len(chunk)
            room = self._head_limit - len(self._head)
            self._head += chunk[:room]
            self._tail += chunk[room:]
            del self._tail[: -self._tail_limit]
        return True

    def text(self) -> str:
        dropped = self._total - len(self._head) - len(self._tail)
        gap = f"\n[... {dropped:,} bytes left out ...]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")
