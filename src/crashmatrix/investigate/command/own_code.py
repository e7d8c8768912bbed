"""The user's own code that a command has run, as files for a new folder. No data is taken."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from crashmatrix.config.files import is_generated, read_files
from crashmatrix.investigate.command.places import is_own_file
from crashmatrix.model.in_place import HookLog
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.user_environment import PrivateEnvironment
from crashmatrix.reading.inlining import as_one_script

SCRIPT = "repro.py"
_MAX_LINKS = 500


class OwnProgram(msgspec.Struct, frozen=True):
    files: dict[str, bytes]
    # What follows `python`.
    arguments: tuple[str, ...]


def own_programs(
    arguments: tuple[str, ...],
    folder: Path,
    log: HookLog,
    tests: tuple[str, ...] | None,
    environment: PrivateEnvironment,
) -> list[OwnProgram]:
    """Return the program as one script, if it can be made one, and then with its own modules.

    Raise `UsageError` if its files cannot be read, or pass the limits of a repro.
    """
    started, paths = PythonArguments.of(arguments), dict[str, Path]()
    for load in log.modules:
        if is_own_file(load.file, environment) and os.path.isfile(load.file):
            *packages, _ = load.name.split(".")
            if Path(load.file).name.startswith("__init__."):
                packages = load.name.split(".")
            paths["/".join([*packages, Path(load.file).name])] = Path(load.file)
    for file in map(Path, log.test_files):
        if file.is_relative_to(folder):
            paths[str(file.relative_to(folder))] = file
    files = {name: _content(path) for name, path in paths.items()}
    if log.test_files:
        given = started.program[2:] if started.program[:1] == ("-m",) else started.program[1:]
        # Naming the tests leaves other files uncollected, and their import may be what it needs.
        choices = dict.fromkeys([tests or given, given])
        return [OwnProgram(files, (*started.flags, "-m", "pytest", *words)) for words in choices]

    first, rest, package = started.program[:1], started.program[2:], ""
    if first == ("-m",):
        module = started.program[1].replace(".", "/")
        main = _main_file(module, folder, paths)
        if main is None:
            return [OwnProgram(files, arguments)]
        files[main[0]] = source = _content(main[1])
        package = main[0].rpartition("/")[0].replace("/", ".")
        whole = OwnProgram(files, arguments)
    else:
        if first == ("-c",):
            source = os.fsencode(started.program[1])
        elif started.script and (folder / started.script).is_file():
            source, rest = _content(folder / started.script), started.program[1:]
        else:
            return []
        whole = OwnProgram(files | {SCRIPT: source}, (*started.flags, SCRIPT, *rest))
    extensions = {name: content for name, content in files.items() if not name.endswith(".py")}
    script = extensions | {SCRIPT: as_one_script(source, files, package)}
    return [OwnProgram(script, (*started.flags, SCRIPT, *rest)), whole]


def links_to_data(folder: Path, files: Collection[str]) -> dict[str, str]:
    """Return links to whatever lies in the user's folder beside these files, but for code."""
    folders = {Path()}
    for name in files:
        folders.update(Path(name).parents)
    links = {}
    for inside in sorted(folders):
        for path in sorted((folder / inside).glob("*"))[:_MAX_LINKS]:
            link = inside / path.name
            is_code = path.suffix in (".py", ".so") or os.path.exists(path / "__init__.py")
            is_taken = link in folders or str(link) in files
            if not (is_code or is_taken or (os.path.isdir(path) and is_generated(path))):
                links[str(link)] = str(path)
    return links


def _main_file(module: str, folder: Path, paths: dict[str, Path]) -> tuple[str, Path] | None:
    """Find the user's own file that `-m` runs. It is never imported, so no log has it."""
    top = paths.get(f"{module.partition('/')[0]}/__init__.py")
    root = top.parent.parent if top else folder
    for name in (f"{module}/__main__.py", f"{module}.py"):
        if (root / name).is_file():
            return name, root / name
    return None


def _content(path: Path) -> bytes:
    return read_files(path.parent, [path]).contents.get(path.name, b"")
