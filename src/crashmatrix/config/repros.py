"""Finding repros: folders with `repro.toml`, and scripts with or without a PEP 723 block."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from crashmatrix.config import tables
from crashmatrix.config.files import MAX_FILES, Files, is_generated, read_files, walk
from crashmatrix.config.repro_file import ReproTable, make_repro
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded
from crashmatrix.model.repro import Repro

REPRO_FILE = "repro.toml"
# Makes a repro folder a plan of `triage`.
CLAIMS_FILE = "claims.toml"
_INCLUDED = (".h", ".hpp", ".hh", ".inc", ".pxd", ".pxi")
# A script that uses any of these may reach a file without naming it.
_FINDS_FILES = (
    *("__import__", "importlib", "runpy", "pkgutil", "exec", "eval", "pytest", "unittest"),
    *("listdir", "scandir", "iterdir", "walk", "glob", "rglob"),
)

_MODULES = (".py", ".so")
_IMPORT = re.compile(r"(?:\bfrom +(?=[\w.]+ +import)|\bimport +|import\w*\(\s*['\"])([\w., ]+)")
_PROSE = re.compile(r"(?s)(\"\"\"|''').*?\1|(?-s:#.*|\"[^\"\n]*\"|'[^'\n]*')")
_UV_SOURCES = re.compile(
    rb"^# *(\[+tool\.uv\.(index|sources)|((extra-)?index-url|index|find-links|no-index) *=)", re.M
)
_FolderListings = dict[Path, list[str]]


def load_repros(paths: Sequence[Path]) -> list[Repro]:
    """Load the repros at the paths. One named directly runs even with `default = false`."""
    found: dict[str, Repro] = {}
    listings: _FolderListings = {}
    for path in paths:
        path = expanded(path)
        named = is_repro(path)
        for repro_path in [path] if named else repros_in(path):
            repro = load_repro(repro_path, listings)
            earlier = found.get(repro.name)
            if earlier and not earlier.path.samefile(repro.path):
                raise UsageError(
                    f"{earlier.path} and {repro.path} are both named {repro.name!r}; "
                    "rename one, or run them separately"
                )
            if named or not earlier:
                found[repro.name] = replace(repro, default=repro.default or named)
    return list(found.values())


def is_repro(path: Path) -> bool:
    return path.is_file() or (path / REPRO_FILE).is_file()


def repros_in(folder: Path) -> list[Path]:
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(
            f"{folder}: {error.strerror}; name a script, a repro folder or a folder of repros"
        ) from None
    return [
        child
        for child in children
        if not is_generated(child) and is_repro(child) and (child.is_dir() or child.suffix == ".py")
    ]


def load_repro(path: Path, listings: _FolderListings | None = None) -> Repro:
    """Load a script or repro folder. `listings` caches folder contents between calls."""
    path = expanded(path)
    if path.name == REPRO_FILE and path.is_file():
        path = path.parent
    if not is_repro(path):
        raise UsageError(f"{path} is not a repro; name a script or a folder with a {REPRO_FILE}")
    if not os.path.abspath(path).isprintable():
        raise UsageError(f"the path {str(path)!a} is not printable UTF-8; rename it")
    if path.is_dir():
        return _load_folder(path)
    if path.suffix not in (".py", ".pyw", ""):
        raise UsageError(f"{path} is not a Python script; name a .py file or a repro folder")
    with tables.located(path):
        return _load_script(path, {} if listings is None else listings)


def _load_folder(folder: Path) -> Repro:
    absolute = Path(os.path.abspath(folder))
    with tables.located(folder / REPRO_FILE):
        table = tables.convert(tables.read_toml(folder / REPRO_FILE), ReproTable)
        files = read_files(folder, paths_of_repro(folder))
        scripts = [name for name in files.contents if name.endswith(".py") and "/" not in name]
        if "repro.py" in scripts:
            scripts = ["repro.py"]
        script = scripts[0] if len(scripts) == 1 else None
        repro = make_repro(absolute.name, absolute, table, files, script)
    named = (name for name, source in files.contents.items() if _names_sources(name, source))
    return replace(repro, script_with_sources=next(named, None))


def paths_of_repro(folder: Path) -> Iterator[Path]:
    """Yield a repro folder's files. A plan's claims and further programs are not among them."""
    is_plan = (folder / CLAIMS_FILE).exists()
    for path in walk(folder):
        top = folder / path.relative_to(folder).parts[0]
        if not (is_plan and (top.name == CLAIMS_FILE or (top / REPRO_FILE).is_file())):
            yield path


def _names_sources(name: str, source: bytes) -> bool:
    """Tell whether a file is a script whose PEP 723 block says where packages come from."""
    return name.endswith(".py") and b"# /// script" in source and bool(_UV_SOURCES.search(source))


def _load_script(path: Path, listings: _FolderListings) -> Repro:
    # As for `python`, a link's neighbours are those of the file that it leads to.
    real = path.resolve() if path.is_symlink() else path
    folder = real.parent
    if folder not in listings:
        listings[folder] = sorted(os.listdir(folder))
    files = read_files(folder, [real])
    table = tables.convert(script_keys(files.contents[real.name]), ReproTable)
    if table.native:
        sources = [folder / name for native in table.native for name in native.sources]
        inside = [source for source in sources if source.resolve().is_relative_to(folder.resolve())]
        headers = [folder / name for name in listings[folder] if name.endswith(_INCLUDED)]
        files = read_files(folder, [real, *inside, *headers])
    files = _with_siblings(folder, files, listings[folder])
    files, packages = _with_packages(folder, files, listings[folder])
    name = real.name if path.name in files.contents else path.name
    files = replace(files, contents=files.contents | {name: files.contents[real.name]})
    script = f"./{name}" if name.startswith("-") else name
    repro = make_repro(path.stem, Path(os.path.abspath(path)), table, files, script)
    return replace(repro, script_block=_script_block(files.contents[name]), neighbours=packages)


def _with_siblings(folder: Path, files: Files, names: list[str]) -> Files:
    """Add the neighbouring `.py` files that the repro's files may use.

    Taking all would make every cell in a folder of a thousand scripts copy a thousand files.
    """
    while True:
        text = b"\n".join(files.contents.values()).decode(errors="replace")
        words = set(re.findall(r"\w+", text))
        # Where taking all would pass the limit, a word in a comment or a string is no reason.
        code = set(re.findall(r"\w+", _PROSE.sub("", text))) if len(names) > MAX_FILES else words
        everything = not code.isdisjoint(_FINDS_FILES)
        wanted = [
            name
            for name in names
            if name.endswith(".py")
            and (
                everything or name[:-3] in words or (not name[:-3].isidentifier() and name in text)
            )
        ]
        more = read_files(
            folder, (folder / name for name in dict.fromkeys([*files.contents, *wanted]))
        )
        if more.contents.keys() == files.contents.keys():
            return files
        files = more


def _with_packages(folder: Path, files: Files, names: list[str]) -> tuple[Files, dict[str, bool]]:
    """Add the package folders that these files import. Tell of each whether it was taken whole.

    Of one that passes the limits of a repro only the modules are taken, or else nothing.
    """
    is_whole: dict[str, bool] = {}
    while True:
        code = b"\n".join(text for name, text in files.contents.items() if name.endswith(".py"))
        imported = set(re.findall(r"\w+", " ".join(_IMPORT.findall(code.decode(errors="replace")))))
        wanted = [name for name in names if name in imported and (folder / name).is_dir()]
        if not wanted:
            return files, is_whole
        package, names = folder / wanted[0], [name for name in names if name != wanted[0]]
        found = [] if is_generated(package) else list(islice(walk(package), 10 * MAX_FILES))
        everything = [path for path in found if not path.name.startswith(".")]
        modules = [path for path in everything if path.suffix in _MODULES]
        for paths in (everything, modules) if modules else ():
            is_whole[package.name] = False
            with suppress(UsageError):
                files = read_files(folder, [*(folder / name for name in files.contents), *paths])
                files = _with_siblings(folder, files, names)
                is_whole[package.name] = paths is everything
                break


def _script_block(source: bytes) -> dict[str, Any]:
    """Return the content of a PEP 723 block. The script itself may be in any encoding."""
    if b"# /// script" not in source:
        return {}
    lines = [line.rstrip() for line in source.decode("utf-8-sig", errors="replace").split("\n")]
    if "# /// script" not in lines:
        return {}
    start = lines.index("# /// script") + 1
    comments = next(
        (index for index in range(start, len(lines)) if lines[index][:1] != "#"), len(lines)
    )
    ends = [index for index in range(start, comments) if lines[index] == "# ///"]
    if not ends:
        raise UsageError("the `# /// script` block is not closed; end it with a line `# ///`")
    # Blank lines in front keep the line numbers of TOML errors true.
    text = "\n" * start + "\n".join(line[1:].removeprefix(" ") for line in lines[start : ends[-1]])
    if len(text) > tables.MAX_CONFIGURATION_BYTES:
        raise UsageError("the `# /// script` block is larger than the limit of 1 MiB")
    return tables.parse_toml(text)


def script_keys(source: bytes) -> dict[str, Any]:
    """Return the keys of a PEP 723 block that `repro.toml` has too."""
    block = _script_block(source)
    tools = block.pop("tool", {})
    keys = tools.get("crashmatrix", {}) if isinstance(tools, dict) else None
    if not isinstance(keys, dict):
        raise UsageError("tool.crashmatrix: must be a table, as in [tool.crashmatrix]")
    for key in block:
        if key not in ("dependencies", "requires-python"):
            raise UsageError(
                f"{key}: only dependencies and requires-python go at the top of the block; "
                "put the rest under [tool.crashmatrix]"
            )
    return block | keys
