"""The steps that reproduce a crash on another machine, in a form that `triage` can read."""

from collections.abc import Iterator

from crashmatrix.investigate.command.findings import Standalone
from crashmatrix.model.command_line import shell_word
from crashmatrix.model.secrets import HIDDEN, REMOVED
from crashmatrix.model.text import in_prose
from crashmatrix.model.user_environment import UserEnvironment
from crashmatrix.reports.markup import code, fenced, folded, words

# More code than this is no repro for a maintainer, and may be private.
_MAX_LINES = 200
_LINE_WIDTH, _PACKAGES_IN_VIEW = 96, 15


def recipe_blocks(standalone: Standalone, environment: UserEnvironment) -> Iterator[str]:
    scripts = {name: text for name, text in standalone.files.items() if name.endswith(".py")}
    if sum(text.count(b"\n") for text in scripts.values()) > _MAX_LINES:
        yield "The code is too long to quote. `--save DIR` has more time to cut it down."
        return
    rate = standalone.rate
    often = f" (repeat it: it came in {rate.failures} of {rate.runs} runs)" if rate.passes else ""
    yield f"To reproduce it{often}:"
    for name, text in scripts.items():
        yield fenced(text.decode(errors="replace"), f'python title="{name}"'.replace("`", ""))
    commands = fenced("\n".join(_commands(standalone, environment)), "sh")
    is_long = len(standalone.packages) > _PACKAGES_IN_VIEW
    yield folded("The packages that it loads, and the command", commands) if is_long else commands
    if lacking := list(lacking_parts(standalone)):
        yield f"It also needs {in_prose(lacking)}."


def lacking_parts(standalone: Standalone, *, has_binaries: bool = False) -> Iterator[str]:
    """Name what the code needs besides its published packages."""
    if names := [name for name in standalone.data_files if name != "."]:
        yield f"the data in {in_prose(list(map(code, names)))}"
    elif standalone.data_files:
        # No file was seen to be read. It only did not crash in a folder without the others.
        yield "data from the program's folder (or just the heap layout that it has there)"
    for name in standalone.files:
        if not (name.endswith(".py") or has_binaries):
            yield f"the program's own {code(name)}"
    for package in standalone.packages:
        if package.is_local:
            yield f"a local build of {words(package.name)} {words(package.version)}"
    if standalone.needs_other_variables:
        yield "other variables of the program's environment"
    if unshown := [code(name) for name, value in standalone.variables.items() if value == HIDDEN]:
        yield f"a value for {in_prose(unshown)}"
    has_secret = any(REMOVED.encode() in content for content in standalone.files.values())
    if has_secret or HIDDEN in " ".join(standalone.arguments):
        yield "a secret that was taken out"


def _commands(standalone: Standalone, environment: UserEnvironment) -> Iterator[str]:
    if standalone.conda_specs:
        python = f"python={environment.python}"
        yield _wrapped("conda create -n crash -c conda-forge", [python, *standalone.conda_specs])
        yield "conda activate crash"
    if standalone.pypi_requirements:
        yield _wrapped("pip install", list(standalone.pypi_requirements))
    settings = []
    for name, value in standalone.variables.items():
        settings.append(f'{name}="${name}"' if HIDDEN in value else f"{name}={shell_word(value)}")
    redirection = ["<", shell_word(standalone.input_file)] if standalone.input_file else []
    yield " ".join([*settings, "python", *map(shell_word, standalone.arguments), *redirection])


def _wrapped(command: str, arguments: list[str]) -> str:
    lines = [command]
    for word in map(shell_word, arguments):
        if len(lines[-1]) + len(word) >= _LINE_WIDTH:
            lines.append(" ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)
