"""What `why` is asked."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from crashmatrix.config.keywords import Keywords, flag_of
from crashmatrix.config.repro_file import MAX_REPEAT
from crashmatrix.config.saving import check_destination
from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import UsageError
from crashmatrix.model.machine import usable_cores


class WhyRequest(msgspec.Struct, frozen=True, kw_only=True):
    command: tuple[str, ...]
    once: bool = False
    repeat: int = 1
    timeout: float | None = None
    budget: float | None = None
    good: str | None = None
    save: Path | None = None
    unconfined: bool = False
    offline: bool = False

    @classmethod
    def of(cls, given: Mapping[str, object]) -> "WhyRequest":
        """Check options that are named as in the Python API, before the command has run."""
        keywords = Keywords(given)
        request = cls(
            command=keywords.texts("command"),
            once=keywords.switch("once"),
            repeat=keywords.number("repeat", 1, MAX_REPEAT) or 1,
            timeout=keywords.number("timeout", 1e-3, 1e7),
            budget=keywords.number("budget", 1.0, 1e7),
            good=keywords.text("good"),
            save=keywords.path("save"),
            unconfined=keywords.switch("unconfined"),
            offline=keywords.switch("offline"),
        )
        keywords.finish()
        if not request.command:
            raise UsageError("name the command to run, as in: crashmatrix why -- python app.py")
        further = {"repeat": request.repeat > 1, "good": request.good, "save": request.save}
        for name, value in further.items():
            if value and request.once:
                raise UsageError(f"{flag_of(name)} needs further runs, which --once forbids")
        if request.save:
            check_destination(request.save)
        return request

    def settings(self) -> Settings:
        settings = Settings.from_environment(offline=self.offline)
        # Unconfined runs share the user's files and ports, so they take turns.
        return msgspec.structs.replace(settings, jobs=1 if self.unconfined else usable_cores())
