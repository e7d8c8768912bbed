"""From a request to one bisection for each case and `[versions]` combination."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from crashmatrix.config.keywords import Keywords, flag_of
from crashmatrix.config.matrix import requests_of
from crashmatrix.config.repros import is_repro
from crashmatrix.config.request import Request
from crashmatrix.engine.evidence import ANY_FAILURE, Sought, expected_failures
from crashmatrix.engine.lab import Lab, open_lab
from crashmatrix.engine.plan import check_build_requirements, notes_of
from crashmatrix.investigate.axes import commits
from crashmatrix.investigate.axes.history import History
from crashmatrix.investigate.axes.packages import bisect_package, parse_package
from crashmatrix.investigate.axes.releases import release_axis, releases_of, resolved
from crashmatrix.investigate.bisect.axis import Axis
from crashmatrix.investigate.bisect.findings import Boundary, CaseBisection, CaseSummary
from crashmatrix.investigate.bisect.run import bisect_axis
from crashmatrix.investigate.bisect.search import STEADY_RATE, Rules
from crashmatrix.model.cells import Cell, Choice, cells_of
from crashmatrix.model.command_line import Option
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.repro import Repro
from crashmatrix.model.requirements import PROJECT_FILES, name_of
from crashmatrix.model.results import CellResult
from crashmatrix.model.text import printable
from crashmatrix.model.versions import parse_python, python_matches
from crashmatrix.model.vocabulary import Check, Outcome
from crashmatrix.reports.bisection import evidence_lines, headline_lines
from crashmatrix.reports.recording import RunWriter
from crashmatrix.reports.runs import Answer, new_header
from crashmatrix.reports.screen import Line
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect.answer import Bisection, EnvironmentSummary

_DEFAULTS = Rules()
_AxisSearch = Callable[[Axis], CaseBisection]


class BisectRequest(Request, frozen=True, kw_only=True):
    package: str | None = None
    git: Path | None = None
    good: str = ""
    bad: str = ""
    rules: Rules = _DEFAULTS
    is_min_rate_given: bool = False

    @classmethod
    def _own(cls, keywords: Keywords) -> dict[str, Any]:
        package, git = keywords.text("package"), keywords.path("git")
        good, bad = keywords.text("good"), keywords.text("bad")
        if git and not (good and bad):
            raise UsageError("--git, --good and --bad go together; releases need no good and bad")
        if (good is not None or bad is not None) and not (good and bad):
            raise UsageError("--good and --bad go together; name two environments, or add --git")
        if good and package is not None:
            option = "--git" if git else "--good with --bad"
            raise UsageError(f"{option} and --package each say what to vary; give one of them")
        min_rate = keywords.number("min_rate", 0.001, 1.0)
        rules = Rules(
            confidence=keywords.number("confidence", 0.5, 0.9999) or _DEFAULTS.confidence,
            min_rate=min_rate or _DEFAULTS.min_rate,
            exhaustive=keywords.switch("exhaustive"),
            sweep=git is None,
        )
        return {
            "package": package,
            "git": git,
            "good": good or "",
            "bad": bad or "",
            "rules": rules,
            "is_min_rate_given": min_rate is not None,
        }

    @property
    def compares_environments(self) -> bool:
        return bool(self.good) and self.git is None

    def command(self) -> str:
        own: list[Option] = [("--package", self.package and self.package.strip())]
        own += [("--git", self.git and shareable_path(self.git))]
        own += [("--good", self.good or None), ("--bad", self.bad or None)]
        for name in ("confidence", "min_rate", "exhaustive"):
            value, is_given = (
                getattr(self.rules, name),
                name == "min_rate" and self.is_min_rate_given,
            )
            if is_given or value != getattr(_DEFAULTS, name):
                own.append((flag_of(name), value))
        return self.command_line().text("bisect", *own)

    def rules_for(self, cell: Cell) -> Rules:
        """Return the cell's rules. Fewer runs do under valgrind, which sees every bad access."""
        if cell.check is Check.MEMORY and not self.is_min_rate_given:
            return replace(self.rules, min_rate=STEADY_RATE)
        return self.rules

    def environments(self) -> list[EnvRequest]:
        """Return the requested environments, which may differ only in `python`."""
        for axis in ("build", "libc", "arch", "image", "check"):
            if len(set(getattr(self.selection.entry, axis))) > 1:
                raise UsageError(f"--{axis}: a bisection varies one thing; give it once")
        return list(dict.fromkeys(requests_of(self.selection.entry, Path())))


