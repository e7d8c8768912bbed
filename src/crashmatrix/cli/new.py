import os
import re
import shlex
from pathlib import Path

import click

from crashmatrix.config import scaffold
from crashmatrix.config.files import is_generated
from crashmatrix.config.selection import DEFAULT_REPROS
from crashmatrix.model.errors import UsageError

_NAME = re.compile(r"\w[\w.+-]{0,59}")


@click.command("new")
@click.argument("name")
@click.option("--python", is_flag=True, help="A Python script alone; the default.")
@click.option("--c", is_flag=True, help="With a C extension.")
@click.option("--cython", is_flag=True, help="With a Cython module.")
@click.option("--pybind11", is_flag=True, help="With a C++ extension that uses pybind11.")
@click.option("--embedding", "--embed", is_flag=True, help="A C program that embeds Python.")
def command(name: str, **languages: bool) -> int:
    """Start a repro in repros/NAME. It passes until you put the crash in."""
    language, *others = [flag for flag, chosen in languages.items() if chosen] or ["python"]
    if others:
        raise UsageError("give one of --python, --c, --cython, --pybind11 and --embedding")
    name = name.removeprefix(f"{DEFAULT_REPROS}/").rstrip("/")
    folder = DEFAULT_REPROS / name
    if not _NAME.fullmatch(name) or is_generated(folder):
        raise UsageError(f"{name!r} cannot name a repro; use up to 60 letters, digits and dashes")
    for taken in (folder, Path(f"{folder}.py")):
        if os.path.lexists(taken):
            raise UsageError(f"{taken} exists; choose another name")
    for path in scaffold.create(folder, scaffold.repro_files(name, language)):
        click.echo(f"wrote {path}")
    click.echo(f"\nNext: crashmatrix run {shlex.quote(str(folder))}")
    return 0
