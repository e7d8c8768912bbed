"""From a command to an explanation, and to a saved repro if one is wanted."""

import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.engine.chance import Rate
from crashmatrix.engine.evidence import ANY_CRASH, Sought
from crashmatrix.engine.lab import Lab, open_lab
from crashmatrix.engine.sampler import quiet_sampler
from crashmatrix.investigate.command.cells import log_of
from crashmatrix.investigate.command.findings import Explanation, Limitation
from crashmatrix.investigate.command.secrets import secrets_in_arguments
from crashmatrix.investigate.upgrades.envs import Env, env_of_packages, read_env
from crashmatrix.investigate.upgrades.findings import Problem, UpgradeFinding
from crashmatrix.investigate.upgrades.search import bisect_environments
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Stopped, UsageError
from crashmatrix.model.jobs import InPlaceReport, Process
from crashmatrix.model.progress import Progress
from crashmatrix.model.results import CellResult
from crashmatrix.model.user_environment import PrivateEnvironment
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports.findings.why import headline
from crashmatrix.reports.markup import as_text
from crashmatrix.runtimes.host import why_unconfinable
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.services import Services
from crashmatrix.workflows.why.experiments import (
    budget_for,
    command_cell,
    experiments,
    repeat_until_it_crashes,
)
from crashmatrix.workflows.why.first_run import explain_first_run, with_environment, without_secrets
from crashmatrix.workflows.why.request import WhyRequest
from crashmatrix.workflows.why.saving import save_and_try

_YOURS = "your environment"


def explain(request: WhyRequest, run: InPlaceReport, progress: Progress) -> Explanation:
    """Explain how the user's own run of a command has ended.

    Ctrl-C during the experiments ends them, and what is known by then is returned.
    """
    with open_services(request.settings(), progress) as services:
        explanation, environment = explain_first_run(services, request.command, run)
        if not (run.process and _calls_for_more(request, run, explanation)):
            return explanation
        steps, told = _further_runs(services, request, run.process, explanation, environment), ""
        try:
            for explanation in steps:
                text = as_text(headline(explanation))
                if text != told and explanation.result.outcome is not Outcome.PASS:
                    progress.finding(told := text)
        except Stopped:
            explanation = explanation.limited_by(Limitation.STOPPED)
    if other := explanation.other_ending:
        return replace(explanation, other_ending=_cleaned(other, request))
    return explanation


def _cleaned(result: CellResult, request: WhyRequest) -> CellResult:
    return without_secrets(result, secrets_in_arguments(request.command))


def _calls_for_more(request: WhyRequest, run: InPlaceReport, explanation: Explanation) -> bool:
    if request.once or run.was_interrupted or Limitation.NOT_UTF8 in explanation.limitations:
        return False
    return request.repeat > 1 or _has_a_crash(explanation) or _has_an_upgrade(request, explanation)


def _has_a_crash(explanation: Explanation) -> bool:
    """Tell whether the command crashed or hung. An outside signal, such as SIGKILL, is neither."""
    result = explanation.result
    is_from_outside = result.outcome is Outcome.SIGNAL and not result.frames
    return result.outcome.is_fatal and not is_from_outside


def _has_an_upgrade(request: WhyRequest, explanation: Explanation) -> bool:
    return bool(request.good) and explanation.result.outcome is not Outcome.PASS


def _further_runs(
    services: Services,
    request: WhyRequest,
    process: Process,
    explanation: Explanation,
    environment: PrivateEnvironment | None,
) -> Iterator[Explanation]:
    yield (explanation := replace(explanation, is_confined=not request.unconfined))
    if explanation.is_confined and why_unconfinable(services):
        yield explanation.limited_by(Limitation.CANNOT_CONFINE)
        return
    # The id of each of these cells is the same, so a line for each would tell nothing.
    lab = replace(open_lab(services), sampler=quiet_sampler(services, services.settings.jobs))
    if request.repeat > 1 and not _has_a_crash(explanation):
        explanation, environment = _repeats(services, lab, request, process, explanation)
        yield explanation
    if environment is None:
        return
    deadline = time.monotonic() + budget_for(request, explanation.result)
    cell = command_cell(request, process, explanation.result, environment)
    if request.good and _has_an_upgrade(request, explanation):
        good = read_env(services, request.good)
        with lab.progress.activity(f"comparing {good.name} with {_YOURS}"):
            upgrade = _upgrade(services, lab, explanation, cell, good, environment, deadline)
        yield (explanation := replace(explanation, upgrade=upgrade))
    if _has_a_crash(explanation):
        steps = experiments(lab, request, explanation, cell, environment, deadline)
        for explanation in steps:
            yield explanation
    if Limitation.NOT_REPEATED in explanation.limitations and process.has_piped_input:
        yield (explanation := explanation.limited_by(Limitation.PIPED_INPUT))
    if request.save and explanation.standalone:
        yield from save_and_try(lab, request.save, explanation)


def _repeats(
    services: Services, lab: Lab, request: WhyRequest, process: Process, explanation: Explanation
) -> tuple[Explanation, PrivateEnvironment | None]:
    """Run a command that has not crashed until it does, and then explain that run instead."""
    cell = command_cell(request, process, explanation.result, None)
    deadline = request.budget and time.monotonic() + request.budget
    sample = repeat_until_it_crashes(lab, cell, request.repeat - 1, deadline)
    counts, first = sample.tally.counts, explanation.result
    if sample.standing.has_bug:
        result = _cleaned(sample.result, request)
        explanation = replace(explanation, result=result, first_crash=counts.total() + 1)
        return with_environment(services, explanation, process, log_of(sample.result).library_paths)
    explanation = replace(explanation, rate=Rate(passes=counts[first.outcome]))
    if sample.was_tried and sample.result.outcome is not first.outcome:
        explanation = replace(explanation, other_ending=sample.result)
    elif counts.total() < request.repeat - 1:
        explanation = explanation.limited_by(Limitation.OUT_OF_TIME)
    if first.outcome is Outcome.PASS:
        return explanation, None
    return with_environment(services, explanation, process, ())


def _upgrade(
    services: Services,
    lab: Lab,
    explanation: Explanation,
    cell: Cell,
    good: Env,
    environment: PrivateEnvironment,
    deadline: float,
) -> UpgradeFinding:
    try:
        bad = env_of_packages(_YOURS, environment.public.packages, Path(environment.prefix))
    except UsageError as refusal:
        problem, reason = Problem.BAD_DOES_NOT_INSTALL, str(refusal)
        return UpgradeFinding(good_name=good.name, bad_name=_YOURS, problem=problem, reason=reason)
    result = explanation.result
    sought = Sought(symptoms=(ANY_CRASH,), stack=result.python_stack)
    if not result.outcome.is_fatal:
        sought = Sought(original=replace(result, child=False))
    return bisect_environments(services, lab, cell, good, bad, sought, deadline)
