"""`bisect --good ENV --bad ENV`: from a request to one search for each case."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from crashmatrix.config.tables import located
from crashmatrix.engine.lab import Lab
from crashmatrix.engine.plan import notes_of
from crashmatrix.environments.package_sources import sources_of
from crashmatrix.investigate.axes.releases import resolved
from crashmatrix.investigate.upgrades.ends import base_cell
from crashmatrix.investigate.upgrades.envs import Env, read_env
from crashmatrix.investigate.upgrades.findings import Problem, UpgradeFinding
from crashmatrix.investigate.upgrades.interpreter import best_python
from crashmatrix.investigate.upgrades.releases import ABSENT
from crashmatrix.investigate.upgrades.search import bisect_environments
from crashmatrix.model.cells import Cell, Choice, cells_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import CellStopped, UsageError
from crashmatrix.model.repro import Repro
from crashmatrix.model.requirements import at_version, name_of
from crashmatrix.model.versions import Release, allowed_series
from crashmatrix.reports.bisection import evidence_lines, two_pythons_lines, upgrade_lines
from crashmatrix.reports.screen import Line
from crashmatrix.store.channels.package_index import distributions_of
from crashmatrix.store.services import Services
from crashmatrix.workflows.bisect.answer import EnvironmentSummary
from crashmatrix.workflows.bisect.workflow import (
    Bisected,
    BisectRequest,
    answer_with_lines,
    case_names,
    sought_in,
)

# The fault may then lie with the interpreter, and the other one is worth a try.
_OF_AN_END = set(Problem) - {Problem.UNPROVEN, Problem.OUT_OF_TIME, Problem.NO_DIFFERENCE}


def read_envs(services: Services, request: BisectRequest) -> tuple[Env, Env]:
    """Read the good and the bad environment, without the packages that `--with` pins."""
    held = {name_of(line) for line in request.options.requirements if at_version(line) != line}
    with located("--good"):
        good = read_env(services, request.good)
    with located("--bad"):
        bad = read_env(services, request.bad)
    return good.without(held), bad.without(held)


def between_environments(
    services: Services, lab: Lab, request: BisectRequest, repro: Repro, envs: tuple[Env, Env]
) -> Bisected:
    good, bad = envs
    listed: set[str] = set()
    for env in envs:
        listed.update(map(name_of, env.packages.requirements))
    axes = {name: versions for name, versions in repro.versions.items() if name not in listed}
    repro, names = replace(repro, versions=axes), case_names(request, repro)
    request = replace(request, good=good.name, bad=bad.name)
    choices = _interpreters(services, lab, request, repro, envs)
    attempts: list[tuple[Cell, UpgradeFinding]] = []
    for choice in choices:
        findings = []
        for cell in cells_of(repro, choice, request.options):
            if cell.case.name in names:
                sought, rules = sought_in(cell), request.rules_for(cell)
                finding = bisect_environments(services, lab, cell, good, bad, sought, None, rules)
                attempts.append((cell, finding))
                findings.append(finding)
        if not all(finding.problem in _OF_AN_END for finding in findings):
            break
    if len(choices) == 1 and choice.version:
        entry = replace(request.selection.entry, python=(str(choice.version),))
        request = replace(request, selection=replace(request.selection, entry=entry))
    if any(finding.causes for finding in findings):
        attempts = attempts[-len(findings) :]
    lines = list(two_pythons_lines(good, bad, [finding for _, finding in attempts]))
    return _answer(lab, request, attempts, lines, notes_of(choices))


def _answer(
    lab: Lab,
    request: BisectRequest,
    attempts: Sequence[tuple[Cell, UpgradeFinding]],
    on_pythons: list[Line],
    notes: tuple[str, ...],
) -> Bisected:
    findings = [finding for _, finding in attempts]
    bisections = []
    for finding in findings:
        bisections += [culprit.bisection for culprit in finding.culprits]
    repro = attempts[0][0].repro.name
    lines: list[Line] = []
    summaries = []
    for cell, finding in attempts:
        lines += upgrade_lines(cell, finding)
        summary = EnvironmentSummary(
            case=cell.case.name,
            changes=finding.changes,
            guilty=tuple(change.name for change in finding.guilty),
            problem=finding.problem,
        )
        summaries.append(summary)
    # Without a guilty change, the difference in Python is the first thing to know.
    lines = [*lines, *on_pythons] if bisections else [*on_pythons, *lines]
    # A package that was only added or removed has no releases to list.
    of_releases = [found for found in bisections if ABSENT not in found.versions]
    lines += evidence_lines(repro, of_releases, notes, request.command())
    samples = [lab.sampler.sample(cell, sought_in(cell)) for cell in lab.sampler.cells]
    return answer_with_lines(
        request,
        bisections,
        notes,
        lines,
        probes=[sample.result for sample in samples if sample.was_tried],
        boundaries=[boundary for finding in findings for boundary in finding.boundaries],
        answered=any(finding.boundaries for finding in findings),
        environments=summaries,
    )


def _interpreters(
    services: Services, lab: Lab, request: BisectRequest, repro: Repro, envs: tuple[Env, Env]
) -> list[Choice]:
    """Return the interpreter to use, or both (the bad one's first) if two venvs differ in it."""
    environment, *others = request.environments()
    if environment.python or environment.image:
        choices = resolved(lab.resolver, environment)
        if others or len(choices) > 1:
            raise UsageError("--good and --bad take one interpreter, as in --python 3.12 or 3.12.3")
        return choices
    requests: dict[str, EnvRequest] = {}
    for env in reversed(envs):
        if release := Release.parse(env.python or ""):
            # Its own interpreter will do, unless an option asks for another kind.
            is_plain = environment == EnvRequest() and not repro.conda
            python = str(env.executable) if is_plain else release.spelled(release.series)
            requests.setdefault(str(release), replace(environment, python=python))
    if requests:
        return [resolved(lab.resolver, wanted)[0] for wanted in dict.fromkeys(requests.values())]
    return [_python_with_wheels(services, lab, request, repro, envs)]


def _python_with_wheels(
    services: Services, lab: Lab, request: BisectRequest, repro: Repro, envs: tuple[Env, Env]
) -> Choice:
    (environment,) = request.environments()
    names = case_names(request, repro)
    limits = [case.requires_python for case in repro.cases if case.name in names]
    limits += [env.packages.requires_python for env in envs]
    series = lab.resolver.default_series()
    allowed = allowed_series(">=3.8", series)
    for limit in filter(None, limits):
        allowed = [name for name in allowed if name in allowed_series(limit, series)]
    if not allowed:
        wanted = "; ".join(dict.fromkeys(filter(None, limits)))
        raise UsageError(f"no Python fits each requires-python ({wanted}); give --python")
    offered = [lab.resolver.resolve(replace(environment, python=name))[0] for name in allowed]
    # Compiling an old interpreter is not worth a wheel.
    pythons = [choice for choice in offered if not choice.outcome and choice.provider != "source"]
    if not pythons:
        return resolved(lab.resolver, replace(environment, python=allowed[-1]))[0]
    try:
        cell = next(cells_of(repro, pythons[-1], request.options))
        sources = sources_of(services, base_cell(cell, envs))
    except CellStopped:  # installing will tell what is wrong
        return pythons[-1]
    lab = replace(lab, distributions=partial(distributions_of, services, sources))
    return best_python(lab, pythons, envs)
