"""The user's own GitHub server, and the rule that its token goes to no other."""

import os
import re
from urllib.parse import urlsplit

import msgspec

from crashmatrix.model.errors import UsageError

PUBLIC_SITE = "https://github.com"
PUBLIC_API = "https://api.github.com"
# Enterprise Cloud has its API on a host of its own, and Enterprise Server under a path.
_CLOUD_SITE = re.compile(r"https://([\w-]+\.ghe\.com)")
_CLOUD_API = re.compile(r"https://api\.([\w-]+\.ghe\.com)")
_SERVER_API_PATH = "/api/v3"


class GitHubServer(msgspec.Struct, frozen=True):
    """The server that the variables name, which is github.com if they name none."""

    site: str
    api: str

    def api_for(self, site: str) -> str | None:
        """Return the API that serves a site's issues, or None for a site that is unknown."""
        if site in (origin_of(self.site), origin_of(self.api)):
            return self.api
        return PUBLIC_API if site == PUBLIC_SITE else None

    def may_get_token(self, address: str) -> bool:
        return origin_of(address) == origin_of(self.api)


def own_server() -> GitHubServer:
    """Read GITHUB_SERVER_URL and GITHUB_API_URL. One that is not set follows from the other."""
    site, api = _address_in("GITHUB_SERVER_URL"), _address_in("GITHUB_API_URL")
    site = site or _site_of(api)
    api = api or _api_of(site)
    if origin_of(api) == PUBLIC_API and origin_of(site) != PUBLIC_SITE:
        raise UsageError(
            "GITHUB_SERVER_URL names another server than github.com, but GITHUB_API_URL is "
            "github.com's; unset the one that is wrong"
        )
    return GitHubServer(site, api)


def origin_of(address: str) -> str:
    """Return an address's scheme, host and port."""
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc}".lower()


def _address_in(variable: str) -> str:
    address = os.environ.get(variable, "").strip().rstrip("/")
    if address and not re.fullmatch(r"https?://(\[[\da-f:.]+\])?[^\s\[\]]+", address, re.I):
        raise UsageError(f"{variable} must be an address that begins with https://")
    return address


def _api_of(site: str) -> str:
    if origin_of(site) == PUBLIC_SITE:
        return PUBLIC_API
    if cloud := _CLOUD_SITE.fullmatch(origin_of(site)):
        return f"https://api.{cloud[1]}"
    return site + _SERVER_API_PATH


def _site_of(api: str) -> str:
    if api.endswith(_SERVER_API_PATH):
        return api.removesuffix(_SERVER_API_PATH)
    if cloud := _CLOUD_API.fullmatch(origin_of(api)):
        return f"https://{cloud[1]}"
    return PUBLIC_SITE  # any other address stands in for the public API, as a proxy does
