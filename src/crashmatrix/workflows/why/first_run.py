"""What the user's own run of a command shows, before any experiment."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from crashmatrix.engine.classify.python_stack import every_stack_in_dump
from crashmatrix.engine.execute.one_run import result_of_report
from crashmatrix.engine.execute.redaction import with_texts_cleaned
from crashmatrix.environments.user_environment import describe_environment
from crashmatrix.investigate.clashes import find_clashes
from crashmatrix.investigate.command.cells import cell_of
from crashmatrix.investigate.command.findings import Explanation, Limitation
from crashmatrix.investigate.command.places import own_frame, package_at
from crashmatrix.investigate.command.secrets import secrets_in_arguments
from crashmatrix.model.cells import CellOptions
from crashmatrix.model.errors import CellStopped
from crashmatrix.model.jobs import InPlaceReport, Process
from crashmatrix.model.privacy import shareable
from crashmatrix.model.results import CellResult
from crashmatrix.model.secret_names import secrets_inside
from crashmatrix.model.secrets import Secrets
from crashmatrix.model.text import is_utf8, printable
from crashmatrix.model.user_environment import PrivateEnvironment
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.store.services import Services


def explain_first_run(
    services: Services, command: tuple[str, ...], run: InPlaceReport
) -> tuple[Explanation, PrivateEnvironment | None]:
    """Explain the user's own run. Return its environment too, unless it passed or is not Python."""
    report = run.report
    process = run.process or Process(
        executable=command[0], arguments=command[1:], folder=os.getcwd(), env=dict(os.environ)
    )
    cell = cell_of(process, CellOptions())
    secrets = cell.secrets | secrets_in_arguments((*command, *process.arguments))
    result = without_secrets(result_of_report(services, cell, report), secrets)
    threads, dump = [], report.hung_python_dump
    if report.crash and not result.python_stack:
        dump = report.crash.python_dump
    for stack in every_stack_in_dump(dump, report.folder):
        threads.append(tuple(replace(frame, file=shareable(frame.file or "")) for frame in stack))
    is_python = run.crashed_program.startswith(("python", Path(process.executable).name))
    explanation = Explanation(
        command=printable(shareable(shlex.join(command), secrets)),
        result=result,
        was_interrupted=run.was_interrupted,
        caveats=report.caveats,
        other_program="" if run.process and is_python else run.crashed_program,
        python_threads=tuple(threads),
    )
    if not report.traced:
        return explanation.limited_by(Limitation.UNTRACED), None
    if not run.process:
        return explanation.limited_by(Limitation.NOT_PYTHON), None
    if result.outcome is Outcome.PASS:
        return explanation, None
    if not is_utf8(" ".join([process.executable, process.folder, *process.arguments])):
        return explanation.limited_by(Limitation.NOT_UTF8), None
    paths = report.crash.libraries if report.crash else report.hung_libraries
    return with_environment(services, explanation, run.process, paths)


def without_secrets(result: CellResult, secrets: Secrets) -> CellResult:
    """Hide what a cell does not know of: secrets among its arguments, and those that it prints."""
    secrets |= Secrets.of_values(secrets_inside(result.stderr))
    signature = result.signature and secrets.hide(result.signature)
    return replace(with_texts_cleaned(result, secrets.hide), signature=signature)


def with_environment(
    services: Services, explanation: Explanation, process: Process, library_paths: tuple[str, ...]
) -> tuple[Explanation, PrivateEnvironment | None]:
    """Add the environment of the process, and what it tells of the crash."""
    try:
        environment = describe_environment(services, process, library_paths)
    except CellStopped:
        return explanation.limited_by(Limitation.UNKNOWN_ENVIRONMENT), None
    result = explanation.result
    stacks = (result.python_stack, *explanation.python_threads)
    own_frames = [own_frame(stack, process.folder, environment) for stack in stacks]
    explanation = replace(
        explanation,
        environment=environment.public,
        package=package_at(result, own_frames[0], environment),
        own_frames=tuple(filter(None, own_frames)),
        clashes=find_clashes(environment, result.signal, result.frames, result.stderr),
    )
    return explanation, environment
