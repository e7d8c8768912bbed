import sys
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict, replace

from crashmatrix.cli import options
from crashmatrix.cli.output import print_json
from crashmatrix.config.matrix import requests_of
from crashmatrix.config.repros import is_repro
from crashmatrix.engine.execute.runner import Runner
from crashmatrix.engine.plan import Selection
from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Cell
from crashmatrix.model.command_line import command_line
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.privacy import shareable_path
from crashmatrix.model.text import printable
from crashmatrix.model.vocabulary import Outcome
from crashmatrix.reports import runs
from crashmatrix.reports.screen import print_lines
from crashmatrix.workflows.bisect.answer import Bisection
from crashmatrix.workflows.bisect.axis import Axis, bisect_axis
from crashmatrix.workflows.bisect.probing import Trial
from crashmatrix.workflows.bisect.questions import Asker, Question
from crashmatrix.workflows.bisect.search import Rules
from crashmatrix.workflows.bisect.text import answer_lines

_DEFAULTS = Rules()


@click.command("bisect")
@click.argument("path", type=click.Path(path_type=Path))
@options.axis_options
@click.option("--package", metavar="REQUIREMENT", help="Vary this package, as in 'numpy>=1.24'.")
@click.option(
    "--git",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Vary the commit of this checkout of CPython or of a package.",
)
@click.option("--good", metavar="REV", help="With --git: a commit without the bug.")
@click.option("--bad", metavar="REV", help="With --git: a commit with the bug.")
@click.option("--exhaustive", is_flag=True, help="Run every version, and infer nothing.")
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 0.9999),
    default=_DEFAULTS.confidence,
    metavar="P",
    help=f"How sure a boundary must be; by default, {_DEFAULTS.confidence}.",
)
@click.option(
    "--min-rate",
    type=click.FloatRange(0.001, 1),
    default=_DEFAULTS.min_rate,
    metavar="P",
    help=f"The rarest crash not to take for a pass; by default, {_DEFAULTS.min_rate}.",
)
@options.case_option
@options.matrix_option
@options.cell_options
@options.jobs_option
@options.strict_option
@options.results_option
@options.json_option
@options.network_options
def command(**flags: Any) -> int:
    """Find the versions between which a repro's outcome changes.

    Over the CPython releases that --python names, where 3.11 means the whole series; by default,
    every series from 3.9. With --package or --git, --python is the one interpreter to use.
    """
    _check(flags)
    selection = options.selection_from(flags | {"paths": (flags["path"],)})
    (repro,) = selection.load_repros()
    requests, cell_options = _requests(selection), options.options_from(flags)
    with options.services_for(flags) as services:
        resolver = Resolver(services, selection.load_matrix().providers)
        asker = Asker(services, resolver, repro, selection.cases, requests, cell_options)
        if flags["git"]:
            question = asker.git(flags["git"], flags["good"], flags["bad"])
        elif flags["package"] is not None:
            question = asker.package(flags["package"])
        else:
            question = asker.releases()
        runner, writer = (
            Runner(services),
            runs.RunWriter.create(flags["results"], runs.new_header()),
        )
        found = [_bisect(runner, question, cell, flags, writer) for cell in question.cells]
        writer.finish()

    again = _command_line(flags, question, requests[0])
    lines = list(answer_lines(repro.name, found, again))
    if flags["as_json"]:
        text = printable("\n".join(text for text, _ in lines))
        document = asdict(writer.header) | _document(found) | {"rerun": again, "text": text}
        print_json(document)
    else:
        print_lines(sys.stdout, lines)
    click.echo(f"results: {shareable_path(writer.path)}", err=True)
    return _exit_status(found, strict=flags["strict"])


def _check(flags: options.Flags) -> None:
    if not is_repro(flags["path"].expanduser()):
        raise UsageError(f"{flags['path']} is not one repro; name a script or a repro folder")
    given = [flags[name] is not None for name in ("git", "good", "bad")]
    if any(given) and not all(given):
        raise UsageError("--git, --good and --bad go together; releases need no good and bad")
    if flags["git"] and flags["package"] is not None:
        raise UsageError("--git and --package each say what to vary; give one of them")
    for name in ("confidence", "min_rate"):
        if not flags[name] > 0:  # a range lets nan through
            raise UsageError(f"--{name.replace('_', '-')}: give a number")


def _requests(selection: Selection) -> list[EnvRequest]:
    for axis in ("build", "libc", "arch", "image"):
        if len(set(getattr(selection.entry, axis))) > 1:
            raise UsageError(f"--{axis}: a bisection varies one thing; give it once")
    return list(dict.fromkeys(requests_of(selection.entry, Path())))


def _bisect(
    runner: Runner, question: Question, cell: Cell, flags: options.Flags, writer: runs.RunWriter
) -> Bisection:
    rules = Rules(
        confidence=flags["confidence"],
        min_rate=flags["min_rate"],
        exhaustive=flags["exhaustive"],
        sweep=not flags["git"],
    )
    # A build uses every core by itself, and gains most from the one before it.
    jobs = 1 if flags["git"] else flags["jobs"]
    trials: dict[str, Trial] = {}

    def search(axis: Axis) -> Bisection:
        return bisect_axis(runner, axis, rules, jobs=jobs, known=trials)

    try:
        return question.bisect(cell, search)
    finally:
        for trial in trials.values():
            if trial.result:
                writer.add(trial.result)


def _document(found: list[Bisection]) -> dict[str, object]:
    listed = ("probes", "boundaries")
    return {
        "probes": [probe for each in found for probe in each.probes.values()],
        "boundaries": [boundary for each in found for boundary in each.boundaries],
        "cases": [{k: v for k, v in asdict(each).items() if k not in listed} for each in found],
    }


def _exit_status(found: list[Bisection], *, strict: bool) -> int:
    """A case that applies to none of the versions does not spoil the answer for the others."""
    outcomes = [{probe.outcome for probe in each.probes.values()} for each in found]
    if strict and any(each & {Outcome.ERROR, Outcome.UNAVAILABLE} for each in outcomes):
        return 3
    applying = [
        each for each, seen in zip(found, outcomes, strict=True) if seen != {Outcome.UNSUPPORTED}
    ]
    return 0 if applying and all(each.answered for each in applying) else 3


def _command_line(flags: options.Flags, question: Question, request: EnvRequest) -> str:
    axes = ("image", "build", "libc", "arch", "provider")
    numbers = {name: flags[name] for name in ("repeat", "timeout", "padding") if flags[name]}
    for name in ("confidence", "min_rate"):
        if flags[name] != getattr(_DEFAULTS, name):
            numbers[name.replace("_", "-")] = flags[name]
    pairs: list[tuple[str, object]] = [
        *(("--case", name) for name in flags["cases"]),
        *question.arguments,
        *((f"--{name}", getattr(request, name)) for name in axes),
        *(("--configure", flag) for flag in request.configure),
        *(("--with", each) for each in replace(question.cells[0], versions=()).requested_packages),
        *(("--env", each) for each in flags["env"]),
        *(("--python-arg", each) for each in flags["python_args"]),
        *((f"--{name}", f"{number:.10g}") for name, number in numbers.items()),
        *((f"--{name}", flags[name]) for name in ("container", "exhaustive")),
    ]
    return command_line("bisect", shareable_path(flags["path"].expanduser()), pairs)
