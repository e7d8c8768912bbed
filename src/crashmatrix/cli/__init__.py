"""The command line. Each command is a module with a `command`, imported when it is used."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from crashmatrix import __version__
from crashmatrix.model.errors import Error, Stopped

_COMMANDS = {
    "run": "run",
    "bisect": "bisect",
    "triage": "triage",
    "reduce": "reduce",
    "shell": "shell",
    "report": "report",
    "diff": "diff",
    "watch": "watch",
    "init": "init",
    "new": "new",
    "list": "listing",
    "doctor": "doctor",
    "cache": "cache",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{_COMMANDS[cmd_name]}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="crashmatrix")
def cli() -> None:
    """Run a native crash reproducer across CPython releases, builds, libcs and architectures."""


def _stop(number: int, frame: object) -> NoReturn:
    raise Stopped(number)


def main() -> NoReturn:
    """A command returns its exit status; every expected failure is caught here, once."""
    # Start-up makes many objects and no garbage; collecting would take a tenth of its time.
    gc.set_threshold(100_000)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = _invoke()
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # Without waiting for a download that was interrupted, or for py-rattler's threads.
    os._exit(status)


def _invoke() -> int:
    try:
        return int(cli.main(prog_name="crashmatrix", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except (Stopped, click.Abort) as stop:
        click.echo("crashmatrix: stopped", err=True)
        return 128 + int(getattr(stop, "number", signal.SIGINT))
    except (Error, OSError) as error:
        click.echo(f"crashmatrix: {error}", err=True)
        return int(getattr(error, "exit_status", 3))
    except SystemExit as stop:
        # click's way out of a closed pipe. Status 1 would read as a verdict.
        return 0 if not stop.code else 3
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 3
