"""What `triage` is asked."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from crashmatrix.config.keywords import Keywords
from crashmatrix.config.matrix import requests_of
from crashmatrix.config.request import Request
from crashmatrix.config.saving import check_destination
from crashmatrix.config.selection import Selection
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import Case, Repro
from crashmatrix.model.text import suggestion
from crashmatrix.model.versions import is_path
from crashmatrix.workflows.triage.subject import Subject, load_subject, spelled

DEFAULT_BUDGET = 900


class TriageRequest(Request, frozen=True, kw_only=True):
    blocks: tuple[int, ...] = ()
    save: Path | None = None
    budget: float = DEFAULT_BUDGET
    # Whether to run a report on the host with the user's full rights, though it could be confined.
    unconfined: bool = False
    # Consent to do so where it cannot be.
    yes: bool = False
    # The packages whose names the user saw before giving it.
    seen: tuple[str, ...] = ()
    git: Path | None = None

    @classmethod
    def _with_tests(cls, selection: Selection, keywords: Keywords) -> Selection:
        return selection

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        return {
            "blocks": keywords.numbers("block", 1, 10**6),
            "save": keywords.path("save"),
            "budget": keywords.number("budget", 1.0, 1e6) or DEFAULT_BUDGET,
            "unconfined": keywords.switch("unconfined"),
            "yes": keywords.switch("yes"),
            "git": keywords.path("git"),
        }

    @property
    def has_consent(self) -> bool:
        return self.yes or self.unconfined

    def command(self) -> str:
        """Return the command that repeats this triage, with the options that decide its answer."""
        line = replace(self.command_line(), paths=(spelled(self.one_path()),))
        git = ("--git", self.git and shareable_path(self.git))
        blocks = [("--block", number) for number in self.blocks]
        return line.text("triage", *blocks, git, ("--unconfined", self.unconfined))

    def subject(self) -> Subject:
        """Read what is to be triaged, and refuse a wrong request before any work."""
        if self.save:
            check_destination(self.save)
        self.environments()
        subject = load_subject(self.one_path(), self.blocks, self.save, self.settings())
        self.cases(subject.repro)
        return subject

    def environments(self) -> list[EnvRequest]:
        entry = self.selection.entry
        if entry.image or any(map(is_path, entry.python)):
            raise UsageError("triage compares releases; for one interpreter or image, use `run`")
        if len(entry.check) > 1:
            raise UsageError("--check: a triage follows one failure; give it once")
        requests = requests_of(entry, Path())
        if len({replace(request, python=None) for request in requests}) > 1:
            raise UsageError(
                "triage starts from one --build, --libc and --arch, and varies them itself"
            )
        return requests

    def cases(self, repro: Repro) -> list[Case]:
        known = {case.name: case for case in repro.cases}
        for name in self.selection.cases:
            if name not in known:
                raise UsageError(f"--case: there is no case {name!r}; {suggestion(name, known)}")
        chosen = [known[name] for name in dict.fromkeys(self.selection.cases)]
        return chosen or [case for case in repro.cases if not case.control] or list(repro.cases)
