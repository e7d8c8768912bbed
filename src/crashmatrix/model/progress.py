"""How the library tells of slow work. This base is silent; the command line draws it."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    @contextmanager
    def activity(self, text: str) -> Iterator[None]:
        """Show a download or a build as under way while the `with` block runs."""
        yield

    def note(self, text: str) -> None:
        """Tell the user something while the work goes on."""

    def finding(self, text: str) -> None:
        """Show the answer so far, in place of any earlier one."""

    def expect(self, steps: int) -> None:
        """Add to the number of steps that are still to come."""

    def step(self, text: str) -> None:
        """Count one finished step, such as a cell."""
