"""Running uv, and telling a package that does not exist from a server that does not answer."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from uv import find_uv_bin

from crashmatrix.model.errors import CellStopped, HarnessError, Outage, Unsupported
from crashmatrix.model.privacy import without_addresses
from crashmatrix.store.services import Services

# What uv draws in front of the lines of an error.
MARGIN = " ×╰├│─▶"  # noqa: RUF001
_NETWORK_TROUBLE = re.compile(
    r"Failed to (fetch|download(?! and build)|extract)|error sending request|Request failed"
    r"|network (was|is) disabled|Network connectivity|operation timed out|HTTP status"
    r"|could not be queried|Hash mismatch|returned a \d{3}|dns error|error decoding response",
    re.IGNORECASE,
)


class WillNotBuild(Unsupported):
    """A source distribution's own build failed."""


def run(
    services: Services,
    *arguments: str | Path,
    env: dict[str, str] | None = None,
    files: dict[str, bytes] | None = None,
    keep_downloads: bool = True,
    explain: Callable[[str], CellStopped] | None = None,
) -> str:
    """Return what uv prints, or raise the outcome that its failure means for a cell.

    Packages are resolved and installed through `uv_pip.py`, which adds the user's sources.
    `explain` takes the place of `failure`, and gets uv's error output with its addresses.
    """
    settings = services.settings
    own = {
        "UV_HTTP_TIMEOUT": str(settings.network_timeout),
        "UV_HTTP_RETRIES": "1",
        "UV_NO_PROGRESS": "1",
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
        **({"UV_OFFLINE": "1"} if settings.offline else {}),
    }
    shared = services.store.using_downloads("uv")
    with shared if keep_downloads else nullcontext(_temporary_cache(services)) as downloads:
        variables = own | {"UV_CACHE_DIR": str(downloads)} | (env or {})
        report = services.run_tool(find_uv_bin(), *arguments, env=variables, files=files)
    if report.ok:
        return report.stdout
    raise (explain or failure)(report.stderr)


def _temporary_cache(services: Services) -> Path:
    """Return a folder that only this user can read, and that is removed when the command ends."""

    def make() -> Path:
        folder = services.resources.enter_context(services.store.scratch())
        folder.chmod(0o700)
        return folder

    return services.once("temporary cache of uv", make)


def failure(stderr: str) -> CellStopped:
    log = without_addresses(stderr)
    lines = [line.strip(MARGIN) for line in log.splitlines()]
    told = [line for line in lines if line and not line.startswith(("Using ", "Resolved "))]
    start = next(
        (index for index, line in enumerate(told) if re.match("error|No sol|Failed", line)), 0
    )
    reason = " ".join(told[start : start + 3]).removeprefix("error: ")[:400]
    if "No space left" in log:
        return HarnessError("the disk that holds the cache is full", log)
    if "In `--require-hashes` mode" in log:
        return HarnessError(f"the setting require-hashes cannot be met: {reason}", log)
    if _NETWORK_TROUBLE.search(log):
        return Outage(f"cannot reach the package index: {reason}", log)
    if re.search(r"Failed to (download and )?build|build backend returned an error", log):
        name = re.search(r"Failed to (?:download and )?build `([^`]+)`", log)
        return WillNotBuild(f"{name[1] if name else 'a dependency'} does not build here", log)
    if re.search("No solution found|incompatible with the current platform", log):
        return Unsupported(reason, log)
    return HarnessError(f"uv failed: {reason}", log)
