"""`matrix.toml`: named sets of environments."""

import itertools
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.config import tables
from crashmatrix.config.settings import check_providers
from crashmatrix.config.suites import checked_package
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.machine import host_arch, host_libc
from crashmatrix.model.privacy import expanded, shareable_path
from crashmatrix.model.repro import Table
from crashmatrix.model.versions import is_path, is_source_tree, parse_python, split_revision
from crashmatrix.model.vocabulary import Arch, Build, Check, Libc

MATRIX_FILE = "matrix.toml"
MAX_ENVIRONMENTS = 10_000


class Axes(Table, frozen=True, kw_only=True):
    python: tuple[str, ...] = ()
    build: tuple[Build, ...] = ()
    libc: tuple[Libc, ...] = ()
    arch: tuple[Arch, ...] = ()
    image: tuple[str, ...] = ()
    check: tuple[Check, ...] = ()

    def __bool__(self) -> bool:
        """Tell whether any environment axis is set. A check alone names no environment."""
        return any((self.python, self.build, self.libc, self.arch, self.image))


class MatrixEntry(Axes, frozen=True, kw_only=True):
    """One entry of a set, which stands for every combination of its axes' values."""

    exclude: tuple[Axes, ...] = ()
    container: bool = False
    provider: str | None = None
    configure: tuple[str, ...] = ()
    repros: tuple[str, ...] = ()
    # Requirements of published packages, whose own tests `test --set` runs.
    packages: tuple[str, ...] = ()


class Matrix(Table, frozen=True, kw_only=True):
    sets: dict[str, tuple[MatrixEntry, ...]] = {}
    providers: tuple[str, ...] = ()


class Selected(msgspec.Struct, frozen=True):
    """A request, and the globs of the repros that run on it; none means the default repros."""

    request: EnvRequest
    repros: tuple[str, ...] = ()
    check: Check = Check.NONE
    # Published packages that only other entries list, and so do not run on it.
    other_packages: tuple[str, ...] = ()


def load_matrix(path: Path) -> Matrix:
    with tables.located(path):
        matrix = tables.convert(tables.read_toml(path), Matrix)
        if not (matrix.sets or matrix.providers):
            raise UsageError("the file is empty; add a [[sets.default]] entry, or remove it")
        check_providers(matrix.providers, "providers")
        for name, entries in matrix.sets.items():
            for index, entry in enumerate(entries):
                with tables.located(f"sets.{name}[{index}]"):
                    _check(entry)
    return matrix


def packages_in(entries: Iterable[MatrixEntry]) -> tuple[str, ...]:
    """Return the entries' published packages in normal form, each once."""
    listed = [package for entry in entries for package in entry.packages]
    return tuple(dict.fromkeys(checked_package(package, "packages") for package in listed))


def requests_of(entry: MatrixEntry, base: Path, check: Check = Check.NONE) -> list[EnvRequest]:
    """Return the entry's environments, less the excluded. Paths are relative to `base`."""
    _check(entry)
    requests = []
    for python, build, libc, arch, image in itertools.product(*_axes(entry)):
        request = EnvRequest(
            python=python and python.strip(),
            build=build,
            libc=libc,
            arch=arch,
            image=image,
            container=entry.container,
            provider=entry.provider,
            configure=entry.configure,
        )
        if not any(_excludes(exclusion, request, check) for exclusion in entry.exclude):
            requests.append(_settled(request, base))
    return requests


def _axes(entry: MatrixEntry) -> list[tuple[Any, ...]]:
    listed = (entry.python, entry.build, entry.libc, entry.arch, entry.image)
    return [axis or (None,) for axis in listed]


def _check(entry: MatrixEntry) -> None:
    if math.prod(map(len, _axes(entry))) > MAX_ENVIRONMENTS:
        raise UsageError(f"its product passes the limit of {MAX_ENVIRONMENTS} environments")
    if packages_in([entry]) and entry.repros:
        raise UsageError("give either `repros` or `packages`, and put the others in another set")
    check_providers([entry.provider] if entry.provider else [], "provider")
    with tables.located("python"):
        pythons = list(entry.python)
        for exclusion in entry.exclude:
            pythons += exclusion.python
        for python in pythons:
            if not is_path(python):
                parse_python(python)
    if not all(exclusion or exclusion.check for exclusion in entry.exclude):
        raise UsageError("exclude: an empty table would exclude everything; name an axis in it")
    if any(not image or image.split() != [image] for image in entry.image):
        raise UsageError("image: write a reference such as python:3.12-alpine")


def _excludes(exclusion: Axes, request: EnvRequest, check: Check) -> bool:
    pairs = (
        (exclusion.python, request.python),
        (exclusion.build, request.build or Build.RELEASE),
        (exclusion.libc, request.libc or host_libc()),
        (exclusion.arch, request.arch or host_arch()),
        (exclusion.image, request.image),
        (exclusion.check, check),
    )
    return all(not listed or value in listed for listed, value in pairs)


def _settled(request: EnvRequest, base: Path) -> EnvRequest:
    """Make a request's path, architecture and libc explicit, to mean the same anywhere."""
    replace = msgspec.structs.replace
    if request.image:
        return request
    if request.python and is_path(request.python):
        typed = str(base / expanded(request.python))
        path, revision = split_revision(typed)
        if not (is_source_tree(typed) and path.exists()):
            if path.is_dir() and (path / "bin/python3").exists():
                path = path / "bin/python3"
            if not (path.is_file() and os.access(path, os.X_OK)):
                raise UsageError(
                    f"python: {request.python} is not an interpreter, a CPython checkout or a "
                    "release tarball; check the path"
                )
        shared = shareable_path(path)
        python = (shared if is_path(shared) else f"./{shared}") + (
            f"@{revision}" if revision else ""
        )
        request = replace(request, python=python)
        if not is_source_tree(python):
            return request
    # An id means the same cell on every machine.
    if request.arch is None and host_arch() is not Arch.X86_64:
        request = replace(request, arch=host_arch())
    if request.libc is None and host_libc() is not Libc.GLIBC:
        request = replace(request, libc=host_libc())
    return request
