"""Requirements files, as pip reads them and as `pip freeze`, pip-tools and uv write them."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from crashmatrix.config.files import read_up_to
from crashmatrix.config.tables import MAX_CONFIGURATION_BYTES, located
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import expanded, shareable_path
from crashmatrix.model.requirements import RequirementsFile, checked

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
# They change how pip checks or fetches a package, and not which one it is.
_WITHOUT_EFFECT = ("--require-hashes", "--prefer-binary", "--only-binary", "--trusted-host")
_OF_THE_INDEX = {
    **dict.fromkeys(("-i", "--index-url"), "UV_DEFAULT_INDEX"),
    **dict.fromkeys(("-f", "--find-links"), "UV_FIND_LINKS"),
    "--extra-index-url": "UV_INDEX",
    "--no-index": "UV_NO_INDEX",
    "--pre": "UV_PRERELEASE=allow",
}


def read_requirements(path: Path, here: Path = Path()) -> RequirementsFile:
    """With those of the files that it includes. pip would be started in `here`."""
    path = Path(os.path.abspath(expanded(path)))
    found = list(dict.fromkeys(_entries(path, here, False, set())))
    return RequirementsFile(
        path,
        requirements=tuple(each for each, is_constraint in found if not is_constraint),
        constraints=tuple(each for each, is_constraint in found if is_constraint),
    )


def _entries(
    path: Path, here: Path, is_constraint: bool, seen: set[tuple[Path, bool]]
) -> Iterator[tuple[str, bool]]:
    if (key := (path.resolve(), is_constraint)) in seen:
        return
    seen.add(key)
    for number, line in _lines(path):
        with located(f"{shareable_path(path)}, line {number}"):
            found = _OPTION.fullmatch(line)
            option, value = found.groups() if found else ("-e", line)
            if option in ("-r", "--requirement", "-c", "--constraint"):
                included = path.parent / expanded(value.strip("'\""))
                yield from _entries(included, here, is_constraint or "-c" in option, seen)
            elif option in ("-e", "--editable"):
                yield _requirement(value, here, path.parent), is_constraint
            elif option in _OF_THE_INDEX:
                raise UsageError(
                    f"{option} is not read from a file; take it out and set {_OF_THE_INDEX[option]}"
                )
            elif option not in _WITHOUT_EFFECT:
                raise UsageError(f"the option {option} is not supported; take it out")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    name = shareable_path(path)
    content = read_up_to(MAX_CONFIGURATION_BYTES, path, name)
    if len(content) > MAX_CONFIGURATION_BYTES:
        raise UsageError(f"{name} is larger than the limit of 1 MiB")
    # PowerShell saves `pip freeze` as UTF-16. Only a comment can hold anything but ASCII.
    text, start = content.decode(json.detect_encoding(content), errors="replace"), ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = start + re.sub(r"(^|\s)#.*", "", line).rstrip()
        start = line[:-1] if line.endswith("\\") else ""
        if line.strip() and not line.endswith("\\"):
            yield number, " ".join(line.split())


def _requirement(text: str, here: Path, folder: Path) -> str:
    text = re.sub(r" --hash[ =]\S+", "", text)
    text = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), text)
    if address := re.fullmatch(r"([\w+]+://\S+?)#egg=([^&\s]+)(?:&(\S+))?", text):
        text = f"{address[2]} @ {address[1]}" + (f"#{address[3]}" if address[3] else "")
    try:
        return checked(text, here)
    except UsageError:
        return checked(text, folder)
