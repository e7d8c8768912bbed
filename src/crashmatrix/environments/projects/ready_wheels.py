"""For `test --wheels`: the wheel that an installer would choose for an interpreter."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import BuildTag, parse_wheel_filename

from crashmatrix.environments.interpreter import Facts, Interpreter
from crashmatrix.environments.providers.source.checkouts import file_digest
from crashmatrix.model.errors import HarnessError, Unavailable
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import WheelFile, WheelFolder
from crashmatrix.model.versions import python_matches
from crashmatrix.store.services import Services

# The older names of manylinux platforms, by glibc's minor version.
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def fitting_wheel(folder: WheelFolder, interpreter: Interpreter) -> WheelFile:
    """Return the best wheel for the interpreter, or raise `Unavailable`."""
    facts = interpreter.facts
    tags = supported_tags(facts, interpreter.environment.arch)
    ranked = ranked_wheels(folder.files, tags)
    for wheel in ranked:
        if python_matches(wheel.requires_python, facts.version):
            return wheel
    problem = f"no wheel in {shareable_path(folder.path)} fits {tags[0]}"
    if ranked:
        problem += f": {ranked[0].path.name} requires Python {ranked[0].requires_python}"
    raise Unavailable(problem)


def ranked_wheels(wheels: Sequence[WheelFile], tags: Sequence[Tag]) -> list[WheelFile]:
    """Return the wheels that fit, the best first: by their tags, and then their build numbers."""
    fitting: dict[WheelFile, tuple[int, BuildTag]] = {}
    for wheel in wheels:
        _, _, build, own_tags = parse_wheel_filename(wheel.path.name)
        if positions := [tags.index(tag) for tag in own_tags if tag in tags]:
            fitting[wheel] = -min(positions), build
    return sorted(fitting, key=fitting.__getitem__, reverse=True)


def supported_tags(facts: Facts, arch: str) -> list[Tag]:
    """List an interpreter's tags, the best first. `sys_tags` would describe the harness's."""
    version = tuple(map(int, facts.version.split(".")[:2]))
    name = "cp{}{}".format(*version)
    # As in `.cpython-313td-x86_64-linux-gnu.so`.
    flags = re.match(r"\.cpython-\d+([a-z]*)", facts.extension_suffix)
    abis = [name + (flags[1] if flags else "")]
    if "d" in abis[0] and version >= (3, 8):
        abis.append(abis[0].replace("d", ""))  # a debug build loads ordinary extensions too
    platforms = _platforms(facts, arch)
    return [*cpython_tags(version, abis, platforms), *compatible_tags(version, name, platforms)]


def _platforms(facts: Facts, arch: str) -> list[str]:
    """List the interpreter's platform tags, best first. Plain `linux` is last, as unpublishable."""
    names: list[str] = []
    if facts.glibc:
        for minor in range(facts.glibc_minor, 4, -1):
            names += filter(None, (f"manylinux_2_{minor}", _LEGACY_MANYLINUX.get(minor)))
    else:
        # musl tells a program no version, and has been at 1.2 since 2020.
        names += (f"musllinux_1_{minor}" for minor in (2, 1, 0))
    return [f"{name}_{arch}" for name in (*names, "linux")]


def cached_copy(services: Services, wheel: WheelFile) -> Path:
    """Copy a wheel to a path that depends on its contents, so that no older install is reused."""
    # As for a build: uv cannot always tell from the tags that a wheel fits.
    name = "{}-{}-py3-none-any.whl".format(*wheel.path.name.split("-"))

    def copy(folder: Path) -> None:
        shutil.copyfile(wheel.path, folder / name)
        if file_digest(folder / name) != wheel.sha256:
            raise HarnessError(f"{wheel.path.name} changed during the run; run again")

    return services.store.get("projects", (wheel.sha256, name), copy).path / name
