"""An environment as it is asked for (`EnvRequest`) and as it turned out (`Environment`)."""

import msgspec
from packaging.version import Version

from crashmatrix.model.privacy import shareable
from crashmatrix.model.versions import Release
from crashmatrix.model.vocabulary import Arch, Build, Libc


class EnvRequest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A requested environment. An axis that is None takes its default, or the path's own."""

    python: str | None = None
    build: Build | None = None
    libc: Libc | None = None
    arch: Arch | None = None
    container: bool = False
    image: str | None = None
    provider: str | None = None
    configure: tuple[str, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        """The words that set this request apart from a release build on glibc and x86-64."""
        words = (
            self.image,
            self.python,
            self.build if self.build is not Build.RELEASE else None,
            self.libc if self.libc is not Libc.GLIBC else None,
            self.arch if self.arch is not Arch.X86_64 else None,
            "container" if self.container and not self.image else None,
            self.provider,
            *map(shareable, self.configure),
        )
        return tuple(str(word) for word in words if word)

    @property
    def label(self) -> str:
        return "-".join(self.words)

    @property
    def for_sharing(self) -> "EnvRequest":
        """Return the request without the home folder, which a configure flag may name."""
        return msgspec.structs.replace(self, configure=tuple(map(shareable, self.configure)))


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """The kind of interpreter that a provider is asked for, whatever its version."""

    free_threaded: bool = False
    build: Build = Build.RELEASE
    libc: Libc
    arch: Arch
    configure: tuple[str, ...] = ()

    def __str__(self) -> str:
        threading = "free-threaded " if self.free_threaded else ""
        return f"{threading}{self.build} build for {self.libc} on {self.arch}"


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    """The environment that a cell ran in, as read from its interpreter."""

    python: str
    free_threaded: bool
    build: Build
    libc: Libc
    arch: Arch
    provider: str
    runtime: str
    emulated: bool
    # The provider's name for the exact build: a conda build string, a Debian version, a commit.
    distribution: str = ""
    image: str | None = None

    @property
    def release(self) -> Release:
        found = Release.parse(self.python)
        return Release(found.version if found else Version("0"), self.free_threaded)
