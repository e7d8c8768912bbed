"""What the environment variables and the network options say."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import platformdirs

from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, home_folder
from crashmatrix.model.sizes import parse_size
from crashmatrix.model.text import suggestion
from crashmatrix.model.vocabulary import PROVIDER_NAMES

# Every release and the default matrix together, with room to spare on a hosted CI runner.
_DEFAULT_CACHE_MAX = 10 * 10**9


class Settings(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    # The path by which the cache is used, which may be a link.
    cache_dir: Path
    providers: tuple[str, ...] = ()
    conda_channel: str = "conda-forge"
    network_timeout: int = 30
    # 0 leaves a container's memory to the usual limit.
    container_memory_mb: int = 0
    # How many cells may run at once.
    jobs: int = os.cpu_count() or 1
    cache_max: int = _DEFAULT_CACHE_MAX
    offline: bool = False
    refresh: bool = False
    # A list from before a run was planned, on another machine, may lack what was chosen.
    lists_not_before: float = 0.0

    @cached_property
    def cache_location(self) -> Path:
        return self.cache_dir.resolve()

    @classmethod
    def from_environment(
        cls, *, offline: bool = False, refresh: bool = False, lists_not_before: float = 0.0
    ) -> "Settings":
        if offline and refresh:
            raise UsageError("--refresh needs the network, so it cannot go with --offline")
        names = os.environ.get("CRASHMATRIX_PROVIDERS", "").lower().split(",")
        return cls(
            cache_dir=_listable(_cache_location()),
            providers=tuple(name.strip() for name in names if name.strip()),
            conda_channel=os.environ.get("CRASHMATRIX_CONDA_CHANNEL") or "conda-forge",
            network_timeout=_positive("CRASHMATRIX_NETWORK_TIMEOUT", 30),
            container_memory_mb=_positive("CRASHMATRIX_CONTAINER_MEMORY_MB", 0),
            cache_max=_cache_max(),
            offline=offline,
            refresh=refresh,
            lists_not_before=lists_not_before,
        )


def _cache_location() -> Path:
    if moved := os.environ.get("CRASHMATRIX_CACHE_DIR"):
        return expanded(moved).resolve()
    if not (home_folder() or os.environ.get("XDG_CACHE_HOME")):
        raise UsageError("this user has no home folder for the cache; set CRASHMATRIX_CACHE_DIR")
    return platformdirs.user_cache_path("crashmatrix").resolve()


def _listable(folder: Path) -> Path:
    """Return the folder, or a symlink to it if `:`, `,` or `;` would split a search path."""
    if not set(":,;") & set(str(folder)):
        return folder
    name = hashlib.sha256(os.fsencode(f"{os.getuid()} {folder}")).hexdigest()[:16]
    for parent in ("/var/tmp", "/tmp"):
        link = Path(parent, f"crashmatrix-cache-{name}")
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(folder)
            if link.lstat().st_uid == os.getuid() and link.readlink() == folder:
                return link
    raise UsageError(f"cannot use {folder}; set CRASHMATRIX_CACHE_DIR to a path without : , or ;")


def _cache_max() -> int:
    if not (text := os.environ.get("CRASHMATRIX_CACHE_MAX", "").strip()):
        return _DEFAULT_CACHE_MAX
    if not (size := parse_size(text)):
        raise UsageError(f"CRASHMATRIX_CACHE_MAX is {text!r}; set it to a size such as 10G or 500M")
    return size


def _positive(variable: str, default: int) -> int:
    if not (text := os.environ.get(variable, "").strip()):
        return default
    if not text.isdecimal() or int(text) == 0:
        raise UsageError(f"{variable} is {text!r}; set it to a whole number above 0")
    return int(text)


def check_providers(names: Iterable[str], where: str) -> None:
    for name in names:
        if name not in PROVIDER_NAMES:
            hint = suggestion(name, PROVIDER_NAMES)
            raise UsageError(f"{where}: there is no provider {name!r}; {hint}")
