"""A command run for a Python caller.

In a process of its own, it needs nothing of the caller's event loop, it can be stopped in the
middle of any stage, and it gives back all of its GPU memory.
"""

import io
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from tempfile import TemporaryFile
from typing import Any

from sotlab.errors import EngineError, UserError

_ERROR_PREFIX = "sotlab: "
_LINES_KEPT = 200
_SECONDS_TO_STOP = 15
_SECONDS_ASLEEP = 0.2


class _WakingPipe(io.FileIO):
    """A pipe whose reader keeps waking: a signal that another thread took ends no blocking read."""

    def readinto(self, buffer: Any, /) -> int | None:
        while not wait([self.fileno()], _SECONDS_ASLEEP):
            pass
        return super().readinto(buffer)


def run_command(arguments: Sequence[str]) -> str:
    """Run a command, and give its stdout. Its progress goes to stderr, and its error is raised
    here."""
    last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
    with TemporaryFile("w+", encoding="utf-8") as output, interruptible():
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "sotlab.api.child", *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
        ) as child:
            assert child.stderr is not None
            pipe = io.BufferedReader(_WakingPipe(child.stderr.fileno(), closefd=False))
            try:
                for line in io.TextIOWrapper(pipe, encoding="utf-8", errors="replace"):
                    last_lines.append(line)
                    print(line, end="", file=sys.stderr, flush=True)
                child.wait()
            finally:
                _stop(child)
        if child.returncode:
            raise _error(child.returncode, list(last_lines))
        output.seek(0)
        return output.read()


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Interrupt the child as Ctrl-C would. What outlasts that, or a second interrupt, is killed."""
    try:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_STOP)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C raise. An event loop makes it a cancellation, which a blocking call never sees."""
    before = signal.getsignal(signal.SIGINT)
    if not callable(before) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _error(status: int, lines: list[str]) -> Exception:
    """The exception for a command that failed, from its exit status and its last lines of
    stderr."""
    starts = [place for place, line in enumerate(lines) if line.startswith(_ERROR_PREFIX)]
    if starts and status > 0:
        message = "".join(lines[starts[-1] :]).removeprefix(_ERROR_PREFIX).strip()
    else:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        message = f"sotlab {how}. Its last output was:\n{''.join(lines[-5:])}"
    return UserError(message) if status == 2 else EngineError(message)
