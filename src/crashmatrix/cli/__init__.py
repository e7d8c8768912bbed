"""The command line. Each command is a module with a `command`, imported when it is used."""

import gc
import io
import logging
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from crashmatrix.cli.examples import epilog_of
from crashmatrix.model.about import VERSION
from crashmatrix.model.errors import Error, Stopped
from crashmatrix.model.machine import require_linux
from crashmatrix.model.privacy import without_credentials
from crashmatrix.model.secrets import inherited_secrets
from crashmatrix.model.text import printable

_COMMANDS = {
    "why": "why",
    "run": "run",
    "test": "suite",
    "stress": "stress",
    "bisect": "bisect",
    "triage": "triage",
    "identify": "identify",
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
    "completion": "completion",
}
_RUN_NOTHING = {"report", "diff", "watch", "init", "new", "completion"}


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Not a stream handler: the live display replaces `sys.stderr` while it is shown.
        print(printable(f"+ {record.getMessage()}"), file=sys.stderr)


def _show_log(context: click.Context, parameter: click.Parameter, verbose: bool) -> None:
    logger = logging.getLogger("crashmatrix")
    if verbose and not logger.handlers:
        logger.addHandler(_LogLines())
        logger.setLevel(logging.DEBUG)


_verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_show_log,
    help="Show the commands that are run, and why each provider was chosen.",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        try:
            command: click.Command = import_module(f"{__name__}.{_COMMANDS[cmd_name]}").command
        except Exception:
            require_linux()
            raise
        command.epilog = epilog_of(cmd_name)
        for subcommand in (command, *getattr(command, "commands", {}).values()):
            if not any("-v" in parameter.opts for parameter in subcommand.params):
                _verbose_option(subcommand)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _COMMANDS.keys() - _RUN_NOTHING:
            require_linux()
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@_verbose_option
@click.version_option(VERSION, prog_name="crashmatrix")
def cli() -> None:
    """Find out why a Python program crashes, whose bug it is, and which releases have it.

    Start with `why` for a command that dies, `triage` for a bug report, or `test` for a project.

    A repro is a script or a folder that shows one bug. A cell is one repro in one environment,
    such as a release of Python. A signature names a crash, so that two can be compared.
    """


def _stop(number: int, frame: object) -> NoReturn:
    raise Stopped(number)


def main() -> NoReturn:
    """Run a command and exit with its status. Every expected error is caught here."""
    # Start-up makes many objects and no garbage; collecting would take a tenth of its time.
    gc.set_threshold(100_000)
    _open_closed_streams()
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


def _open_closed_streams() -> None:
    """Point closed standard streams at /dev/null, or a file would get their descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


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
        message = without_credentials(inherited_secrets().hide(str(error)))
        click.echo(f"crashmatrix: {message}", err=True)
        return int(getattr(error, "exit_status", 3))
    except SystemExit as stop:
        # click's way out of a closed pipe. Status 1 would read as a verdict.
        return 0 if not stop.code else 3
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 3
