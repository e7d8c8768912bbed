"""What installed wheels, eggs and conda packages say of themselves: files and dependencies."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from crashmatrix.model.requirements import name_of, pinned_version

LIBRARY_FILE = re.compile(r"\.so(\.\d+)*$")
# uv's `--target` puts scripts inside site-packages.
_WHEEL_SCRIPT = re.compile(r"(?:\.\./)*bin/([^/]+)")
_CONDA_SCRIPT = re.compile(r"bin/([^/]+)")
_WHEEL_VERSION = re.compile(r"-(\d[^-]*)\.dist-info$")
_OF_THE_INTERPRETER = {"python", "python-abi", "cpython", "libpython"}
_DEBIAN_PACKAGES = Path("/usr/lib/python3/dist-packages")
# Of a channel's address, only the name is kept. The rest may have a token or a private host.
_CHANNEL = re.compile(r"((?:pkgs/)?[^/]+(?:/label/[^/]+)?)(?:/(?:noarch|linux-\w+))?/*$")


class InstalledPackage(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    # The file or folder in which the installer describes it.
    record: Path
    # Each file's hash, or "" if that is unknown. Paths start at site-packages, or else with "../".
    files: dict[str, str]
    scripts: list[str]
    # Its dependencies, each with the one version that it accepts, or with None. No extras.
    requires: dict[str, str | None]
    addresses: list[str] = []
    installer: str = ""
    # Of a conda package. conda does not normalize names, so it needs its own spelling.
    conda_name: str = ""
    build: str = ""
    channel: str = ""
    # The absolute paths of its extension modules and shared libraries.
    libraries: list[str] = []
    # Its top-level modules, and those one level down, as in `ruamel.yaml`.
    modules: list[str] = []
    # It came from a folder, a file or version control.
    is_local: bool = False
    # Folders that belong to it although `files` lacks their contents, as for an editable package.
    folders: list[str] = []

    @property
    def is_from_conda(self) -> bool:
        return self.record.parent.name == "conda-meta"


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    build: str = ""
    channel: str | None = None
    files: list[str] = []
    depends: list[str] = []


class _InstallOrigin(msgspec.Struct):
    url: str = ""
    dir_info: dict[str, object] = {}
    vcs_info: dict[str, object] = {}


def python_records(folder: Path) -> list[Path]:
    """List the metadata of the packages in a folder of `sys.path`, that of wheels first."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    wheels = [folder / name for name in names if name.endswith(".dist-info")]
    return wheels + [folder / name for name in names if name.endswith((".egg-info", "EGG-INFO"))]


def installed_wheels(site: Path, markers: Mapping[str, str]) -> list[InstalledPackage]:
    """Read the wheels in a site-packages folder. `markers` describe their interpreter."""
    packages = []
    for record in python_records(site):
        if record.suffix == ".dist-info" and (package := read_python_package(record, markers)):
            packages.append(package)
    return packages


def read_python_package(record: Path, markers: Mapping[str, str]) -> InstalledPackage | None:
    """Read a dist-info or an egg-info. Return None for the remains of a removed package."""
    from email.parser import HeaderParser  # slow to import

    site = record.parent
    # distutils writes the metadata as one file.
    text = _text(record / "METADATA") or _text(record / "PKG-INFO") or _text(record)
    metadata = HeaderParser().parsestr(text.partition("\n\n")[0])
    if not (metadata["Name"] and metadata["Version"]) or record.name.startswith("~"):
        return None
    name, files = name_of(metadata["Name"].strip()), _listed_files(record)
    # A wheel's folder has the version in its normal form.
    version = _WHEEL_VERSION.search(record.name)
    addresses = []
    for field in ("Project-URL", "Home-page", "Download-URL"):
        addresses += [value.rpartition(" ")[2] for value in metadata.get_all(field) or ()]
    requirements = metadata.get_all("Requires-Dist") or _egg_requirements(record)
    origin = _InstallOrigin()
    with suppress(msgspec.DecodeError):
        origin = msgspec.json.decode(_text(record / "direct_url.json"), type=_InstallOrigin)

    modules, folders = _modules_in(files), []
    if origin.dir_info.get("editable"):
        folders = [unquote(urlsplit(origin.url).path)]
        modules = _editable_modules(record, files) or [name.replace("-", "_")]
    elif not files:
        modules = _unlisted_modules(record, name)
        folders = [str(site / module) for module in modules]
        files = dict.fromkeys(_top_level_extensions(site, modules), "")
    installer = _text(record / "INSTALLER").strip().partition("\n")[0]
    return InstalledPackage(
        name=name,
        version=version[1] if version else metadata["Version"].strip(),
        record=record,
        files=files,
        scripts=[found[1] for found in map(_WHEEL_SCRIPT.fullmatch, files) if found],
        requires=_wheel_dependencies(requirements, markers),
        addresses=addresses,
        installer="apt" if site == _DEBIAN_PACKAGES else installer,
        libraries=_libraries_in(site, files),
        modules=modules,
        is_local=bool(origin.vcs_info) or origin.url.startswith("file:"),
        folders=folders,
    )


