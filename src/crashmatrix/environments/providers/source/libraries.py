"""What `ctypes`, `zlib` and `decimal` need, built for a compiler that lacks it."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from crashmatrix.environments.providers.source import archives
from crashmatrix.environments.providers.source.builder import SourceBuilder
from crashmatrix.model.errors import Outage, Unavailable
from crashmatrix.store.channels import debian_sources
from crashmatrix.store.services import Services

# They are linked into the modules, which then need no search path. New compilers refuse an
# undeclared call that libffi 3.4.4 makes.
_CFLAGS = "-g -O1 -fPIC -Wno-implicit-function-declaration"


class _LibraryRecipe(msgspec.Struct, frozen=True, kw_only=True):
    package: str
    link_name: str
    configure: tuple[str, ...]
    goal: str
    archive: str
    headers: tuple[str, ...]


_LIBRARIES = (
    _LibraryRecipe(
        package="libffi",
        link_name="ffi",
        configure=tuple(
            f"--disable-{feature}"
            for feature in ("shared", "docs", "builddir", "dependency-tracking")
        ),
        goal="libffi.la",
        archive=".libs/libffi.a",
        headers=("include/ffi.h", "include/ffitarget.h"),
    ),
    _LibraryRecipe(
        package="zlib",
        link_name="z",
        configure=("--static",),
        goal="libz.a",
        archive="libz.a",
        headers=("zlib.h", "zconf.h"),
    ),
)
_MPDECIMAL = _LibraryRecipe(
    package="mpdecimal",
    link_name="mpdec",
    configure=("--disable-cxx", "--disable-shared"),
    goal="default",
    archive="libmpdec/libmpdec.a",
    headers=("libmpdec/mpdecimal.h",),
)
_CAN_LINK = 'echo "#include <$1>\nint main(void) { return 0; }" > probe.c && $CC probe.c -l$2'


def supply(builder: SourceBuilder, folder: Path, *, with_mpdecimal: bool) -> None:
    """Fill `folder` with the headers and libraries that the compiler does not find itself."""
    folder.mkdir()
    for library in _LIBRARIES:
        _supply_one(builder, folder, library)
    if with_mpdecimal:
        # CPython builds without it, and a cell that would miss it says so.
        with suppress(Unavailable):
            _supply_one(builder, folder, _MPDECIMAL)


def _supply_one(builder: SourceBuilder, folder: Path, library: _LibraryRecipe) -> None:
    probe = ("sh", "-c", _CAN_LINK, "sh", Path(library.headers[0]).name, library.link_name)
    if not builder.attempt(folder, *probe).ok:
        shutil.copytree(_built(builder, library), folder, dirs_exist_ok=True)


def _built(parent: SourceBuilder, library: _LibraryRecipe) -> Path:
    services = parent.services

    def make(entry: Path) -> None:
        builder = SourceBuilder(services, parent.toolchain, library.package)
        with services.store.scratch() as scratch:
            tree = _source_of(services, library.package, scratch)
            configure = ("sh", "./configure", *library.configure)
            builder.step("configuring", tree, *configure, env={"CFLAGS": _CFLAGS})
            builder.step("compiling", tree, *builder.make, library.goal)
            for place, names in (("lib", (library.archive,)), ("include", library.headers)):
                (entry / place).mkdir()
                for name in names:
                    shutil.copy(tree / name, entry / place)

    inputs = (library, _CFLAGS, parent.toolchain.identity)
    return services.store.get("libraries", inputs, make).path


def _source_of(services: Services, name: str, scratch: Path) -> Path:
    outage = None
    for suite in debian_sources.suites():
        try:
            packages = debian_sources.packages(services, suite)
            if offered := [package for package in packages if package.name == name]:
                debian_sources.download(services, offered[-1], scratch / name)
                archives.unpack(services, scratch / name, scratch / suite)
        except Outage as error:
            outage = outage or error
        # Some suites carry a snapshot of the repository, which would need autoconf.
        if (scratch / suite / "configure").exists():
            return scratch / suite
    raise outage or Unavailable(
        f"building CPython needs {name}, and its source comes only from apt. For glibc, install "
        "libffi-dev and zlib1g-dev (Fedora: libffi-devel and zlib-devel) or add --container; "
        "for musl, use --provider standalone or an Alpine --image"
    )
