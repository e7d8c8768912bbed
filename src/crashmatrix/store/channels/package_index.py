"""The files that a package has in the user's package sources."""

import hashlib
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import msgspec
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from crashmatrix.config.package_sources.values import path_of
from crashmatrix.model.errors import AccessRefused, CellStopped, HarnessError, Outage
from crashmatrix.model.package_sources import Index, PackageSources
from crashmatrix.model.privacy import without_credentials
from crashmatrix.model.requirements import name_of, url_of
from crashmatrix.model.versions import Release, python_matches
from crashmatrix.model.vocabulary import Arch, Libc
from crashmatrix.store.channels import http, index_access
from crashmatrix.store.channels.uv_pip import UvPip, followed
from crashmatrix.store.services import Services

_EITHER_FORM = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_PUBLIC = "the public index"
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_FILE_NAME = re.compile(r"-\d.*\.(whl|tar\.\w+|tgz|zip|egg|exe)$")
# What a project's page has even when it lists no file.
_INDEX_MARK = re.compile(r"pypi:repository-version|links for", re.IGNORECASE)


class NotAnIndex(Outage):
    """The server answers, but not as an index does."""


class _File(msgspec.Struct, frozen=True, rename="kebab"):
    filename: str
    requires_python: str | None = None
    # A string is the reason.
    yanked: bool | str | None = False
    upload_time: str | None = None
    # It may hold a token, so it is never stored.
    url: str = ""
    hashes: dict[str, str] = {}


class _Page(msgspec.Struct, frozen=True):
    files: list[_File]


class Distribution(msgspec.Struct, frozen=True):
    version: Version
    # A source distribution has none.
    tags: frozenset[Tag]
    requires_python: str | None
    yanked: bool = False
    # The day of its upload, if the index tells.
    day: str | None = None
    filename: str = ""
    sha256: str = ""

    def is_out_by(self, day: str | None) -> bool:
        """Tell whether the file was uploaded by the end of a day. None means today."""
        return not (day and self.day) or self.day <= day


def distributions_of(services: Services, sources: PackageSources, name: str) -> list[Distribution]:
    """List a package's wheels and source distributions. `name` must be in canonical form."""
    what = f"the releases of {name}"

    def fetch() -> list[_File]:
        return [replace(file, url="") for file in _fetch(services, sources, name)]

    files = services.listings.get(what, sources.identity, list[_File], fetch)
    found = []
    for file in files:
        # Old releases hold eggs, installers and versions that no tool reads any more.
        with suppress(ValueError):
            tags: frozenset[Tag] = frozenset()
            if file.filename.endswith(".whl"):
                project, version, _, tags = parse_wheel_filename(file.filename)
            else:
                project, version = parse_sdist_filename(file.filename)
            if project == name:
                day = _DAY.match(file.upload_time or "")
                facts = (file.requires_python, bool(file.yanked), day and day[0], file.filename)
                found.append(Distribution(version, tags, *facts, file.hashes.get("sha256", "")))
    return found


def is_wheel_for(file: Distribution, python: Release, libc: Libc, arch: Arch) -> bool:
    pythons = _python_tags(python.version.minor, python.free_threaded)
    family = "musllinux" if libc is Libc.MUSL else "manylinux"
    return any(
        (tag.interpreter, tag.abi) in pythons
        and re.fullmatch(rf"any|({family}\w*|linux)_{arch}", tag.platform)
        for tag in file.tags
    )


@cache
def _python_tags(minor: int, free_threaded: bool) -> set[tuple[str, str]]:
    abi = f"cp3{minor}" + ("t" if free_threaded else "m" if minor < 8 else "")
    tags = (*cpython_tags((3, minor), [abi], ["any"]), *compatible_tags((3, minor), None, ["any"]))
    return {(tag.interpreter, tag.abi) for tag in tags}


def allows(file: Distribution, python: str) -> bool:
    try:
        return python_matches(file.requires_python or "", python)
    except InvalidSpecifier:
        return True


def download(
    services: Services, sources: PackageSources, name: str, path: Path, max_bytes: int
) -> None:
    """Fetch the package's file that has the name of `path`, and check the index's hash of it."""
    what = path.name
    file = next((file for file in _fetch(services, sources, name) if file.filename == what), None)
    if file is None:
        raise Outage(f"cannot fetch {what}: the package index no longer lists it")
    if file.url.startswith("file:"):
        try:
            shutil.copyfile(path_of(file.url), path)
        except OSError as error:
            raise HarnessError(f"cannot read {what}: {error.strerror}") from error
    else:
        _download_file(services, sources, file.url, path, max_bytes)
    for algorithm in file.hashes.keys() & {"md5", "sha1", "sha256", "sha384", "sha512"}:
        with path.open("rb") as opened:
            if hashlib.file_digest(opened, algorithm).hexdigest() != file.hashes[algorithm].lower():
                raise Outage(f"cannot fetch {what}: it does not have the hash that the index gives")


