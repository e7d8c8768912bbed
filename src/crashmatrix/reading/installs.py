"""The packages that a report installs with pip or conda. Only names and versions are taken."""

import re
from collections.abc import Iterable, Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from crashmatrix.model.requirements import name_of
from crashmatrix.reading.clues import Clues
from crashmatrix.reading.statements import line_at

_TAKES_A_VALUE = re.compile(
    r"-[ceftipC]|--(constraint|editable|find-links|target|(extra-|default-)?index(-url)?|prefix|root"
    r"|src|no-binary|only-binary|platform|python(-version)?|config-settings|trusted-host|proxy"
    r"|cache-dir|upgrade-strategy|progress-bar|timeout|retries|log|cert|abi|implementation)"
)
_CHANGES_SOURCE = re.compile(
    r"-[efi]|--(editable|find-links|(extra-|default-)?index(-url)?|no-binary)"
)
# An installer takes a name with such an ending for a file.
_FILE = re.compile(r"\.(whl|zip|tar|t?gz|t?bz2?|t?xz|t?lz|lzma|zst|egg|txt|toml|py)$", re.I)
_INSTALLERS = ("pip", "wheel", "uv", "build")
# conda-forge's names, where they differ.
_RENAMED = {
    "opencv-python": "opencv", "opencv-python-headless": "opencv", "torch": "pytorch",
    "tables": "pytables", "msgpack": "msgpack-python", "duckdb": "python-duckdb", "pyqt5": "pyqt",
    "psycopg2-binary": "psycopg2", "blosc": "python-blosc", "xxhash": "python-xxhash",
    "graphviz": "python-graphviz", "igraph": "python-igraph", "lmdb": "python-lmdb",
}  # fmt: skip
_VERSION = r"\d[\w.]{0,30}\w|\d"
_SPEC = re.compile(rf"(?:[\w-]+::)?([a-z][\w.-]*)(?: ?==? ?({_VERSION}))?(?:[ =<>!~.*].*)?", re.A)
_EXACT_SPEC = re.compile(r"(\w[\w.-]{0,80})=\w[\w.!]{0,40}=\w{1,60}", re.A)
_CONDA_OPTIONS_WITH_VALUES = ("-n", "--name", "-p", "--prefix", "-c", "--channel", "-f", "--file")
_ROW = re.compile(rf"^ *([a-z][\w.-]*) +({_VERSION}) +\w+ +(conda-forge|pypi) *$", re.M | re.A)
_ENVIRONMENT_FILE = re.compile(r"^ *dependencies: *\n((?: *[-#].*\n)+)", re.M)
_FROM_CONDA = re.compile(r"\b(from|via|through|installed (with|using)) (the )?`?(conda|mamba)\b")
_INSTALLED_IT = re.compile(r"\W*(i |we |it (is|was) )?installed (it )?(from|via|with|us)")
_DOUBTS = re.compile(r"\b(pip|pypi|wheels?|not|works|fine|or|try|if)\b|n't")


def plain(text: str) -> str | None:
    """Return a requirement in normal form, or None for an address, a path or anything else."""
    try:
        requirement = Requirement(text if len(text) < 300 else "")
    except InvalidRequirement:
        return None
    if requirement.url or _FILE.search(requirement.name):
        return None
    return str(requirement) if str(requirement).isprintable() else None


def read_install(arguments: Iterable[str], line: int, clues: Clues) -> None:
    """Note the packages that follow `pip install`."""
    rest = iter(arguments)
    for word in rest:
        if word in ("-r", "--requirement"):
            clues.requirement_files.append((line, next(rest, "")))
        elif word.startswith("-"):
            if _TAKES_A_VALUE.fullmatch(word):
                next(rest, None)
            if option := _CHANGES_SOURCE.match(word):
                remedy = "packages come as wheels, from your own index"
                clues.left_out(line, f"pip's {option[0]}", remedy)
        elif not (requirement := plain(word)):
            subject = f"{word[:100]!r} is no plain requirement and"
            clues.left_out(line, subject, "if you trust it, pass it to --with")
        elif name_of(requirement) not in _INSTALLERS:
            clues.installs.append((line, requirement))


def in_force(installs: Sequence[tuple[int, str]], now: int) -> tuple[list[str], list[str]]:
    """Return each package's requirement when the line `now` runs, and notes on the others."""
    chosen: dict[str, str] = {}
    for line, requirement in sorted(installs, key=lambda install: install[0]):
        if name_of(requirement) not in chosen or line <= now:
            chosen[name_of(requirement)] = requirement
    notes = [
        f"line {line}: {requirement} gives way to {used}; --with chooses another version"
        for line, requirement in installs
        if (used := chosen[name_of(requirement)]) != requirement
    ]
    return list(chosen.values()), notes


def read_conda_install(arguments: Iterable[str], clues: Clues) -> None:
    """Note the packages that follow `conda install`. No channel is kept."""
    words = iter(arguments)
    for word in words:
        if word in _CONDA_OPTIONS_WITH_VALUES:
            next(words, None)
        elif spec := _SPEC.fullmatch(word.lower()):
            clues.conda[spec[1]] = spec[2]
        if (exact := _EXACT_SPEC.fullmatch(word)) and exact[1] != "python":
            clues.conda_builds[name_of(exact[1])] = word


def read_conda_listings(report: str, clues: Clues) -> None:
    """Note the packages of an environment.yml and of `conda list`."""
    for listing in _ENVIRONMENT_FILE.finditer(report):
        line = line_at(report, listing.start())
        items = re.findall(r"^( *)- *[\"']?([^#\n\"']*)", listing[1], re.M)
        for margin, item in items:
            if margin == items[0][0]:
                # An export has the builds of the reporter's platform and channels.
                read_conda_install([re.sub(r"(?<=\w)(=\w[^=]*)=\w+$", r"\1", item.strip())], clues)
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
            is_general = words & {"all", "everything", "packages"} or _INSTALLED_IT.match(sentence)
            if is_general or not words.isdisjoint(names):
                return True
    return False
