"""The packages that one of the user's own interpreters sees, whoever installed them."""

import ast
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crashmatrix.environments.installed import (
    InstalledPackage,
    installed_conda_packages,
    python_records,
    read_python_package,
)
from crashmatrix.model.errors import Unavailable
from crashmatrix.model.jobs import Job, Process
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.requirements import name_of
from crashmatrix.model.user_environment import Package
from crashmatrix.runtimes.host import host_runtime
from crashmatrix.store.services import Services

_PROBE = Path(__file__).with_name("user_probe_script.py").read_text(encoding="utf-8")
# These would run other code in the probe, or make it write or wait.
_INTRUSIVE_VARIABLE = re.compile(
    r"LD_(PRELOAD|AUDIT|DEBUG\w*|PROFILE\w*)|PYTHON(INSPECT|WARNINGS|IOENCODING|_PRESITE|PERF\w*)"
)


class PythonFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What `user_probe_script.py` prints."""

    version: str
    is_debug: bool = False
    is_free_threaded: bool = False
    libc: str
    machine: str
    prefix: str
    base_prefix: str
    # `sys.path`, without the script's folder.
    path: tuple[str, ...]
    site_folders: tuple[str, ...]
    standard_library: str

    @property
    def conda_site(self) -> str:
        """The folder in which conda would put Python packages, with links resolved."""
        return os.path.realpath(f"{self.standard_library}/site-packages")


class Inventory(msgspec.Struct, frozen=True, kw_only=True):
    # In the order in which Python finds them, with one package for each name.
    visible: list[InstalledPackage]
    # Those that another of the same name hides or has overwritten, and those of a conda prefix
    # that a venv shuts out. Their libraries can still be loaded.
    hidden: list[InstalledPackage]
    # conda's name for each package that has another on PyPI, as `pytorch` for `torch`.
    conda_names: dict[str, str]


def ask_python(services: Services, process: Process) -> PythonFacts:
    """Have the process's interpreter describe itself, under the same variables and flags.

    Raise `Unavailable` if the interpreter gives no answer.
    """
    letters = ""
    for flag in PythonArguments.of(process.arguments).flags:
        if found := re.match(r"-([^-XW]*)", flag):
            letters += found[1]
    # Only these flags change where it imports from.
    flags = "-BS" + "".join(letter for letter in "EIs" if letter in letters)
    env = {}
    for name, value in process.env.items():
        if not _INTRUSIVE_VARIABLE.fullmatch(name):
            env[name] = value
    job = Job(
        argv=(process.executable, flags, "-c", _PROBE, "no-site" if "S" in letters else "site"),
        env=env,
        cwd=process.folder if os.path.isdir(process.folder) else None,
        timeout=60,
        keep=1 << 20,
    )
    report = host_runtime(services).run(job)
    for line in reversed(report.stdout.splitlines()):
        with suppress(SyntaxError, ValueError, msgspec.ValidationError):
            return msgspec.convert(ast.literal_eval(line), PythonFacts)
    reason = report.output.strip().rpartition("\n")[2] or "it said nothing"
    name = os.path.basename(process.executable)
    raise Unavailable(f"{name} does not start as Python 3.7 or newer: {reason}", report.output)


def take_inventory(facts: PythonFacts) -> Inventory:
    """Read the metadata in each folder of the interpreter's path, and in its conda prefix."""
    markers = {
        "python_version": ".".join(facts.version.split(".")[:2]),
        "python_full_version": facts.version,
        "platform_machine": facts.machine,
    }
    from_conda = installed_conda_packages(Path(facts.base_prefix))
    conda_site = facts.conda_site
    site_folders = set(map(os.path.realpath, facts.site_folders))
    found, conda_names = list[InstalledPackage](), {}
    folders = dict.fromkeys(map(os.path.realpath, facts.path))
    for folder in folders:
        conda_records = _records_of(from_conda) if folder == conda_site else {}
        for record in python_records(Path(folder)):
            owner = conda_records.get(record.name)
            if owner and not _was_reinstalled(record, owner):
                conda_names[name_of(record.stem.partition("-")[0])] = owner.name
            elif package := read_python_package(record, markers):
                # `setup.py develop` leaves the metadata among the sources.
                is_developed = record.suffix == ".egg-info" and folder not in site_folders
                is_developed = is_developed and not folder.endswith("-packages")
                found.append(replace(package, is_local=True) if is_developed else package)
        if folder == conda_site:
            found += from_conda
    visible: dict[str, InstalledPackage] = {}
    hidden = [] if conda_site in folders else list(from_conda)
    for package in found:
        if visible.setdefault(package.name, package) is not package:
            hidden.append(package)
    return Inventory(visible=list(visible.values()), hidden=hidden, conda_names=conda_names)


def listed_packages(inventory: Inventory, also: Collection[str | None] = ()) -> tuple[Package, ...]:
    """Return the visible packages by name, and the hidden ones that `also` names."""
    installed = {package.name: package for package in inventory.hidden if package.name in also}
    installed |= {package.name: package for package in inventory.visible}
    packages = []
    for name, package in sorted(installed.items()):
        requires = set()
        for needed in package.requires:
            requires.add(needed if needed in installed else inventory.conda_names.get(needed, ""))
        listed = Package(
            name=name,
            version=package.version,
            installer=package.installer,
            conda_name=package.conda_name,
            build=package.build,
            channel=package.channel,
            is_local=package.is_local,
            modules=tuple(sorted(module for module in package.modules if "." not in module)),
            requires=tuple(sorted(requires & installed.keys() - {name})),
        )
        packages.append(listed)
    return tuple(packages)


def _records_of(from_conda: list[InstalledPackage]) -> dict[str, InstalledPackage]:
    """Map the name of each dist-info and egg-info that conda installed to its conda package."""
    records = {}
    for package in from_conda:
        for path in package.files:
            if "-info" in path:
                records[path.partition("/")[0]] = package
    return records


def _was_reinstalled(record: Path, owner: InstalledPackage) -> bool:
    """Tell whether pip or uv has put the same version over conda's.

    Some conda packages name pip as their installer, but that file is older than conda's record.
    """
    with suppress(OSError):
        installer = record / "INSTALLER"
        is_newer = installer.stat().st_mtime > owner.record.stat().st_mtime
        return is_newer and installer.read_bytes().strip() != b"conda"
    return False