def _download_file(
    services: Services, sources: PackageSources, url: str, path: Path, max_bytes: int
) -> None:
    """Download a file. Send an index's credentials only if the file is on that index's server."""
    indexes = (*sources.indexes, *sources.find_links)
    own = next((index for index in indexes if _server(index.url) == _server(url)), None)
    options = index_access.request_options(services, sources, own or Index(url=url, origin=""))
    # A server would otherwise call a tarball's own compression an encoding, which is then undone.
    options["headers"] = {"Accept-Encoding": "identity"}
    get = partial(http.download, services.settings, without_credentials(url), path, path.name)
    try:
        get(max_bytes, **options)
    except http.BadStatus:
        if not (own and (stored := index_access.stored_credentials(services, sources, own))):
            raise
        get(max_bytes, **options | stored)


def _server(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2]


def undated_packages(
    services: Services, sources: PackageSources, requirements: Iterable[str]
) -> set[str]:
    """Return the packages for which a date would hide one index's releases, and leave another's.

    uv drops files without an upload time, so a public namesake would replace a private package.
    """
    if sources.strategy == "first-index" and not sources.local_indexes:
        return set()
    names = {name_of(requirement) for requirement in requirements if not url_of(requirement)}
    undated = set()
    for name in names - {assignment.package for assignment in sources.assignments}:
        files = distributions_of(services, sources, name)
        dated_versions = {file.version.public for file in files if file.day}
        if dated_versions and any(file.version.public not in dated_versions for file in files):
            undated.add(name)
    return undated


def local_file_stamps(
    services: Services, sources: PackageSources, requirements: Iterable[str]
) -> list[tuple[str, int, int]]:
    """Return the name, size and time of each file that these packages have on this machine.

    They belong in cache keys, since a wheel is often built again with the same version.
    """
    paths: list[Path] = []
    for requirement in requirements:
        if not (url := url_of(requirement)):
            paths += _local_files(services, sources, name_of(requirement))
        # The wheels that crashmatrix builds have their sources' digest in their path.
        elif url.startswith("file:") and not path_of(url).is_relative_to(services.store.root):
            paths.append(path_of(url))
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps.append((path.name, status.st_size, status.st_mtime_ns))
    return sorted(stamps)


def _local_files(services: Services, sources: PackageSources, name: str) -> list[Path]:
    def names_in(folder: Path) -> list[str]:
        try:
            return os.listdir(folder)
        except OSError:
            return []

    paths = []
    for index in (*sources.indexes, *sources.local_indexes, *sources.find_links):
        if not index.is_local:
            continue
        folder = path_of(index.url)
        if index.flat or index in sources.find_links:
            files = services.once(("files in", folder), partial(names_in, folder))
            paths += [folder / file for file in filter(_file_prefix(name).match, files)]
        else:
            paths += [folder / name / file for file in names_in(folder / name)]
    return paths


def _file_prefix(name: str) -> re.Pattern[str]:
    """Return a pattern for the start of the names of a package's files."""
    return re.compile(re.sub("-", "[-_.]+", name) + r"-v?\d", re.IGNORECASE)


def check_answers(services: Services, sources: PackageSources, names: Iterable[str]) -> None:
    """Raise `NotAnIndex` where uv's "no such version" rests on a page that is something else."""
    for name in names:
        try:
            _fetch(services, sources, name)
        except NotAnIndex:
            raise
        except CellStopped:
            continue  # uv may have credentials that are not to be had here


def check_access(services: Services, sources: PackageSources, requirements: Iterable[str]) -> None:
    """Raise `AccessRefused` or `NotAnIndex` if an index does not let the user in.

    Searching pip's way, uv would pass over such an index in silence, and take a public namesake.
    """
    if sources.strategy == "first-index":
        return
    assigned = {assignment.package for assignment in sources.assignments}
    names = (name_of(requirement) for requirement in requirements if not url_of(requirement))
    name = next((name for name in names if name not in assigned), "pip")
    for index in sources.indexes:
        if index.explicit or index.is_local:
            continue
        try:
            services.once(("access", index, name), partial(_read, services, sources, index, name))
        except (AccessRefused, NotAnIndex):
            raise
        except Outage:
            continue  # uv reports any other failure by itself


