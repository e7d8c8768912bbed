"""What a project with Rust code needs beyond a C compiler."""

import os
import re
import shutil
from pathlib import Path

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.model.errors import Unsupported
from crashmatrix.model.requirements import name_of
from crashmatrix.model.vocabulary import Libc
from crashmatrix.store.channels import conda
from crashmatrix.store.services import Services

CRATES_OUT_OF_REACH = re.compile(
    r"spurious network error|failed to download|download of \S+ failed|network failure"
    r"|unable to update registry|failed to query replaced source|failed to fetch `"
    r"|but --offline was specified|you're using offline mode"
)
_BUILDERS = {"maturin", "setuptools-rust"}
_WITH_LINES = {
    "CARGO_PROFILE_RELEASE_DEBUG": "true",
    "CARGO_PROFILE_RELEASE_STRIP": "none",
    "MATURIN_STRIP": "false",
}


def is_needed(requires: tuple[str, ...]) -> bool:
    return not _BUILDERS.isdisjoint(map(name_of, requires))


def is_vendored(project: Path) -> bool:
    """Tell whether a project has its crates with it, as `cargo vendor` leaves them."""
    return any(project.rglob(".cargo-checksum.json"))


def variables(
    services: Services, interpreter: Interpreter, env: dict[str, str], target: Path
) -> dict[str, str]:
    """Return the variables to add to a build's `env`, for this machine's Rust or conda-forge's."""
    found, path = interpreter.environment, env["PATH"]
    if found.emulated or found.libc is not Libc.GLIBC:
        raise Unsupported("Rust is built only for glibc, on a machine of the same architecture")
    in_container = interpreter.runtime.in_container
    if in_container or not shutil.which("cargo", path=path):
        path += f":{conda.tools(services, 'Rust', ['rust'])}/bin"
    added = _WITH_LINES | {
        "PATH": path,
        "CARGO_TARGET_DIR": str(target),
        f"CARGO_TARGET_{found.arch.upper()}_UNKNOWN_LINUX_GNU_LINKER": env["CC"],
        "CARGO_NET_RETRY": os.environ.get("CARGO_NET_RETRY", "1"),
        # It would download a compiler of its own.
        "MATURIN_NO_INSTALL_RUST": "1",
    }
    is_offline = services.settings.offline or in_container
    return added | ({"CARGO_NET_OFFLINE": "true"} if is_offline else {})
