"""Filling in the templates, and writing them where nothing is yet."""

import json
import os
import re
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, distribution
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from crashmatrix.model.errors import UsageError

WORKFLOW = Path(".github/workflows/crashmatrix.yml")
PULL_REQUEST = WORKFLOW.with_stem("crashmatrix-pull-request")
STRESS = WORKFLOW.with_stem("crashmatrix-stress")
NOXFILE = Path("noxfile.py")
_TEMPLATES = files("crashmatrix.config") / "templates"


class Seen(msgspec.Struct, frozen=True, kw_only=True):
    """What `init` has found where it is started."""

    pythons: tuple[str, ...] = ("3.12", "3.13", "latest")
    # The project's name, if there is one.
    project: str = ""
    requires_python: str | None = None
    backend: str = ""
    # Its package, where that is plain to see.
    module: str | None = None
    has_tests: bool = False
    has_native_code: bool = False


_NOTHING = Seen()


def project_files(source: str, seen: Seen = _NOTHING) -> dict[Path, str]:
    """Return the files that `init` writes. pip installs crashmatrix from `source`, if known."""
    weekly = {STRESS: _filled("stress.yml.in", SOURCE=json.dumps(source))}
    return {
        Path("matrix.toml"): _filled("matrix.toml.in", PYTHONS=json.dumps(seen.pythons)),
        NOXFILE: f"import nox\n\n{nox_session(source, seen)}",
        WORKFLOW: workflow(source, "--set default --set prerelease", seen),
        PULL_REQUEST: _filled(
            "pull_request.yml.in",
            SOURCE=json.dumps(source),
            COMMAND="test" if seen.has_tests else "run",
        ),
        **(weekly if seen.has_native_code else {}),
        Path("results/.gitignore"): _filled("gitignore.in"),
    }


def workflow(source: str, selection: str, seen: Seen = _NOTHING) -> str:
    return _filled("workflow.yml.in", seen, SOURCE=json.dumps(source), SELECTION=selection)


def nox_session(source: str, seen: Seen) -> str:
    return _filled("noxfile.py.in", seen, SOURCE=json.dumps(source))


def repro_files(name: str, language: str) -> dict[Path, str]:
    contents = {}
    for template in sorted(file.name for file in (_TEMPLATES / language).iterdir()):
        contents[Path(template.removesuffix(".in"))] = _filled(f"{language}/{template}", NAME=name)
    contents[Path("README.md")] = _filled("README.md.in", NAME=name)
    return contents


def example_files(name: str, seen: Seen) -> dict[Path, str]:
    """Return the example repro's files. Inside a project, the example depends on the project."""
    contents = repro_files(name, "python")
    if seen.project:
        keys = 'dependencies = ["../.."]  # this project, built for each interpreter'
        if seen.requires_python:
            keys += f"\nrequires-python = {json.dumps(seen.requires_python)}"
        table = Path("repro.toml")
        contents[table] = re.sub(r"(?m)^# dependencies = .*", lambda _: keys, contents[table])
    if seen.module:
        script = Path("repro.py")
        imports = f"import sys\n\nimport {seen.module}  # noqa: F401\n"
        contents[script] = contents[script].replace("import sys\n", imports)
    return contents


def own_source() -> str:
    """Return the git URL that this copy of crashmatrix was installed from, or ""."""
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
    """Write the files that do not exist yet, and return their paths. A broken link exists."""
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


def _filled(template: str, seen: Seen = _NOTHING, **values: str) -> str:
    """Fill in a template. Keep `#project` and `#tests` lines only if there is such a thing."""
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    for mark, is_there in (("#project", seen.project), ("#tests", seen.has_tests)):
        text = re.sub(rf"(?m)^{mark}(.*\n)", r"\1" if is_there else "", text)
    for name, value in values.items():
        text = text.replace(f"@{name}@", value)
    return text
