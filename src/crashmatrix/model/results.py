"""The result of a cell, as it is stored and printed as JSON."""

import msgspec

from crashmatrix.model.environment import Environment, EnvRequest
from crashmatrix.model.vocabulary import Outcome, Verdict


class Frame(msgspec.Struct, frozen=True, kw_only=True):
    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None

    def __str__(self) -> str:
        place = f" at {self.file}:{self.line or '?'}" if self.file else ""
        return f"{self.function or '??'}{place}" + (f" in {self.module}" if self.module else "")


class Stack(msgspec.Struct, frozen=True, kw_only=True):
    """One thread of a program that hung."""

    child: bool = False
    main_thread: bool = True
    running: bool = False
    frames: tuple[Frame, ...] = ()


class CellResult(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    repro: str
    case: str
    control: bool = False
    request: EnvRequest
    environment: Environment | None = None
    # The packages as asked for, by `[versions]` and `--with`; then as installed.
    requested_packages: tuple[str, ...] = ()
    packages: dict[str, str] = {}
    package_builds: dict[str, str] = {}
    compiler: str | None = None
    outcome: Outcome
    signal: str | None = None
    exit_code: int | None = None
    child: bool = False
    message: str = ""
    counts: dict[Outcome, int] = {}
    verdict: Verdict
    expected: tuple[Outcome, ...] = ()
    expected_flaky: bool = False
    signature: str | None = None
    frames: tuple[Frame, ...] = ()
    threads: tuple[Stack, ...] = ()
    python_stack: tuple[Frame, ...] = ()
    # The test that was running, if the case runs pytest.
    test: str | None = None
    notes: tuple[str, ...] = ()
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    # The repro's path as `rerun` gives it.
    path: str = ""
    rerun: str = ""

    @property
    def runs(self) -> int:
        return sum(self.counts.values())

    @property
    def flaky(self) -> bool:
        return len(self.counts) > 1

    @property
    def rate(self) -> float:
        """The share of runs that had `outcome`."""
        return self.counts.get(self.outcome, 0) / self.runs if self.runs else 0.0
