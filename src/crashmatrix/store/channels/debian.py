"""The distribution's packages, fetched and unpacked by apt and dpkg without root."""

import os
import platform
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import msgspec

from crashmatrix.model.errors import HarnessError, Outage, Unavailable
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.machine import host_arch, usable_cores
from crashmatrix.model.privacy import without_addresses
from crashmatrix.model.vocabulary import Arch
from crashmatrix.store.files import digest
from crashmatrix.store.listings import FRESH_SECONDS
from crashmatrix.store.services import Services
from crashmatrix.store.threads import in_threads

UBUNTU_PORTS = "http://ports.ubuntu.com/ubuntu-ports"
# `dpkg-deb -x` would put a folder in the place of a link to one.
_EXTRACT = (
    'set -o pipefail; dpkg-deb --fsys-tarfile "$1" '
    '| tar -x --keep-directory-symlink --skip-old-files -C "$2"'
)


class AptRepository(msgspec.Struct, frozen=True):
    uri: str
    suite: str
    component: str


@cache
def distribution() -> tuple[str, str] | None:
    """Return the system and its codename, such as ("debian", "bookworm"), or None without apt."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return None
    system = platform.freedesktop_os_release()
    codename = system.get("UBUNTU_CODENAME") or system.get("VERSION_CODENAME")
    return ("ubuntu" if "UBUNTU_CODENAME" in system else "debian", codename) if codename else None


def repositories(services: Services) -> list[AptRepository]:
    """List the machine's apt sources for its own release, except third parties' sources."""

    def read() -> list[AptRepository]:
        if (found := distribution()) is None:
            raise Unavailable("this machine is not Debian or Ubuntu")
        report = services.run_tool(
            *("apt-get", "indextargets", "--no-release-info"),
            *("--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)", "Identifier: Packages"),
        )
        suites = [found[1] + suffix for suffix in ("", "-updates", "-security")]
        rows = (line.split() for line in dict.fromkeys(report.stdout.splitlines()))
        listed = [AptRepository(*row) for row in rows if len(row) == 3 and row[1] in suites]
        official = {source.uri for source in listed if source.suite != found[1]}
        listed = [source for source in listed if source.uri in official] or listed
        if not (own := [source for source in listed if source.component in ("main", "universe")]):
            raise Unavailable(f"apt has no source for {found[1]}; add one and `apt-get update`")
        return own

    return services.once("apt repositories", read)


def main_mirror(services: Services) -> str:
    return min(repositories(services), key=lambda source: "-" in source.suite).uri


def is_not_found(log: str) -> bool:
    """Tell whether apt's log shows that the mirror answered 404."""
    return re.search(r"\b404 +\w", log) is not None


class Apt:
    """apt with its own lists, for any architecture and sources, and with nothing installed."""

    def __init__(self, services: Services, arch: Arch, sources: Sequence[str]) -> None:
        self._services = services
        self._arch = arch
        self._sources = sources
        self._state = services.store.downloads(f"apt/{digest(arch, self._sources)}")

    def run(self, program: str, *arguments: str, cwd: Path | None = None) -> str:
        """Run `apt-get` or `apt-cache` on fresh lists and return what it prints."""
        with self._services.store.exclusively(f"apt-{self._state.name}"):
            self._services.once(("apt update", self._state), self._update)
            return self._run(program, *arguments, cwd=cwd)

    def _update(self) -> None:
        for folder in ("lists/partial", "cache", "none"):
            (self._state / folder).mkdir(parents=True, exist_ok=True)
        (self._state / "status").touch()
        (self._state / "sources.list").write_text("\n".join(self._sources) + "\n")
        (self._state / "apt.conf").write_text(self._configuration(), encoding="utf-8")
        stamp = self._state / "updated"
        fresh = stamp.exists() and time.time() - stamp.stat().st_mtime < FRESH_SECONDS
        if not fresh or self._services.settings.refresh:
            self._run("apt-get", "update", "--error-on=any")
            stamp.touch()

    def _configuration(self) -> str:
        options = {
            "Dir::State::Lists": self._state / "lists",
            "Dir::State::status": self._state / "status",
            "Dir::State::extended_states": self._state / "extended_states",
            "Dir::Cache": self._state / "cache",
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Etc::SourceList": self._state / "sources.list",
            "Dir::Etc::SourceParts": self._state / "none",
            "APT::Architecture": self._arch.debian,
            "APT::Architectures::": self._arch.debian,
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",
            "Debug::NoLocking": "true",
            "Acquire::Languages": "none",
            "Acquire::GzipIndexes": "false",
            "Acquire::Retries": 1,
            "Acquire::http::Timeout": self._services.settings.network_timeout,
        }
        # The machine's hooks are about its own lists, and may need root.
        hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
        cleared = ["APT::Architectures", *(f"APT::Update::{hook}" for hook in hooks)]
        lines = [f"#clear {name};" for name in cleared]
        return "\n".join([*lines, *(f'{name} "{value}";' for name, value in options.items()), ""])

    def _run(self, program: str, *arguments: str, cwd: Path | None = None) -> str:
        if program == "apt-get" and self._services.settings.offline:
            raise Outage("apt's packages are not cached, and --offline forbids fetching")
        report = self._services.run_tool(
            program, "-q", "-c", self._state / "apt.conf", *arguments, cwd=cwd
        )
        if not report.ok:
            log = without_addresses(report.output)
            reason = next((line for line in log.splitlines() if line.startswith("E: ")), "")
            raise Outage(f"{program} {arguments[0]} failed: {reason.removeprefix('E: ')}", log)
        return report.stdout


