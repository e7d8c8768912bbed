"""Which installed package a person would name for a module or a shared library."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from crashmatrix.environments.installed import InstalledPackage


def pinned_by(named: Sequence[str], pins: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Map each package that a named one pins, directly or through others, to the named one."""
    owners, waiting = {name: name for name in named}, list(named)
    while waiting:
        name = waiting.pop(0)
        for pinned in pins.get(name, ()):
            if pinned not in owners:
                owners[pinned] = owners[name]
                waiting.append(pinned)
    return owners


def conda_wholes(packages: Sequence[InstalledPackage]) -> dict[str, str]:
    """Map the parts of a conda release to its whole, as `py-opencv` and `libopencv` to `opencv`."""
    from_conda = {package.name: package for package in packages if package.is_from_conda}
    pins: dict[str, list[str]] = {}
    for package in from_conda.values():
        for name, version in package.requires.items():
            part = from_conda.get(name)
            if part and version == package.version and _stands_for(package, part):
                pins.setdefault(package.name, []).append(name)
    parts = set()
    for names in pins.values():
        parts.update(names)
    owners = pinned_by(sorted(pins.keys() - parts, key=lambda name: (len(name), name)), pins)
    return {part: whole for part, whole in owners.items() if part != whole}


def _stands_for(package: InstalledPackage, pinned: InstalledPackage) -> bool:
    """Tell whether people name `package` for another that it pins at its own version."""
    # liblapack pins libblas, and mkl-devel pins mkl.
    if package.name.startswith("lib") or package.name.endswith(("-devel", "-dev")):
        return False
    # dask pins distributed, which is imported by that name.
    if pinned.name.replace("-", "_") in pinned.modules:
        return False
    # pytorch stands for libtorch, but gst-plugins-base does not for gstreamer.
    stem = pinned.name.removeprefix("lib").partition("-")[0]
    return not package.libraries or stem in package.name


def name_to_give(package: InstalledPackage, wholes: Mapping[str, str]) -> str:
    """Return the package's name or, for a part of a conda release, that of the whole."""
    return wholes.get(package.name, package.name) if package.is_from_conda else package.name


class LibraryOwners:
    """Finds the package of a shared library by the library's path."""

    def __init__(self, packages: Sequence[InstalledPackage], wholes: Mapping[str, str]) -> None:
        self.by_path: dict[str, str] = {}
        self._by_folder: dict[str, str] = {}
        # Of two packages that list one file, the later one wrote it.
        for package in sorted(packages, key=_installation_order):
            owner = name_to_give(package, wholes)
            self.by_path.update(dict.fromkeys(package.libraries, owner))
            for folder in package.folders:
                self._by_folder[os.path.realpath(folder)] = owner

    @property
    def is_empty(self) -> bool:
        return not (self.by_path or self._by_folder)

    def owner_of(self, real_path: str) -> str | None:
        if owner := self.by_path.get(real_path):
            return owner
        folder = os.path.dirname(real_path)
        while self._by_folder and folder.strip("/"):
            if owner := self._by_folder.get(folder):
                return owner
            # An editable project does not own an environment that is kept in its folder.
            if os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta"):
                break
            folder = os.path.dirname(folder)
        return None


def _installation_order(package: InstalledPackage) -> tuple[bool, float]:
    with suppress(OSError):
        return not package.is_from_conda, package.record.stat().st_mtime
    return not package.is_from_conda, 0.0
