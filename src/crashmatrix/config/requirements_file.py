"""Requirements files, as pip reads them and as `pip freeze`, pip-tools and uv write them.

A lock file is read as the requirements file that it stands for.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.config.files import read_text, read_up_to
from crashmatrix.config.package_sources import values
from crashmatrix.config.tables import located
from crashmatrix.model.errors import UsageError
from crashmatrix.model.package_sources import SourceSettings
from crashmatrix.model.privacy import expanded, shareable_path, shareable_requirement
from crashmatrix.model.requirements import RequirementsFile, checked, is_local, name_of

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_BEFORE_AN_OPTION = re.compile(r" (?=--[a-z]|-[ifrc] )")
_HASH = re.compile(r" --hash[ =](\S+)")
# Anything shorter than the shortest digest is a placeholder, which no file could match.
_DIGEST = re.compile(r"\w+:\S{32,}")
_LOCK = re.compile(r"(?m)^(\[\[packages?\]\]|\[metadata\]|lock-version *=|version *= *\d+\s*$)")
# A lock lists every wheel of every package.
_MAX_BYTES = 64 << 20


def read_requirements(path: Path, here: Path = Path()) -> RequirementsFile:
    """Read a lock, or a requirements file and those it includes. pip would start in `here`."""
    path = Path(os.path.abspath(expanded(path)))
    name = shareable_path(path)
    content = read_up_to(_MAX_BYTES, path, name)
    if len(content) > _MAX_BYTES:
        raise UsageError(f"{name} is larger than the limit of {_MAX_BYTES >> 20} MiB")
    text = content.decode(json.detect_encoding(content), errors="replace")
    reader, requires_python = _RequirementsReader(here), None
    if _LOCK.search(text):
        from crashmatrix.config.lock_files import parse_lock  # slow to import

        with located(name):
            lock = parse_lock(text)
        reader, requires_python = _RequirementsReader(path.parent), lock.requires_python
        for lines, is_constraint in ((lock.requirements, False), (lock.constraints, True)):
            for line in lines:
                with located(name):
                    reader.add(line, path, name, is_constraint)
    else:
        reader.read(path, text, is_constraint=False)
    reader.check_hashes()
    return RequirementsFile(
        path,
        requirements=tuple(reader.requirements),
        constraints=tuple(dict.fromkeys(reader.constraints)),
        hashes=tuple(reader.hashes),
        sources=reader.sources,
        requires_python=requires_python,
    )


class _RequirementsReader:
    def __init__(self, here: Path) -> None:
        # Each with the file and the line that first names it.
        self.requirements: dict[str, str] = {}
        self.constraints: list[str] = []
        self.hashes: list[tuple[str, str]] = []
        self.sources = SourceSettings()
        self._here = here
        self._requires_hashes = False
        self._seen: set[tuple[Path, bool]] = set()

    def read(self, path: Path, text: str, *, is_constraint: bool) -> None:
        if (key := (path.resolve(), is_constraint)) in self._seen:
            return
        self._seen.add(key)
        for number, line in _lines(text):
            where = f"{shareable_path(path)}, line {number}"
            with located(where):
                found = _OPTION.fullmatch(line)
                if found and found[1] not in ("-e", "--editable"):
                    for option in _BEFORE_AN_OPTION.split(line):
                        self._read_option(option, path, is_constraint)
                    continue
                self.add(found[2] if found else line, path, where, is_constraint)

    def add(self, line: str, path: Path, where: str, is_constraint: bool) -> None:
        requirement = _requirement(line, self._here, path.parent)
        digests = filter(_DIGEST.fullmatch, _HASH.findall(line))
        self.hashes += [(requirement, digest) for digest in digests]
        if is_constraint:
            self.constraints.append(requirement)
        else:
            self.requirements.setdefault(requirement, where)

    def check_hashes(self) -> None:
        """Under `--require-hashes`, refuse a requirement that has none, as pip does."""
        hashed = {name_of(requirement) for requirement, _ in self.hashes}
        for requirement, where in self.requirements.items():
            if self._requires_hashes and not (
                name_of(requirement) in hashed or is_local(requirement)
            ):
                shown = shareable_requirement(requirement)
                raise UsageError(f"{where}: {shown} has no --hash, which --require-hashes asks for")

    def _read_option(self, text: str, path: Path, is_constraint: bool) -> None:
        found = _OPTION.fullmatch(text)
        assert found
        option, value = found[1], found[2].strip("'\"")
        sources, origin = self.sources, f"{option} in {shareable_path(path)}"
        match option:
            case "-r" | "--requirement" | "-c" | "--constraint":
                if "://" in value:
                    raise UsageError(f"{option} with a URL is not supported; download the file")
                included = path.parent / expanded(value)
                is_constraint = is_constraint or "-c" in option
                self.read(included, read_text(included), is_constraint=is_constraint)
            case "-i" | "--index-url":
                extras = (index for index in sources.indexes if not index.default)
                default = values.index_at(value, self._here, origin, default=True)
                self.sources = replace(sources, indexes=(*extras, default))
            case "--extra-index-url":
                extra = values.index_at(value, self._here, origin)
                self.sources = replace(sources, indexes=(*sources.indexes, extra))
            case "-f" | "--find-links":
                base = path.parent if os.path.exists(path.parent / value) else self._here
                link = values.index_at(value, base, origin)
                self.sources = replace(sources, find_links=(*sources.find_links, link))
            case "--no-index":
                self.sources = replace(sources, no_index=True)
            case "--no-binary" | "--only-binary":
                rules = values.format_rules(option.removeprefix("--"), value)
                self.sources = replace(sources, formats=sources.formats + rules)
            case "--trusted-host":
                self.sources = replace(sources, trusted_hosts=(*sources.trusted_hosts, value))
            case "--require-hashes":
                self._requires_hashes = True
            case "--prefer-binary":
                pass  # uv has nothing like it, and it permits a build as much as ever
            case "--pre":
                raise UsageError("--pre is not read from a file; set UV_PRERELEASE=allow instead")
            case _:
                raise UsageError(f"the option {option} is not supported; take it out")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    start = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = start + re.sub(r"(^|\s)#.*", "", line).rstrip()
        start = line[:-1] if line.endswith("\\") else ""
        if line.strip() and not line.endswith("\\"):
            line = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), line)
            yield number, " ".join(line.split())


def _requirement(text: str, here: Path, folder: Path) -> str:
    text = _HASH.sub("", text)
    if address := re.fullmatch(r"([\w+]+://\S+?)#egg=([^&\s]+)(?:&(\S+))?", text):
        text = f"{address[2]} @ {address[1]}" + (f"#{address[3]}" if address[3] else "")
    try:
        return checked(text, here)
    except UsageError:
        return checked(text, folder)
