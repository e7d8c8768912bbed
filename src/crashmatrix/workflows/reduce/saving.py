"""Writing the reduced repro: a script, or a copy of the repro's folder. Nothing is replaced."""

import os
from pathlib import Path

from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, shareable_file
from crashmatrix.model.repro import Repro
from crashmatrix.model.secrets import Secrets


def output_for(repro: Repro, wanted: Path | None) -> Path:
    """Choose the output path and check it, before any work is done that could be lost."""
    name = f"{repro.name}.reduced{'' if repro.path.is_dir() else '.py'}"
    output = Path(os.path.abspath(expanded(wanted))) if wanted else repro.path.with_name(name)
    if os.path.lexists(output):
        raise UsageError(f"{wanted or name} exists already; remove it, or give another --output")
    if (not repro.path.is_dir() or repro.cases[0].suite) and output.suffix != ".py":
        raise UsageError(f"--output: a script is reduced to a script; end {wanted} in .py")
    folder = next(parent for parent in output.parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"cannot write in {folder}; give another --output")
    return output


def save(repro: Repro, script: str, content: bytes, output: Path, secrets: Secrets) -> None:
    """Write `content` as the script. The secrets are hidden in the files that go with it."""
    if output.suffix == ".py":
        _create(output, content)
        return
    for name, original in repro.files.items():
        saved = content if name == script else shareable_file(name, original, secrets)
        _create(output / name, saved)
    for name in repro.executables:
        (output / name).chmod(0o755)


def _create(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