class Bisected(msgspec.Struct, frozen=True):
    answer: Bisection
    # `answer.text`, with styles.
    lines: list[Line]
    # Where the probes are recorded, if they are.
    file: Path | None = None


class Varied(msgspec.Struct, frozen=True, kw_only=True):
    """The thing that a bisection varies, and the function that bisects one cell along it."""

    # The request again, with whatever floats fixed.
    request: BisectRequest
    choices: list[Choice]
    bisect: Callable[[Cell, _AxisSearch], CaseBisection]
    package: str | None = None


def one_repro(request: BisectRequest) -> Repro:
    if not (is_repro(path := request.one_path()) or request.selection.suite):
        raise UsageError(f"{path} is not one repro; name a script, a repro folder or a report")
    (repro,) = request.selection.load_repros()
    return repro


def lab_for(services: Services, request: BisectRequest) -> Lab:
    providers = request.selection.load_matrix().providers
    # A build uses every core by itself, and gains most from the one before it.
    return open_lab(services, providers=providers, jobs=1 if request.git else request.jobs)


def what_to_vary(services: Services, lab: Lab, request: BisectRequest, repro: Repro) -> Varied:
    if request.git:
        return _over_commits(services, lab, request, repro, request.git)
    return over_releases(lab, request, repro)


def recorded(request: BisectRequest, lab: Lab, bisect: Callable[[], Bisected]) -> Bisected:
    if request.results is None:
        return bisect()
    with closing(RunWriter(request.results, new_header())) as writer:
        try:
            found = bisect()
        except BaseException:  # the runs so far are kept, as an incomplete run
            for cell in lab.sampler.cells:
                writer.add(lab.sampler.sample(cell, sought_in(cell)).result)
            raise
        for probe in found.answer.probes:
            writer.add(probe)
        writer.finish(Answer("bisect", found.answer.text))
    return replace(found, file=writer.path)


def over_releases(lab: Lab, request: BisectRequest, repro: Repro) -> Varied:
    """Vary the releases of the package, if the request names one, or else those of CPython."""
    if request.package is not None:
        wanted = parse_package(request.package)
        request, choice = _on_one_interpreter(lab, request, repro, "--package")

        def along_package(cell: Cell, search: _AxisSearch) -> CaseBisection:
            return bisect_package(cell, wanted, lab.package_releases(cell, wanted), search)

        package = name_of(wanted.name)
        return Varied(request=request, choices=[choice], bisect=along_package, package=package)
    environments = request.environments()
    choices = releases_of(lab.resolver, environments)
    python = environments[0].python
    if len(choices) == 1 and python and parse_python(python).exact:
        raise UsageError(
            f"bisecting takes two releases, and {python} is one; name a series or a range, or say "
            "what to vary with --package or --git"
        )
    return Varied(
        request=request,
        choices=choices,
        bisect=lambda cell, search: search(release_axis(cell, choices, environments)),
    )


def answer_for(lab: Lab, repro: Repro, variation: Varied) -> Bisected:
    request = variation.request
    names = case_names(request, repro)
    versions = {
        name: values for name, values in repro.versions.items() if name != variation.package
    }
    cells = list(cells_of(replace(repro, versions=versions), variation.choices[0], request.options))
    if not request.git:
        check_build_requirements(cells)
    found = []
    for cell in cells:
        if cell.case.name in names:
            sought, rules = sought_in(cell), request.rules_for(cell)
            search = partial(bisect_axis, lab.sampler, sought=sought, rules=rules)
            found.append(variation.bisect(cell, search))
    return answer_of(request, repro.name, found, notes_of(variation.choices))


def answer_of(
    request: BisectRequest, repro: str, found: Sequence[CaseBisection], notes: tuple[str, ...]
) -> Bisected:
    lines = list(headline_lines(repro, found))
    lines += evidence_lines(repro, found, notes, request.command())
    probes: list[CellResult] = []
    boundaries: list[Boundary] = []
    for bisection in found:
        probes += [probe.result for probe in bisection.probes.values()]
        boundaries += bisection.boundaries
    answered = _is_answered(found, strict=request.strict)
    return answer_with_lines(
        request, found, notes, lines, probes=probes, boundaries=boundaries, answered=answered
    )


