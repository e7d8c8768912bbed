"""Upstream tarballs, as the source packages on the machine's apt mirror carry them."""

import re
from pathlib import Path

import msgspec

from crashmatrix.model.errors import Outage, Unavailable
from crashmatrix.model.machine import host_arch
from crashmatrix.store.channels import debian
from crashmatrix.store.services import Services

# Each has its own Python releases. The machine's own suite is added in front.
_SUITES = {"debian": ("bookworm", "trixie", "bullseye", "sid"), "ubuntu": ("noble", "jammy")}
_STANZA = re.compile(
    rb"\nPackage: (python3\.\d+|libffi|zlib|mpdecimal)\n(?:.+\n)*?Version: (\S+)\n(?:.+\n)*?"
    rb" \w+ \d+ \1_(\S+)\.orig\.tar\.\w+\n"
)
_NOT_VERIFIED = re.compile(r"NO_PUBKEY|EXPKEYSIG|Missing key|is expired")


class SourcePackage(msgspec.Struct, frozen=True):
    name: str
    version: str
    upstream: str
    suite: str


def suites() -> tuple[str, ...]:
    if (found := debian.distribution()) is None:
        return ()
    system, own = found
    return tuple(dict.fromkeys((own, *_SUITES[system])))


def packages(services: Services, suite: str) -> list[SourcePackage]:
    """List a suite's sources of Python and its libraries; none if apt cannot find or verify it."""

    def fetch() -> list[SourcePackage]:
        query = ("indextargets", "--format", "$(FILENAME)", "Identifier: Sources")
        try:
            indexes = _apt(services, suite).run("apt-get", *query).splitlines()
        except Unavailable:
            return []
        except Outage as outage:
            if not _is_lasting(outage.log):
                raise
            services.progress.note(f"leaving out {suite}: apt cannot find it or verify it")
            return []
        # `apt-cache showsrc` would read the whole index once for each name.
        found = []
        for index in indexes:
            found += parse(Path(index).read_bytes(), suite)
        return found

    what = f"apt's list of source packages in {suite}"
    return services.listings.get(what, debian.distribution(), list[SourcePackage], fetch)


def parse(index: bytes, suite: str) -> list[SourcePackage]:
    return [
        SourcePackage(name.decode(), version.decode(), upstream.decode(), suite)
        for name, version, upstream in _STANZA.findall(b"\n" + index)
    ]


def download(services: Services, package: SourcePackage, path: Path) -> None:
    """Download a source package's upstream tarball, without the distribution's patches."""
    with services.store.scratch() as folder:
        _apt(services, package.suite).run(
            *("apt-get", "source", "--download-only", "--tar-only", "--only-source"),
            f"{package.name}={package.version}",
            cwd=folder,
        )
        # Its signature has the same name and a further suffix.
        min(folder.glob("*.orig.tar.*")).replace(path)


def _is_lasting(log: str) -> bool:
    # apt also calls a suite unsigned when it merely failed to fetch the signature.
    unsigned = "is not signed" in log and "Failed to fetch" not in log
    return unsigned or debian.is_not_found(log) or bool(_NOT_VERIFIED.search(log))


def _apt(services: Services, suite: str) -> debian.Apt:
    mirror = debian.main_mirror(services)
    return debian.Apt(services, host_arch(), [f"deb-src {mirror} {suite} main"])
