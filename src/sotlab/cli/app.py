"""The command line. Each command imports its own libraries, so that --help is instant."""

import inspect
import logging
import os
import sys
import traceback

import typer

from sotlab.cli import (
    ask,
    cluster,
    diff,
    experiments,
    features,
    files,
    installation,
    judges,
    models,
    play,
    probes,
    reports,
    steer,
    vectors,
)
from sotlab.errors import CallFailed, EngineError, UserError, is_out_of_memory
from sotlab.runs.disk import DiskFull, lack_of_room
from sotlab.runs.signals import StopSignals
from sotlab.text.secrets import redact
from sotlab.text.terminal import printable

app = typer.Typer(
    help="A lab for interpretability and training of open-weight models.",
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
    vectors.vector,
    probes.probe,
    diff.diff,
    steer.steer,
    play.play,
    ask.ask,
    models.serve,
    *cluster.COMMANDS,
    *installation.COMMANDS,
):
    app.command()(command)
app.add_typer(features.app, name="features")
app.add_typer(judges.app, name="judge")
for group in (app, features.app, judges.app):
    for listed in group.registered_commands:
        # A list of commands wraps a summary that it is given, and cuts one that it works out.
        listed.short_help = (inspect.getdoc(listed.callback) or "").partition("\n\n")[0]


@app.callback()
def _before_any_command(context: typer.Context) -> None:
    from sotlab.runs.plugins import keeping_code

    context.with_resource(keeping_code())


class _ToConsole(logging.Handler):
    """Prints through rich, which keeps a line from tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from sotlab.runs.progress import console

        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        console.print(_safe(record.getMessage()), style=style, soft_wrap=True)


def main() -> None:
    logger = logging.getLogger("sotlab")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_ToConsole()], False
    sys.excepthook = _show_traceback
    try:
        with StopSignals():
            app(prog_name="sotlab")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if (message := _explanation(error)) is None:
            raise
        print(f"sotlab: {_safe(message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)


def _explanation(error: Exception) -> str | None:
    """The message to show for an error. None for a bug, which deserves its traceback."""
    from sotlab.runs.plugins import is_raised_in_plugin

    if isinstance(error, UserError | EngineError | CallFailed | DiskFull):
        return str(error)
    if code := lack_of_room(error):
        return str(DiskFull(getattr(error, "filename", None) or "A file", code))
    if is_out_of_memory(error):
        detail = str(error).partition("\n")[0] or type(error).__name__
        return (
            f"Out of memory ({detail:.200}). Lower a batch size, or ask for more memory, and run "
            "the same command again. Finished calls are kept."
        )
    return str(error) if isinstance(error, OSError) and not is_raised_in_plugin(error) else None


def _show_traceback(_kind: object, error: BaseException, _trace: object) -> None:
    print(_safe("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def _safe(message: str) -> str:
    return printable(redact(message))
