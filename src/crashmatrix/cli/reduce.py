from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.model.text import printable
from crashmatrix.reports.suites import earlier_text
from crashmatrix.workflows.reduce.reduction import Reduced
from crashmatrix.workflows.reduce.workflow import ReduceRequest, reduce

_LINES_SHOWN = 40


@click.command("reduce")
@options.one_repro_options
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
    "--test", metavar="ID", help="Of a project's failures, this one; by default, the gravest."
)
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help="Keep the best so far after this long; by default, 600.",
)
@click.option("--thorough", is_flag=True, help="Also shrink names and strings, byte by byte.")
@options.unconfined_option
@options.json_option
def command(as_json: bool, **given: object) -> int:
    """Shrink a repro's script while it keeps its signature.

    The first selected cell that fails is used. The original is left as it is. Hundreds of
    mutilated copies of the script are run, confined so that they cannot change your files.

    PATH may be a project, or its test, as in tests/test_x.py::test_y. The fewest tests that show
    the failure are then found, and the failing test's file is reduced.
    """
    request = ReduceRequest.of(given)
    with showing_progress() as progress:
        reduced, status = reduce(request, progress)
    if as_json:
        print_json(reduced)
    else:
        click.echo(printable(_told(reduced)))
    return status


def _told(reduced: Reduced) -> str:
    last = reduced.cells[-1]
    lines = [reduced.source.rstrip(), ""] if reduced.after.lines <= _LINES_SHOWN else []
    if reduced.needed_tests:
        lines.append(f"{reduced.test} fails after {earlier_text(reduced.needed_tests)}")
    if reduced.tests_rerun:
        lines.append(f"in the original files: {reduced.tests_rerun}")
    lines += [
        f"{reduced.output}: {reduced.after}, from {reduced.before}; "
        f"{reduced.candidates} candidates; {reduced.seconds:.0f} s in all",
        f"{'same signature' if reduced.verified else 'NOT VERIFIED to be'}: {reduced.signature}",
        *(f"note: {note}" for note in reduced.notes),
    ]
    if reduced.verified and last.rerun:
        lines.append(f"run it: {last.rerun}")
    return "\n".join(lines)