def _fetch(services: Services, sources: PackageSources, name: str) -> list[_File]:
    """Look where uv would: only on the package's own index, or else by the sources' strategy."""
    if assignment := sources.assignments_for({}).get(name):
        if not (own_index := followed(assignment).index):
            raise HarnessError(f"{name} has no releases to list: {assignment.origin} gives a URL")
        return _read(services, sources, sources.index_named(own_index), name)
    searched = [index for index in sources.indexes if not index.explicit]
    if sources.uses_pypi:
        searched.append(pypi(services))
    files: list[_File] = []
    for index in searched:
        files += _read(services, sources, index, name)
        if files and sources.strategy == "first-index":
            break
    for index in (
        *sources.local_indexes,
        *(replace(link, flat=True) for link in sources.find_links),
    ):
        files += _read(services, sources, index, name)
    # Of two copies of a file, keep the one about which its index tells more.
    files.sort(key=lambda file: (file.upload_time is not None, file.requires_python is not None))
    return list({file.filename: file for file in files}.values())


def pypi(services: Services) -> Index:
    """Return the index that uv uses when it is given none."""

    def ask_uv() -> Index:
        told = UvPip(services, PackageSources(), {}).compile(
            (), (), ("--emit-index-url", "--offline", "--python", sys.executable), {}
        )
        return Index(url=told[0].removeprefix("--index-url "), origin=_PUBLIC)

    return services.once("PyPI", ask_uv)


def is_pypi(services: Services, index: Index) -> bool:
    if index.is_local:
        return False
    return urlsplit(index.url).hostname == urlsplit(pypi(services).url).hostname


def _read(services: Services, sources: PackageSources, index: Index, name: str) -> list[_File]:
    what = f"the releases of {name}"
    address = index.url if index.flat else f"{index.url.rstrip('/')}/{name}/"
    if not index.is_local:
        files = _parse(_download(services, sources, index, address, what), index, what)
    elif (path := path_of(address)).is_dir() and (index.flat or not (path / "index.html").exists()):
        files = [_File(file.name, url=file.as_uri()) for file in path.glob("*")]
    else:
        page = path / "index.html" if path.is_dir() else path
        files = _parse(page.read_text("utf-8", "replace"), index, what) if page.is_file() else []
    # A flat index lists other packages too, and has this one only if a file bears its name.
    prefix = _file_prefix(name)
    files = [file for file in files if not index.flat or prefix.match(file.filename)]
    files = [replace(file, url=urljoin(address, file.url)) for file in files]
    # A server may not name a file of this machine.
    return [file for file in files if index.is_local or not file.url.startswith("file:")]


def _download(
    services: Services, sources: PackageSources, index: Index, address: str, what: str
) -> str:
    """Return an index's page, or "" if the index lacks the package."""
    from crashmatrix.store.channels import index_failures

    options = index_access.request_options(services, sources, index)
    if options["verify"] is False:  # the user has asked for this
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
    get = partial(http.page, services.settings, without_credentials(address), what, _EITHER_FORM)
    try:
        try:
            return get(**options)
        except http.BadStatus as error:
            if error.status not in (401, 403, 404) or index.origin == _PUBLIC:
                raise
            if not (stored := index_access.stored_credentials(services, sources, index)):
                raise
            return get(**options | stored)
    except http.BadStatus as error:
        if error.status in (404, *index.ignore_error_codes):
            return ""
        if error.status == 403 and index_access.forbidden_means_absent(sources, index):
            return ""
        raise index_failures.bad_status(what, index.origin, error.status) from None
    except http.Unreachable as error:
        raise index_failures.unreachable(what, index.origin, error.reason) from None


def _parse(page: str, index: Index, what: str) -> list[_File]:
    if not page.lstrip().startswith("{"):
        # The HTML parser takes long to import, and most runs list nothing.
        from crashmatrix.store.channels.index_links import Links

        links = Links()
        links.feed(page)
        files = [_File(*link) for link in links.found if _FILE_NAME.search(link.filename)]
        if not files and links.has_content and not _INDEX_MARK.search(page):
            raise NotAnIndex(
                f"cannot fetch {what}: {index.origin} answers with a page that lists no files, "
                "such as one for signing in"
            )
        return files
    try:
        return msgspec.json.decode(page, type=_Page).files
    except msgspec.DecodeError as error:
        raise Outage(f"cannot fetch {what}: the answer of {index.origin} is broken") from error
