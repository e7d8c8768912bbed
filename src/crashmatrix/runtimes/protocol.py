"""The interface of every runtime. Callers use it, and never ask which runtime they have."""

from pathlib import Path
from typing import Literal, Protocol

import msgspec
from packaging.version import Version

from crashmatrix.model.jobs import Job, JobReport
from crashmatrix.model.vocabulary import Libc

CompiledLanguage = Literal["c", "c++"]


class Toolchain(msgspec.Struct, frozen=True, kw_only=True):
    """A compiler, and where it runs."""

    runtime: "Runtime"
    command: tuple[str, ...]
    # Changes whenever the compiler does.
    identity: str
    env: dict[str, str]
    ldflags: tuple[str, ...] = ()
    # Debian's musl-gcc would link glibc's OpenMP runtime, which musl cannot load.
    has_openmp: bool = True


class ImageContents(msgspec.Struct, frozen=True):
    """What `container/image_survey.py` finds on an image's PATH."""

    python: str | None
    pythons: dict[str, str]
    cc: str | None
    cxx: str | None = msgspec.field(name="c++")
    machine: str | None = None


class Image(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    # As the engine labels it, which an import may get wrong.
    platform: str
    env: dict[str, str]
    from_recipe: bool = False

    @property
    def identity(self) -> str:
        """Return the id with the platform, since containerd gives all platforms the same id."""
        return f"{self.id} {self.platform}"


class Debugger(msgspec.Struct, frozen=True):
    argv: tuple[str, ...]
    # What the user types to start the program.
    start: str


class Runtime(Protocol):
    # For the record of a result: `host` or `container`, and whether through QEMU.
    name: str
    emulated: bool
    # For people, as in "in a container".
    description: str
    # Differs whenever the libraries or the tools around a program may differ.
    identity: str
    # Whether this machine's files, tools and network are out of a program's reach.
    in_container: bool
    # The variables that every program here starts from, and those that a build system does.
    env: dict[str, str]
    tool_env: dict[str, str]

    def run(self, job: Job) -> JobReport:
        """Run a program that cannot change the cache. Raises `HarnessError` if it cannot start."""

    def run_writing(self, job: Job, folder: Path) -> JobReport:
        """Run a tool that fills `folder`, a cache entry in the making. It may be confined."""

    def run_helper(self, job: Job, *arguments: str) -> JobReport:
        """Run the supervisor's own Python with these arguments, in place of the job's program."""

    def unwinding(self, job: Job, *, intrusive: bool) -> Job:
        """Return the job, set up to report native frames.

        Without `intrusive`, that is done only if nothing has to be loaded into the program.
        """

    def confining(self, job: Job, *, is_stranger: bool, project: Path | None = None) -> Job:
        """Return the job, kept from the user's files, the network and other processes.

        A stranger's job cannot read the user's files either. `project` holds the user's program.
        """

    def toolchain(self, language: CompiledLanguage, libc: Libc) -> Toolchain:
        """Return the compiler for programs that run here. Raise `CellStopped` if there is none."""

    def for_builds(self) -> "Runtime":
        """Return the runtime in which a build can start both this one's Python and its compiler."""

    def make(self, toolchain: Toolchain) -> tuple[int, dict[str, str]]:
        """Return how many jobs `make` may run here, and the variables that locate its tools."""

    def has_library(self, name: str) -> bool:
        """Tell whether the system here is known to have this shared library."""

    def image(self) -> tuple[Image, ImageContents]:
        """Return the image and its programs. Raise `Unavailable` if this runtime has no image."""

    def debugger(self, job: Job, python: Version) -> Debugger:
        """Return the command that starts gdb on the job's program."""
