"""What a confined program may reach on this machine, and what its result says of that."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

from crashmatrix.config.settings import Settings
from crashmatrix.model.jobs import REFUSED, Confinement, JobReport
from crashmatrix.model.privacy import home_folder

_PROGRAM_FOLDERS = ("bin", "include", "lib", "lib32", "lib64", "libexec", "sbin", "share")
# Not /opt or all of /usr, where people keep projects too.
_SYSTEM = (
    *("/etc", "/gnu/store", "/nix/store", "/proc", "/sys"),
    *(f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _PROGRAM_FOLDERS),
)
# No layer goes over these, and none of them is taken for a home.
_NOT_THE_USERS = ("/", "/dev", "/dev/shm", "/run", "/usr", "/usr/local", *_SYSTEM)
_TEMPORARY = ("/tmp", "/var/tmp")
# The rest of the cache has copies of the user's projects.
_FOR_STRANGERS = ("store/interpreters", "store/libraries", "store/packages", "store/tools")
_REFUSALS = (
    r"Permission denied|Operation not permitted|Read-only file system|Network is unreachable"
    r"|Connection refused|failure in name resolution|Name or service not known|cross-device link"
    r"|Value too large for defined data type|\bOSError\b"
)
MAY_CRASH_OF_A_REFUSAL = (
    "it ran confined, and its writes and sockets were refused; code that does not check for that "
    "may crash only here"
)


def confinement_for(
    settings: Settings, *, is_stranger: bool, project: Path | None, program: str
) -> Confinement:
    """Decide which files a confined job may reach.

    `project` holds the user's own code, and `program` is the file that the job starts.
    """
    homes = _home_folders()
    shadowed = [*homes, *map(os.path.realpath, _TEMPORARY)]
    caches = dict.fromkeys((settings.cache_location, settings.cache_dir))
    if not is_stranger:
        shadowed += [_top_folder_of_the_user(path) for path in (project, Path.cwd()) if path]
        return Confinement(shadowed=_outermost(shadowed), readable=(str(settings.cache_location),))
    readable = [str(cache / part) for cache in caches for part in _FOR_STRANGERS]
    # A compiler or an interpreter may be installed in the home folder.
    prefix = Path(os.path.realpath(program)).parent.parent
    is_elsewhere = program.startswith("/") and not prefix.is_relative_to(settings.cache_location)
    is_installed = any(prefix.glob("lib*/gcc")) or any(prefix.glob("lib*/python3*/os.py"))
    if is_elsewhere and is_installed and str(prefix) not in _NOT_THE_USERS:
        readable += [str(prefix / part) for part in ("bin", "include", "lib", "libexec")]
    return Confinement(
        is_stranger=True,
        shadowed=_outermost(shadowed),
        system=_SYSTEM,
        readable=tuple(readable),
        hidden=tuple(homes),
    )


def with_caveat(report: JobReport, rules: Confinement) -> JobReport:
    """Say that a run was confined, where that may be why it ended as it did."""
    if report.says(_REFUSALS):
        return report.with_caveat(REFUSED)
    # A triage says so once, for all its runs.
    if report.exceeded or rules.is_stranger:
        return report
    if not (report.signal or report.crash):
        return report.with_caveat(
            "it ran confined, so a crash that needs the network, other processes or real writes "
            "cannot come"
        )
    has_namespaces = report.own_shared_memory
    return report if has_namespaces else report.with_caveat(MAY_CRASH_OF_A_REFUSAL)


def _home_folders() -> list[str]:
    folders = [home_folder() or "/"]
    with suppress(KeyError):
        folders.append(pwd.getpwuid(os.geteuid()).pw_dir)
    real = dict.fromkeys(map(os.path.realpath, folders))
    return [folder for folder in real if folder not in _NOT_THE_USERS]


def _top_folder_of_the_user(path: Path) -> str:
    """Return the outermost folder above `path` that the user owns, as for a project in /srv."""
    real = path.resolve()
    for folder in (*reversed(real.parents), real):
        with suppress(OSError):
            is_system = str(folder) in _NOT_THE_USERS
            if not is_system and folder.is_dir() and folder.stat().st_uid == os.geteuid():
                return str(folder)
    return "/"


def _outermost(folders: list[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for folder in sorted(set(folders) - {"/"}):
        if os.path.isdir(folder) and not any(folder.startswith(f"{outer}/") for outer in kept):
            kept.append(folder)
    return tuple(kept)
