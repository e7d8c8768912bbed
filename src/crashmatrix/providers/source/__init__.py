"""CPython built from a release tarball, a checkout or a commit, for any build and libc."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from packaging.version import Version

from crashmatrix.cache.store import digest
from crashmatrix.environment import Target
from crashmatrix.errors import Unavailable, UsageError
from crashmatrix.machine import host_arch
from crashmatrix.providers.base import Installation
from crashmatrix.providers.source import archives, checkouts, cpython, releases
from crashmatrix.providers.source.builder import Builder, toolchain_in
from crashmatrix.providers.source.flags import configure_arguments
from crashmatrix.providers.source.incremental import BuildTree
from crashmatrix.runtimes.jobs import Runtime
from crashmatrix.specs import is_path, split_revision
from crashmatrix.vocabulary import Build, Libc
from crashmatrix.workspace import Workspace

_FIRST_FREE_THREADED = Version("3.13.0a1")


class SourceProvider:
    def releases(self, workspace: Workspace, target: Target) -> list[Version]:
        _check(target)
        return [each for each in releases.listed(workspace) if _can_be(each, target)]

    def has(self, workspace: Workspace, target: Target, release: Version) -> bool:
        _check(target)
        return _can_be(release, target) and releases.has(workspace, release)

    def install(
        self, workspace: Workspace, release: str, target: Target, runtime: Runtime
    ) -> Installation:
        _check(target, "the provider source ")
        order = _Order(workspace, target, runtime)
        if not is_path(release):
            return order.from_release(Version(release))
        path, revision = split_revision(release)
        path = path.resolve()
        if revision is not None:
            return order.from_commit(path, revision)
        return order.from_working_tree(path) if path.is_dir() else order.from_tarball(path)


def _can_be(release: Version, target: Target) -> bool:
    return release >= _FIRST_FREE_THREADED or not target.free_threaded


def _check(target: Target, subject: str = "") -> None:
    if target.arch is not host_arch():
        raise Unavailable(
            f"{subject}has no compiler under emulation (build on an {target.arch} machine, "
            "or take a prebuilt interpreter from apt, standalone or an --image)"
        )
    if target.build is Build.ASAN and target.libc is Libc.MUSL:
        raise Unavailable(f"{subject}has asan builds only for glibc")


class _Order:
    """One target, built from any kind of source."""

    def __init__(self, workspace: Workspace, target: Target, runtime: Runtime) -> None:
        self._workspace = workspace
        self._target = target
        self._toolchain = toolchain_in(workspace, runtime)
        self._arguments = configure_arguments(target, self._toolchain.ldflags)

    def from_release(self, release: Version) -> Installation:
        unpack = partial(releases.unpack, self._workspace, release)
        return self._installed(str(release), "", partial(self._once, f"Python {release}", unpack))

    def from_tarball(self, path: Path) -> Installation:
        def unpack(destination: Path) -> None:
            try:
                archives.unpack(self._workspace, path, destination)
            except archives.BrokenArchive as broken:
                raise UsageError(str(broken)) from broken

        try:
            content = checkouts.file_digest(path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        make = partial(self._once, path.name, unpack)
        return self._installed(content, f"tarball {content[:12]}", make)

    def from_commit(self, folder: Path, revision: str) -> Installation:
        def make(entry: Path) -> None:
            tree = BuildTree(self._builder(f"commit {commit[:12]}"), folder, self._arguments)
            with checkouts.exported(self._workspace, folder, commit) as source:
                tree.build(source, checkouts.folder_contents(source), entry)

        commit = checkouts.commit_of(self._workspace, folder, revision)
        return self._installed(commit, commit, make)

    def from_working_tree(self, folder: Path) -> Installation:
        def make(entry: Path) -> None:
            tree = BuildTree(self._builder(folder.name), folder, self._arguments)
            tree.build(folder, contents, entry)

        contents = checkouts.working_tree(self._workspace, folder)
        return self._installed(digest(contents), f"working tree {digest(contents)[:12]}", make)

    def _once(self, name: str, unpack: Callable[[Path], None], entry: Path) -> None:
        builder = self._builder(name)
        with self._workspace.store.scratch() as work:
            unpack(work / cpython.TREE)
            cpython.configure(builder, work, self._arguments)
            cpython.compile_tree(builder, work)
            cpython.install(builder, work, entry)

    def _builder(self, name: str) -> Builder:
        return Builder(self._workspace, self._toolchain, f"{name} ({self._target})")

    def _installed(
        self, sources: str, distribution: str, make: Callable[[Path], None]
    ) -> Installation:
        inputs = ("source", sources, self._arguments, self._toolchain.identity)
        entry = self._workspace.store.get("interpreters", inputs, make).path
        return Installation(
            executable=f"{entry}/bin/python3",
            provider="source",
            identity=entry.name,
            distribution=distribution,
            entry=entry,
            env=cpython.variables_for(entry),
        )


PROVIDER = SourceProvider()
