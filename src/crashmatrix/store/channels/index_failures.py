"""Messages for a package source that fails. They name its setting, since its URL may be private."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from crashmatrix.model.errors import AccessRefused, CellStopped, HarnessError, Outage
from crashmatrix.model.package_sources import Index, PackageSources
from crashmatrix.model.privacy import without_addresses, without_credentials
from crashmatrix.model.requirements import name_of, url_of
from crashmatrix.store.channels import index_access, uv

# When uv finds no solution, it adds such a line for each index that has turned it away.
_REFUSAL_HINT = re.compile(r"hint: An index (?:URL )?\((\S+)\) .*\b(40[13]) .*")
_FAILED_FETCH = re.compile(r"Failed to fetch: `?([^\s`]+)`?((?:\n +\S.*)*)")
_HASH_MISMATCH = re.compile(r"Hash mismatch for `[^`]+`")
_STATUS = re.compile(r"HTTP status \w+ error \((\d{3})")
_UNKNOWN_AUTHORITY = re.compile(r"UnknownIssuer|local issuer|self.signed")


def bad_status(what: str, origin: str, status: int, log: str = "") -> Outage:
    message = f"cannot fetch {what}: {origin} answered {status}"
    if status in (401, 403):
        return AccessRefused(f"{message}; check its credentials", log)
    return Outage(message, log)


def unreachable(what: str, origin: str, reason: str, log: str = "") -> Outage:
    message = f"cannot fetch {what}: cannot reach {origin}: {reason}"
    if _UNKNOWN_AUTHORITY.search(reason):
        message += "; name your certificate authority in SSL_CERT_FILE or PIP_CERT"
    return Outage(message, log)


def uv_failure(sources: PackageSources, requirements: Iterable[str], stderr: str) -> CellStopped:
    """Return the outcome that a failure of `uv pip` means, with the setting that is at fault."""
    places = [*sources.indexes, *sources.find_links]
    for requirement in requirements:
        if url := url_of(requirement):
            places.append(Index(url=url, origin=f"the URL of {name_of(requirement)}"))
    log = without_addresses(stderr)
    if mismatch := _HASH_MISMATCH.search(log):
        return HarnessError(
            f"{mismatch[0]}: the file is not the one that its hash describes; "
            "if it was replaced on purpose, correct the hash and give --refresh",
            log,
        )
    if fetch := _FAILED_FETCH.search(stderr):
        place = _place_of(fetch[1], places)
        origin = place.origin if place else "the package index"
        if status := _STATUS.search(fetch[2]):
            return bad_status("packages", origin, int(status[1]), log)
        # Each line is the cause of the one before.
        if causes := without_addresses(fetch[2]).strip().splitlines():
            reason = causes[-1].strip(uv.MARGIN).removeprefix("cause: ")
            return unreachable("packages", origin, reason, log)
    for hint in _REFUSAL_HINT.finditer(stderr):
        place, code = _place_of(hint[1], places), int(hint[2])
        if not (place and _lacks_the_package(sources, place, code)):
            return bad_status("packages", place.origin if place else "the package index", code, log)
    return uv.failure(_REFUSAL_HINT.sub("", stderr))


def _lacks_the_package(sources: PackageSources, index: Index, status: int) -> bool:
    if status in index.ignore_error_codes:
        return True
    return status == 403 and index_access.forbidden_means_absent(sources, index)


def _place_of(url: str, places: list[Index]) -> Index | None:
    """Return the place that a URL is under, or else the only setting on the URL's server."""
    server, path = _server_and_path(url)
    on_server = [place for place in places if _server_and_path(place.url)[0] == server]
    above = [place for place in on_server if path.startswith(_server_and_path(place.url)[1])]
    if above:
        return max(above, key=lambda place: len(_server_and_path(place.url)[1]))
    return on_server[0] if len({place.origin for place in on_server}) == 1 else None


def _server_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(without_credentials(url))
    return parts.netloc.lower(), parts.path.rstrip("/") + "/"
