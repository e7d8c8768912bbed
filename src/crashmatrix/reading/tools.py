"""Telling what a command starts: a Python tool, a shell utility, or something that cannot run."""

import re
from collections.abc import Sequence

from crashmatrix.model.requirements import name_of

# These read a source file and never run it.
CHECKERS = (
    "mypy", "dmypy", "mypyc", "stubgen", "pyright", "pytype", "pyrefly", "ty", "pylint", "flake8",
    "pyflakes", "ruff", "bandit", "black", "isort", "yapf", "autopep8", "pyupgrade", "cython",
)  # fmt: skip
# These run the code that they are given, so its imports are needed.
RUNNERS = (
    "coverage", "uvicorn", "gunicorn", "hypercorn", "granian", "flask", "celery", "streamlit",
    "memray", "scalene", "pyinstrument", "viztracer", "ddtrace-run", "pyinstaller", "nuitka",
)  # fmt: skip
_PACKAGES = {"dmypy": "mypy", "mypyc": "mypy", "stubgen": "mypy", "ddtrace-run": "ddtrace"}
UTILITIES = re.compile(
    r"cd|ls|ll|pwd|cat|cp|mv|rm|ln|mkdir|touch|chmod|echo|printf|source|\.|set|unset|ulimit|which"
    r"|uname|lsb_release|lscpu|free|ps|top|kill|sleep|dmesg|journalctl|coredumpctl|ldd|nm|file|find"
    r"|objdump|readelf|addr2line|grep|sed|awk|head|tail|less|more|sort|wc|diff|tree|tar|unzip|nano"
    r"|vim?|exit|for|done|if|fi|true|test|git|apt(-get)?|dpkg|dnf|yum|rpm|apk|pacman|brew|pyenv"
    r"|virtualenv|(de)?activate|conda|(micro)?mamba|pip[\d.]*|docker|podman|gdb|lldb|valgrind"
    r"|env|time(out)?|sudo|date|nproc|hostname|id|whoami|locale|sysctl|strace|perf|xargs|clear|stat"
)
# The package index has namesakes of these, which are not the program.
_NOT_PYTHON = re.compile(
    r"(ba|z)?sh|node|npm|java|ruby|perl|go|rustc|julia|pypy[\d.]*|nvcc|nvidia-smi|openssl|ffmpeg"
    r"|sqlite3|psql|mysql|redis-\w+|mpi(run|exec)|gdal\w*|blender|qemu[\w-]*"
)
_PIP = r"pip[\d.]* (.* )?(install|wheel)\b.*"
# The first pattern that matches the start of a command says why the command cannot be run.
_UNUSABLE = {
    r"(git|hg) (clone|checkout|apply)\b|gh (repo clone|pr checkout)": "it needs a checkout",
    rf"{_PIP} '?(-e|--editable|--no-binary|git\+|\.)|python\S* (setup\.py|-m build)\b"
    r"|(c?make|configure|ninja|meson|cargo|maturin|spin)( (?!--v)|$)": "it builds from source",
    rf"{_PIP}(://|/|\.whl|\.tar\.)": "it installs from outside the package index",
    r"(docker|podman)[ -](run|build|compose|exec)": "it needs a container image",
    r"ulimit (.* )?-[SH]?[dmnsuv] ?\w": "a report's limits are not set",
    r"(wget|curl) ": "it fetches from the network",
    r"(tox|nox)( |$)": "it runs the tests of a checkout",
    r"(ba|z)?sh (-\S+ )*\S+\.sh|\S+\.sh( |$)": "it runs a shell script",
    r"(apt|apt-get|dnf|yum) .*install.* python3-(?!dbg|debug|dev|venv|pip)": (
        "it installs a distribution's build of a package"
    ),
}


def why_unusable(command: str) -> str | None:
    """Return the reason that a command cannot be run, if the command alone shows one."""
    return next((reason for start, reason in _UNUSABLE.items() if re.match(start, command)), None)


def executes_its_input(tool: str | None, arguments: Sequence[str]) -> bool:
    """Tell whether a console script seems to run the code it is given. None stands for Python."""
    return not tool or tool in RUNNERS or tool.endswith("run") or "run" in arguments


def tools_in(report: str) -> dict[str, str]:
    """Map each word that may start a Python tool in this report to the tool's package."""
    text = report.lower()
    installed = " ".join(re.findall(r"(?:(?:pipx?|pip3|tool) install|uv add|uvx) (.*)", text))
    names = {*re.findall(r"(?<![\w-])[a-z][\w-]+", f"{title_of(text)} {installed}")}
    names.update(versioned_words(text))
    tools = {}
    for word in {*re.findall(r"(?<![\w-])[a-z][\w-]+", text)}:
        # `sphinx-build` comes with sphinx.
        package = word if word in names else word.partition("-")[0]
        if word in CHECKERS or word in RUNNERS:
            tools[word] = _PACKAGES.get(word, word)
        elif package in names and not (UTILITIES.fullmatch(word) or _NOT_PYTHON.fullmatch(word)):
            tools[word] = name_of(package.strip("-_"))
    return tools


def is_about(tool: str, report: str) -> bool:
    """Tell whether a report's title or form shows that the bug is in the tool."""
    package = re.escape(_PACKAGES.get(tool, tool))
    in_title = re.search(rf"\b{package}\b", title_of(report), re.I)
    return bool(in_title or re.search(rf"(?im)^\W{{0,9}}{package}\W{{1,3}}version\b", report))


def title_of(report: str) -> str:
    """Return a report's first line, unless that is a sentence of the body."""
    line = report.lstrip().partition("\n")[0][:300]
    return line if line.startswith("#") or not line.endswith((".", ":")) else ""


def versioned_words(text: str) -> list[str]:
    """Return the words that a version number follows."""
    return re.findall(r"(?<![\w-])([\w-]{1,60})\W{1,12}(?:version\W{1,3})?v?\d{1,8}\.\d", text)
