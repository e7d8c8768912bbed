"""The lines that uv resolves, such as `six==1.17.0`, on their way into the cache and back."""

import re
from collections.abc import Iterable, Mapping

from crashmatrix.model.privacy import shareable_requirement
from crashmatrix.model.requirements import name_of, url_of


def without_secrets(pin: str, urls: Mapping[str, str]) -> str:
    """Take the password and the query out of a URL that `with_secrets` can restore.

    `urls` has the URL that the user has given for each package.
    """
    return shareable_requirement(pin) if name_of(pin) in urls else pin


def with_secrets(pin: str, urls: Mapping[str, str]) -> str:
    given, resolved = urls.get(name_of(pin)), url_of(pin)
    if not (given and resolved):
        return pin
    if not given.startswith("git+"):
        return pin.replace(resolved, given, 1)
    # Here uv has replaced a branch or a tag by its commit.
    start = re.match(r".*?://([^/]*@)?", given)
    return re.sub(r"\S*?://([^/]*@)?", lambda _: start[0], pin, count=1) if start else pin


def with_hashes(pin: str, hashes: Iterable[tuple[str, str]]) -> str:
    """Add the hashes that a requirements file has for this release or this URL.

    A release that the command line or a bisection has chosen in its place has none.
    """
    own = [digest for requirement, digest in hashes if _is_for(requirement, pin)]
    return " --hash=".join((pin, *dict.fromkeys(own)))


def _is_for(requirement: str, pin: str) -> bool:
    from packaging.requirements import Requirement

    if name_of(requirement) != name_of(pin):
        return False
    if url_of(requirement) or url_of(pin):
        return url_of(requirement) == url_of(pin)
    return Requirement(requirement).specifier.contains(pin.partition("==")[2], prereleases=True)
