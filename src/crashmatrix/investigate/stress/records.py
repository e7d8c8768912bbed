"""What an explorer is told and reports, and what `stress` concludes from that."""

import re
from enum import StrEnum
from typing import Any

import msgspec

from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.vocabulary import Outcome, StressMode


class StressStep(StrEnum):
    """The step of a mode that brings a fault out."""

    NEW = "new"
    FAILED_INIT = "failed-init"
    SECOND_INIT = "second-init"
    DELETED_ATTRIBUTE = "deleted-attribute"
    REIMPORT = "reimport"
    SUBINTERPRETER = "subinterpreter"
    FORK = "fork"
    EXIT = "exit"
    COLLECTION = "collection"
    SHARED = "shared"
    PARALLEL = "parallel"
    ALLOCATION = "allocation"


class Status(StrEnum):
    """What became of a test, a type or a step."""

    TRIED = "tried"
    # It fails or is skipped with no stress.
    FAILING = "failing"
    # It has nothing of the project's for the mode to work on.
    IDLE = "idle"
    # It was ended at its time limit.
    SLOW = "slow"
    # The project or pytest-run-parallel says that it must not be used so.
    REFUSED = "refused"
    # Its type had crashed already.
    KNOWN = "known"


class SetAside(StrEnum):
    """Why a crash is no finding, the most telling reason first."""

    CPYTHON = "cpython"
    GENERATOR = "generator"
    DELIBERATE = "deliberate"
    WITHOUT_STRESS = "without-stress"
    NOT_REPEATED = "not-repeated"
    # Neither a script nor the edited test works, even with no stress.
    NO_PROGRAM = "no-program"


class Hindrance(StrEnum):
    """Why a mode did not run."""

    NOT_BUILT = "not-built"
    # The Python, or a tool that the build needs, could not be had.
    UNAVAILABLE = "unavailable"
    NO_NATIVE_CODE = "no-native-code"
    NO_FREE_THREADING = "no-free-threading"
    NO_TESTS = "no-tests"
    NO_TYPES = "no-types"
    # Each test or step failed anyway, or had nothing to stress.
    NOTHING_TRIED = "nothing-tried"
    DID_NOT_START = "did-not-start"
    OUT_OF_TIME = "out-of-time"
    STOPPED = "stopped"


class StressProgram(msgspec.Struct, frozen=True):
    text: str
    # The same steps with no stress.
    control: str
    # The project's test file that the text replaces. Empty for a stand-alone script.
    file: str = ""


class CandidateCrash(msgspec.Struct, frozen=True, kw_only=True):
    """A crash that an explorer has seen. It counts only once one of its programs shows it."""

    # Candidates with one key are of one fault.
    key: str
    way: StressStep
    # The type or the module, where the fault is known by that.
    subject: str = ""
    test: str = ""
    # The methods or attributes that crash.
    reached_by: tuple[str, ...] = ()
    programs: tuple[StressProgram, ...] = ()
    # Words of the SystemError, if it is that and no crash.
    error: str = ""
    # The project's line that made the failed allocation, and the line that crashed.
    allocation: tuple[Frame, ...] = ()
    crash: tuple[Frame, ...] = ()
    # Whether the project was shown to be the cause, even if it is not on the stack.
    is_cause: bool = False
    may_hang: bool = False


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """All that an explorer has done so far. Its next turn starts from this."""

    # Why it cannot run here.
    obstacle: str = ""
    total: int | None = None
    units: dict[str, Status] = {}
    counts: dict[str, int] = {}
    set_aside: dict[SetAside, int] = {}
    crashing_calls: tuple[str, ...] = ()
    # Only those of the last turn.
    candidates: tuple[CandidateCrash, ...] = ()
    offered: dict[str, int] = {}
    memory: dict[str, Any] = {}


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    explorer: str
    distribution: str
    extensions: tuple[str, ...]
    seed: int
    # For the turn, and for one test.
    seconds: float
    timeout: float
    report: Report


class StressFinding(msgspec.Struct, frozen=True, kw_only=True):
    """One fault. Its outcome, signature and frames are those of a confirmed run."""

    mode: StressMode
    way: StressStep
    outcome: Outcome
    signature: str | None
    frames: tuple[Frame, ...]
    # A program that needs only the package, and was seen to fail.
    script: str | None
    # The same with no stress, which was seen to pass.
    control: str | None = None
    message: str = ""
    python: str = ""
    # The types, or else the function or module, that it is known by.
    subjects: tuple[str, ...] = ()
    # The project's innermost frame. None if the project is the cause and not on the stack.
    location: Frame | None = None
    allocation: Frame | None = None
    cause: Cause | None = None
    reached_by: tuple[str, ...] = ()
    test: str | None = None
    # Other modes that reach the same line.
    also_in: tuple[StressMode, ...] = ()
    # It needs the GIL forced off, in a module that has not declared support for that.
    is_porting_work: bool = False
    failures: int = 0
    runs: int = 0
    # What finds it again.
    command: str = ""
    # The repro that has it already, and the one that `--save` has written.
    known: str | None = None
    saved: str | None = None

    @property
    def names(self) -> list[str]:
        """Return what a repro of it may be called, whatever edits have moved its lines."""
        kind = f"{self.way}-error" if self.outcome is Outcome.FAIL else self.way
        return [re.sub(r"[^\w.]+", "-", f"{kind}-{subject}")[:80] for subject in self.subjects]


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    """What one explorer has tried."""

    mode: StressMode
    explorer: str
    python: str = ""
    # Set if it did not run.
    hindrance: Hindrance | None = None
    detail: str = ""
    # "test", "type" or "step"; how many there are, and what became of them.
    unit: str
    total: int = 0
    statuses: dict[Status, int] = {}
    # Those for which the budget had no room.
    left_out: int = 0
    # Such as `points`, `failures` and `calls`.
    counts: dict[str, int] = {}
    set_aside: dict[SetAside, int] = {}
    # Guessed calls that crashed on a sound object. They are among those set aside.
    crashing_calls: tuple[str, ...] = ()
    # Crashes that there was no time to confirm.
    unconfirmed: int = 0
