import math
from pathlib import Path
from typing import Any

import click

from crashmatrix.cli import options
from crashmatrix.cli.one_repro import one_repro_options
from crashmatrix.cli.output import print_json
from crashmatrix.config.repros import load_repro
from crashmatrix.engine.plan import plan
from crashmatrix.model.errors import HarnessError, Stopped, UsageError
from crashmatrix.model.text import printable
from crashmatrix.workflows.reduce.reduction import Reduced, Reduction
from crashmatrix.workflows.reduce.same_failure import first_failing
from crashmatrix.workflows.reduce.saving import output_for
from crashmatrix.workflows.reduce.script import script_of

_LINES_SHOWN = 40
_ENDINGS = {
    "budget": "the time budget ran out; reduce the result to go on",
    "interrupted": "interrupted; reduce the result to go on",
}


@click.command("reduce")
@one_repro_options
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="A new script or folder; by default NAME.reduced.py or NAME.reduced beside the original.",
)
@click.option(
    "--file", metavar="NAME", help="The repro's file to reduce; by default, what it runs."
)
@click.option(
    "--budget",
    type=click.FloatRange(0, 1e7, min_open=True),
    default=600,
    metavar="SECONDS",
    help="Keep the best so far after this long; by default, 600.",
)
@click.option("--thorough", is_flag=True, help="Also shrink names and strings, byte by byte.")
@options.json_option
def command(path: Path, **flags: Any) -> int:
    """Shrink a repro's script while it keeps its signature.

    The first selected cell that fails is used. The original is left as it is. Hundreds of
    mutilated copies of the script are run: give --container if it writes or deletes anything.
    """
    if flags["no_backtrace"]:
        raise UsageError("--no-backtrace: reduce needs backtraces to tell one crash from another")
    if math.isnan(flags["budget"]):
        raise UsageError("--budget: give a number of seconds")
    output = output_for(load_repro(path), flags["output"])
    selection = options.selection_from(flags | {"paths": (path,)})
    status = 0
    with options.services_for(flags) as services:
        cells = plan(services, selection, options.options_from(flags))
        wanted = [cell for cell in cells if flags["cases"] or not cell.case.control]
        cell, original = first_failing(services, wanted)
        script = script_of(cell, flags["file"], original.test)
        note = services.progress.note
        note(f"using {cell.id}, the first cell that fails: {original.signature}")
        if original.environment and original.environment.runtime == "host":
            note(
                "mutilated copies of the script will run on this machine; --container confines them"
            )
        reduction = Reduction(services, cell, original, script)

        notes = []
        if original.outcome.crashed and not original.frames:
            notes.append(
                f"there are no native frames, so another {original.outcome} may pass for it"
            )
        try:
            finished = reduction.search(flags["budget"], thorough=flags["thorough"])
            ended = "finished" if finished else "budget"
        except Stopped as stop:
            ended, status = "interrupted", 128 + stop.number
        except HarnessError as error:
            ended, status = "error", 3
            notes.append(f"it stopped early: {error}")
        notes += filter(None, [_ENDINGS.get(ended)])
        reduced = reduction.finish(output, ended, notes)

    if flags["as_json"]:
        print_json(reduced)
    else:
        click.echo(printable(_told(reduced)))
    return status or (0 if reduced.verified else 3)


def _told(reduced: Reduced) -> str:
    last = reduced.cells[-1]
    lines = [reduced.source.rstrip(), ""] if reduced.after.lines <= _LINES_SHOWN else []
    lines += [
        f"{reduced.output}: {reduced.after}, from {reduced.before}; "
        f"{reduced.candidates} candidates in {reduced.seconds:.0f} s",
        f"{'same signature' if reduced.verified else 'NOT VERIFIED to be'}: {reduced.signature}",
        *(f"note: {note}" for note in reduced.notes),
    ]
    if reduced.verified and last.rerun:
        lines.append(f"run it: {last.rerun}")
    return "\n".join(lines)
