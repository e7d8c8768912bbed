"""`uv.lock`, `pylock.toml` and `poetry.lock`, as requirements with markers and hashes.

A lock says which versions to install, and its hashes which files. The addresses of its indexes are
not read: packages come from the user's package sources. The locked project itself, and any other
package that is a local folder, is left out.
"""

import re
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from uv import find_uv_bin

from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import without_addresses, without_credentials
from crashmatrix.model.requirements import name_of
from crashmatrix.model.text import one_line

_GROUP_TEST = re.compile(r'"([^"]+)" (not )?in (extras|dependency_groups)')
_ALWAYS, _NEVER = 'python_version >= "0"', 'python_version < "0"'
_ARCHIVE = re.compile(r"\S+\.(whl|tar\.gz|zip)")


class Lock(msgspec.Struct, kw_only=True):
    """Lines as in a requirements file. A path is relative to the lock's folder."""

    # What the lock's own tool installs by default.
    requirements: list[str] = []
    # The versions of the other packages, such as those of extras.
    constraints: list[str] = []
    requires_python: str | None = None


def parse_lock(text: str) -> Lock:
    """Read a lock of any of the three kinds. They are told apart by content, not by name."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        has_conflict = re.search(r"(?m)^<{7} ", text)
        raise UsageError(
            "it has an unresolved merge conflict" if has_conflict else f"not valid TOML: {error}"
        ) from None
    try:
        if "lock-version" in table:
            lock = _pylock(Pylock.from_dict(table))
        elif "python-versions" in table.get("metadata", {}):
            lock = _poetry_lock(msgspec.convert(table, _PoetryLock))
        elif "version" in table:
            lock = _uv_lock(text, msgspec.convert(table, _UvLock))
        else:
            raise UsageError(
                "this is no uv.lock, pylock.toml or poetry.lock; export it as a requirements file"
            )
        SpecifierSet(lock.requires_python or "")
    except (PylockValidationError, msgspec.ValidationError, ValueError, TypeError) as error:
        raise UsageError(f"not a valid lock file: {_without_private_parts(str(error))}") from None
    return lock


def _without_private_parts(message: str) -> str:
    return one_line(without_addresses(without_credentials(message)))[:400]


def _line(requirement: str, markers: list[str], hashes: list[str]) -> str:
    if any(markers):
        requirement += " ; " + " and ".join(f"({marker})" for marker in markers if marker)
    return " --hash=".join((requirement, *hashes))


def _git_url(url: str, commit: str, subdirectory: str | None) -> str:
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", url).removeprefix("git+")
    return f"git+{url}@{commit}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


class _UvPackage(msgspec.Struct):
    name: str
    source: dict[str, Any] = {}


class _UvLock(msgspec.Struct, rename="kebab"):
    package: list[_UvPackage] = []
    requires_python: str | None = None


def _uv_lock(text: str, lock: _UvLock) -> Lock:
    # uv wants a project beside the lock, and takes nothing from it but its name.
    project: dict[str, Any] = {"tool": {"uv": {"workspace": {"members": []}}}}
    for package in lock.package:
        if "." in (package.source.get("editable"), package.source.get("virtual")):
            project["project"] = {"name": package.name, "version": "0"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.lock").write_text(text, encoding="utf-8")
        Path(folder, "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
        requirements = _uv_export(folder)
        try:
            everything = _uv_export(folder, "--all-extras", "--all-groups", "--no-emit-local")
        except UsageError:  # some extras or groups exclude each other
            everything = []
    installed = set(requirements)
    return Lock(
        requirements=requirements,
        constraints=[line for line in everything if line not in installed],
        requires_python=lock.requires_python,
    )


def _uv_export(folder: str, *options: str) -> list[str]:
    command = [find_uv_bin(), "export", "--frozen", "--all-packages", "--no-header"]
    command += ["--no-annotate", "--offline", "--no-cache", "--no-config", *options]
    # Without the user's variables, none of uv's settings can change what is printed.
    done = subprocess.run(
        command, cwd=folder, env={"TMPDIR": folder}, capture_output=True, encoding="utf-8"
    )
    if done.returncode:
        reason = done.stderr.partition("error: ")[2].replace(f"{folder}/", "")
        raise UsageError(f"uv cannot read it: {_without_private_parts(reason)}")
    lines = []
    for line in done.stdout.replace("\\\n", "").splitlines():
        words = line.split()
        is_local = line.startswith(("-e ", ".", "/", "file:"))
        if words and (not is_local or _ARCHIVE.fullmatch(words[0])):
            lines.append(" ".join(words))
    return lines


def _pylock(pylock: Pylock) -> Lock:
    def decided(test: re.Match[str]) -> str:
        is_chosen = test[3] == "dependency_groups" and test[1] in (pylock.default_groups or ())
        return _ALWAYS if is_chosen != bool(test[2]) else _NEVER

    lock, limits = Lock(), [str(pylock.requires_python or "")]
    for package in pylock.packages:
        if not (requirement := _pylock_requirement(package)):
            continue
        hashes = []
        for file in filter(None, (package.sdist, package.archive, *(package.wheels or ()))):
            if "sha256" in file.hashes:
                hashes.append(f"sha256:{file.hashes['sha256']}")
        marker = _GROUP_TEST.sub(decided, str(package.marker or ""))
        lock.requirements.append(_line(requirement, [marker], hashes))
        limits += _pythons_of_wheels(package)
    lock.requires_python = ",".join(dict.fromkeys(filter(None, limits))) or None
    return lock


def _pylock_requirement(package: Package) -> str | None:
    if vcs := package.vcs:
        url = vcs.url and _git_url(vcs.url, vcs.commit_id, vcs.subdirectory)
        return f"{package.name} @ {url}" if url else url
    if archive := package.archive:
        return f"{package.name} @ {archive.url}" if archive.url else archive.path
    if package.wheels:
        version = package.version or parse_wheel_filename(package.wheels[0].filename)[1]
    elif package.sdist:
        version = package.version or parse_sdist_filename(package.sdist.filename)[1]
    else:
        return None
    return f"{package.name}=={version}"


def _pythons_of_wheels(package: Package) -> list[str]:
    """Return limits on Python. `pip lock` records only the wheel for the Python that ran it."""
    if package.sdist or package.marker or not package.wheels:
        return []
    minors = []
    for wheel in package.wheels:
        for tag in parse_wheel_filename(wheel.filename)[3]:
            if not (found := re.match(r"cp3(\d+)", tag.abi)):
                return []
            minors.append(int(found[1]))
    return [f">=3.{min(minors)}", f"<3.{max(minors) + 1}"]


class _PoetrySource(msgspec.Struct):
    type: str = ""
    url: str = ""
    resolved_reference: str = ""
    subdirectory: str | None = None


class _PoetryFile(msgspec.Struct):
    hash: str = ""


class _PoetryPackage(msgspec.Struct, rename="kebab"):
    name: str
    version: str
    python_versions: str = "*"
    optional: bool = False
    # Poetry 2 writes these two. The markers may differ by group.
    groups: list[str] | None = None
    markers: str | dict[str, str] = ""
    files: list[_PoetryFile] = []
    source: _PoetrySource = msgspec.field(default_factory=_PoetrySource)
    dependencies: dict[str, Any] = {}


class _PoetryMetadata(msgspec.Struct, rename="kebab"):
    python_versions: str
    # Where Poetry kept the hashes before 1.3.
    files: dict[str, list[_PoetryFile]] = {}


class _PoetryLock(msgspec.Struct):
    metadata: _PoetryMetadata
    package: list[_PoetryPackage] = []


def _poetry_lock(poetry: _PoetryLock) -> Lock:
    lock = Lock(requires_python=_poetry_range(poetry.metadata.python_versions))
    always_needed = _always_needed(poetry.package)
    for package in poetry.package:
        source = package.source
        match source.type:
            case "directory":
                continue
            case "file":
                lock.requirements.append(source.url)
                continue
            case "git":
                url = _git_url(source.url, source.resolved_reference, source.subdirectory)
                requirement = f"{package.name} @ {url}"
            case "url":
                requirement = f"{package.name} @ {source.url}"
            case _:
                requirement = f"{package.name}=={package.version}"
        has_markers = package.groups is not None or package.markers
        markers = [_poetry_marker(package)] if has_markers else _fork(package, poetry.package)
        files = package.files or poetry.metadata.files.get(package.name, [])
        line = _line(requirement, markers, [file.hash for file in files if file.hash])
        if has_markers or (name_of(package.name) in always_needed and not package.optional):
            lock.requirements.append(line)
        else:
            lock.constraints.append(line)
    return lock


def _poetry_marker(package: _PoetryPackage) -> str:
    if isinstance(package.markers, str):
        return package.markers
    markers = [package.markers.get(group, "") for group in package.groups or package.markers]
    return " or ".join(f"({marker})" for marker in markers) if all(markers) else ""


def _always_needed(packages: list[_PoetryPackage]) -> set[str]:
    """Return the packages that no marker stands before, in a lock of Poetry 1.

    Such a lock has markers only on the dependencies of a package. The installer follows those.
    """
    dependencies: dict[str, list[str]] = {name_of(package.name): [] for package in packages}
    conditional = set()
    for package in packages:
        for name, wanted in package.dependencies.items():
            conditions = {"markers", "python", "platform", "optional"}
            if isinstance(wanted, list) or (isinstance(wanted, dict) and conditions & set(wanted)):
                conditional.add(name_of(name))
            else:
                dependencies[name_of(package.name)].append(name_of(name))
    needed = set(dependencies).difference(conditional, *dependencies.values())
    waiting = list(needed)
    while waiting:
        new = set(dependencies.get(waiting.pop(), ())) - needed
        needed |= new
        waiting += new
    return needed


def _fork(package: _PoetryPackage, packages: list[_PoetryPackage]) -> list[str]:
    """Return markers under which, of a package's locked versions, the newest that fits applies."""
    versions = [other for other in packages if other.name == package.name]
    if len(versions) == 1:
        return []
    markers = [f'python_full_version >= "{_oldest_python(package)}"']
    for other in versions:
        if Version(other.version) > Version(package.version):
            markers.append(f'python_full_version < "{_oldest_python(other)}"')
    return markers


def _oldest_python(package: _PoetryPackage) -> str:
    found = re.search(r"(?:>=?|\^|~=?)\s*([\d.]*\d)", package.python_versions)
    return found[1] if found else "0"


def _poetry_range(text: str) -> str | None:
    """Translate `^3.9` and `~3.11`. Return None for any Python, and for alternatives."""
    text = re.sub(r"\^\s*(?=\d)", ">=", text)
    text = re.sub(r"~\s*(\d+\.\d+)([.\d]*)", r">=\1\2,==\1.*", text)
    text = re.sub(r"^(\d+\.\d+)(\.\*)?$", r"==\1.*", text)
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        return None
