"""What a report claims: where the reporter stood and what they saw. A guess, to be tested."""

import re
from collections.abc import Collection, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from crashmatrix.model.module_names import packages_providing, spellings_of
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Arch, Build, Libc
from crashmatrix.reading.stacks import native_stack, python_stack
from crashmatrix.reading.statements import Statement, Topic
from crashmatrix.reading.symptoms import EXCEPTION, WRONG_OUTPUT, symptom_statements
from crashmatrix.reading.systems import system_statements
from crashmatrix.reading.versions import PYTHON, version_statements

# A line of `pip freeze`, `pip list` or `conda list`, whose name is exact.
_LISTED_NAME = re.compile(r"^[ -]{0,8}(\w[\w.-]{0,80})(?:==?| {2,80})\d", re.M)
# These mark another distribution of the same module, where `python-` marks only a repository.
_VARIANTS = ("-binary", "-bin", "-cpu", "-headless", "-ce")
# Most scripts use these, whoever's bug they show.
HELPERS = ("numpy", "pytest", "setuptools", "six")


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    # A release, a series, or a build from between releases: `3.15.0a4+` or `main`.
    python: str | None = None
    free_threaded: bool = False
    build: Build | None = None
    # Those that the code uses, the one that the report seems to be about first.
    packages: dict[str, str | None] = {}
    # An outcome, or "crash" where the report does not say which.
    symptom: str | None = None
    frames: tuple[Frame, ...] = ()
    python_stack: tuple[Frame, ...] = ()
    message: str | None = None
    # Every symptom that it speaks of.
    symptoms: tuple[str, ...] = ()
    # Further versions that it mentions of the first package, whatever it says of them.
    other_versions: tuple[str, ...] = ()
    # The same of Python.
    other_pythons: tuple[str, ...] = ()
    # What it was seen on, if no cell can have that: "macOS", "s390x" or "PyPy", say.
    system: str | None = None
    arch: Arch | None = None
    libc: Libc | None = None
    # The day on which it was filed, if that is known.
    day: str | None = None
    # Every version that it states of anything but Python, the likeliest to fail first. The names
    # are guesses: the code need not import them, and they need not be packages.
    versions: dict[str, tuple[str, ...]] = {}
    # With the symptom "exception": its name. `message` is then what follows the name.
    exception: str | None = None
    # With "wrong-output": the first line that it got and did not expect, and all that it expected.
    wrong_output: str | None = None
    expected_output: str | None = None
    # What all of the above was read from.
    statements: tuple[Statement, ...] = ()


class Packages(msgspec.Struct, frozen=True, kw_only=True):
    """What a report says of packages, beyond its claim."""

    # For each module that the code imports, the packages that may provide it, likeliest first.
    providers: dict[str, list[str]] = {}
    # Those that it gives a version of or installs, used or not.
    named: frozenset[str] = frozenset()
    # The version that seems to fail, of each name, for whatever gets installed along.
    listed: dict[str, str] = {}


def read_claim(
    text: str, modules: Sequence[str], installs: Sequence[str]
) -> tuple[Claim, Packages]:
    """Read a report whose code imports `modules` and installs the requirements `installs`."""
    title = text.partition("\n")[0] if text.startswith("# ") else ""
    exact_names = set(map(name_of, (*installs, *_LISTED_NAME.findall(text))))
    versions = list(_with_package_names(version_statements(text), modules, installs, exact_names))
    suspect = next(iter(claim_of(versions, modules, installs, title)[0].packages), "")
    distinct: dict[tuple[str, str], Statement] = {}
    for version in versions:
        if name := version.name or suspect:
            distinct.setdefault((name, version.value), replace(version, name=name))
    statements = [*distinct.values(), *symptom_statements(text)]
    statements += system_statements(text, versions)
    claim, packages = claim_of(statements, modules, installs, title)
    return replace(claim, frames=native_stack(text), python_stack=python_stack(text)), packages


