"""CPython built from a release tarball, a checkout or a commit, for any build and libc."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from packaging.version import Version

from crashmatrix.environments.builds import BUILD_KINDS
from crashmatrix.environments.providers.base import Installation, LazyRuntime
from crashmatrix.environments.providers.source import archives, checkouts, cpython, releases
from crashmatrix.environments.providers.source.builder import SourceBuilder
from crashmatrix.environments.providers.source.flags import configure_arguments
from crashmatrix.environments.providers.source.incremental import BuildTree
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import Unavailable, UsageError
from crashmatrix.model.machine import host_arch
from crashmatrix.model.versions import Release, is_path, split_revision
from crashmatrix.model.vocabulary import Libc
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.files import digest
from crashmatrix.store.services import Services


class SourceProvider:
    def releases(self, services: Services, target: Target) -> list[Version]:
        _check(target)
        return [release for release in releases.available(services) if _can_be(release, target)]

    def has(self, services: Services, target: Target, release: Version) -> bool:
        _check(target)
        return _can_be(release, target) and releases.has(services, release)

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        _check(target, "the provider source ")
        build = _SourceBuild(services, target, runtime())
        if not is_path(release):
            return build.from_release(Version(release))
        path, revision = split_revision(release)
        path = path.resolve()
        if revision is not None:
            return build.from_commit(path, revision)
        return build.from_working_tree(path) if path.is_dir() else build.from_tarball(path)


def _can_be(release: Version, target: Target) -> bool:
    """Tell whether a release can be built for the target."""
    threading_fits = Release(release).can_be_free_threaded or not target.free_threaded
    return threading_fits and release >= BUILD_KINDS[target.build].since


def _check(target: Target, subject: str = "") -> None:
    """Raise `Unavailable` if the target cannot be built from source on this machine."""
    if target.arch is not host_arch():
        raise Unavailable(
            f"{subject}has no compiler under emulation (build on an {target.arch} machine, "
            "or take a prebuilt interpreter from apt, standalone or an --image)"
        )
    if target.libc is Libc.MUSL and not BUILD_KINDS[target.build].on_musl:
        raise Unavailable(f"{subject}has {target.build} builds only for glibc")


class _SourceBuild:
    """One target, built from any kind of source."""

    def __init__(self, services: Services, target: Target, runtime: Runtime) -> None:
        self._services = services
        self._target = target
        self._toolchain = runtime.toolchain("c", target.libc)
        self._arguments = configure_arguments(target, self._toolchain.ldflags)

    def from_release(self, release: Version) -> Installation:
        unpack = partial(releases.unpack, self._services, release)
        return self._installed(
            str(release), "", partial(self._build_from_scratch, f"Python {release}", unpack)
        )

    def from_tarball(self, path: Path) -> Installation:
        def unpack(destination: Path) -> None:
            try:
                archives.unpack(self._services, path, destination)
            except archives.BrokenArchive as broken:
                raise UsageError(str(broken)) from broken

        try:
            content = checkouts.file_digest(path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        make = partial(self._build_from_scratch, path.name, unpack)
        return self._installed(content, f"tarball {content[:12]}", make)

    def from_commit(self, folder: Path, revision: str) -> Installation:
        def make(entry: Path) -> None:
            tree = BuildTree(self._builder(f"commit {commit[:12]}"), folder, self._arguments)
            with checkouts.exported(self._services, folder, commit) as source:
                tree.build(source, checkouts.folder_contents(source), entry)

        commit = checkouts.commit_of(self._services, folder, revision)
        return self._installed(commit, commit, make)

    def from_working_tree(self, folder: Path) -> Installation:
        def make(entry: Path) -> None:
            tree = BuildTree(self._builder(folder.name), folder, self._arguments)
            tree.build(folder, contents, entry)

        contents = checkouts.working_tree(self._services, folder)
        return self._installed(digest(contents), f"working tree {digest(contents)[:12]}", make)

    def _build_from_scratch(self, name: str, unpack: Callable[[Path], None], entry: Path) -> None:
        """Build and install in a scratch folder, keeping no tree for later builds."""
        builder = self._builder(name)
        with self._services.store.scratch() as work:
            unpack(work / cpython.TREE)
            cpython.configure(builder, work, self._arguments)
            cpython.compile_tree(builder, work)
            cpython.install(builder, work, entry)

    def _builder(self, name: str) -> SourceBuilder:
        return SourceBuilder(self._services, self._toolchain, f"{name} ({self._target})")

    def _installed(
        self, sources: str, distribution: str, make: Callable[[Path], None]
    ) -> Installation:
        inputs = ("source", sources, self._arguments, self._toolchain.identity)
        entry = self._services.store.get("interpreters", inputs, make).path
        return Installation(
            executable=f"{entry}/bin/python3",
            provider="source",
            identity=entry.name,
            distribution=distribution,
            entry=entry,
            env=cpython.variables_for(entry),
        )
