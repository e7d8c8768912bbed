"""One lasting build tree for each checkout and target, so that the next commit compiles little."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from crashmatrix.environments.providers.source import cpython
from crashmatrix.environments.providers.source.builder import BuildFailed, SourceBuilder
from crashmatrix.environments.providers.source.checkouts import FileDigests, content_of
from crashmatrix.model.errors import HarnessError
from crashmatrix.store.files import digest, write_atomically

# What these generate is not rebuilt reliably, and a change to one rebuilds nearly all anyway.
_BUILD_SYSTEM = re.compile(
    r"configure|Makefile\.pre\.in|pyconfig\.h\.in|setup\.py"
    r"|Modules/(Setup[^/]*|makesetup|config\.c\.in)"
)
# Has the compiler list each object's headers. CPython's Makefile knows only some of them, and a
# stale object would put one commit's behaviour under another's name.
_LIST_HEADERS = "CFLAGS_NODIST=-MMD"


class BuildTree:
    def __init__(self, builder: SourceBuilder, checkout: Path, arguments: Sequence[str]) -> None:
        self._builder = builder
        self._arguments = arguments
        self._name = digest(checkout, arguments, builder.toolchain.identity)
        self._work = builder.services.store.root / "build-trees" / self._name
        self._tree = self._work / cpython.TREE
        # Exists only while no step is under way: a kill can leave half a file that looks new.
        self._state = self._work / "contents.json"

    def build(self, source: Path, contents: FileDigests, entry: Path) -> None:
        """Install `contents`, which are files of `source`, into `entry`."""
        store = self._builder.services.store
        store.leases.hold(f"build-trees/{self._name}")
        with store.exclusively(f"build-tree-{self._name}"):
            before = self._take_state()
            if before and not any(map(_BUILD_SYSTEM.fullmatch, _changed(before, contents))):
                with suppress(BuildFailed):
                    self._update(source, before, contents)
                    return self._make(contents, entry)
                self._builder.services.progress.note(
                    f"the incremental build of {self._builder.what} failed; trying a clean one"
                )
                self._take_state()
            shutil.rmtree(self._work, ignore_errors=True)
            self._tree.mkdir(parents=True)
            self._update(source, {}, contents)
            cpython.configure(self._builder, self._work, self._arguments)
            return self._make(contents, entry)

    def _take_state(self) -> FileDigests:
        """Read and delete the record of what the tree was last built from."""
        try:
            return msgspec.json.decode(self._state.read_bytes(), type=FileDigests)
        except (OSError, msgspec.DecodeError):
            return {}
        finally:
            self._state.unlink(missing_ok=True)

    def _make(self, contents: FileDigests, entry: Path) -> None:
        state = msgspec.json.encode(contents)
        try:
            cpython.compile_tree(self._builder, self._work, _LIST_HEADERS)
            cpython.install(self._builder, self._work, entry, _LIST_HEADERS)
        except BuildFailed:
            # make stopped in good order, so the next commit can go on from here.
            write_atomically(self._state, state)
            raise
        write_atomically(self._state, state)

    def _update(self, source: Path, before: FileDigests, after: FileDigests) -> None:
        """Copy the changed files into the tree, and touch the sources that must be recompiled."""
        changed = _changed(before, after)
        for name in changed & before.keys():
            (self._tree / name).unlink(missing_ok=True)
            # An empty folder would be installed, and import as a namespace package.
            shutil.rmtree((self._tree / name).with_name("__pycache__"), ignore_errors=True)
            with suppress(OSError):
                os.removedirs((self._tree / name).parent)
        for name in changed & after.keys():
            path = self._tree / name
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, path, follow_symlinks=False)
            if content_of(path) != after[name]:
                raise HarnessError(f"{name} changed while it was being copied; run this again")
        # One time for all, or make would regenerate a source that was copied before its template.
        os.utime(self._work)
        now = self._work.stat().st_mtime_ns
        for name in (changed | _sources_including(self._tree, changed)) & after.keys():
            os.utime(self._tree / name, ns=(now, now), follow_symlinks=False)


def _changed(before: FileDigests, after: FileDigests) -> set[str]:
    return {name for name, _ in before.items() ^ after.items()}


def _sources_including(tree: Path, changed: set[str]) -> set[str]:
    """Return the C files that were last compiled with one of the `changed` files."""
    found = set()
    for listing in tree.rglob("*.d"):
        if listing.is_file():
            rule = listing.read_text("utf-8", "replace").replace(f"{tree}/".replace(" ", r"\ "), "")
            names = [os.path.normpath(word) for word in rule.partition(": ")[2].split()]
            if changed.intersection(names):
                found.add(next(name for name in names if name != "\\"))
    return found
