"""`uv pip`, held to the sources that were decided.

uv gets one configuration file that is written for the call, and its own variables about sources
are blanked. So it cannot come to other sources than those from which releases are listed.
"""

import io
import itertools
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import tomli_w

from crashmatrix.config.package_sources.values import path_of
from crashmatrix.model.errors import CellStopped, HarnessError
from crashmatrix.model.package_sources import Assignment, Index, PackageSources
from crashmatrix.model.requirements import name_of, url_of
from crashmatrix.store.channels import uv
from crashmatrix.store.channels.index_access import certificate_bundle
from crashmatrix.store.services import Services

# A variable cannot be unset for a tool, so each gets the value that means "not given".
_BLANKED = {
    **dict.fromkeys(("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"), ""),
    **dict.fromkeys(("UV_FIND_LINKS", "UV_INSECURE_HOST", "UV_NO_SOURCES_PACKAGE"), ""),
    **dict.fromkeys(("UV_NO_BINARY_PACKAGE", "UV_NO_BUILD_PACKAGE", "UV_CONSTRAINT"), ""),
    **dict.fromkeys(("UV_NO_BINARY", "UV_NO_BUILD", "UV_NO_SOURCES", "UV_NO_CONFIG"), "0"),
    **dict.fromkeys(("UV_NO_INDEX", "UV_REQUIRE_HASHES", "UV_DEFAULT_INDEX_IS_PROXY"), "0"),
    **dict.fromkeys(("UV_WORKING_DIR", "UV_PROJECT"), "."),
    # uv would compile by starting the environment's Python, which runs its `.pth` files.
    "UV_COMPILE_BYTECODE": "0",
}
# Some hosts put a token in the index's path. A false match costs only a repeated download.
_TOKEN_IN_PATH = re.compile(r"/(?=[^/]*[A-Z0-9])[^/]{12,}")


