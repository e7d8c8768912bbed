"""Which of a program's packages a report takes from conda, under conda-forge's names."""

import re
from collections.abc import Iterable, Mapping, Sequence

from crashmatrix.reading.clues import Clues
from crashmatrix.reading.installs import read_install

_RENAMED = {
    "opencv-python": "opencv", "opencv-python-headless": "opencv", "torch": "pytorch",
    "tables": "pytables", "msgpack": "msgpack-python", "duckdb": "python-duckdb", "pyqt5": "pyqt",
    "psycopg2-binary": "psycopg2", "blosc": "python-blosc", "xxhash": "python-xxhash",
    "graphviz": "python-graphviz", "igraph": "python-igraph", "lmdb": "python-lmdb",
}  # fmt: skip
_VERSION = r"\d[\w.]{0,30}\w|\d"
_SPEC = re.compile(rf"(?:[\w-]+::)?([a-z][\w.-]*)(?: ?==? ?({_VERSION}))?(?:[ =<>!~.*].*)?", re.A)
_TAKES_A_VALUE = ("-n", "--name", "-p", "--prefix", "-c", "--channel", "-f", "--file")
_ROW = re.compile(rf"^ *([a-z][\w.-]*) +({_VERSION}) +\w+ +(conda-forge|pypi) *$", re.M | re.A)
_ENVIRONMENT_FILE = re.compile(r"^ *dependencies: *\n((?: *[-#].*\n)+)", re.M)
_FROM_CONDA = re.compile(r"\b(from|via|through|installed (with|using)) (the )?`?(conda|mamba)\b")
_DOUBTS = re.compile(r"\b(pip|pypi|wheels?|not|works|fine|or|try|if)\b|n't")


def read_conda_install(arguments: Iterable[str], clues: Clues) -> None:
    """Note the packages that follow `conda install`. Only a name and a version are kept."""
    words = iter(arguments)
    for word in words:
        if word in _TAKES_A_VALUE:
            next(words, None)
        elif spec := _SPEC.fullmatch(word.lower()):
            clues.conda[spec[1]] = spec[2]


def read_conda_listings(report: str, clues: Clues) -> None:
    """Note the packages of an environment.yml and of `conda list`."""
    for listing in _ENVIRONMENT_FILE.finditer(report):
        line = report.count("\n", 0, listing.start()) + 1
        items = re.findall(r"^( *)- *[\"']?([^#\n\"']*)", listing[1], re.M)
        for margin, item in items:
            if margin == items[0][0]:
                read_conda_install([item.strip()], clues)
            else:
                read_install([item.strip()], line, clues)
    for name, version, channel in _ROW.findall(report):
        if channel == "pypi":
            clues.listed_from_pypi.add(name)
        elif not clues.conda.get(name):
            clues.conda[name] = version


def conda_spec(
    spellings: Sequence[str], stated: Mapping[str, str | None], clues: Clues
) -> str | None:
    """Return `name[=version]` for the package with these PyPI names, if it comes from conda."""
    name = _RENAMED.get(spellings[-1], spellings[-1])
    names = [name, *spellings, f"{name}-base", f"py-{name}"]
    if not clues.listed_from_pypi.isdisjoint(names):
        return None
    if not (any(alias in clues.conda for alias in names) or _is_said_in_prose(names, clues.report)):
        return None
    versions = [source.get(alias) or "" for source in (clues.conda, stated) for alias in names]
    version = next(filter(re.compile(_VERSION, re.A).fullmatch, versions), None)
    return f"{name}={version}" if version else name


def _is_said_in_prose(names: Sequence[str], report: str) -> bool:
    for sentence in re.split(r"[.!?;]\s|\n", report.lower()):
        if _FROM_CONDA.search(sentence) and not _DOUBTS.search(sentence):
            words = {*re.findall(r"[\w-]+", sentence)}
            is_general = words & {"all", "everything", "packages"} or (
                re.match(r"\W*(i |we |it (is|was) )?installed (it )?(from|via|with|us)", sentence)
            )
            if is_general or not words.isdisjoint(names):
                return True
    return False
