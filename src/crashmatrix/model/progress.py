"""How the library tells of slow work. This base is silent; the command line draws it."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    @contextmanager
    def activity(self, text: str) -> Iterator[None]:
        """A download or a build lasts as long as this block."""
        yield

    def note(self, text: str) -> None:
        """Something that the user should know, though the work goes on."""

    def finding(self, text: str) -> None:
        """The answer so far. A later one takes its place."""

    def expect(self, steps: int) -> None:
        """That many more steps are to come."""

    def step(self, text: str) -> None:
        """A cell has ended."""
