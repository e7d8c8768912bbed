"""The copy of a project that one build works in, and what the build did with it."""

import codecs
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crashmatrix.interpreters.projects.named_files import named_in_rules
from crashmatrix.interpreters.projects.reads import (
    Reads,
    is_test_or_repro,
    may_compare_times,
    watching,
)
from crashmatrix.interpreters.projects.repositories import lend_history
from crashmatrix.interpreters.projects.sources import Sources, copy_to, refuse_changed, unpack
from crashmatrix.store.services import Services

_BUILT_BY_SETUPTOOLS = re.compile(r"build/(lib|temp)[^/]*/")
_HOUR_NS = 3600 * 10**9


class BuildCopy:
    def __init__(self, services: Services, sources: Sources, root: Path) -> None:
        self._services, self._sources, self._root = services, sources, root
        # The names of what the build can open, and then of what it did.
        self._names: list[str] = []
        self._opened: set[str] = set()
        self._changed: list[str] = []
        # The time that each product of an earlier build was given.
        self._backdated: dict[str, int] = {}
        if sources.project.is_dir():
            self._changed = copy_to(sources, root)
            self._names = [name for name, entry in sources.entries.items() if entry.kind != "link"]
            self.project = root / sources.prefix
            self._backdate_products()
        else:
            self.project = unpack(services, sources.project, root)
        _remove_byte_order_mark(self.project / "pyproject.toml")

    def lend_history(self) -> bool:
        """Make the copy a clone, for builds that ask git. Return False if there is no git."""
        for folder, repository in self._sources.repositories.items():
            if (self._root / folder).is_dir():
                overlooked = {
                    name
                    for name in repository.index
                    if self._is_no_edit(os.path.normpath(f"{folder}/{name}"))
                }
                lend_history(self._services, repository, self._root / folder, overlooked)
                self._names.append(f"{folder}/.git/HEAD")
        return "." in self._sources.repositories

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Note what is opened while the block runs."""
        with watching(self._root, self._names) as opened:
            yield
            self._opened = opened()
        refuse_changed([name for name in self._changed if name in self._opened])

    def reads(self, outside: list[str]) -> Reads:
        opened = sorted(self._opened & self._sources.entries.keys())
        return Reads(
            opened=tuple(map(os.fsencode, opened)),
            outside=tuple(outside),
            asked_git=any(name.endswith("/.git/HEAD") for name in self._opened),
            compared_times=may_compare_times(self._sources, self._root, opened),
        )

    def named_files(self, variables: dict[str, str]) -> set[str]:
        """Return the files elsewhere on the machine that the build's rules name."""
        return named_in_rules(self._root, self._opened, variables)

    def generated(self) -> list[str]:
        """Name the files that the build has added to the project's own folders."""
        folders = {os.path.dirname(name) for name in self._sources.entries}
        added = []
        for folder in sorted(folders):
            with suppress(OSError):
                added += [os.path.join(folder, name) for name in os.listdir(self._root / folder)]
        return [name for name in added if name not in self._sources.entries and name.isprintable()]

    def untranslated(self) -> list[str]:
        """Name the .pyx files whose C the build has used as it was, without running Cython."""
        found = []
        for name, modified in self._backdated.items():
            path, source = self._root / name, f"{os.path.splitext(name)[0]}.pyx"
            is_used = name in self._opened and source in self._sources.entries
            if is_used and path.exists() and path.stat().st_mtime_ns == modified:
                found.append(source.removeprefix(self._sources.prefix))
        return found

    def tidy(self) -> None:
        """Remove what the build never opened. A debugger will look for the rest."""
        for folder in self._sources.repositories:
            shutil.rmtree(self._root / folder / ".git", ignore_errors=True)
        for name in set(self._names) - self._opened:
            path = self._root / name
            # The build may have put a link in place of a folder above it.
            if os.path.realpath(path.parent) == os.path.normpath(
                self._root.resolve() / name / ".."
            ):
                with suppress(OSError):
                    path.unlink()

    def _is_no_edit(self, name: str) -> bool:
        """Whether git is to overlook a tracked file: a test, or one that only the copy changed."""
        entry = self._sources.entries.get(name)
        if entry is None:
            return not self._sources.is_in_project(name) or is_test_or_repro(self._sources, name)
        return entry.kind == "link" or is_test_or_repro(self._sources, name)

    def _backdate_products(self) -> None:
        """Make what Cython and setuptools once wrote look old, so that they write it again.

        It may be from another version of Cython, or for another build of Python.
        """
        entries = self._sources.entries
        long_ago = min((entry.modified_ns for entry in entries.values()), default=0) - _HOUR_NS
        for name, entry in entries.items():
            is_built = _BUILT_BY_SETUPTOOLS.match(name.removeprefix(self._sources.prefix))
            if entry.kind == "file" and (is_built or _is_from_cython(self._root / name)):
                os.utime(self._root / name, ns=(long_ago, long_ago))
                self._backdated[name] = (self._root / name).stat().st_mtime_ns


def _is_from_cython(path: Path) -> bool:
    if path.suffix not in (".c", ".cpp"):
        return False
    with path.open("rb") as file:
        return b"Generated by Cython" in file.read(100)


def _remove_byte_order_mark(path: Path) -> None:
    """No back end reads a file that has one."""
    if path.is_file() and (content := path.read_bytes()).startswith(codecs.BOM_UTF8):
        status = path.stat()
        path.unlink()
        path.write_bytes(content.removeprefix(codecs.BOM_UTF8))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
