"""What `identify` found."""

from enum import StrEnum

import msgspec

from crashmatrix.model.results import Cause, Frame
from crashmatrix.model.vocabulary import Outcome


class ObservedCrash(msgspec.Struct, frozen=True, kw_only=True):
    """A crash, as far as a trace or a core file describes it."""

    signature: str
    # None where a stack comes with no word of how the program ended.
    outcome: Outcome | None = None
    signal: str | None = None
    message: str = ""
    frames: tuple[Frame, ...] = ()
    python_stack: tuple[Frame, ...] = ()
    cause: Cause | None = None
    notes: tuple[str, ...] = ()


class Basis(StrEnum):
    """What two crashes have in common, from the strongest evidence to the weakest."""

    SIGNATURE = "signature"
    STACK = "stack"
    FRAME = "frame"
    MESSAGE = "message"
    PYTHON_STACK = "python-stack"


class Match(msgspec.Struct, frozen=True, kw_only=True):
    repro: str
    by: Basis
    cases: tuple[str, ...]
    title: str = ""
    links: tuple[str, ...] = ()
    # Where the repro expects this crash, such as "Python >=3.11.0,<3.11.2".
    expected: tuple[str, ...] = ()
    # The Pythons on which recorded runs had it, and those on which its cases only passed.
    releases: tuple[str, ...] = ()
    passed: tuple[str, ...] = ()
    # The versions that those runs had of the packages that were asked for.
    packages: dict[str, tuple[str, ...]] = {}
    cells: tuple[str, ...] = ()
    # The repro's own path, and the results files.
    paths: tuple[str, ...] = ()


class Identification(ObservedCrash, frozen=True, kw_only=True):
    """The answer of `identify`, with the fields of its `--json`."""

    matches: tuple[Match, ...] = ()
    # The numbers of repros and of recorded runs that the crash was compared with.
    repros: int = 0
    runs: int = 0
