"""Writing a repro as a folder that is ready for `repros/`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from crashmatrix.config.repro_file import ReproTable
from crashmatrix.config.repros import REPRO_FILE
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_file
from crashmatrix.model.secrets import Secrets

_ONE_OR_MANY = ("outcome", "python", "build", "libc", "arch", "check")


def check_destination(folder: Path) -> None:
    """Raise `UsageError` unless the folder is new or empty, and can be made."""
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"--save: {folder} exists, and nothing is overwritten; name a new folder")
    parent = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise UsageError(f"--save: cannot make a folder in {parent}")


def write_repro(
    folder: Path,
    table: ReproTable,
    files: dict[str, bytes],
    secrets: Secrets,
    executables: Sequence[str] = (),
) -> None:
    """Write `repro.toml` and the files into a new folder, without the secrets."""
    check_destination(folder)
    keys = msgspec.to_builtins(table)
    for case in (keys, *keys.get("cases", {}).values()):
        if "expect" in case:
            case["expect"] = list(map(_terse, case["expect"]))
        if "check" in case:
            case["check"] = case["check"][0]
    for name, content in (files | {REPRO_FILE: tomli_w.dumps(keys).encode()}).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(shareable_file(name, content, secrets, logins=True))
        if name in executables:
            path.chmod(0o755)


def _terse(entry: dict[str, Any]) -> dict[str, Any]:
    """Write an entry as people do: what selects the cell first, and no list around one value."""
    single = {key: entry[key][0] for key in _ONE_OR_MANY if len(entry.get(key, ())) == 1}
    later = ("outcome", "message", "frame", "printed", "flaky")
    return dict(sorted((entry | single).items(), key=lambda pair: pair[0] in later))
