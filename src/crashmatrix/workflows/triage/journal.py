"""The answer so far, which is shown as it changes and stands if the triage is stopped."""

from msgspec.structs import replace

from crashmatrix.model.progress import Progress
from crashmatrix.workflows.triage.findings import Investigation
from crashmatrix.workflows.triage.headline import headline


class Journal:
    def __init__(self, progress: Progress, known: Investigation) -> None:
        self._progress, self.known, self._told = progress, known, ""

    def note(self, **changes: object) -> None:
        self.known = replace(self.known, **changes)
        if self.known.crash:
            self.tell(headline(replace(self.known, is_partial=True)).replace("**", ""))

    def tell(self, text: str) -> None:
        if text != self._told:
            self._progress.finding(text)
        self._told = text