def installed_conda_packages(prefix: Path) -> list[InstalledPackage]:
    """Read the packages in a conda prefix, except for Python and the solver's `_` markers."""
    packages = []
    for record in sorted(prefix.glob("conda-meta/*.json")):
        try:
            described = msgspec.json.decode(record.read_bytes(), type=_CondaRecord)
        except (OSError, msgspec.DecodeError):
            continue
        name = name_of(described.name)
        if name in _OF_THE_INTERPRETER or described.name.startswith("_"):
            continue
        files, scripts = {}, []
        for path in described.files:
            files[path.partition("site-packages/")[2] or f"../{path}"] = ""
            if script := _CONDA_SCRIPT.fullmatch(path):
                scripts.append(script[1])
        channel = _CHANNEL.search(described.channel or "")
        package = InstalledPackage(
            name=name,
            version=described.version,
            record=record,
            files=files,
            scripts=scripts,
            requires=_conda_dependencies(described.depends, described.version),
            installer="conda",
            conda_name=described.name,
            build=described.build,
            channel=channel[1].rpartition("@")[2] if channel else "",
            libraries=_libraries_in(prefix, described.files),
            modules=_modules_in(files),
        )
        packages.append(package)
    return packages


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _listed_files(record: Path) -> dict[str, str]:
    rows = csv.reader(_text(record / "RECORD").splitlines())
    files = {}
    with suppress(csv.Error):
        files = {row[0]: row[1] for row in rows if len(row) > 1}
    # pip lists an egg's files from inside its egg-info.
    for line in _text(record / "installed-files.txt").splitlines():
        files[os.path.normpath(f"{record.name}/{line}")] = ""
    return files


def _libraries_in(folder: Path, files: Iterable[str]) -> list[str]:
    real_folder = os.path.realpath(folder)
    libraries = []
    for path in files:
        if ".so" in path and LIBRARY_FILE.search(path):
            libraries.append(os.path.normpath(os.path.join(real_folder, path)))
    return libraries


def _modules_in(files: Iterable[str]) -> list[str]:
    modules: dict[str, None] = {}
    for path in files:
        if path.endswith((".py", ".pyc", ".so")) and not path.startswith(("../", "__pycache__")):
            *folders, file = path.split("/", 2)
            stems = [*folders, file.partition(".")[0]]
            if stems[0].isidentifier():
                modules[stems[0]] = modules[".".join(stems[:2])] = None
    return list(modules)


def _unlisted_modules(record: Path, name: str) -> list[str]:
    """Return the modules of a package without a list of files, as Linux distributions ship them."""
    modules = _text(record / "top_level.txt").split() or [name.replace("-", "_")]
    return [module for module in modules if module.isidentifier()]


def _top_level_extensions(site: Path, modules: Sequence[str]) -> list[str]:
    extensions = []
    for module in modules:
        extensions += [path.name for path in site.glob(f"{module}.*so")]
    return extensions


def _editable_modules(record: Path, files: Iterable[str]) -> list[str]:
    """Return the modules that the build declared, or else those where the `.pth` file points."""
    if declared := _text(record / "top_level.txt").split():
        return declared
    modules = []
    for file in files:
        lines = _text(record.parent / file).splitlines() if file.endswith(".pth") else []
        for folder in filter(os.path.isabs, lines):
            modules += [path.parent.name for path in Path(folder).glob("*/__init__.py")]
    return sorted(set(modules) - {"test", "tests", "docs"})


def _egg_requirements(record: Path) -> list[str]:
    """Turn `requires.txt`, whose sections are headed `[extra:marker]`, into PEP 508 lines."""
    requirements, extra, marker = [], "", ""
    for line in _text(record / "requires.txt").splitlines():
        if line.startswith("["):
            extra, _, marker = line.strip("[] ").partition(":")
        elif line.strip() and not extra:
            requirements.append(f"{line}; {marker}" if marker else line)
    return requirements


def _wheel_dependencies(lines: Sequence[str], markers: Mapping[str, str]) -> dict[str, str | None]:
    from packaging.requirements import Requirement  # slow to import

    dependencies = {}
    for line in lines:
        with suppress(ValueError):  # old wheels have lines that only uv mends
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""}):
                exact = pinned_version(f"{requirement.name}{requirement.specifier}")
                dependencies[name_of(requirement.name)] = exact
    return dependencies


def _conda_dependencies(specs: Sequence[str], own_version: str) -> dict[str, str | None]:
    dependencies: dict[str, str | None] = {}
    for spec in specs:
        name, wanted = (*spec.split(), "")[:2]
        if re.fullmatch(r"(==)?\d[\w.!+]*", wanted):
            dependencies[name_of(name)] = wanted.removeprefix("==")
        # The parts of one release are also pinned as in `>=2.1.1,<2.1.2.0a0` and `2.1.1.*`.
        elif wanted.startswith(f">={own_version},<") or wanted == f"{own_version}.*":
            dependencies[name_of(name)] = own_version
        else:
            dependencies.setdefault(name_of(name), None)
    return dependencies