def answer_with_lines(
    request: BisectRequest,
    found: Sequence[CaseBisection],
    notes: tuple[str, ...],
    lines: list[Line],
    *,
    probes: Sequence[CellResult],
    boundaries: Sequence[Boundary],
    answered: bool,
    environments: Sequence[EnvironmentSummary] = (),
) -> Bisected:
    summaries = [msgspec.convert(case, CaseSummary, from_attributes=True) for case in found]
    answer = Bisection(
        **asdict(replace(new_header(), notes=notes)),
        probes=tuple(probes),
        boundaries=tuple(boundaries),
        cases=tuple(summaries),
        environments=tuple(environments),
        answered=answered,
        rerun=request.command(),
        text=printable("\n".join(text for text, _ in lines)),
    )
    return Bisected(answer, lines)


def sought_in(cell: Cell) -> Sought:
    symptoms = expected_failures(cell) or (ANY_FAILURE,)
    # Unless a mere exit status may be the bug, a command's status 1 is its verdict on the input.
    seeks_status = any(Outcome.FAIL in entry.outcome and not entry.message for entry in symptoms)
    return Sought(symptoms=symptoms, is_tool=bool(cell.case.console_script) and not seeks_status)


def case_names(request: BisectRequest, repro: Repro) -> Sequence[str]:
    names = request.selection.cases or [case.name for case in repro.cases if not case.control]
    if not names:
        raise UsageError(f"{repro.name} has only controls; name one with --case")
    return names


def _is_answered(found: Sequence[CaseBisection], *, strict: bool) -> bool:
    """Tell whether every case has an answer, ignoring cases that apply to none of the versions."""
    applying = []
    for bisection in found:
        obstacles = [probe.tally.obstacle for probe in bisection.probes.values()]
        if strict and any(result and result.outcome.unanswered for result in obstacles):
            return False
        if not all(result and result.outcome is Outcome.UNSUPPORTED for result in obstacles):
            applying.append(bisection)
    return bool(applying) and all(bisection.answered for bisection in applying)


def _over_commits(
    services: Services, lab: Lab, request: BisectRequest, repro: Repro, typed: Path
) -> Varied:
    history = History(services, Path(os.path.abspath(typed)))
    old, new = history.ends(request.good, request.bad)
    good, bad = (history.commit(revision)[:12] for revision in (request.good, request.bad))
    request, environment = replace(request, good=good, bad=bad), request.environments()[0]
    at: Callable[..., Cell]
    if commits.is_cpython(history, new):
        if environment.python or environment.image:
            raise UsageError(f"--git: {typed} is CPython itself; leave out --python and --image")
        choice = commits.interpreter_in(lab.resolver, history, new, environment)
        package, at = None, commits.with_interpreter_at
    elif history.has(new, *PROJECT_FILES):
        request, choice = _on_one_interpreter(lab, request, repro, "--git")
        package, launcher = commits.project_name(history, new), commits.ccache_launcher(services)
        at = partial(commits.with_project_at, project=history.folder, launcher=launcher)
    else:
        raise UsageError(
            f"--git: at {new[:12]}, {typed} is neither CPython nor a project; name the folder "
            f"that holds {' or '.join(PROJECT_FILES)}"
        )

    def along_commits(cell: Cell, search: _AxisSearch) -> CaseBisection:
        line = commits.CommitSearch(history, lambda commit: at(cell, commit=commit), package)
        return line.bisect(old, new, search)

    return Varied(request=request, choices=[choice], bisect=along_commits, package=package)


def _on_one_interpreter(
    lab: Lab, request: BisectRequest, repro: Repro, option: str
) -> tuple[BisectRequest, Choice]:
    """Fix the request to one interpreter: the one named, or the newest that the cases allow."""
    environment, *others = request.environments()
    if not (environment.python or environment.image):
        names = case_names(request, repro)
        limits = [
            case.requires_python
            for case in repro.cases
            if case.name in names and case.requires_python
        ]
        for series in reversed(lab.resolver.default_series()):
            if all(python_matches(limit, f"{series}.999") for limit in limits):
                environment = replace(environment, python=series)
                break
        else:
            raise UsageError("no default series fits the repro's requires-python; give --python")
    choice, *more = resolved(lab.resolver, environment)
    if others or more:
        raise UsageError(f"{option} takes one interpreter, as in --python 3.12 or 3.12.3")
    python = str(choice.version or environment.python or "")
    entry = replace(request.selection.entry, python=(python,) if python else ())
    return replace(request, selection=replace(request.selection, entry=entry)), choice
