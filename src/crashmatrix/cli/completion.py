import click
from click.shell_completion import get_completion_class

_VARIABLE = "_CRASHMATRIX_COMPLETE"


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a script with which Tab completes commands and options."""
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "crashmatrix", _VARIABLE).source())
