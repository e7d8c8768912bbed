"""Short phrases about samples, commands and claims, which the sentences are made of."""

from collections.abc import Sequence

from packaging.version import Version

from crashmatrix.engine.sampler import Sample
from crashmatrix.investigate.axes.published import is_for_its_tests
from crashmatrix.investigate.conditions import CONDITIONS, conditions_of
from crashmatrix.investigate.findings import Approach, Attempt, Variation
from crashmatrix.investigate.pythons import release_of
from crashmatrix.model.cells import CellOptions, target_of
from crashmatrix.model.command_line import shell_word
from crashmatrix.model.privacy import shareable_setting
from crashmatrix.model.repro import Case
from crashmatrix.model.requirements import name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.secrets import NO_SECRETS, Secrets
from crashmatrix.model.text import counted, in_prose
from crashmatrix.model.vocabulary import Build, Outcome
from crashmatrix.reading.claim import Claim
from crashmatrix.reading.symptoms import WRONG_OUTPUT
from crashmatrix.reading.versions import is_version
from crashmatrix.reports.markup import code, words

_QUOTED_CHARACTERS = 200
_APPROACHES = {
    Approach.AS_GIVEN: "as given",
    Approach.OTHER_RELEASES: "with other releases",
    Approach.OTHER_PYTHONS: "on other Pythons",
    Approach.LISTED_PACKAGES: "with the other packages that the report names",
    Approach.FROM_SOURCE: "built from source",
    Approach.NEWEST_BUILD_TOOLS: "with other build tools",
    Approach.DISTRIBUTIONS_PYTHON: "on this distribution's Python",
    Approach.LAYOUTS: "with other path lengths and flags",
    Approach.REPEATED: "many times over",
    Approach.MEMORY_CHECK: "with `--check memory`",
}


def quoted(message: str) -> str:
    return code(message[:_QUOTED_CHARACTERS])


def linked(text: str, address: str | None) -> str:
    return f"[{text}]({address})" if address else text


def python_of(sample: Sample) -> str:
    """Name the release, and whatever is unusual about its build."""
    choice = sample.cell.choice
    unusual = [word for word in choice.request.words[1:] if word != "container"]
    return " ".join([str(choice.version or choice.request.python), *unusual])


def pythons_of(samples: Sequence[Sample]) -> str:
    return _few(sorted({release_of(sample.cell.choice) for sample in samples}), 3, " of Python")


def setup_of(sample: Sample, python: str = "", also: Sequence[str] = ()) -> str:
    """Say where a sample ran, as in "with msgspec 0.15.0 on 3.11.3". `also` names more packages."""
    return f"{_with_packages([sample], also)}on {python}{python_of(sample)}"


def setups_of(samples: Sequence[Sample]) -> str:
    builds = {target_of(sample.cell.choice.request).build for sample in samples}
    kind = f"{builds.pop()} builds of " if len(builds) == 1 and Build.RELEASE not in builds else ""
    return f"{_with_packages(samples)}on {kind}{pythons_of(samples)}"


def ending_of(sample: Sample, also: Sequence[str] = ()) -> str:
    """Say how a sample ended, as in "pass in 10 of 10 runs with msgspec 0.15.1 on 3.11.3"."""
    result = sample.result
    if not sample.standing.runs:
        return f"not tested {setup_of(sample)} ({quoted(result.message)})"
    why = f" ({quoted(result.message)})" if result.outcome is Outcome.FAIL else ""
    return f"{sample} {setup_of(sample, also=also)}{why}"


def failure_name(run: CellResult, exception: str | None = None) -> str:
    """Name a failure in a word or two, such as "segfault", "use after free" or "wrong output"."""
    if run.cause:
        return run.cause.kind.in_words
    if run.wrong_output:
        return "wrong output"
    return "build error" if run.outcome is Outcome.BUILD_ERROR else words(exception or run.outcome)


def symptom_of(claim: Claim) -> str:
    names = {Outcome.TIMEOUT.value: "a hang", WRONG_OUTPUT: "a wrong output"}
    names |= {Outcome.BUILD_ERROR: "a build error"}
    return claim.exception or names.get(claim.symptom or "", claim.symptom or "")


def approach_of(attempt: Attempt) -> str:
    if attempt.conditions:
        return f"with {in_prose([condition.noun for condition in attempt.conditions])}"
    return _APPROACHES[attempt.approach]


def extent_of(attempt: Attempt) -> str:
    runs = sum(sample.standing.runs for sample in attempt.ran)
    return f"{counted(runs, 'run')} {_with_packages(attempt.ran)}on {pythons_of(attempt.ran)}"


def setting_of(variation: Variation, value: str | None = None) -> str:
    """Name the value that the factor was changed to, or another of its values."""
    value = value or variation.changed_to
    entries = [entry for entry in CONDITIONS if entry.factor == variation.factor]
    return next((entry.noun for entry in entries if entry.value == value), entries[0].usual_noun)


def command_of(case: Case, options: CellOptions, *, whole_case: bool = False) -> str:
    """Return how to start the program by hand, with each secret left for the shell to fill in.

    With `whole_case`, nothing of the case is hidden: the user must see what a report would run.
    """
    secrets = NO_SECRETS if whole_case else Secrets.of_variables(case.env) | options.secrets
    settings = {}
    for name, value in case.env.items():
        settings[name] = (
            f"{name}={value}" if whole_case else shareable_setting(name, value, secrets)
        )
    for setting in options.shareable_env:
        settings[setting.partition("=")[0]] = setting
    variables = []
    for name, setting in settings.items():
        _, equals, value = setting.partition("=")
        variables.append(f"{name}={shell_word(value)}" if equals else f'{name}="${name}"')
    program = ["python", *options.shareable_arguments(options.python_args)]
    if other := case.console_script or case.program:
        program = [other]
    return " ".join([*variables, *map(shell_word, (*program, *map(secrets.hide, case.run)))])


def phrases_of(claim: Claim) -> list[str]:
    """List what was read, in plain text, such as "Python 3.11.3", "msgspec 0.15.0" and "abort"."""
    phrases = [f"Python {claim.python}" if claim.python else "", claim.system]
    phrases += (condition.noun for condition in conditions_of(claim))
    phrases += (f"{name} {version or '(no version)'}" for name, version in claim.packages.items())
    phrases.append(symptom_of(claim))
    if claim.frames:
        phrases.append(f"a stack of {counted(len(claim.frames), 'frame')}")
    return [str(phrase) for phrase in phrases if phrase]


def _with_packages(samples: Sequence[Sample], also: Sequence[str] = ()) -> str:
    """Name the versions of the packages that were asked for by name."""
    versions: dict[str, set[Version]] = {}
    for sample in samples:
        pypi, conda = sample.cell.packages()
        for name in map(name_of, (*pypi, *(spec for spec in conda if "=" in spec), *also)):
            if is_for_its_tests(sample.cell, name) and name not in also:
                continue
            if is_version(version := sample.result.packages.get(name, "")):
                versions.setdefault(name, set()).add(Version(version))
    named = []
    for name, seen in versions.items():
        listing = _few(sorted(seen), 8, f" of {words(name)}")
        named.append(listing if len(seen) > 8 else f"{words(name)} {listing}")
    return f"with {'; '.join(named)} " if named else ""


def _few(versions: Sequence[object], most: int, of: str = "") -> str:
    names = list(map(str, versions))
    if len(names) <= most:
        return in_prose(names)
    return f"{len(names)} releases{of} ({names[0]} to {names[-1]})"
