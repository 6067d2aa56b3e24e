"""The command line. Each command imports its own libraries, so that --help is instant."""

import logging
import os
import sys

import typer

from sotlab.cli import (
    ask,
    cluster,
    experiments,
    features,
    files,
    installation,
    judges,
    models,
    reports,
)
from sotlab.errors import CallFailed, EngineError, UserError

app = typer.Typer(
    help="When does a plurality of voices make reasoning better? A lab for open-weight models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *experiments.COMMANDS,
    *reports.COMMANDS,
    files.classify,
    files.grade,
    features.steer,
    ask.ask,
    models.serve,
    *cluster.COMMANDS,
    *installation.COMMANDS,
):
    app.command()(command)
app.add_typer(features.app, name="features")
app.add_typer(judges.app, name="judge")


class _ToConsole(logging.Handler):
    """Prints through rich, which keeps a line from tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from sotlab.cli.printing import printable
        from sotlab.runs.progress import console

        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        console.print(printable(record.getMessage()), style=style, soft_wrap=True)


def main() -> None:
    logger = logging.getLogger("sotlab")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_ToConsole()], False
    try:
        app(prog_name="sotlab")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, EngineError, CallFailed, OSError) as error:
        from sotlab.cli.printing import printable

        print(f"sotlab: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
