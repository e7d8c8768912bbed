import os
from pathlib import Path

import click

from crashmatrix.cli.display import showing_progress
from crashmatrix.config import scaffold
from crashmatrix.config.matrix import MATRIX_FILE
from crashmatrix.config.selection import DEFAULT_REPROS
from crashmatrix.model.errors import UsageError
from crashmatrix.model.text import one_line
from crashmatrix.workflows.survey import survey_here

_EXAMPLE = DEFAULT_REPROS / "example"


@click.command("init")
@click.option(
    "--source",
    metavar="LOCATION",
    help="What the workflow and nox install crashmatrix from; by default, this copy's git URL.",
)
def command(source: str | None) -> int:
    """Set up this folder to run repros locally and in CI.

    It writes matrix.toml, an example repro, nox sessions and GitHub workflows.

    In a project, they follow its range of Pythons, build it and run its tests. A file that exists
    is left as it is.
    """
    source = scaffold.own_source() if source is None else _checked(source.strip())
    with showing_progress() as progress:
        seen = survey_here(progress)
    if seen.project:
        tests = "with its tests" if seen.has_tests else "no tests found"
        pythons = ", ".join(seen.pythons)
        click.echo(one_line(f"{seen.project}: built by {seen.backend} for {pythons}; {tests}"))
    contents = scaffold.project_files(source, seen)
    if os.path.lexists(_EXAMPLE):
        contents[_EXAMPLE] = ""  # so that it is named as kept, and nothing is added to it
    else:
        example = scaffold.example_files(_EXAMPLE.name, seen)
        contents |= {_EXAMPLE / name: text for name, text in example.items()}
    written = scaffold.create(Path(), contents)
    for path in contents:
        click.echo(f"wrote {path}" if path in written else f"kept  {path}, which exists")
    for advice in _advice(source, seen, written):
        click.echo(f"\n{advice}")
    first = "`crashmatrix test`, `crashmatrix run`" if seen.has_tests else "`crashmatrix run`"
    click.echo(f"\nNext: {first}, and `crashmatrix new NAME` for a repro of your own.")
    return 0


def _checked(source: str) -> str:
    is_location = "/" in source or source.startswith(".") or source.endswith((".whl", ".tar.gz"))
    if not (is_location and source.isprintable()) or "${{" in source or source.startswith("-"):
        raise UsageError("--source: give a git+https URL, a wheel or a folder; it is not on PyPI")
    return source


def _advice(source: str, seen: scaffold.Seen, written: list[Path]) -> list[str]:
    advice = []
    if scaffold.NOXFILE not in written and not _mentions(scaffold.NOXFILE, "crashmatrix"):
        advice.append(
            f"For `nox -s matrix`, add this to noxfile.py:\n\n{scaffold.nox_session(source, seen)}"
        )
    if scaffold.WORKFLOW in written:
        if source:
            advice.append(f"The workflow installs crashmatrix from {source}")
        else:
            advice.append(
                f"TO DO: set CRASHMATRIX_SOURCE in {scaffold.WORKFLOW.parent}/crashmatrix*.yml and "
                "in noxfile.py.\n"
                "crashmatrix is not on PyPI and this copy did not come from a git URL, so the\n"
                "workflow fails until it is told where to install it from."
            )
        if Path(MATRIX_FILE) not in written:
            advice.append(
                f"The workflow runs the sets `default` and `prerelease`. If {MATRIX_FILE} lacks "
                'the second, add:\n\n[[sets.prerelease]]\npython = "prerelease"'
            )
    return [paragraph.rstrip() for paragraph in advice]


def _mentions(path: Path, word: str) -> bool:
    return path.is_file() and word.encode() in path.read_bytes()