def packages_for(services: Services, arch: Arch) -> Apt:
    """Return an apt for an architecture. Raise `Unavailable` if no mirror has its packages."""

    def find() -> Apt:
        # Ubuntu keeps arm64 apart, though a mirror of one's own may hold both.
        has_ports = arch is Arch.AARCH64 and (distribution() or ("",))[0] == "ubuntu"
        for mirror in (None, UBUNTU_PORTS) if has_ports else (None,):
            lines = (
                f"deb {mirror or source.uri} {source.suite} {source.component}"
                for source in repositories(services)
            )
            apt = Apt(services, arch, list(dict.fromkeys(lines)))
            try:
                if apt.run("apt-cache", "pkgnames", "libc6"):
                    return apt
            except Outage as outage:
                if not (mirror or is_not_found(outage.log)) or arch is host_arch():
                    raise
        raise Unavailable(f"finds no {arch.debian} packages through apt")

    return services.once(("apt", arch), find)


def unpack(
    services: Services,
    arch: Arch,
    packages: Sequence[str],
    root: Path,
    *,
    with_dependencies: bool,
) -> None:
    with _downloaded(services, arch, packages, with_dependencies) as archives:
        extract(services, archives, root)


def extract(services: Services, archives: Sequence[Path], root: Path) -> None:
    """Unpack .deb files into a root with a merged /usr, though some still ship /lib."""

    def extract_one(archive: Path) -> tuple[Path, JobReport]:
        return archive, services.run_tool("bash", "-c", _EXTRACT, "bash", archive, root)

    for name in ("bin", "lib", "lib64", "sbin"):
        (root / "usr" / name).mkdir(parents=True, exist_ok=True)
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"usr/{name}")
    largest_first = sorted(archives, key=lambda archive: -archive.stat().st_size)
    for archive, report in list(in_threads(extract_one, largest_first, usable_cores())):
        if not report.ok:
            raise HarnessError(f"cannot unpack {archive.name}", report.output)


@contextmanager
def _downloaded(
    services: Services, arch: Arch, packages: Sequence[str], with_dependencies: bool
) -> Iterator[list[Path]]:
    apt = packages_for(services, arch)
    with services.store.scratch() as folder:
        if with_dependencies:
            (folder / "partial").mkdir()
            place = f"Dir::Cache::Archives={folder}"
            apt.run("apt-get", "install", "--download-only", "--yes", "-o", place, *packages)
        else:
            apt.run("apt-get", "download", *packages, cwd=folder)
        yield sorted(folder.glob("*.deb"))


def keep_links_inside(root: Path) -> None:
    """Make absolute links relative to `root`, so that none leads to the host's own files."""
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            link = Path(folder, name)
            if link.is_symlink() and (target := os.readlink(link)).startswith("/"):
                link.unlink()
                link.symlink_to(os.path.relpath(f"{root}{target}", folder))
