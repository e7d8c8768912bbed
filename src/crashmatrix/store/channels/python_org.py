"""Release tarballs from python.org, or from a mirror with its layout."""

import os
import re
from pathlib import Path

from packaging.version import Version

from crashmatrix.model.errors import Outage, UsageError
from crashmatrix.model.versions import OLDEST_SUPPORTED
from crashmatrix.store.channels import http
from crashmatrix.store.services import Services

_DEFAULT = "https://www.python.org/ftp/python"
_FOLDER = re.compile(r"""href=["'](?:[^"']*/)?(3\.\d+\.\d+)/?["']""", re.IGNORECASE)
_TARBALL = re.compile(r"""Python-(3\.\d+\.\d+(?:(?:a|b|rc)\d+)?)\.tar\.xz["']""")


def mirror() -> str | None:
    """Return the address of python.org or its mirror, or None if the user has switched it off."""
    setting = os.environ.get("CRASHMATRIX_PYTHON_MIRROR", "").strip() or _DEFAULT
    if setting.lower() == "none":
        return None
    if not setting.lower().startswith(("http://", "https://")):
        raise UsageError("CRASHMATRIX_PYTHON_MIRROR must be an http or https address, or `none`")
    return setting.rstrip("/")


def releases(services: Services) -> list[Version]:
    def fetch() -> list[str]:
        index = http.page(services.settings, f"{mirror()}/", what)
        folders = sorted({Version(name) for name in _FOLDER.findall(index)})
        if not folders:
            raise Outage(f"cannot fetch {what}: the page names no release")
        folders = [folder for folder in folders if folder >= OLDEST_SUPPORTED]
        # A folder appears with its first pre-release, so the newest of a series may hold no more.
        newest = {folder.minor: folder for folder in folders}.values()
        names = []
        for folder in folders:
            if folder in newest or not folder.micro:
                names += _in_folder(services, folder)
            else:
                names.append(str(folder))
        return names

    what = "python.org's list of releases"
    if mirror() is None:
        return []
    return list(map(Version, services.listings.get(what, mirror(), list[str], fetch)))


def has(services: Services, release: Version) -> bool:
    if release in releases(services):
        return True
    if mirror() is None or not release.is_prerelease:
        return False
    # The list leaves out the release candidates of older patch releases.
    folder = Version(release.base_version)
    what = f"python.org's list of files for {folder}"
    names = services.listings.get(what, mirror(), list[str], lambda: _in_folder(services, folder))
    return str(release) in names


def download(services: Services, release: Version, path: Path) -> None:
    address = f"{mirror()}/{release.base_version}/Python-{release}.tar.xz"
    http.download(services.settings, address, path, f"the source of Python {release}")


def _in_folder(services: Services, folder: Version) -> list[str]:
    what = f"python.org's list of files for {folder}"
    try:
        index = http.page(services.settings, f"{mirror()}/{folder}/", what)
    except http.NotFound:
        return []
    return sorted(set(_TARBALL.findall(index)))
