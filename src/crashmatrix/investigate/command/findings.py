"""What `why` finds out about a command, as typed records. None of them holds any wording."""

from enum import Enum, StrEnum, auto

import msgspec

from crashmatrix.engine.chance import Rate
from crashmatrix.investigate.upgrades.findings import UpgradeFinding
from crashmatrix.model.results import CellResult, Frame
from crashmatrix.model.user_environment import Clash, Package, UserEnvironment


class NeedKind(StrEnum):
    IMPORT = "import"
    ORDER = "order"
    VARIABLE = "variable"
    TEST = "test"


class Need(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Something without which the crash was shown to stay away."""

    kind: NeedKind
    # A top-level module, a variable or a test's id.
    name: str
    # The runs without it, none of which crashed.
    clean_runs: int = 0
    # Of a module: its package, and where the user's own code first asks for it.
    package: str | None = None
    imported_at: str | None = None
    # Of an import: loading the module is not enough, the program must also use it.
    is_used: bool = False
    # Of an order: the module must be imported before this one, or after this one.
    before: str | None = None
    after: str | None = None
    # Of a variable, unless the value is a secret.
    value: str | None = None


class SetSearch(msgspec.Struct, frozen=True, kw_only=True):
    """The result of minimizing one kind of thing."""

    kind: NeedKind
    needs: tuple[Need, ...] = ()
    # The smallest program needs these too, but the whole command can crash without them.
    partial_needs: tuple[Need, ...] = ()
    # The crash still came with all of these left out at once.
    dropped: tuple[str, ...] = ()
    # Of an order: the module in which it crashes. The dropped ones were moved to its other side.
    around: str = ""


class Standalone(msgspec.Struct, frozen=True, kw_only=True):
    """A copy of the user's own code, cut down, that was seen to have the crash in a new folder."""

    # These three hold no secret and no home folder.
    files: dict[str, bytes]
    # What follows `python`.
    arguments: tuple[str, ...]
    variables: dict[str, str]
    # It was run with more of the user's variables than those.
    needs_other_variables: bool = False
    needs_display: bool = False
    input_file: str | None = None
    # Those whose modules or libraries it loads.
    packages: tuple[Package, ...]
    # The names of the user's files that it reads, and that are not copied.
    data_files: tuple[str, ...] = ()
    rate: Rate
    timeout: float

    @property
    def conda_specs(self) -> tuple[str, ...]:
        specs = []
        for package in self.packages:
            if package.installer == "conda" and package.name != "python":
                # A build's name means nothing in another channel.
                build = f"={package.build}" if package.channel == "conda-forge" else ""
                specs.append(f"{package.conda_name}={package.version}{build}")
        return tuple(specs)

    @property
    def pypi_requirements(self) -> tuple[str, ...]:
        """List the pinned PyPI packages.

        Skip local ones, whose names on an index may be other code.
        """
        requirements = []
        for package in self.packages:
            if package.installer != "conda" and not package.is_local:
                requirements.append(f"{package.name}=={package.version}")
        return tuple(requirements)


class SavedRepro(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    # As `--python` takes it.
    python: str
    # Of the saved repro, with newly installed packages. None if it was not run.
    result: CellResult | None = None


class Limitation(Enum):
    """Why something was not found out."""

    NOT_PYTHON = auto()
    UNTRACED = auto()
    UNKNOWN_ENVIRONMENT = auto()
    CANNOT_CONFINE = auto()
    NOT_REPEATED = auto()
    PIPED_INPUT = auto()
    NOT_UTF8 = auto()
    NO_NETWORK = auto()
    NO_HOOK = auto()
    NO_STANDALONE = auto()
    OUT_OF_TIME = auto()
    STOPPED = auto()


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """All that is known of a command so far."""

    # As it may be shown to others.
    command: str
    # Of the user's own run; or, if that passed, of a repeat that did not.
    result: CellResult
    was_interrupted: bool = False
    # How the first run may have hidden something.
    caveats: tuple[str, ...] = ()
    # The file name of the program that crashed, if that is not Python.
    other_program: str = ""
    # The number of the first run that crashed.
    first_crash: int = 1
    # The package in whose code it crashed, and each thread's innermost frame of the user's own.
    package: Package | None = None
    own_frames: tuple[Frame, ...] = ()
    # Each thread's Python stack: of a hang, or of a crash in a thread that runs no Python code.
    python_threads: tuple[tuple[Frame, ...], ...] = ()
    environment: UserEnvironment | None = None
    clashes: tuple[Clash, ...] = ()
    # The further runs of the unchanged command, and one that ended in another way.
    rate: Rate = Rate()
    other_ending: CellResult | None = None
    is_confined: bool = True
    upgrade: UpgradeFinding | None = None
    searches: tuple[SetSearch, ...] = ()
    standalone: Standalone | None = None
    saved: SavedRepro | None = None
    limitations: tuple[Limitation, ...] = ()

    @property
    def own_frame(self) -> Frame | None:
        """Return the user's own line in the thread that crashed or hung, or else the main one."""
        stack = self.result.python_stack or next(iter(self.python_threads), ())
        return next((frame for frame in stack if frame in self.own_frames), None)

    @property
    def needs(self) -> list[Need]:
        needs: list[Need] = []
        for search in self.searches:
            needs += search.needs
        return needs

    def limited_by(self, *limitations: Limitation) -> "Explanation":
        both = dict.fromkeys((*self.limitations, *limitations))
        return msgspec.structs.replace(self, limitations=tuple(both))
