"""A cell's installed PyPI packages. `packages.py`, which is slow to import, installs them."""

from pathlib import Path

import msgspec

from crashmatrix.model.package_sources import PackageSources

# Python would write the bytecode of a file named `.py` in the place of that of `py.py`.
NOT_COMPILED = r"/(Cython|tests)/|/\.py$"


class PackageSet(msgspec.Struct, frozen=True, kw_only=True):
    executable: str
    entry: Path | None = None
    site: Path | None = None
    versions: dict[str, str] = {}
    builds: dict[str, str] = {}
    # Without credentials.
    pins: tuple[str, ...] = ()
    sources: PackageSources = PackageSources()
    # Why the packages are today's, though those of a day were asked for.
    missed_day: str = ""
    # What a published package's tests asked for and did not get.
    caveats: tuple[str, ...] = ()
