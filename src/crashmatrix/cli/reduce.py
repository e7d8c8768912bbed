import sys
from collections.abc import Iterator
from pathlib import Path

import click

from crashmatrix.cli import options
from crashmatrix.cli.display import showing_progress
from crashmatrix.cli.output import print_json
from crashmatrix.model.text import counted
from crashmatrix.reports.screen import Line, print_lines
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
    "--test", metavar="ID", help="Of a project's failures, this one; by default, the most severe."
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
    """Shrink a script while it still crashes in the same way.

    The first selected cell that fails is used. The original is left as it is. Hundreds of
    cut-down copies of the script are run, confined so that they cannot change your files.

    PATH may be a project, or its test, as in tests/test_x.py::test_y. The fewest tests that show
    the failure are then found, and the failing test's file is reduced.
    """
    request = ReduceRequest.of(given)
    with showing_progress() as progress:
        reduced, status = reduce(request, progress)
    if as_json:
        print_json(reduced)
    else:
        print_lines(sys.stdout, _lines(reduced))
    return status


def _lines(reduced: Reduced) -> Iterator[Line]:
    sizes = f"from {reduced.before} to {reduced.after}"
    if reduced.verified:
        yield f"Reduced {sizes}, in {reduced.output}.", "bold"
        yield f"It has the same signature: {reduced.signature}", ""
    else:
        yield f"NOT VERIFIED: {reduced.output} was reduced {sizes}.", "bold red"
        yield f"A last run of it did not show the signature: {reduced.signature}", ""
    if reduced.needed_tests:
        yield f"{reduced.test} fails after {earlier_text(reduced.needed_tests)}", ""
    if reduced.after.lines <= _LINES_SHOWN:
        yield f"\n{reduced.source.rstrip()}\n", "cyan"
    yield f"tried {counted(reduced.candidates, 'candidate')} in {reduced.seconds:.0f} s", ""
    yield from ((f"note: {note}", "yellow") for note in reduced.notes)
    if reduced.tests_rerun:
        yield f"in the original files: {reduced.tests_rerun}", "cyan"
    if reduced.verified and (rerun := reduced.cells[-1].rerun):
        yield f"run it: {rerun}", "cyan"
