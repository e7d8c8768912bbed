"""Keep this machine's paths, mirrors and passwords out of what gets pasted into bug reports."""

import os
import re
from functools import cache
from pathlib import Path

_ADDRESS = re.compile(r"\b(?:https?|ftp|file|unix|tcp|http\+docker)://[^\s'\"`)>]+")
_HOST = re.compile(r"(host=|resolv(?:e|ing) )'[^']+'")
# A token may stand in place of the user's name.
_CREDENTIALS = re.compile(r"://(?!git@)[^/\s]*@")
_QUERY = re.compile(r"\?[^#\s]*")
_EXTRAS = re.compile(r"(?s)(.*)(\[[\w ,.-]*\])(@.*)?")


def home_folder() -> str | None:
    """None for a user with neither HOME nor an entry in the password file."""
    home = os.path.expanduser("~")
    return None if home == "~" else home


def expanded(path: str | Path) -> Path:
    """With `~` as a shell reads it, unless a file is really called so."""
    return Path(path if os.path.lexists(path) else os.path.expanduser(path))


@cache
def home_pattern() -> re.Pattern[str]:
    home = home_folder() or "/"
    names = "|".join(map(re.escape, {home, os.path.realpath(home)} - {"/"})) or "(?!)"
    return re.compile(rf"(?:(?<![\w./-])|(?<=-[IL])|(?<=file://))(?:{names})(?![\w-])")


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("://", text)


def shareable(text: str) -> str:
    """With the home folder written `~`, and no address that holds a password."""
    return home_pattern().sub("~", without_credentials(text)) if "/" in text else text


def unshared(text: str) -> str:
    """The home folder back in a setting that `shareable` took it out of."""
    return re.sub(r"~(?=/)", lambda _: home_folder() or "~", text)


def without_addresses(text: str) -> str:
    """For what a download tool says. A program's own output keeps its links."""
    return _HOST.sub(r"\1<server>", _ADDRESS.sub("<address>", text))


def shareable_path(path: Path) -> str:
    """A path that works again from this folder and does not name the user's home."""
    absolute, here = os.path.abspath(path), os.getcwd()
    shortened = home_pattern().sub("~", absolute, count=1)
    above_home = shortened != absolute and not home_pattern().match(here)
    if f"{absolute}/".startswith(f"{here.rstrip('/')}/") and not above_home:
        relative = absolute[len(here) :].lstrip("/") or "."
        return f"./{relative}" if relative.startswith(("-", "~")) else relative
    return shortened


def shareable_requirement(requirement: str) -> str:
    """Without credentials. A project's path starts with a sign that tells it from a name."""
    if not requirement.startswith("/"):
        return _QUERY.sub("", without_credentials(requirement))
    project, extras = split_extras(requirement)
    path = shareable_path(Path(project))
    return (path if path.startswith(("/", "~", ".")) else f"./{path}") + extras


def split_extras(path: str) -> tuple[str, str]:
    """`.[test]` is a project and its extras, unless a file is really called so."""
    found = None if os.path.lexists(path) else _EXTRAS.fullmatch(path)
    if not found or (found[3] and os.path.lexists(found[1] + found[2])):
        return path, ""
    return found[1] + (found[3] or ""), found[2]
