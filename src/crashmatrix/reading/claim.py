"""What a report claims: where the reporter stood and what they saw. A guess, to be tested."""

import re
from collections.abc import Collection, Mapping, Sequence

import msgspec

from crashmatrix.engine.classify.python_stack import python_stack
from crashmatrix.engine.classify.stack_text import native_stack
from crashmatrix.model.requirements import name_of, pinned_version
from crashmatrix.model.results import Frame
from crashmatrix.model.vocabulary import Arch, Build, Libc, Outcome
from crashmatrix.reading.modules import packages_providing, spellings_of
from crashmatrix.reading.statements import Statement
from crashmatrix.reading.symptoms import message_in, symptoms_in
from crashmatrix.reading.versions import PYTHON, Mention, Plainness, mentions_in

_FREE_THREADED_BUILD = re.compile(
    r"free-threading build|(?<![\d.])3\.1\d(\.\d+\w*)?t\b|\bcp31\dt\b|-31\dtd?-"
    r"|--disable-gil|PYTHON_GIL=0|-X ?gil=0"
)
_FREE_THREADING = re.compile(r"free.?thread|no-?gil|without the GIL|GIL (is )?disabled", re.I)
_BANNER = re.compile(r"Python 3\.\d+\.\d+\S* [(|]")
_DEBUG = re.compile(
    r"with-pydebug|\bPy_DEBUG\b|python[\d.]*-dbg|python_d\.exe"
    r"|\bdebug[ -](build|interpreter|python)|\bpydebug\b|cpython-3\d+t?d-",
    re.I,
)
_SANITIZER = re.compile(r"(?:ERROR|WARNING): (\w+)Sanitizer")
_OTHER_SYSTEMS = {
    "macOS": r"\bmac ?os|\bos ?x\b|\bdarwin\b|\bmacbook|EXC_BAD_ACCESS|Segmentation fault: 11",
    "Windows": r"\bwindows\b(?! (of|are|with))|\bwin32\b|\bMSC v\.|\b[C-E]:\\\w",
}
_LINUX = re.compile(r"linux|ubuntu|debian|fedora|centos|\brhel\b|alpine|\bwsl|docker|\[GCC ", re.I)
_ARM = re.compile(r"aarch64|arm64|graviton", re.I)
_X86 = re.compile(r"x86.64|amd64|\bx64\b", re.I)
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
    # Set only if it speaks of no Linux, of no x86-64, of musl.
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
    # Versions from its dumps and lists, for whatever gets installed along.
    listed: dict[str, str] = {}


def read_claim(
    text: str, modules: Sequence[str], installs: Sequence[str]
) -> tuple[Claim, Packages]:
    """`modules` are what the code imports, and `installs` the requirements that it installs."""
    mentions = mentions_in(text)
    installed = {name_of(each): pinned_version(each) for each in installs}
    named = [*installed, *dict.fromkeys(each.name for each in _ranked(mentions) if each.name)]
    providers = {module: packages_providing(module, named) for module in modules}
    spellings = {name: {name} for name in installed}
    for module, (likeliest, *_) in providers.items():
        spellings.setdefault(likeliest, set()).update(spellings_of(likeliest, module))
    order = _by_suspicion(spellings, text)
    for name in order[:1]:
        spellings[name].add("")
    versions = {name: _versions_of(spellings[name], mentions) for name in order}
    packages = {
        name: installed.get(name)
        or next((v for v, works in versions[name].items() if not works), None)
        for name in order
    }
    python, symptoms = _python(mentions), symptoms_in(text)
    on_linux = _LINUX.search(text)
    system = next(
        (name for name, sign in _OTHER_SYSTEMS.items() if re.search(sign, text, re.I)), None
    )
    claim = Claim(
        python=python,
        free_threaded=_is_free_threaded(text, python),
        build=_build(text, symptoms, has_packages=bool(packages)),
        packages=packages,
        symptom=next(iter(symptoms), None),
        frames=native_stack(text),
        python_stack=python_stack(text) or (),
        message=message_in(text),
        symptoms=tuple(symptoms),
        other_versions=tuple(
            v for name in order[:1] for v in versions[name] if v != packages[name]
        ),
        other_pythons=tuple(v for v in _versions_of({PYTHON}, mentions) if v != python),
        system=None if on_linux else system,
        arch=Arch.AARCH64
        if on_linux and not system and _ARM.search(text) and not _X86.search(text)
        else None,
        libc=Libc.MUSL if re.search(r"\balpine\b|\bmusl", text, re.I) else None,
    )
    fields = (each for each in mentions if each.plainness >= Plainness.FIELD and not each.works)
    listed = {
        each.name: each.version
        for each in reversed(list(fields))
        if each.name and each.version[-1] != "+"
    }
    listed.pop(PYTHON, None)
    return claim, Packages(providers=providers, named=frozenset(named), listed=listed)


def _ranked(mentions: Sequence[Mention]) -> list[Mention]:
    return sorted(mentions, key=lambda each: (each.works, not each.name, -each.plainness))


def _by_suspicion(spellings: Mapping[str, Collection[str]], text: str) -> list[str]:
    title = text.partition("\n")[0] if text.startswith("# ") else ""
    titled = set(map(name_of, re.findall(r"\w[\w-]*", title)))
    return sorted(spellings, key=lambda name: (name in HELPERS, titled.isdisjoint(spellings[name])))


def _versions_of(spellings: Collection[str], mentions: Sequence[Mention]) -> dict[str, bool]:
    """Each with whether it is said to work, the likeliest to have the bug first."""
    own = _ranked([each for each in mentions if each.name in spellings])
    failing = {each.version for each in own if not each.works}
    return {each.version.rstrip("+"): each.version not in failing for each in own}


def _python(mentions: Sequence[Mention]) -> str | None:
    """A release is easier to be had than a build from between two, and tells more than a series."""
    stated = [each.version for each in _ranked(mentions) if each.name == PYTHON and not each.works]
    released = [each for each in stated if not is_development(each)]
    first = next(iter(released or stated), None)
    return next((each for each in released if each.startswith(f"{first}.")), first)


def is_development(python: str) -> bool:
    return python == "main" or python.endswith(("+", "a0"))


def _is_free_threaded(text: str, python: str | None) -> bool:
    if _FREE_THREADED_BUILD.search(text):
        return True
    too_old = python is not None and re.match(r"3\.(\d|1[012])\b", python)
    return bool(_FREE_THREADING.search(text)) and not (too_old or _BANNER.search(text))


def _build(text: str, symptoms: Sequence[str], *, has_packages: bool) -> Build | None:
    if (sanitizer := _SANITIZER.search(text)) and Outcome.SEGFAULT not in symptoms:
        return Build.TSAN if sanitizer[1] == "Thread" else Build.ASAN
    # CPython's own assertions are compiled only into its debug builds.
    asserts = Outcome.ASSERT in symptoms and not has_packages
    return Build.DEBUG if asserts or _DEBUG.search(text) else None
