"""What `stress` is asked."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from crashmatrix.config.keywords import Keywords, flag_of
from crashmatrix.config.request import Request, suite_request
from crashmatrix.config.selection import Selection
from crashmatrix.config.suites import checked_package
from crashmatrix.model.errors import UsageError
from crashmatrix.model.vocabulary import Check, StressMode

DEFAULT_BUDGET = 300.0


class StressRequest(Request, frozen=True, kw_only=True):
    # Empty for all that can run.
    modes: tuple[StressMode, ...] = ()
    budget: float = DEFAULT_BUDGET
    seed: int = 0
    save: Path | None = None
    unconfined: bool = False

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        if keywords.number("repeat", 1, 10**9) or keywords.switch("no_backtrace"):
            name = "no_backtrace" if keywords.switch("no_backtrace") else "repeat"
            raise UsageError(f"{flag_of(name)}: stress repeats and unwinds each crash; drop it")
        if set(keywords.words("check", Check)) - {Check.MEMORY, Check.ADDRESS}:
            raise UsageError("--check: stress looks for a cause with `memory` or `address`")
        if keywords.text("command") is not None:
            raise UsageError(
                "--command: stress runs the tests with pytest, also unittest's; drop it"
            )
        if keywords.switch("unconfined") and keywords.texts("package"):
            raise UsageError("--unconfined: a published package always runs confined")
        if save := keywords.path("save"):
            parent = next(
                path for path in (save, *save.absolute().parents) if os.path.lexists(path)
            )
            if not (parent.is_dir() and os.access(parent, os.W_OK)):
                raise UsageError(f"--save: cannot make a folder in {parent}")
        return {
            "modes": tuple(dict.fromkeys(keywords.words("mode", StressMode))),
            "budget": keywords.number("budget", 1.0, 1e7) or DEFAULT_BUDGET,
            "seed": keywords.number("seed", 0, 2**32 - 1) or 0,
            "save": save,
            "unconfined": keywords.switch("unconfined"),
        }

    @classmethod
    def _with_tests(cls, selection: Selection, keywords: Keywords) -> Selection:
        packages = tuple(map(checked_package, keywords.texts("package")))
        if len(packages) + len(selection.paths) > 1:
            raise UsageError("name one project or one --package; pytest's arguments go after `--`")
        suite = replace(suite_request(keywords), must_build=True, packages=packages)
        suite = replace(suite, needs_pytest=True)
        paths = selection.paths or (() if packages else (Path(),))
        return replace(selection, paths=paths, suite=suite)

    def command(self, mode: StressMode, python: str, test: str | None) -> str:
        """Return the command that tries one mode again, on one test if there is one."""
        line = replace(self.command_line(), python=(python,), confined=False)
        if test:
            line = replace(line, pytest_args=(test,))
        own = ("--mode", mode), ("--seed", self.seed or None), ("--unconfined", self.unconfined)
        return line.text("stress", *own)
