"""Leads: what in the user's environment is known to cause crashes. This is pure.

Healthy environments often hold a library twice, because each wheel bundles its own copy under a
name with a hash. So most such pairs are leads only if the crash has something to do with them.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from crashmatrix.model.results import Frame, Library
from crashmatrix.model.user_environment import Clash, ClashKind, LoadedLibrary, PrivateEnvironment

# auditwheel adds a hash each time that it repairs a wheel.
_HASH = re.compile(r"-[0-9a-f]{8}(?=[-.])")
_OPENMP = re.compile(r"lib(gomp|iomp5|omp5?|nvomp)")
_BLAS = re.compile(r"lib(?:scipy_)?(openblas|mkl(?=_rt|_core)|blis|blas$|[st]atlas)")
_CXX = re.compile(r"lib(std)?c\+\+")
_QT = re.compile(r"libQt\d?Core")
# These keep no state that another copy could disturb, and nearly every environment has two.
_OFTEN_BUNDLED = re.compile(r"lib(gfortran|quadmath|gcc_s|z|bz2|lzma|zstd|lz4|brotli\w+|ffi|Xau)")
_OPENMP_MESSAGE = re.compile(r"OMP: Error #15|is incompatible with libgomp")
_NUMPY_MESSAGE = re.compile(
    r"compiled using NumPy 1\.x cannot be run|module compiled against A[BP]I version"
    r"|compiled against NumPy C-API version|ValueError: numpy\.\w+ size changed"
)
# A program that sends itself SIGILL, or runs an illegal instruction in order to stop.
_TRAP_FUNCTION = re.compile(
    r"(?i)(?<![a-z])(t?g?kill|raise|abort|trap|panic(king)?|unreachable|ImmediateCrash)(?![a-z])"
)
_TRAP_MESSAGE = re.compile(r"panicked at|panicked while|Check failed|Fatal error in ")
# The extensions that builds most often assume, by the kernel's names.
_USUAL_EXTENSIONS = {
    "x86_64": (
        "ssse3",
        "sse4_1",
        "sse4_2",
        "popcnt",
        "avx",
        "f16c",
        "fma",
        "bmi2",
        "avx2",
        "avx512f",
    ),
    "aarch64": ("crc32", "atomics", "asimdhp", "asimddp", "sve", "i8mm", "bf16"),
}
_FILES_KEPT = 3


class _CrashFacts(msgspec.Struct, frozen=True, kw_only=True):
    environment: PrivateEnvironment
    signal: str | None
    frames: Sequence[Frame]
    stderr: str

    def is_through(self, libraries: Iterable[LoadedLibrary]) -> bool:
        modules = {frame.module for frame in self.frames}
        return any(library.name in modules for library in libraries)

    def is_through_package(self, packages: Iterable[str | None]) -> bool:
        on_stack = {self.environment.package_of_library(frame.module) for frame in self.frames}
        return not (on_stack - {None}).isdisjoint(packages)

    def loaded(self, stem: re.Pattern[str]) -> list[LoadedLibrary]:
        return [library for library in self.environment.loaded if stem.fullmatch(_stem(library))]


def find_clashes(
    environment: PrivateEnvironment, signal: str | None, frames: Sequence[Frame], stderr: str
) -> tuple[Clash, ...]:
    """Return the leads for a crash or a hang, first those that touch its stack or its message.

    Args:
        environment: What `describe_environment` found.
        signal: The fatal signal, such as "SIGSEGV", if there was one.
        frames: The native stack, innermost first.
        stderr: What the program wrote to standard error.
    """
    crash = _CrashFacts(environment=environment, signal=signal, frames=frames, stderr=stderr)
    clashes: list[Clash] = []
    for find in _FINDERS:
        clashes += find(crash)
    return tuple(sorted(clashes, key=lambda clash: not clash.touches_crash))


def _two_openmp_runtimes(crash: _CrashFacts) -> Iterator[Clash]:
    runtimes = crash.loaded(_OPENMP)
    if len(runtimes) > 1:
        touches = crash.is_through(runtimes) or bool(_OPENMP_MESSAGE.search(crash.stderr))
        yield _clash_of(ClashKind.TWO_OPENMP_RUNTIMES, runtimes, touches)


def _two_blas_libraries(crash: _CrashFacts) -> Iterator[Clash]:
    # One BLAS may be several files in a folder: MKL's parts, or libblas in front of OpenBLAS.
    copies: dict[tuple[str, str], LoadedLibrary] = {}
    generic = []
    for library in crash.environment.loaded:
        found = _BLAS.match(_stem(library))
        if found and found[1] == "blas":
            generic.append(library)
        elif found:
            copies.setdefault((os.path.dirname(library.path), found[1]), library)
    folders = {folder for folder, _ in copies}
    libraries = [*copies.values()]
    libraries += [library for library in generic if os.path.dirname(library.path) not in folders]
    if len(libraries) < 2:
        return
    has_mkl = any(kind == "mkl" for _, kind in copies)
    in_mkl = has_mkl and any((frame.module or "").startswith("libmkl_") for frame in crash.frames)
    touches = in_mkl or crash.is_through([*libraries, *generic])
    if touches or sum(not _is_private(library) for library in libraries) > 1:
        yield _clash_of(ClashKind.TWO_BLAS_LIBRARIES, libraries, touches)


def _two_cxx_runtimes(crash: _CrashFacts) -> Iterator[Clash]:
    runtimes = crash.loaded(_CXX)
    touches = crash.is_through(runtimes)
    # On musl every wheel has its own.
    if len(runtimes) > 1 and (touches or not all(map(_is_private, runtimes))):
        yield _clash_of(ClashKind.TWO_CXX_RUNTIMES, runtimes, touches)


def _two_qts(crash: _CrashFacts) -> Iterator[Clash]:
    if len(cores := crash.loaded(_QT)) > 1:
        touches = any((frame.module or "").startswith("libQt") for frame in crash.frames)
        yield _clash_of(ClashKind.DUPLICATE_LIBRARY, cores, touches)


def _duplicate_libraries(crash: _CrashFacts) -> Iterator[Clash]:
    """Yield one lead for each set of packages that have libraries in common."""
    copies_by_stem: dict[str, list[LoadedLibrary]] = {}
    for library in crash.environment.loaded:
        stem = _stem(library)
        has_own_finder = _OPENMP.fullmatch(stem) or _BLAS.match(stem) or _CXX.fullmatch(stem)
        is_module = ".cpython-" in stem or stem.endswith(".abi3") or not stem.startswith("lib")
        if not (has_own_finder or is_module or stem.startswith("libQt")):
            copies_by_stem.setdefault(stem, []).append(library)
    by_owners: dict[frozenset[str | None], list[LoadedLibrary]] = {}
    for stem, copies in copies_by_stem.items():
        owners = frozenset(library.package for library in copies)
        if len(owners) < 2:
            continue
        is_suspect = len(owners - {None}) > 1 and not _OFTEN_BUNDLED.fullmatch(stem)
        if crash.is_through(copies) or (is_suspect and crash.is_through_package(owners)):
            by_owners.setdefault(owners, []).extend(copies)
    for copies in by_owners.values():
        yield _clash_of(ClashKind.DUPLICATE_LIBRARY, copies, crash.is_through(copies))


def _displaced_libraries(crash: _CrashFacts) -> Iterator[Clash]:
    """Yield one lead for each variable."""
    displacements = crash.environment.displacements
    for variable in dict.fromkeys(displacement.variable for displacement in displacements):
        own = [displacement for displacement in displacements if displacement.variable == variable]
        intruders = [displacement.by for displacement in own]
        packages = tuple(dict.fromkeys(displacement.package for displacement in own))
        yield Clash(
            kind=ClashKind.DISPLACED_LIBRARY,
            packages=packages,
            libraries=_named(intruders),
            touches_crash=crash.is_through(intruders) or crash.is_through_package(packages),
            variable=variable,
        )


def _numpy_abi(crash: _CrashFacts) -> Iterator[Clash]:
    modules = [library for library in crash.environment.loaded if library.is_for_numpy_1]
    versions = {package.name: package.version for package in crash.environment.public.packages}
    has_complained = bool(_NUMPY_MESSAGE.search(crash.stderr))
    if "numpy" in versions and (modules or has_complained):
        yield Clash(
            kind=ClashKind.NUMPY_ABI,
            packages=(*_owners(modules), "numpy"),
            libraries=_named(modules),
            touches_crash=has_complained or crash.is_through(modules),
            numpy_version=versions["numpy"],
        )


def _shared_files(crash: _CrashFacts) -> Iterator[Clash]:
    for overlap in crash.environment.overlaps:
        yield Clash(
            kind=ClashKind.SHARED_FILES,
            packages=tuple(dict.fromkeys(overlap.packages)),
            touches_crash=crash.is_through_package(overlap.packages),
            installers=overlap.installers,
            files=overlap.files[:_FILES_KEPT],
            file_count=len(overlap.files),
        )


def _missing_instruction(crash: _CrashFacts) -> Iterator[Clash]:
    environment, innermost = crash.environment, next(iter(crash.frames), Frame())
    if crash.signal != "SIGILL" or not environment.cpu_extensions:
        return
    if _TRAP_FUNCTION.search(innermost.function or "") or _TRAP_MESSAGE.search(crash.stderr):
        return
    # libc and the loader choose their code by the CPU, and are often without symbols.
    if re.match(r"libc[.-]|libpthread|ld-", innermost.module or ""):
        return
    usual = _USUAL_EXTENSIONS.get(environment.public.platform.architecture, ())
    if missing := tuple(name for name in usual if name not in environment.cpu_extensions):
        libraries = [library for library in environment.loaded if library.name == innermost.module]
        yield Clash(
            kind=ClashKind.MISSING_INSTRUCTION,
            packages=_owners(libraries),
            libraries=_named(libraries),
            touches_crash=True,
            missing_extensions=missing,
        )


# The most telling first.
_FINDERS: tuple[Callable[[_CrashFacts], Iterator[Clash]], ...] = (
    _missing_instruction,
    _numpy_abi,
    _displaced_libraries,
    _two_openmp_runtimes,
    _two_qts,
    _shared_files,
    _two_cxx_runtimes,
    _two_blas_libraries,
    _duplicate_libraries,
)


def _stem(library: LoadedLibrary) -> str:
    """Return a library's name without hash or version: `libfoo` for `libfoo-1a2b3c4d.so.1`."""
    name = _HASH.sub("", library.name).partition(".so")[0]
    # For libfoo-1.2.so, auditwheel writes libfoo-1-1a2b3c4d.2.so.
    return re.sub(r"-r?\d[\d.]*$", "", name)


def _is_private(library: LoadedLibrary) -> bool:
    """Tell whether a wheel has renamed the library, so that only that wheel asks for it."""
    return bool(_HASH.search(library.name))


def _owners(libraries: Iterable[LoadedLibrary]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(library.package for library in libraries if library.package))


def _named(libraries: Iterable[LoadedLibrary]) -> tuple[Library, ...]:
    return tuple(Library(library.name, library.package) for library in libraries)


def _clash_of(kind: ClashKind, libraries: Sequence[LoadedLibrary], touches_crash: bool) -> Clash:
    return Clash(
        kind=kind,
        packages=_owners(libraries),
        libraries=_named(libraries),
        touches_crash=touches_crash,
    )