def claim_of(
    statements: Sequence[Statement], modules: Sequence[str], installs: Sequence[str], title: str
) -> tuple[Claim, Packages]:
    """Derive a claim from statements, of which the earlier are the likelier.

    A version that `installs` pins goes before any stated one. A package in `title` is the suspect.
    """
    pins = {name_of(requirement): pinned_version(requirement) for requirement in installs}
    failing = {name: pin for name, pin in pins.items() if pin}
    versions = {name: [pin] for name, pin in failing.items()}
    pythons = []
    for stated in sorted(statements, key=lambda statement: statement.is_doubtful):
        if stated.topic is not Topic.VERSION or not stated.name:
            continue
        name, version = name_of(stated.name), stated.value.rstrip("+")
        if version not in versions.setdefault(name, []):
            versions[name].append(version)
        if name == PYTHON and not stated.is_doubtful:
            pythons.append(stated.value)
        elif not stated.is_doubtful:
            failing.setdefault(name, version)
    python, stated_pythons = _likeliest_python(pythons), versions.pop(PYTHON, [])
    named = list(dict.fromkeys([*pins, *versions]))
    providers = {module: packages_providing(module, named) for module in modules}
    symptoms = _believed(statements, Topic.SYMPTOM)
    exception, _, exception_message = symptoms.get(EXCEPTION, "").partition(":")
    messages = symptoms | {WRONG_OUTPUT: "", EXCEPTION: exception_message.strip()}
    expected = _believed(statements, Topic.EXPECTED_OUTPUT) if WRONG_OUTPUT in symptoms else {}
    used = _by_suspicion(pins, providers, title)
    suspect = next(iter(used), "")
    others = [version for version in versions.get(suspect, ()) if version != failing.get(suspect)]
    claim = Claim(
        python=python,
        packages={name: failing.get(name) for name in used},
        other_versions=tuple(others),
        symptom=next(iter(symptoms), None),
        message=next(filter(None, messages.values()), None),
        symptoms=tuple(symptoms),
        other_pythons=tuple(version for version in stated_pythons if version != python),
        system=next(iter(_believed(statements, Topic.SYSTEM)), None),
        versions={name: tuple(stated) for name, stated in versions.items()},
        exception=exception or None,
        wrong_output=symptoms.get(WRONG_OUTPUT) or None,
        expected_output=next(iter(expected.values()), None),
        statements=tuple(statements),
    )
    return claim, Packages(providers=providers, named=frozenset(named), listed=failing)


def _believed(statements: Sequence[Statement], topic: Topic) -> dict[str, str]:
    """Return the first value for each name in a topic, leaving out doubtful statements."""
    values: dict[str, str] = {}
    for statement in statements:
        if statement.topic is topic and not statement.is_doubtful:
            values.setdefault(statement.name, statement.value)
    return values


def _with_package_names(
    versions: Sequence[Statement],
    modules: Sequence[str],
    installs: Sequence[str],
    exact_names: Collection[str],
) -> Iterator[Statement]:
    """Give a version that is stated under a module's or a repository's name to the package."""
    named = list(dict.fromkeys([*map(name_of, installs), *(stated.name for stated in versions)]))
    owners: dict[str, str] = {}
    candidates: set[str] = set()
    for module in modules:
        providers = packages_providing(module, named)
        certain = [name for name in providers if name in exact_names or name.endswith(_VARIANTS)]
        package = (certain or packages_providing(module, ()))[0]
        owners |= dict.fromkeys({*providers, *spellings_of(package, module)} - {*certain}, package)
        candidates.update(providers)
    for stated in versions:
        guess = owners.get(stated.name) or packages_providing(stated.name, ())[0]
        owner = stated.name if stated.name in exact_names else guess
        yield replace(stated, name=owner)
        # `python-x` may be the package after all.
        if owner != stated.name and stated.name in candidates:
            yield stated


def _by_suspicion(
    installed: Collection[str], providers: dict[str, list[str]], title: str
) -> list[str]:
    """Return the packages that the code uses: first any in the title, and common helpers last."""
    spellings = {name: {name} for name in installed}
    for module, (likeliest, *_) in providers.items():
        spellings.setdefault(likeliest, set()).update(spellings_of(likeliest, module))
    titled = set(map(name_of, re.findall(r"\w[\w-]*", title)))
    return sorted(spellings, key=lambda name: (name in HELPERS, titled.isdisjoint(spellings[name])))


def _likeliest_python(stated: Sequence[str]) -> str | None:
    """Prefer a release to a build from between two releases, and to the release's series."""
    released = [python for python in stated if not is_development(python)]
    first = next(iter(released or stated), None)
    return next((python for python in released if python.startswith(f"{first}.")), first)


def is_development(python: str) -> bool:
    return python == "main" or python.endswith(("+", "a0"))
