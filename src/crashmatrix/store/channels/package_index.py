"""The files that a package has on the indexes that uv installs from."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from crashmatrix.model.errors import CellStopped, Outage
from crashmatrix.store.channels import http, uv
from crashmatrix.store.services import Services

_EITHER_FORM = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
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


def distributions_of(services: Services, name: str) -> list[Distribution]:
    """Wheels and source distributions. `name` is in canonical form."""
    what = f"the releases of {name}"
    files = services.listings.get(
        what, uv.index_settings(), list[_File], lambda: _fetch(services, name, what)
    )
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
                yanked = bool(file.yanked)
                found.append(
                    Distribution(version, tags, file.requires_python, yanked, day and day[0])
                )
    return found


def check_answers(services: Services, names: Iterable[str]) -> None:
    """Raise `NotAnIndex` where uv's "no such version" rests on a page that is something else."""
    for name in names:
        try:
            _fetch(services, name, f"the releases of {name}")
        except NotAnIndex:
            raise
        except CellStopped:
            continue  # uv may have credentials that are not to be had here


def _fetch(services: Services, name: str, what: str) -> list[_File]:
    """As uv does: every place in `--find-links`, and the first index that has the package."""
    places = _places(services)
    files = [file for each in places["--find-links"] for file in _read(services, each, what)]
    if os.environ.get("UV_NO_INDEX", "").lower() in ("", "0", "false"):
        indexes = (*places["--extra-index-url"], *places["--index-url"])
        pages = (_read(services, f"{index.rstrip('/')}/{name}/", what) for index in indexes)
        files += next(filter(None, pages), [])
    return files


def _places(services: Services) -> dict[str, list[str]]:
    """uv alone knows what its variables, its files and its default come to."""
    arguments = ("--emit-index-url", "--emit-find-links", "--offline", "--python", sys.executable)
    told = uv.run(services, "pip", "compile", "none.txt", *arguments, files={"none.txt": b""})
    lines = [line.partition(" ") for line in told.splitlines()]
    return {
        option: [value for first, _, value in lines if first == option]
        for option in ("--index-url", "--extra-index-url", "--find-links")
    }


def _read(services: Services, place: str, what: str) -> list[_File]:
    if place.startswith(("http:", "https:")):
        try:
            return _parse(http.page(services.settings, place, what, _EITHER_FORM), what)
        except http.NotFound:
            return []
    path = Path(unquote(urlsplit(place).path) if place.startswith("file:") else place)
    page = path / "index.html" if path.is_dir() else path
    if page.is_file():
        return _parse(page.read_text("utf-8", "replace"), what)
    return [_File(each.name) for each in path.glob("*")]


def _parse(page: str, what: str) -> list[_File]:
    if not page.lstrip().startswith("{"):
        links = _Links()
        links.feed(page)
        files = [each for each in links.files if _FILE_NAME.search(each.filename)]
        if not files and links.has_content and not _INDEX_MARK.search(page):
            raise NotAnIndex(
                f"cannot fetch {what}: the index answers with a page that lists no files, "
                "such as one for signing in"
            )
        return files
    try:
        return msgspec.json.decode(page, type=_Page).files
    except msgspec.DecodeError as error:
        raise Outage(f"cannot fetch {what}: the index's answer is broken") from error


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[_File] = []
        self.has_content = False

    def handle_data(self, data: str) -> None:
        self.has_content |= bool(data.strip())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs)
        self.has_content |= tag in ("form", "script", "meta")
        if tag == "a" and (address := link.get("href")):
            name = unquote(address.partition("#")[0].partition("?")[0].rpartition("/")[2])
            python, uploaded = link.get("data-requires-python"), link.get("data-upload-time")
            self.files.append(_File(name, python, "data-yanked" in link, uploaded))
