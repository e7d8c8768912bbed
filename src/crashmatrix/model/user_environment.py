"""The environment in which the user's own command ran, and the clashes that it may have."""

from enum import StrEnum

import msgspec

from crashmatrix.model.results import Library


class Package(msgspec.Struct, frozen=True, kw_only=True):
    # Normalized. A conda package has conda's name, as in `pytorch` for PyPI's `torch`.
    name: str
    version: str
    # "pip", "uv", "conda", "apt" and so on, or "" if the installer left no sign.
    installer: str = ""
    # Of a conda package: its name as conda spells it, its build string, and its channel's name.
    conda_name: str = ""
    build: str = ""
    channel: str = ""
    # It is editable, or was installed from a folder, a file or version control.
    is_local: bool = False
    # The top-level names that can be imported from its own files.
    modules: tuple[str, ...] = ()
    # The installed packages that it needs.
    requires: tuple[str, ...] = ()


class Platform(msgspec.Struct, frozen=True, kw_only=True):
    # Such as "Debian GNU/Linux 12 (bookworm)", "glibc 2.36" and "x86_64".
    distribution: str
    libc: str
    architecture: str


class UserEnvironment(msgspec.Struct, frozen=True, kw_only=True):
    """What a maintainer would ask for. It has no secret, home folder or user name."""

    python: str
    # "venv", "uv" (an environment or a Python that uv made), "conda", "pyenv" or "system".
    kind: str
    is_debug: bool = False
    is_free_threaded: bool = False
    platform: Platform
    cpu: str
    # The CPUs that the command may use.
    cpu_count: int
    # By name. Of two packages with one name, this has the one that Python finds first.
    packages: tuple[Package, ...] = ()
    # In load order.
    libraries: tuple[Library, ...] = ()
    # Those that affect loading, threads or Python.
    variables: dict[str, str] = {}


class LoadedLibrary(msgspec.Struct, frozen=True, kw_only=True):
    # With links resolved.
    path: str
    package: str | None = None
    # An extension module that was built for NumPy 1. This is looked for only beside a later NumPy.
    is_for_numpy_1: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Displacement(msgspec.Struct, frozen=True, kw_only=True):
    """A variable made the loader take a library in place of a package's own copy."""

    by: LoadedLibrary
    package: str
    variable: str


class Overlap(msgspec.Struct, frozen=True, kw_only=True):
    """Two installed packages list the same files. They have one name if pip overwrote conda's."""

    packages: tuple[str, ...]
    installers: tuple[str, ...]
    # From site-packages on; of a file elsewhere, only its name.
    files: tuple[str, ...]


class PrivateEnvironment(msgspec.Struct, frozen=True, kw_only=True):
    """A `UserEnvironment` with the real paths behind it. Only `public` may be printed or stored."""

    public: UserEnvironment
    prefix: str = ""
    # The folders of installed packages and of the standard library, with and without their links
    # resolved. The sources of an editable package are not among them.
    library_folders: tuple[str, ...] = ()
    # In load order.
    loaded: tuple[LoadedLibrary, ...] = ()
    # The package of each top-level module, and of those one level down, as in `ruamel.yaml`.
    module_owners: dict[str, str] = {}
    # For a part of a conda package, such as `py-opencv`, the whole that people name: `opencv`.
    wholes: dict[str, str] = {}
    displacements: tuple[Displacement, ...] = ()
    # Only those in which one of the packages has a loaded library.
    overlaps: tuple[Overlap, ...] = ()
    # By the kernel's names, such as "avx2".
    cpu_extensions: frozenset[str] = frozenset()

    def package_of_module(self, module: str) -> str | None:
        """Return the package that a person would name for a module, such as `cv2` or `a.b.c`."""
        parts = module.split(".")
        return self.module_owners.get(".".join(parts[:2])) or self.module_owners.get(parts[0])

    def package_of_library(self, name: str | None) -> str | None:
        """Return the package of a loaded file, named as in `Frame.module`.

        Return None if no package owns the file, or if loaded files of that name differ in owner.
        """
        owners = {library.package for library in self.loaded if library.name == name}
        return owners.pop() if len(owners) == 1 else None

    def modules_of(self, name: str) -> tuple[str, ...]:
        """Return a package's top-level modules, with those of the parts that it stands for."""
        modules: set[str] = set()
        for package in self.public.packages:
            if name in (package.name, self.wholes.get(package.name)):
                modules.update(package.modules)
        return tuple(sorted(modules))


class ClashKind(StrEnum):
    TWO_OPENMP_RUNTIMES = "two-openmp-runtimes"
    TWO_BLAS_LIBRARIES = "two-blas-libraries"
    TWO_CXX_RUNTIMES = "two-cxx-runtimes"
    DUPLICATE_LIBRARY = "duplicate-library"
    DISPLACED_LIBRARY = "displaced-library"
    NUMPY_ABI = "numpy-abi"
    SHARED_FILES = "shared-files"
    MISSING_INSTRUCTION = "missing-instruction"


class Clash(msgspec.Struct, frozen=True, kw_only=True):
    """Something in the environment that is known to cause crashes. It is a lead, and no proof."""

    kind: ClashKind
    packages: tuple[str, ...] = ()
    libraries: tuple[Library, ...] = ()
    # One of the libraries is on the crash's stack, or the program's last words tell of the clash.
    touches_crash: bool = False
    # Of a displaced library: what brought in `libraries`, in place of the copies of `packages`.
    variable: str = ""
    # Of a module for another NumPy: the one that is installed.
    numpy_version: str = ""
    # Of shared files: who installed the two packages, the first few files, and their number.
    installers: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    file_count: int = 0
    # Of an illegal instruction: the usual extensions that this CPU lacks.
    missing_extensions: tuple[str, ...] = ()
