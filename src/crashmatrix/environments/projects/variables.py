"""The user's variables and programs that a build is given, and a digest of them.

A build may read any variable, so all that it is given count for the cache. Those that only tell one
shell from the next are withheld, so that it cannot depend on them.
"""

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from crashmatrix.runtimes.protocol import Runtime
from crashmatrix.store.files import digest

# In a value, this stands for the root of the build's copy. No real variable can hold it.
COPY = "\0"

_OF_THE_SESSION = re.compile(
    r"_|(OLD)?PWD|SHLVL|PS[0-4]|PROMPT_COMMAND|HIST(FILE|SIZE|FILESIZE|CONTROL)|COLUMNS|LINES"
    r"|(COLOR)?TERM|TERM_\w+|TERMCAP|COLORFGBG|LS_COLORS|(GPG_)?TTY|STY|WINDOW(ID|PATH)?"
    r"|(WAYLAND_)?DISPLAY|XAUTHORITY|SESSION_MANAGER|DBUS_\w+|DESKTOP_STARTUP_ID|MOTD_SHOWN"
    r"|XDG_(SESSION_\w+|SEAT|VTNR|STATE_HOME|ACTIVATION_TOKEN)|SSH_(CLIENT|CONNECTION|TTY|AGENT_PID)"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|SECURITYSESSIONID|SHELL_(PID|SESSION_ID)"
    r"|(TMUX|ZELLIJ|KITTY|WEZTERM|ALACRITTY|KONSOLE|GNOME_TERMINAL|ITERM|TERMINATOR|TILIX|VTE|WT"
    r"|GHOSTTY|VSCODE|STARSHIP|ATUIN|DIRENV|P9K|_P9K|__MISE|FNM)(_\w+)?"
    r"|GITHUB_(ACTION|ENV|OUTPUT|PATH|STATE|STEP_SUMMARY)|PYTEST_(CURRENT_TEST|VERSION|XDIST_\w+)"
    r"|CRASHMATRIX_(CACHE_\w+|PROVIDERS|PYTHON_MIRROR|CONDA_CHANNEL|NETWORK_TIMEOUT)"
)
# These would lead git to the user's repository, or change the interpreter that builds.
_MISLEADING = re.compile(
    r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|PREFIX|NAMESPACE|\w*OBJECT_DIRECTOR\w+)"
    r"|PYTHON_(GIL|PRESITE|(SYS_)?EXECUTABLE)"
)
# A build may need these to do its work, but they do not change what it makes.
_PLUMBING = ("SSH_AUTH_SOCK", "KRB5CCNAME", "WSL_INTEROP", "TMPDIR", "XDG_RUNTIME_DIR")
# All that a build in a container gets, since other variables may hold secrets.
_FLAGS = re.compile(r"(C|CXX|CPP|LD|F|RUST)FLAGS|PKG_CONFIG_PATH|(CMAKE|SKBUILD)_\w+")
# Under WSL the PATH has Windows's own folders, which take seconds to read.
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z]/")


def build_variables(runtime: Runtime) -> dict[str, str]:
    """Return the environment that a build starts from."""
    if runtime.in_container:
        flags = {name: value for name, value in os.environ.items() if _FLAGS.fullmatch(name)}
        return runtime.tool_env | flags
    # Package managers are spared these, but a `setup.py` may read PYTHON_FOO_DEBUG, or a value
    # that has several lines.
    spared = {}
    for name, value in os.environ.items():
        is_spared = name.startswith("PYTHON_") or not value.isprintable()
        if is_spared and "".join((name + value).split()).isprintable():
            spared[name] = value
    return {
        name: value
        for name, value in (spared | runtime.tool_env).items()
        if not (_OF_THE_SESSION.fullmatch(name) or _MISLEADING.fullmatch(name))
    }


def led_into_copy(variables: dict[str, str], top: Path, names: Container[str]) -> dict[str, str]:
    """Rewrite the paths into a working tree, for the build of a commit that has these `names`.

    With `CFLAGS=-I$PWD/include`, that build would read the working tree's headers. A path to
    something that the commit lacks, such as `.venv/bin`, stays.
    """

    def rewrite(match: re.Match[str]) -> str:
        path = os.path.realpath(match[2])
        name = os.path.relpath(path, top)
        return f"{match[1]}{COPY}/{name}" if name == "." or name in names else match[0]

    # The working tree's own path may have a space in it.
    pattern = rf"((?:^|[\s:;,=\"'])(?:-[A-Za-z]+)?)((?:{re.escape(str(top))}|/)[^\s:;,\"']*)"
    rewritten = {
        name: re.sub(pattern, rewrite, value)
        for name, value in significant_variables(variables).items()
    }
    return variables | rewritten


def significant_variables(variables: dict[str, str]) -> dict[str, str]:
    """Return the variables that may change a build's output. `machine_digest` covers PATH."""
    return {name: value for name, value in variables.items() if name not in (*_PLUMBING, "PATH")}


def machine_digest(search_path: str) -> str:
    """Digest the programs on a PATH, and which libraries and headers the machine has.

    A build looks for these, and may leave out a feature if one is missing.
    """
    programs: dict[str, object] = {}
    for folder in dict.fromkeys(search_path.split(":")):
        if not os.path.isabs(folder) or _WINDOWS_DRIVE.match(folder):
            programs[f"/{folder}"] = None
            continue
        real_folder = os.path.realpath(folder)
        for name in _names_in(real_folder):
            if name not in programs:
                with suppress(OSError):
                    status = os.stat(f"{real_folder}/{name}")
                    programs[name] = real_folder, status.st_size, status.st_mtime_ns
    libraries = b""
    with suppress(OSError):
        libraries = Path("/etc/ld.so.cache").read_bytes()
    headers = [_names_in(folder) for folder in ("/usr/include", "/usr/local/include")]
    return digest(ascii([sorted(programs.items()), headers]), libraries)


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
