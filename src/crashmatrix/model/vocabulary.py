"""The closed sets of words that configuration, results and reports share."""

from enum import StrEnum
from functools import cached_property


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SEGFAULT = "segfault"
    ASSERT = "assert"
    ABORT = "abort"
    SIGNAL = "signal"
    SANITIZER = "sanitizer"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out-of-memory"
    # It passed its limit on processes, disk or output.
    OVER_LIMIT = "over-limit"
    BUILD_ERROR = "build-error"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"
    ERROR = "error"

    @property
    def noun(self) -> str:
        """Return what a sentence calls a failure of this kind."""
        nouns = {"fail": "failure", "timeout": "hang", "sanitizer": "finding"}
        return nouns.get(self, str(self))

    @cached_property
    def skipped(self) -> bool:
        """Whether the repro did not run, so that the outcome says nothing about the bug."""
        return self in {"unsupported", "unavailable", "error"}

    @property
    def unanswered(self) -> bool:
        """Whether this machine could not run the cell this time. Earlier results then stand."""
        return self in {"unavailable", "error"}

    @cached_property
    def is_fatal(self) -> bool:
        """Whether the program was ended by a crash, a timeout or a limit."""
        return self.crashed or self.is_limit or self == "timeout"

    @cached_property
    def is_limit(self) -> bool:
        """Whether the program was killed at a resource limit, so its own ending is unknown."""
        return self in {"out-of-memory", "over-limit"}

    @cached_property
    def crashed(self) -> bool:
        """Whether a process died of a signal, or a check stopped it."""
        return self in {"segfault", "assert", "abort", "signal", "sanitizer"}


class Disturbance(StrEnum):
    TRACING = "tracing"
    # A timeout during which the program was measured to be starved of CPU, or paused.
    STALL = "stall"
    # A further run with a handler inside the process, made to get a stack.
    HANDLER = "handler"
    # The environment was incomplete or damaged, and was made again.
    SETUP = "setup"


class Verdict(StrEnum):
    EXPECTED = "expected"
    BROKEN = "broken"
    FIXED = "fixed"
    CHANGED = "changed"
    SKIPPED = "skipped"

    @property
    def unexpected(self) -> bool:
        return self in (Verdict.BROKEN, Verdict.FIXED, Verdict.CHANGED)

    @property
    def in_words(self) -> str:
        """Return the word that people read. Only data tells the unexpected verdicts apart."""
        return "unexpected" if self.unexpected else str(self)


class Aside(StrEnum):
    """How a test of a suite ends if it neither passes nor fails."""

    SKIPPED = "skipped"
    XFAILED = "xfailed"
    XPASSED = "xpassed"
    NOT_RUN = "not-run"
    # The check could not examine it.
    UNCHECKED = "unchecked"


class Phase(StrEnum):
    """What a suite was doing when something failed."""

    START_UP = "start-up"
    COLLECTION = "collection"
    TEST = "test"
    # Between two tests, or in judging them all.
    SESSION = "session"
    EXIT = "exit"
    # In a suite's own command, where no test runner tells what it is doing.
    COMMAND = "command"


class Build(StrEnum):
    RELEASE = "release"
    DEBUG = "debug"
    ASSERT = "assert"
    ASAN = "asan"
    TSAN = "tsan"


class Check(StrEnum):
    """A tool that watches the program for faults that need not crash it."""

    NONE = "none"
    MEMORY = "memory"
    ADDRESS = "address"
    THREADS = "threads"
    LEAKS = "leaks"


class StressMode(StrEnum):
    """A way in which `stress` provokes crashes."""

    ALLOCATION = "allocation"
    UNINITIALIZED = "uninitialized"
    LIFECYCLE = "lifecycle"
    THREADS = "threads"
    GC = "gc"


class Fault(StrEnum):
    """What a check found."""

    USE_AFTER_FREE = "use-after-free"
    USE_AFTER_SCOPE = "use-after-scope"
    OVERFLOW = "overflow"
    NULL = "null"
    UNINITIALISED_POINTER = "uninitialised-pointer"
    DOUBLE_FREE = "double-free"
    INVALID_FREE = "invalid-free"
    INVALID_ACCESS = "invalid-access"
    UNDEFINED_BEHAVIOUR = "undefined-behaviour"
    RACE = "race"
    LEAK = "leak"

    @property
    def in_words(self) -> str:
        return {"null": "null dereference", "race": "data race"}.get(self, self.replace("-", " "))


class Libc(StrEnum):
    GLIBC = "glibc"
    MUSL = "musl"


class Arch(StrEnum):
    X86_64 = "x86_64"
    AARCH64 = "aarch64"

    @property
    def debian(self) -> str:
        """The name that Debian and container engines use."""
        return "amd64" if self is Arch.X86_64 else "arm64"


_SPELLINGS = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


def canonical_word(typed: str) -> str:
    """Fold case and the other names of an architecture: `ARM64` is `aarch64`."""
    word = typed.strip().lower()
    return _SPELLINGS.get(word, word)


# In the order in which they are asked. The last two serve only what is named by a path or an image.
PROVIDER_NAMES = ("conda-forge", "apt", "standalone", "source", "path", "image")
