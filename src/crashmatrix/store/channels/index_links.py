"""The links on a package index's HTML page."""

from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote


class Link(NamedTuple):
    filename: str
    requires_python: str | None
    yanked: bool
    upload_time: str | None
    url: str
    hashes: dict[str, str]


class Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Link] = []
        self.has_content = False

    def handle_data(self, data: str) -> None:
        self.has_content |= bool(data.strip())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs)
        self.has_content |= tag in ("form", "script", "meta")
        if tag == "a" and (address := link.get("href")):
            name = unquote(address.partition("#")[0].partition("?")[0].rpartition("/")[2])
            python, uploaded = link.get("data-requires-python"), link.get("data-upload-time")
            url, _, fragment = address.partition("#")
            algorithm, _, digest = fragment.partition("=")
            hashes = {algorithm: digest} if digest else {}
            self.found.append(Link(name, python, "data-yanked" in link, uploaded, url, hashes))
