"""Find the repros that pytest's arguments lead to. With none, this costs a few system calls."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import pytest

REPRO_FILE = "repro.toml"
USUAL_FOLDER = "repros"
FOLDERS_SETTING = "crashmatrix_folders"
# Repros and folders of repros, as `crashmatrix run` would be given them.
FOUND = pytest.StashKey[list[Path]]()
# A script that is only named like a test, and crashes when it is imported, has none of this.
_DEFINES_TESTS = (
    r"(?m)^\s*((async\s+)?def|class)\s+({names})|TestCase|>>> |import \*|^({names})\w* *="
)


def is_repro_folder(path: Path) -> bool:
    return os.path.isfile(path / REPRO_FILE)


class ReproFinder:
    def __init__(self, config: pytest.Config, folder_names: Iterable[str] = ()) -> None:
        """Take the controller's `folder_names` on a remote worker, whose paths are different."""
        self._config = config
        self._here = config.invocation_params.dir
        self._names = set(folder_names)
        self._configured = [
            Path(os.path.abspath(base / name))
            for base in (config.rootpath, self._here)
            for name in config.getini(FOLDERS_SETTING)
        ]

    def find(self, arguments: Iterable[str]) -> list[Path]:
        found: list[Path] = []
        for path in map(self._path_of, arguments):
            if owner := self._owner(path):
                found.append(owner)
            else:
                found += (repro for repro in self._below(path) if not self.is_ignored(repro))
        return list(dict.fromkeys(found))

    def outside_repros(self, argument: str) -> str:
        """Return the argument or, if it lies in a repro, the nearest folder outside the repro."""
        path = self._owner(self._path_of(argument))
        if (
            not path
            or self.is_ordinary_test(path)
            or (is_repro_folder(path) and not self.is_only_a_repro(path))
        ):
            return argument
        return str(path.parent.parent if self.is_folder_of_repros(path.parent) else path.parent)

    def is_folder_of_repros(self, path: Path) -> bool:
        if not os.path.isdir(path) or is_repro_folder(path):
            return False
        if path in self._configured or path.name in self._names:
            return True
        # Anywhere else the name is not enough: some projects keep ordinary tests under it.
        return path.name == USUAL_FOLDER and (
            os.path.isfile(path.parent / "matrix.toml")
            or any(map(is_repro_folder, _children(path)))
        )

    def is_ordinary_test(self, path: Path) -> bool:
        """Tell whether pytest would find tests in the file without this plugin."""
        patterns = self._config.getini("python_files")
        if path.suffix != ".py" or not any(map(path.match, patterns)):
            return False
        names = (*self._config.getini("python_functions"), *self._config.getini("python_classes"))
        starts = "|".join(re.escape(re.split(r"[*?[]", name)[0]) for name in names)
        with suppress(OSError):
            text = path.read_text("utf-8-sig", errors="replace")
            return re.search(_DEFINES_TESTS.replace("{names}", starts), text) is not None
        return False

    def holds_ordinary_tests(self, folder: Path) -> bool:
        """Tell whether a folder has pytest tests, not counting repros in a folder of repros."""
        skipped = self._config.getini("norecursedirs")
        for parent, folders, names in os.walk(folder):
            if is_repro_folder(here := Path(parent)) and self.is_folder_of_repros(here.parent):
                folders.clear()
            elif any(self.is_ordinary_test(here / name) for name in names):
                return True
            for pattern in skipped:
                folders[:] = [name for name in folders if not fnmatch(name, pattern)]
        return False

    def is_only_a_repro(self, path: Path) -> bool:
        """Tell whether a folder is a repro with no ordinary tests. Other folders are left to
        pytest.
        """
        return is_repro_folder(path) and not self.holds_ordinary_tests(path)

    def is_ignored(self, path: Path) -> bool:
        paths = map(self._path_of, self._config.getoption("ignore") or ())
        globs = map(self._path_of, self._config.getoption("ignore_glob") or ())
        if any(map(path.is_relative_to, paths)):
            return True
        return any(fnmatch(str(path), str(glob)) for glob in globs)

    def _path_of(self, argument: str) -> Path:
        return Path(os.path.abspath(self._here / argument.partition("::")[0]))

    def _owner(self, path: Path) -> Path | None:
        """Return the repro that contains `path`, or `path` itself if it is a folder of repros."""
        if repro := next(filter(self.is_only_a_repro, (path, *path.parents)), None):
            return repro
        if path.name == REPRO_FILE and is_repro_folder(path.parent):
            return path.parent
        is_script = path.suffix == ".py" and os.path.isfile(path)
        return path if self.is_folder_of_repros(path.parent if is_script else path) else None

    def _below(self, folder: Path) -> Iterator[Path]:
        """Yield the repros and folders of repros that are children of `folder`, or configured in
        it.
        """
        configured = [path for path in self._configured if folder in path.parents]
        for path in (*_children(folder), *configured):
            if any(fnmatch(path.name, glob) for glob in self._config.getini("norecursedirs")):
                continue
            if self.is_only_a_repro(path) or self.is_folder_of_repros(path):
                yield path


def _children(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir())
    return []
