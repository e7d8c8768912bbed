"""The files elsewhere on the machine that a build's rules name.

Only what Python and the C compiler read is observed. This finds what `make`, `cargo` and the like
may have read, so that a build is not used again after such a file has changed.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

_RULES = re.compile(
    r"(^|/)((GNU)?[Mm]akefile[^/]*|CMakeLists\.txt|meson\.build|setup\.py|build\.rs)$"
    r"|\.(mk|cmake|sh)$"
)
_ASSIGNMENT = re.compile(
    r"""^(?:export )?(\w+) *[:?]?= *["']?([^\s"']+)|\bset\((\w+) +"?([^\s")]+)""", re.M
)
_VARIABLE = re.compile(r"\$(?:\((\w+)\)|(?:ENV)?\{(\w+)\}|(\w+))")
_ABSOLUTE_PATH = re.compile(r"""(?<![\w./)}])/[^\s"'`;:,()<>|&]+""")
_NESTED_VARIABLES = 3


def named_in_rules(root: Path, opened: Iterable[str], variables: Mapping[str, str]) -> set[str]:
    """Return the files that the opened rules name by an absolute path, or through variables."""
    texts = []
    for name in opened:
        if _RULES.search(name) and (root / name).is_file():
            texts.append(os.fsdecode((root / name).read_bytes()))
    rules = "\n".join(texts).replace("~/", "$HOME/")
    assigned = {}
    for found in _ASSIGNMENT.finditer(rules):
        assigned[found[1] or found[3]] = found[2] or found[4]
    paths = set()
    # Which of the two wins depends on the tool and the kind of assignment.
    for values in ({**assigned, **variables}, {**variables, **assigned}):
        paths.update(_ABSOLUTE_PATH.findall(_expanded(rules, values)))
    return set(filter(os.path.isfile, paths))


def named_by_cargo(target: Path) -> set[str]:
    """Return the sources of local crates, which cargo lists beside each library that it builds."""
    paths: set[str] = set()
    for pattern in ("*/lib*.d", "*/release/lib*.d", "*/debug/lib*.d"):
        for listing in target.glob(pattern):
            sources = os.fsdecode(listing.read_bytes()).partition(": ")[2]
            paths.update(word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", sources))
    return paths


def _expanded(text: str, values: Mapping[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        return values.get(found[1] or found[2] or found[3], found[0])

    for _ in range(_NESTED_VARIABLES):
        text = _VARIABLE.sub(value_of, text)
    return text
