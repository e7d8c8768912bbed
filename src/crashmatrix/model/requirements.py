"""Package requirements as users write them: PEP 508 text, conda specs and local paths."""

import os
import re
from pathlib import Path

from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded
from crashmatrix.model.versions import split_revision

_NAME = re.compile(r"[A-Za-z0-9_][\w.-]*")
_DISTRIBUTIONS = (".whl", ".tar.gz", ".zip")


def is_local(requirement: str) -> bool:
    """For requirements that `checked` has seen, which makes paths absolute."""
    return requirement.startswith("/")


def name_of(requirement: str) -> str:
    from packaging.utils import canonicalize_name

    match = _NAME.match(requirement)
    return canonicalize_name(match[0]) if match else requirement


def pinned_version(requirement: str) -> str | None:
    found = re.fullmatch(r"[\w.-]+(?:\[.*\])?===?([\w.!+]+)(?: *;.*)?", requirement)
    return found and found[1]


def at_version(requirement: str, version: object = None) -> str:
    """The same package with the same extras, at this version or at any."""
    found = re.match(r"[\w.-]+(\[.*?\])?", requirement)
    bare = found[0] if found else requirement
    return f"{bare}=={version}" if version else bare


def checked(text: str, base: Path) -> str:
    """The requirement in normal form, or the absolute path of the project that it names."""
    # Slow to import, and most runs name no package.
    from packaging.requirements import InvalidRequirement, Requirement

    text = text.strip()
    try:
        if not text.endswith(_DISTRIBUTIONS) or "://" in text:
            return str(Requirement(text))
    except InvalidRequirement as error:
        if not text.startswith((".", "~")) and ("/" not in text or "://" in text):
            reason = str(error).splitlines()[0]
            raise UsageError(
                f"{text!r} is not a requirement ({reason}); "
                "write it as 'name', 'name==1.2' or a path such as ./project"
            ) from None
    path = Path(os.path.abspath(base / expanded(text)))
    folder, _ = split_revision(str(path))
    is_project = any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))
    if not (is_project or (text.endswith(_DISTRIBUTIONS) and path.is_file())):
        raise UsageError(
            f"{text} is not a project; name a folder with a pyproject.toml or a setup.py, "
            "a wheel or a source distribution"
        )
    return str(path)
