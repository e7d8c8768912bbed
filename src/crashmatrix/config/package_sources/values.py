"""Kinds of value that pip's settings, uv's and requirements files have in common."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from crashmatrix.model.errors import UsageError
from crashmatrix.model.package_sources import ConstraintFile, Index


def index_at(text: str, base: Path, origin: str, *, default: bool = False) -> Index:
    """Parse a URL, or a path relative to `base`. Errors never quote it: it may hold a password."""
    text = text.strip()
    problem = UsageError(f"{origin} must be one http(s) URL or path, with no quotes or comment")
    if not text or not text.isprintable() or text[0] in "'\"":
        raise problem
    if text.startswith("file:"):
        text = unquote(re.sub(r"^file:(//(localhost)?)?", "", text))
    elif "://" in text:
        # pip accepts a space in a password.
        text = re.sub(r"://[^/#]*@", lambda login: login[0].replace(" ", "%20"), text, count=1)
        try:
            parts = urlsplit(text)
            parts.port  # noqa: B018 - reading it checks it
        except ValueError:
            raise problem from None
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in text:
            raise problem
        return Index(url=text, origin=origin, default=default)
    path = Path(os.path.abspath(base / os.path.expanduser(text)))
    return Index(url=path.as_uri(), origin=origin, default=default)


def path_of(url: str) -> Path:
    """Return the file or folder of a `file:` URL."""
    return Path(unquote(urlsplit(url).path))


def switch(text: str, origin: str) -> bool:
    """Parse a boolean setting."""
    if text.lower() in ("1", "true", "t", "yes", "y", "on"):
        return True
    if text.lower() in ("0", "false", "f", "no", "n", "off"):
        return False
    raise UsageError(f"{origin} is {text!r}; set it to true or false")


def format_rules(option: str, text: str) -> tuple[tuple[str, str], ...]:
    """Read the names that follow `no-binary` or `only-binary`."""
    return tuple((option, name) for name in text.replace(",", " ").split())


def constraint_files(text: str, origin: str) -> tuple[ConstraintFile, ...]:
    return tuple(ConstraintFile(place, origin) for place in text.split())


def system_folders() -> list[Path]:
    """Return the machine-wide configuration folders, the most important first."""
    return [Path(name) for name in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
