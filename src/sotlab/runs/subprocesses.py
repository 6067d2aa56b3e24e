"""Work in other processes, whose warnings and errors reach the run as if they were its own."""

import json
import logging
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sotlab.errors import EngineError, UserError
from sotlab.runs.atomic import write_text
from sotlab.runs.logfile import collecting_warnings
from sotlab.text.secrets import redact

log = logging.getLogger(__name__)

_MESSAGES = "messages-{}.json"  # One for each process, since several may end at once.


def run_apart(
    command: Sequence[str],
    folder: Path,
    task: str,
    *,
    variables: Mapping[str, str] | None = None,
    wait: "Callable[[subprocess.Popen[bytes]], int]" = subprocess.Popen.wait,
    stop_with: signal.Signals = signal.SIGTERM,
) -> None:
    """Run a command whose processes work inside `reporting_to(folder)`, and raise what they did.

    `task` names the work in an error. `stop_with` ends the command if this process is interrupted.
    """
    _take_messages(folder)  # Those of a run that was killed.
    with subprocess.Popen(command, stdout=2, env=os.environ | dict(variables or {})) as process:
        try:
            status = wait(process)
        finally:
            process.send_signal(stop_with)
    messages = _take_messages(folder)
    for kind, text in messages:
        if kind == "warning":
            log.warning("%s", text)
    for kind, text in messages:
        if kind != "warning":
            raise (UserError if kind == "refusal" else EngineError)(text)
    if status:
        raise EngineError(f"{task} ended with status {status}. Its output is above.")


@contextmanager
def reporting_to(folder: Path) -> Iterator[None]:
    """In a process that `run_apart` started: leave it the warnings, and any error."""
    errors = []
    with collecting_warnings() as warnings:
        try:
            yield
        except (UserError, EngineError) as error:
            kind = "refusal" if isinstance(error, UserError) else "failure"
            errors.append((kind, redact(str(error))))
    messages = [*(("warning", text) for text in warnings), *errors]
    write_text(folder / _MESSAGES.format(uuid.uuid4().hex), json.dumps(messages))
    if errors:
        sys.exit(2)


def _take_messages(folder: Path) -> list[tuple[str, str]]:
    """Remove the messages in the folder, and return each distinct one with its kind."""
    messages = []
    for path in sorted(folder.glob(_MESSAGES.format("*"))):
        messages += [(kind, text) for kind, text in json.loads(path.read_bytes())]
        path.unlink()
    return list(dict.fromkeys(messages))