class UvPip:
    def __init__(
        self,
        services: Services,
        sources: PackageSources,
        markers: Mapping[str, str],
        *,
        wheels_only: bool = False,
    ) -> None:
        """Set up uv for an interpreter's `markers`. With `wheels_only`, uv never builds."""
        self._services = services
        self._sources = sources
        self._assignments = sources.assignments_for(markers)
        self._wheels_only = wheels_only

    def compile(
        self,
        requirements: Sequence[str],
        constraints: Sequence[str],
        arguments: Sequence[str],
        env: Mapping[str, str],
    ) -> tuple[str, ...]:
        """Resolve the requirements, and return a line such as `six==1.17.0` for each package.

        uv applies `[tool.uv.sources]` only to direct requirements, and a project's come by way of
        its wheel. So each assigned package is first replaced by an empty wheel, which keeps its
        name from every index. One that turns out to be needed is then required from its source.
        """
        with_url = {name_of(requirement) for requirement in requirements if url_of(requirement)}
        undecided = self._assignments.keys() - with_url
        needed: list[Assignment] = []
        while True:
            files = dict(empty_wheel(name, "0+stand.in") for name in sorted(undecided))
            stand_ins = dict(zip(sorted(undecided), files, strict=True))
            files["overrides.txt"] = _lines(
                [f"{name} @ ./{file}" for name, file in stand_ins.items()]
            )
            overrides = {
                "UV_OVERRIDE": f"{os.environ.get('UV_OVERRIDE', '')} overrides.txt".strip()
            }
            by_url = [f"{entry.package} @ {entry.url}" for entry in needed if entry.url]
            listed = self._run(
                ("compile", "--no-header", "--no-annotate", *arguments),
                (*requirements, *by_url),
                constraints,
                needed,
                {**env, **overrides} if stand_ins else env,
                files,
            )
            pins = tuple(line for line in listed.splitlines() if line.strip())
            # uv prints a relative path without the name of its package.
            found = {name for name, wheel in stand_ins.items() if f"./{wheel}" in listed}
            if not found:
                return pins
            for name in sorted(found):
                needed.append(followed(self._assignments[name]))
            undecided -= found

    def install(
        self, pins: Sequence[str], arguments: Sequence[str], env: Mapping[str, str]
    ) -> None:
        """Install exactly these lines, which `compile` has returned and which may have hashes."""
        names = (name_of(pin) for pin in pins if not url_of(pin))
        assigned = [self._assignments[name] for name in names if name in self._assignments]
        command = ("install", "--no-deps", *arguments)
        hashes = ("--require-hashes",) if self._sources.require_hashes else ()
        self._run((*command, *hashes), pins, (), assigned, env, {})

    def _run(
        self,
        command: Sequence[str],
        requirements: Sequence[str],
        constraints: Sequence[str],
        assigned: Sequence[Assignment],
        env: Mapping[str, str],
        files: dict[str, bytes],
    ) -> str:
        inputs = {"requirements.txt": _lines(requirements)}
        if by_index := [entry for entry in assigned if entry.index]:
            inputs["pyproject.toml"] = tomli_w.dumps(self._project(by_index)).encode()
        arguments = [*command, "--config-file=settings.toml"]
        if constraints:
            arguments += ["-c", "constraints.txt"]
        for name in inputs:
            arguments += ["-r", name] if command[0] == "install" else [name]
        arguments += self._formats(requirements)
        settings = tomli_w.dumps(self._settings(command)).encode()
        files = files | inputs | {"settings.toml": settings, "constraints.txt": _lines(constraints)}
        lines = (*requirements, *constraints)
        return uv.run(
            self._services,
            "pip",
            *arguments,
            env=self._variables() | {**env},
            files=files,
            keep_downloads=not self._may_have_token(lines),
            explain=partial(self._failure, lines),
        )

    def _may_have_token(self, requirements: Sequence[str]) -> bool:
        """Tell whether a URL may hold a secret that uv would write to its cache.

        uv records each URL that it fetches, and leaves out only the user's name and password.
        """
        for index in (*self._sources.indexes, *self._sources.find_links):
            parts = urlsplit(index.url)
            if not index.is_local and (parts.query or _TOKEN_IN_PATH.search(parts.path)):
                return True
        return any("?" in (url_of(requirement) or "") for requirement in requirements)

    def _failure(self, requirements: Sequence[str], stderr: str) -> CellStopped:
        from crashmatrix.store.channels.index_failures import uv_failure

        return uv_failure(self._sources, requirements, stderr)

    def _formats(self, requirements: Sequence[str]) -> list[str]:
        """Return the options that choose between wheels and source distributions."""
        if self._wheels_only:
            return ["--no-build"]  # `--no-binary` would override it
        # A wheel that is named outright, such as the project's own, is always meant.
        wheels = [name_of(line) for line in requirements if ".whl" in (url_of(line) or "")]
        options = [f"--no-binary={name}" for name in self._sources.no_binary if name not in wheels]
        return options + [f"--only-binary={name}" for name in (*self._sources.only_binary, *wheels)]

    def _settings(self, command: Sequence[str]) -> dict[str, Any]:
        sources = self._sources
        indexes = [_index_table(index) for index in sources.indexes]
        if indexes and not sources.uses_pypi:
            # The default takes PyPI's place, and is searched last.
            searched = [table for table in indexes if not table["explicit"]]
            (searched or indexes)[-1]["default"] = True
        links = [link.url for link in sources.find_links]
        # No date applies to `find-links`, so under a date they may serve only exempt packages.
        names = ["*"]
        if any(argument.startswith("--exclude-newer=") for argument in command):
            names = re.findall(r"--exclude-newer-package=(\S+)=false", " ".join(command))
        for index, name in itertools.product(sources.local_indexes, names):
            pages = sorted(path_of(index.url).glob(f"{name}/index.html"))
            links += [page.as_uri() for page in pages]
        return sources.uv_settings | {
            "index": indexes,
            "no-index": not (indexes or sources.uses_pypi),
            "find-links": links,
            "allow-insecure-host": list(sources.trusted_hosts),
        }

    def _project(self, assigned: Sequence[Assignment]) -> dict[str, Any]:
        """Return a pyproject.toml, which is the only way to tie a package to an index."""
        sources = {entry.package: {"index": entry.index} for entry in assigned}
        used = [
            index for index in self._sources.indexes if {"index": index.name} in sources.values()
        ]
        indexes = [_index_table(index) | {"explicit": True} for index in used]
        return {
            "project": {"name": "crashmatrix-cell", "version": "0", "dependencies": list(sources)},
            "tool": {"uv": {"sources": sources, "index": indexes}},
        }

    def _variables(self) -> dict[str, str]:
        sources = self._sources
        variables = _BLANKED | {
            "UV_INDEX_STRATEGY": sources.strategy,
            "UV_KEYRING_PROVIDER": "subprocess" if sources.use_keyring else "disabled",
        }
        for name, value in sources.proxies.items():
            variables[name] = variables[name.upper()] = value
        if sources.client_certificate:
            variables["SSL_CLIENT_CERT"] = sources.client_certificate
        # uv starts in another folder than the user's.
        for name in ("SSL_CERT_FILE", "NETRC"):
            if path := os.environ.get(name):
                variables[name] = os.path.abspath(os.path.expanduser(path))
        if set(sources.certificates) - {variables.get("SSL_CERT_FILE")}:
            variables["SSL_CERT_FILE"] = str(certificate_bundle(self._services, sources))
        return variables


def followed(assignment: Assignment) -> Assignment:
    """Return the entry, or raise `HarnessError` with its name if it cannot be followed."""
    if assignment.problem:
        raise HarnessError(f"cannot follow {assignment.origin}: {assignment.problem}")
    return assignment


def _index_table(index: Index) -> dict[str, Any]:
    table = {**json.loads(index.other_keys), "url": index.url, "explicit": index.explicit}
    if index.name:
        table["name"] = index.name
    if index.flat:
        table["format"] = "flat"
    if index.ignore_error_codes:
        table["ignore-error-codes"] = list(index.ignore_error_codes)
    return table


def empty_wheel(package: str, version: str) -> tuple[str, bytes]:
    """Return the file name and the content of a wheel that stands in for a release."""
    packed, stem = io.BytesIO(), f"{package.replace('-', '_')}-{version}"
    with zipfile.ZipFile(packed, "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
        # With a fixed time, so that the content is always the same.
        archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/METADATA"), metadata)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _lines(lines: Sequence[str]) -> bytes:
    return "\n".join(lines).encode()
