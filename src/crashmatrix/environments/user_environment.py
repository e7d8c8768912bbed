"""Describing the environment in which the user's own command ran."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.environments import clash_facts, user_machine
from crashmatrix.environments.ownership import LibraryOwners, conda_wholes, name_to_give
from crashmatrix.environments.user_packages import (
    PythonFacts,
    ask_python,
    listed_packages,
    take_inventory,
)
from crashmatrix.model.errors import UsageError
from crashmatrix.model.jobs import Process
from crashmatrix.model.machine import usable_cores
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.results import Library
from crashmatrix.model.user_environment import (
    LoadedLibrary,
    Package,
    Platform,
    PrivateEnvironment,
    UserEnvironment,
)
from crashmatrix.store.services import Services


def describe_environment(
    services: Services, process: Process, library_paths: Sequence[str]
) -> PrivateEnvironment:
    """Describe a Python process that had loaded `library_paths`, in that order.

    Raise `Unavailable` if its interpreter cannot be started again.
    """
    facts = ask_python(services, process)
    inventory = take_inventory(facts)
    everything = [*inventory.visible, *inventory.hidden]
    wholes = conda_wholes(everything)
    owners = LibraryOwners(everything, wholes)
    loaded = []
    for path in dict.fromkeys(map(os.path.realpath, library_paths)):
        loaded.append(LoadedLibrary(path=path, package=owners.owner_of(path)))
    in_use = {library.package for library in loaded}
    module_owners: dict[str, str] = {}
    for package in inventory.visible:
        for module in package.modules:
            module_owners.setdefault(module, name_to_give(package, wholes))

    packages = []
    for listed in listed_packages(inventory, also=in_use):
        # A personal channel has the name of its user.
        channel = user_machine.without_user(listed.channel, process.env)
        packages.append(replace(listed, channel=channel))
    cpu, cpu_extensions = user_machine.read_cpu()
    public = UserEnvironment(
        python=facts.version,
        kind=_kind_of(facts),
        is_debug=facts.is_debug,
        is_free_threaded=facts.is_free_threaded,
        platform=Platform(
            distribution=user_machine.distribution_name(),
            libc=facts.libc,
            architecture=facts.machine,
        ),
        cpu=cpu,
        cpu_count=usable_cores(),
        packages=tuple(packages),
        libraries=tuple(Library(library.name, library.package) for library in loaded),
        variables=user_machine.shareable_variables(process.env),
    )
    return PrivateEnvironment(
        public=public,
        prefix=facts.prefix,
        library_folders=_library_folders(facts),
        loaded=tuple(clash_facts.with_numpy_builds(loaded, inventory.visible)),
        module_owners=module_owners,
        wholes=wholes,
        displacements=clash_facts.find_displacements(process, loaded, everything, wholes),
        overlaps=clash_facts.find_overlaps(everything, wholes, facts.conda_site, in_use),
        cpu_extensions=cpu_extensions,
    )


def installed_in(services: Services, prefix_or_python: Path) -> tuple[Package, ...]:
    """Return the packages of a virtual or conda environment, given its folder or its Python."""
    return listed_packages(take_inventory(_facts_of(services, prefix_or_python)))


def python_version_in(services: Services, prefix_or_python: Path) -> str:
    """Return an environment's Python as `--python` takes it, such as "3.12.4" or "3.13.1t"."""
    facts = _facts_of(services, prefix_or_python)
    return f"{facts.version}t" if facts.is_free_threaded else facts.version


def _facts_of(services: Services, prefix_or_python: Path) -> PythonFacts:
    path = Path(os.path.abspath(prefix_or_python))
    candidates = (path, path / "bin/python", path / "bin/python3")
    python = next(filter(shutil.which, map(str, candidates)), None)
    if not python:
        raise UsageError(
            f"{shareable_path(path)} has no bin/python that can be run; "
            "give the folder of a virtual or conda environment, or its Python"
        )
    needed = ("HOME", "PATH", "LD_LIBRARY_PATH")
    env = {name: os.environ[name] for name in needed if name in os.environ}
    process = Process(executable=python, arguments=("-I",), folder="/", env=env)
    return services.once(("user's Python", python), lambda: ask_python(services, process))


def _kind_of(facts: PythonFacts) -> str:
    if facts.prefix != facts.base_prefix:
        with suppress(OSError):
            if re.search(rb"(?m)^uv *=", Path(facts.prefix, "pyvenv.cfg").read_bytes()):
                return "uv"
        return "venv"
    if os.path.isdir(f"{facts.prefix}/conda-meta"):
        return "conda"
    if "/uv/python/" in facts.prefix:
        return "uv"
    return "pyenv" if "pyenv/versions/" in facts.prefix else "system"


def _library_folders(facts: PythonFacts) -> tuple[str, ...]:
    folders = [*facts.site_folders, facts.standard_library]
    for folder in facts.path:
        if folder.endswith(("/site-packages", "/dist-packages", "/lib-dynload", ".egg")):
            folders.append(folder)
    return tuple(dict.fromkeys([*folders, *map(os.path.realpath, folders)]))
