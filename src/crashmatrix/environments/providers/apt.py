"""The distribution's own builds, debug ones included, unpacked into the cache without root."""

import os
import re
import shutil
from pathlib import Path

from packaging.version import Version

from crashmatrix.environments.builds import BUILD_KINDS
from crashmatrix.environments.providers.base import (
    Installation,
    LazyRuntime,
    compile_common_modules,
)
from crashmatrix.model.environment import Target
from crashmatrix.model.errors import Unavailable
from crashmatrix.model.machine import host_arch
from crashmatrix.model.vocabulary import Arch, Build, Libc
from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.channels import debian
from crashmatrix.store.services import Services

# A process has one libc, and natively it must be the one that goes with the system's loader.
_GLIBC = re.compile(
    r"ld-linux|lib(c|m|mvec|dl|rt|pthread|util|anl|resolv|nss_\w+|nsl\.so\.1|thread_db|memusage"
    r"|pcprofile|BrokenLocale|c_malloc_debug|gcc_s|stdc\+\+)(\.so|$)"
)


class AptProvider:
    def releases(self, services: Services, target: Target) -> list[Version]:
        plain = not (target.free_threaded or target.configure) and target.libc is Libc.GLIBC
        if not plain or not BUILD_KINDS[target.build].prebuilt:
            raise Unavailable("has only release and debug builds for glibc, with the GIL")
        return sorted(map(Version, _packaged(services, target.arch)))

    def install(
        self, services: Services, release: str, target: Target, runtime: LazyRuntime
    ) -> Installation:
        if (revision := _packaged(services, target.arch).get(release)) is None:
            raise Unavailable(f"this machine's apt does not have Python {release}")
        python = "python{}.{}".format(*Version(release).release)

        foreign = target.arch is not host_arch()

        def describe(root: Path) -> Installation:
            return Installation(
                executable=f"{root}/usr/bin/{python}{'d' if target.build is Build.DEBUG else ''}",
                provider="apt",
                identity=f"{root.name} {target.build}",
                distribution=revision,
                entry=root,
                env={} if foreign else _library_path(root, runtime()),
                # pyconfig.h only includes the real one, by a path under /usr/include.
                cflags=("-idirafter", f"{root}/usr/include"),
                sysroot=str(root) if foreign else None,
            )

        def make(root: Path) -> None:
            debian.unpack(services, target.arch, [f"{python}-dbg"], root, with_dependencies=True)
            headers = [f"lib{python}-dev", f"lib{python}"]
            debian.unpack(services, target.arch, headers, root, with_dependencies=False)
            debian.keep_links_inside(root)
            # It would load the distribution's crash reporter into the process under test.
            (root / f"usr/lib/{python}/sitecustomize.py").unlink(missing_ok=True)
            if not foreign:
                _gather_libraries(root, target.arch)
            _put_symbols_beside(root, python)
            compile_common_modules(runtime(), describe(root), root)

        inputs = (debian.distribution(), revision, target.arch, foreign, "with libpython")
        activity = f"installing Python {release} ({target.arch}) from apt"
        return describe(services.store.get("interpreters", inputs, make, activity).path)


def _packaged(services: Services, arch: Arch) -> dict[str, str]:
    """Map each upstream release that has a debug package to the package's version."""

    def fetch() -> dict[str, str]:
        apt = debian.packages_for(services, arch)
        found = apt.run("apt-cache", "search", "--names-only", r"^python3\.[0-9]+-dbg$")
        names = [line.split()[0] for line in found.splitlines()]
        details = apt.run("apt-cache", "show", "--no-all-versions", *names) if names else ""
        versions = re.finditer(r"^Version: ((\d+\.\d+\.\d+)(?:~(\w+\d))?\S*)", details, re.M)
        return {match[2] + (match[3] or ""): match[1] for match in versions}

    if debian.distribution() is None:
        raise Unavailable("needs Debian or Ubuntu")
    what = f"apt's list of Python for {arch}"
    return services.listings.get(what, debian.distribution(), dict[str, str], fetch)


def _gather_libraries(root: Path, arch: Arch) -> None:
    """Link the unpacked libraries, except glibc's and libpython, into one folder."""
    (root / "libraries").mkdir()
    for library in root.glob(f"usr/lib/{arch}-linux-gnu/lib*.so.*"):
        if not _GLIBC.match(library.name) and not library.name.startswith("libpython"):
            (root / "libraries" / library.name).symlink_to(library)


def _library_path(root: Path, runtime: Runtime) -> dict[str, str]:
    """Return the LD_LIBRARY_PATH of the unpacked libraries, but only if the system may lack one."""
    needed = re.compile(r"lib(z|ffi|expat|ssl|crypto|bz2|lzma|sqlite3|uuid)\.so\.\d+")
    if all(map(runtime.has_library, filter(needed.fullmatch, os.listdir(root / "libraries")))):
        return {}
    return {"LD_LIBRARY_PATH": str(root / "libraries")}


def _put_symbols_beside(root: Path, python: str) -> None:
    """Move the release build's debug symbols to `.debug` beside each binary, for debuggers."""
    symbols = root / "usr/lib/debug/.build-id"
    libraries = (f"usr/lib/{python}/lib-dynload/*.so", f"usr/lib/*/lib{python}.so.1.0")
    binaries = [root / "usr/bin" / python]
    for pattern in libraries:
        binaries += root.glob(pattern)
    for binary in binaries:
        # Each names its symbol file, which is called after its build id.
        for name in re.findall(rb"[0-9a-f]{38}\.debug", binary.read_bytes()[-8192:]):
            for found in symbols.glob(f"*/{name.decode()}"):
                (binary.parent / ".debug").mkdir(exist_ok=True)
                shutil.move(found, binary.parent / ".debug" / found.name)
