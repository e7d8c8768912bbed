"""The lines that uv resolves, such as `six==1.17.0`, on their way into the cache and back."""

import re
from collections.abc import Iterable, Mapping

from packaging.requirements import Requirement

from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.requirements import name_of, url_of

# A revision and a fragment, which uv may change.
_AFTER_THE_PLACE = re.compile(r"((?<!/git)@|#).*")


def given_urls(requirements: Iterable[str], markers: Mapping[str, str]) -> dict[str, str]:
    """Return the URL of each package that has one, on an interpreter with these markers."""
    urls = {}
    for requirement in requirements:
        if not (url := url_of(requirement)):
            continue
        marker = Requirement(requirement).marker
        if not marker or marker.evaluate(dict(markers)):
            urls[name_of(requirement)] = url
    return urls


def without_secrets(pin: str, urls: Mapping[str, str]) -> str:
    """Take the password and the query out of a URL that `with_secrets` can restore.

    `urls` has the URL that the user has given for each package.
    """
    return shareable_requirement(pin) if _has_given_url(pin, urls) else pin


def _has_given_url(pin: str, urls: Mapping[str, str]) -> bool:
    """Tell whether uv has kept the user's URL, which an override may have replaced."""
    given, resolved = urls.get(name_of(pin)), url_of(pin)
    if not (given and resolved):
        return False
    places = {_AFTER_THE_PLACE.sub("", shareable_requirement(url)) for url in (given, resolved)}
    return len(places) == 1


def with_secrets(pin: str, urls: Mapping[str, str]) -> str:
    if not _has_given_url(pin, urls):
        return pin
    given = urls[name_of(pin)]
    if not given.startswith("git+"):
        return pin.replace(url_of(pin) or "", given, 1)
    # Here uv has replaced a branch or a tag by its commit.
    start = re.match(r".*?://([^/]*@)?", given)
    return re.sub(r"\S*?://([^/]*@)?", lambda _: start[0], pin, count=1) if start else pin


def split_hashes(lines: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the pins and the hashes in what `uv pip compile --generate-hashes` prints."""
    pins, hashes = [], []
    for line in lines:
        line = line.removesuffix("\\").strip()
        if line.startswith("--hash="):
            hashes.append(line.removeprefix("--hash="))
        else:
            pins.append(line)
    return tuple(pins), tuple(hashes)


def with_hashes(pin: str, hashes: Iterable[tuple[str, str]]) -> str:
    """Add the hashes that a requirements file has for this release or this URL.

    A release that the command line or a bisection has chosen in its place has none.
    """
    own = [digest for requirement, digest in hashes if _is_for(requirement, pin)]
    return " --hash=".join((pin, *dict.fromkeys(own)))


def _is_for(requirement: str, pin: str) -> bool:
    if name_of(requirement) != name_of(pin):
        return False
    if url_of(requirement) or url_of(pin):
        return url_of(requirement) == url_of(pin)
    return Requirement(requirement).specifier.contains(pin.partition("==")[2], prereleases=True)
