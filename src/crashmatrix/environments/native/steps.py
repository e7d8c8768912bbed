"""What the translation and the compilation of native code have in common."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from crashmatrix.config.settings import Settings
from crashmatrix.model.errors import BuildError, CellStopped, HarnessError
from crashmatrix.model.jobs import JobReport
from crashmatrix.model.repro import Repro

BUILD_SECONDS = 900
_NOT_THE_CODE = re.compile(
    r"No space left on device|Killed signal terminated|[Oo]ut of memory|virtual memory exhausted"
    r"|Cannot allocate memory|Resource temporarily unavailable|Disk quota exceeded"
)
_FIRST_ERROR = re.compile(r"^.*(?:\berror\b[: ]|undefined reference|cannot find -l).*", re.M)
_CYTHON_ERROR = re.compile(r"^\S+\.p[xy][xdi]?:\d+:\d+: .*", re.M)


def build_inputs(repro: Repro) -> dict[str, bytes]:
    """Return the repro's files that a source could include: all but scripts, docs and TOML."""
    return {
        name: content
        for name, content in repro.files.items()
        if not name.endswith((".py", ".md", ".toml")) or PurePosixPath(name).name == "__init__.py"
    }


def failure(report: JobReport, what: str) -> CellStopped:
    """Return the error for a failed build: a `BuildError` only if the tool rejected the code."""
    log = report.output.replace(f"{report.folder}/", "")
    if report.timed_out:
        return HarnessError(f"building {what} did not end in {BUILD_SECONDS} s", log)
    if report.exit_code is None or report.exceeded:
        return HarnessError(f"the build of {what} was killed", log)
    if trouble := _NOT_THE_CODE.search(log):
        return HarnessError(f"the build of {what} ran short: {trouble[0]}", log)
    first = _CYTHON_ERROR.search(log) or _FIRST_ERROR.search(log)
    return BuildError((first[0] if first else log.strip().rpartition("\n")[2]).strip(), log)


def linked_files(command: list[str]) -> set[str]:
    """Return the libraries and objects that a link command may read, even if they are missing."""
    text = "\n".join(command)
    folders = [*re.findall(r"^-L\n?(.+)", text, re.M), "/usr/local/lib"]
    files = {word for word in command if re.search(r"\.(a|o|so[.\d]*)$", word)}
    for name in re.findall(r"^-l\n?(.+)", text, re.M):
        files |= {f"{folder}/lib{name}.{kind}" for folder in folders for kind in ("a", "so")}
    return files


def outside_files(paths: Iterable[str], settings: Settings) -> list[str]:
    """Return the paths outside the cache and the repro, which the user may edit later."""
    skipped = (f"{settings.cache_dir}/", f"{settings.cache_location}/", "/proc/", "/sys/", "/dev/")
    absolute = {path for path in paths if path.startswith("/") and path.isprintable()}
    return sorted(path for path in absolute if not f"{os.path.realpath(path)}/".startswith(skipped))


def outside_files_unchanged(info: dict[str, Any]) -> bool:
    return all(stamp_of(path) == stamp for path, stamp in info["outside"].items())


def stamp_of(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]
