"""Read the facts about the user's files that `investigate/clashes.py` needs."""

import filecmp
import mmap
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.environments.installed import InstalledPackage
from crashmatrix.environments.ownership import name_to_give
from crashmatrix.model.jobs import Process
from crashmatrix.model.user_environment import Displacement, LoadedLibrary, Overlap

_EXTENSION_MODULE = re.compile(r"(?!lib)\w+\.so|\w+\.(cpython-[\w-]+|abi3t?)\.so")
# Many wheels have these by accident, and the parts of a namespace all have its `__init__.py`.
_HARMLESS_TO_SHARE = re.compile(
    r"(^|/)__init__\.py$|^(tests?|testing|docs?|examples?|benchmarks?|scripts|setup|conftest)[/.]"
)


def with_numpy_builds(
    loaded: Sequence[LoadedLibrary], packages: Sequence[InstalledPackage]
) -> list[LoadedLibrary]:
    """Mark the extension modules that were built for NumPy 1, if a later NumPy is installed."""
    version = next((package.version for package in packages if package.name == "numpy"), "1.")
    if version.startswith("1."):
        return list(loaded)
    marked = []
    for library in loaded:
        is_candidate = library.package != "numpy" and _EXTENSION_MODULE.fullmatch(library.name)
        is_old = bool(is_candidate) and _was_built_for_numpy_1(library.path)
        marked.append(replace(library, is_for_numpy_1=is_old))
    return marked


def _was_built_for_numpy_1(path: str) -> bool:
    """Tell whether the module looks for NumPy's C API only where NumPy 1 has it.

    NumPy 2 moved the API to `numpy._core`. Its headers and pybind11 2.12 know both places.
    """
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if content.find(b"_ARRAY_API") < 0 or content.find(b"numpy._core") >= 0:
            return False
        old_places = (b"numpy.core._multiarray_umath", b"numpy.core.multiarray")
        return any(content.find(place) >= 0 for place in old_places)
    return False


def find_displacements(
    process: Process,
    loaded: Sequence[LoadedLibrary],
    packages: Sequence[InstalledPackage],
    wholes: Mapping[str, str],
) -> tuple[Displacement, ...]:
    """Find the libraries that a variable brought in, where a package in use has its own copy."""
    if not (process.env.get("LD_PRELOAD") or process.env.get("LD_LIBRARY_PATH")):
        return ()
    loaded_paths = {library.path for library in loaded}
    copies: dict[str, list[tuple[str, str]]] = {}
    for package in _packages_in_use(loaded, packages, wholes):
        for path in package.libraries:
            owner = name_to_give(package, wholes)
            copies.setdefault(os.path.basename(path), []).append((path, owner))
    stems = {name.partition(".so")[0] for name in copies}
    displacements = []
    for library in loaded:
        # OpenBLAS's file is named libopenblasp-r0.3.21.so, and its soname is libopenblas.so.0.
        if not library.name.startswith(tuple(stems)):
            continue
        soname = _soname(library.path)
        own_copies = [copy for copy in copies.get(soname, ()) if os.path.isfile(copy[0])]
        if not own_copies or any(os.path.realpath(path) in loaded_paths for path, _ in own_copies):
            continue
        path, owner = own_copies[0]
        variable = _variable_behind(library.path, soname, process)
        with suppress(OSError):
            if variable and not filecmp.cmp(path, library.path):
                displacements.append(Displacement(by=library, package=owner, variable=variable))
    return tuple(displacements)


def _packages_in_use(
    loaded: Sequence[LoadedLibrary], packages: Sequence[InstalledPackage], wholes: Mapping[str, str]
) -> list[InstalledPackage]:
    """Return the packages with a loaded library and what they require, as torch does cuDNN."""
    owners = {library.package for library in loaded}
    names = set()
    for package in packages:
        if name_to_give(package, wholes) in owners:
            names.update([package.name, *package.requires])
    return [package for package in packages if package.name in names]


def _soname(path: str) -> str:
    """Return the name by which other libraries ask for this one."""
    # Slow to import, and seldom needed.
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    with suppress(OSError, ELFError), open(path, "rb") as file:
        section = ELFFile(file).get_section_by_name(".dynamic")
        for tag in section.iter_tags("DT_SONAME") if isinstance(section, DynamicSection) else ():
            return str(vars(tag)["soname"])
    return os.path.basename(path)


def _variable_behind(path: str, soname: str, process: Process) -> str | None:
    def leads_to_it(*parts: str) -> bool:
        return os.path.realpath(os.path.join(process.folder, *parts)) == path

    for entry in re.findall(r"[^: ]+", process.env.get("LD_PRELOAD", "")):
        if entry == soname or leads_to_it(entry):
            return "LD_PRELOAD"
    folders = process.env.get("LD_LIBRARY_PATH")
    if folders and any(leads_to_it(folder, soname) for folder in re.split("[:;]", folders)):
        return "LD_LIBRARY_PATH"
    return None


def find_overlaps(
    packages: Sequence[InstalledPackage],
    wholes: Mapping[str, str],
    conda_site: str,
    in_use: Collection[str | None],
) -> tuple[Overlap, ...]:
    """Find the pairs of packages that list the same file of code, where one of them is `in_use`."""
    first_owners: dict[str, tuple[int, str]] = {}
    shared: dict[tuple[int, int], list[str]] = {}
    for index, package in enumerate(packages):
        site = conda_site if package.is_from_conda else str(package.record.parent)
        for path, digest in _code_files(package, site).items():
            first, first_digest = first_owners.setdefault(path, (index, digest))
            if first != index and not (digest and digest == first_digest):
                is_in_site = path.startswith(f"{site}/")
                name = path[len(site) + 1 :] if is_in_site else os.path.basename(path)
                shared.setdefault((first, index), []).append(name)
    overlaps = []
    for (first, second), files in shared.items():
        pair = sorted(
            (packages[first], packages[second]),
            key=lambda package: (package.name, package.installer),
        )
        names = tuple(name_to_give(package, wholes) for package in pair)
        installers = tuple(package.installer for package in pair)
        # The parts of one conda release may share files, and Debian may describe a package twice.
        is_one_package = names[0] == names[1] and installers[0] == installers[1]
        if not is_one_package and any(name in in_use for name in names):
            # Native code first, since only a few files are shown.
            files.sort(key=lambda name: (name.endswith(".py"), name))
            overlaps.append(Overlap(packages=names, installers=installers, files=tuple(files)))
    return tuple(overlaps)


def _code_files(package: InstalledPackage, site: str) -> dict[str, str]:
    """Map the absolute path of each module and library of a package to its hash, or to ""."""
    files = dict.fromkeys(package.libraries, "")
    for path, digest in package.files.items():
        if path.startswith("../"):
            continue
        absolute = f"{site}/{path}"
        if absolute in files or (path.endswith(".py") and not _HARMLESS_TO_SHARE.search(path)):
            files[absolute] = digest
    return files
