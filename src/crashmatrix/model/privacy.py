"""Keep this machine's paths and mirrors out of what gets pasted into bug reports."""

import os
import re
from functools import cache
from pathlib import Path

_ADDRESS = re.compile(r"\b(?:https?|ftp|file|unix|tcp|http\+docker)://[^\s'\"`)>]+")
_HOST = re.compile(r"(host=|resolv(?:e|ing) )'[^']+'")


@cache
def _home() -> re.Pattern[str]:
    homes = {str(Path.home()), str(Path.home().resolve())} - {"/"}
    names = "|".join(map(re.escape, homes)) or "(?!)"
    return re.compile(rf"(?<![\w./-])(?:{names})(?![\w-])")


def without_paths(text: str, cache_dir: Path) -> str:
    if "/" not in text:
        return text
    return _home().sub("~", text.replace(str(cache_dir), "<cache>"))


def without_addresses(text: str) -> str:
    """For what a download tool says. A program's own output keeps its links."""
    return _HOST.sub(r"\1<server>", _ADDRESS.sub("<address>", text))


def shareable_path(path: Path) -> str:
    """A path that works again from this folder and does not name the user's home."""
    absolute, here = os.path.abspath(path), os.getcwd()
    shortened = _home().sub("~", absolute, count=1)
    above_home = shortened != absolute and not _home().match(here)
    if f"{absolute}/".startswith(f"{here.rstrip('/')}/") and not above_home:
        relative = absolute[len(here) :].lstrip("/") or "."
        return f"./{relative}" if relative.startswith(("-", "~")) else relative
    return shortened
