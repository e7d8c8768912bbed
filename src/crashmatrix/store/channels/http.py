"""Plain downloads."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import Outage, Unsupported

_MAX_PAGE_BYTES = 64 << 20
# The parts of an error of `requests` that tell its cause, and hold no address.
_CAUSE = re.compile(
    r"certificate verify failed(: [\w -]+)?|alert [a-z ]+[a-z]|Connection re(fused|set)"
    r"|Failed to resolve|timed out"
)


class BadStatus(Outage):
    """The server answers with an error."""

    def __init__(self, what: str, status: int) -> None:
        super().__init__(f"cannot fetch {what}: the server answered {status}")
        self.status = status


class NotFound(BadStatus):
    """The server answers, and has no such file."""


class Unreachable(Outage):
    """The server gives no whole answer."""

    def __init__(self, what: str, error: Exception) -> None:
        cause = _CAUSE.search(str(error))
        self.reason = type(error).__name__ + (f" ({cause[0]})" if cause else "")
        super().__init__(f"cannot fetch {what}: {self.reason}")


def page(settings: Settings, address: str, what: str, accept: str = "*/*", **options: Any) -> str:
    """Fetch a page as text. `options` are further arguments for `requests.get`."""
    content = bytearray()
    for chunk in _chunks(settings, address, what, accept, **options):
        content += chunk
        if len(content) > _MAX_PAGE_BYTES:
            raise Outage(f"cannot fetch {what}: the answer is over {_MAX_PAGE_BYTES >> 20} MB")
    return content.decode(errors="replace")


def download(
    settings: Settings, address: str, path: Path, what: str, max_bytes: int = 0, **options: Any
) -> None:
    """Save a file as the server has it. With `max_bytes`, a larger one is `Unsupported`."""
    with path.open("wb") as file:
        for chunk in _chunks(settings, address, what, **options):
            file.write(chunk)
            if 0 < max_bytes < file.tell():
                raise Unsupported(f"{what} is larger than the limit of {max_bytes // 10**6} MB")


def _chunks(
    settings: Settings, address: str, what: str, accept: str = "*/*", **options: Any
) -> Iterator[bytes]:
    """Yield a download in chunks. Errors name `what`, since an address may hold a secret."""
    if settings.offline:
        raise Outage(f"the cache does not hold {what}, and --offline forbids fetching")
    import requests

    headers = {"Accept": accept, **options.pop("headers", {})}
    try:
        with requests.get(
            address, headers=headers, stream=True, timeout=settings.network_timeout, **options
        ) as response:
            if not response.ok:
                kind = NotFound if response.status_code == 404 else BadStatus
                raise kind(what, response.status_code)
            yield from response.iter_content(1 << 16)
    except requests.RequestException as error:
        raise Unreachable(what, error) from error
