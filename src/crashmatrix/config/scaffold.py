"""Filling in the templates, and writing them where nothing is yet."""

import json
import os
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, distribution
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

from crashmatrix.model.errors import UsageError

WORKFLOW = Path(".github/workflows/crashmatrix.yml")
NOXFILE = Path("noxfile.py")
_TEMPLATES = files("crashmatrix.config") / "templates"


def project_files(source: str) -> dict[Path, str]:
    """`source` is what pip installs crashmatrix from; empty if the user has yet to say."""
    return {
        Path("matrix.toml"): _filled("matrix.toml.in"),
        NOXFILE: f"import nox\n\n{nox_session(source)}",
        WORKFLOW: workflow(source, "--set default --set prerelease"),
        Path("results/.gitignore"): _filled("gitignore.in"),
    }


def workflow(source: str, selection: str) -> str:
    return _filled("workflow.yml.in", SOURCE=json.dumps(source), SELECTION=selection)


def nox_session(source: str) -> str:
    return _filled("noxfile.py.in", SOURCE=json.dumps(source))


def repro_files(name: str, language: str) -> dict[Path, str]:
    return {
        Path(each.name.removesuffix(".in")): _filled(f"{language}/{each.name}", NAME=name)
        for each in sorted((_TEMPLATES / language).iterdir(), key=lambda each: each.name)
    } | {Path("README.md"): _filled("README.md.in", NAME=name)}


def own_source() -> str:
    """Where other machines can get this very copy, if pip or uv recorded such a place."""
    try:
        return source_from(distribution("crashmatrix").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        return ""


def source_from(direct_url: str) -> str:
    origin = json.loads(direct_url)
    url, checkout = urlsplit(origin.get("url", "")), origin.get("vcs_info", {})
    if checkout.get("vcs") != "git" or url.scheme not in ("https", "http", "ssh"):
        return ""
    # A token must not end up in a committed file.
    if url.username != "git" or url.password:
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
    inside = f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
    return f"git+{url.geturl()}@{checkout['commit_id']}{inside}"


def create(folder: Path, contents: Mapping[Path, str]) -> list[Path]:
    """Returns those that were written. Whatever exists stays, even a link that leads nowhere."""
    written = []
    for name, text in contents.items():
        path = folder / name
        if os.path.lexists(path):
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
        written.append(path)
    return written


def _filled(template: str, **values: str) -> str:
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    for name, value in values.items():
        text = text.replace(f"@{name}@", value)
    return text
