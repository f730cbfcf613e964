"""The `outerbound` command: its table of subcommands, and how it ends."""

import importlib
import signal
from collections.abc import Sequence

import click

from outerbound.base.errors import Error
from outerbound.base.text import printable
from outerbound.base.version import VERSION

# Name -> "module:attribute" within this package, in the order of the help page. A module is
# imported only when its command runs, so that no command pays for another's libraries.
COMMANDS: dict[str, str] = {
    "demo": "demo:demo",
    "info": "info:info",
    "certify": "certify:certify",
    "bounds": "bounds:bounds",
    "smooth": "smooth:smooth",
    "train": "train:train",
    "merge": "merge:merge",
    "transfer": "transfer:transfer",
    "verify": "verify:verify",
    "check": "check:check",
    "batch": "batch:batch",
    "lipschitz": "lipschitz:lipschitz",
    "supports": "supports:supports",
}

BAD_INPUT = 2


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return command


def _print_name(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo("outerbound")
        ctx.exit()


# --name and --version each print one bare word, as the VNN-LIB standard asks of a solver.
@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option(
    "--name",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_name,
    help="Show the name and exit.",
)
@click.version_option(VERSION, message="%(version)s")
def outerbound() -> None:
    """Prove what a neural network can and cannot do when its input is perturbed."""


def describe(error: BaseException) -> str:
    """The cause of a failure, on one line."""
    if isinstance(error, click.ClickException):
        text = error.format_message()
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = "out of memory"
    else:
        text = str(error)
    return printable(" ".join(text.split()))


def run(arguments: Sequence[str] | None = None, began: float | None = None) -> int:
    """Run the command line and return its exit status. Time limits count from `began`, if given."""
    try:
        status = outerbound.main(arguments, prog_name="outerbound", standalone_mode=False, obj=began)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_INPUT
    except (Error, OSError, MemoryError, click.ClickException) as error:
        click.echo(f"error: {describe(error)}", err=True)
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        return 128 + signal.SIGINT
    return status if isinstance(status, int) else 0
