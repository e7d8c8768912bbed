"""The copy of a project that one build works in, and what the build did with it."""

import codecs
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crashmatrix.environments.projects.named_files import named_in_rules
from crashmatrix.environments.projects.reads import (
    Reads,
    is_test_or_repro,
    may_compare_times,
    watching,
)
from crashmatrix.environments.projects.repositories import lend_history
from crashmatrix.environments.projects.sources import (
    Entry,
    Sources,
    copy_to,
    refuse_changed,
    unpack,
)
from crashmatrix.environments.providers.source.checkouts import file_digest
from crashmatrix.store.services import Services

_BUILT_BY_SETUPTOOLS = re.compile(r"build/(lib|temp)[^/]*/")
# A debugger looks for the sources in the copy, and an extension may load a library from there.
_NATIVE_CODE = re.compile(
    r"\.([ch](c|h|pp|xx|\+\+)?|[it]pp|tcc|in[cl]|def|f|f90|pyx|px[di]|rs|s|so(\.\d+)*)$", re.I
)
_SMALL_FILE_BYTES = 1 << 20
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
            # A published C file is compiled as it was shipped, as by pip.
            if not sources.is_strangers:
                self.backdate_products()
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
        """Remove the user's files from the copy, but for those that the built code may need.

        The copy stays in the cache, and each edit makes another. It must not keep secrets or data.
        """
        if not self._sources.project.is_dir():
            return
        for folder in self._sources.repositories:
            shutil.rmtree(self._root / folder / ".git", ignore_errors=True)
        removed_contents, generated = set(), []
        for path in _regular_files(self._root):
            name = str(path.relative_to(self._root))
            entry = self._sources.entries.get(name)
            if entry is None:
                generated.append(path)
            elif name not in self._opened or not _is_worth_keeping(path, entry):
                removed_contents.add(entry.content)
                with suppress(OSError):
                    path.unlink()
        # The build makes copies of its own, as setuptools does of package data in `build/lib`.
        for path in generated:
            with suppress(OSError):
                if not _NATIVE_CODE.search(path.name) and file_digest(path) in removed_contents:
                    path.unlink()

    def _is_no_edit(self, name: str) -> bool:
        """Tell whether git must overlook a tracked file: a test, or one changed in the copy."""
        entry = self._sources.entries.get(name)
        if entry is None:
            return not self._sources.is_in_project(name) or is_test_or_repro(self._sources, name)
        return entry.kind == "link" or is_test_or_repro(self._sources, name)

    def backdate_products(self) -> None:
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


def _regular_files(root: Path) -> Iterator[Path]:
    """Yield the files below a folder without following links, which may lead to the user's own."""
    for folder, _, names in os.walk(root):
        for name in names:
            path = Path(folder, name)
            if path.is_file() and not path.is_symlink():
                yield path


def _is_worth_keeping(path: Path, entry: Entry) -> bool:
    """Decide whether a file that the build opened stays in the cache."""
    if _NATIVE_CODE.search(path.name):
        return True
    # Code may have any name. What git tracks is no secret, so only its size speaks against it.
    return entry.is_tracked and path.stat().st_size <= _SMALL_FILE_BYTES


def _is_from_cython(path: Path) -> bool:
    if path.suffix not in (".c", ".cpp"):
        return False
    with path.open("rb") as file:
        return b"Generated by Cython" in file.read(100)


def _remove_byte_order_mark(path: Path) -> None:
    """Strip a UTF-8 byte order mark from the file, since no build back end accepts one."""
    if path.is_file() and (content := path.read_bytes()).startswith(codecs.BOM_UTF8):
        status = path.stat()
        path.unlink()
        path.write_bytes(content.removeprefix(codecs.BOM_UTF8))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
