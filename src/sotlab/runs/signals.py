"""Ctrl-C and SIGTERM: both unwind the program, so that journals are synced and engines closed."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, Self

_BUSY_LOOP_SECONDS = 1.0
_CLEAN_UP_SECONDS = 25.0  # Slurm's SIGKILL follows its SIGTERM by 30 s.
_SHOW_CURSOR = b"\n\x1b[?25h"  # A progress bar has hidden it.
_NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}


class StopSignals:
    """Raises `KeyboardInterrupt` for either signal, and exits with 128 plus its number."""

    def __init__(self) -> None:
        self._received: signal.Signals | None = None
        self._raised = False
        self._before: dict[signal.Signals, Any] = {}
        self._timers: list[threading.Timer] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _NAMES:
                # A shell's background job ignores Ctrl-C on purpose.
                if signal.getsignal(number) is not signal.SIG_IGN:
                    self._before[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        self._raised = True
        for timer in self._timers:
            timer.cancel()
        if self._received:
            # Whatever else was raised, such as a dead engine, came of the same signal.
            self._announce()
            sys.exit(128 + self._received)
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if self._received is None:
            self._begin(signal.Signals(number))
        elif not self._raised:
            self._unwind()
        elif number == signal.SIGINT:
            # Not for SIGTERM, which a job gets from both Slurm and its own script.
            self._leave_at_once()

    def _begin(self, received: signal.Signals) -> None:
        self._received = received
        logging.getLogger("asyncio").disabled = True  # It would report each abandoned task.
        self._after(_CLEAN_UP_SECONDS, self._leave_at_once)
        if (loop := _running_loop()) is None:
            self._unwind()
        else:
            # Between two tasks, where no lock or connection is half taken. If one keeps the loop,
            # as when a model loads, the signal comes again and interrupts it.
            loop.call_soon_threadsafe(self._unwind)
            self._after(_BUSY_LOOP_SECONDS, self._insist)

    def _insist(self) -> None:
        if not self._raised:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _unwind(self) -> None:
        if not self._raised:
            self._raised = True
            raise KeyboardInterrupt

    def _leave_at_once(self) -> None:
        """Exit with no clean-up. The journal is with the kernel, and vLLM ends with us."""
        with suppress(OSError):
            if os.isatty(2):
                os.write(2, _SHOW_CURSOR)
        self._announce()
        os._exit(128 + (self._received or 0))

    def _announce(self) -> None:
        name = _NAMES[self._received or signal.SIGINT]
        line = f"sotlab: stopped by {name}. Finished calls are kept, and a rerun resumes.\n"
        with suppress(OSError):
            os.write(2, line.encode())  # `print` may be the very call that was interrupted.

    def _after(self, seconds: float, action: Any) -> None:
        timer = threading.Timer(seconds, action)
        timer.daemon = True
        timer.start()
        self._timers.append(timer)


def _running_loop() -> Any:
    # Not imported here, since that would slow `--help`. Without it, no loop can be running.
    with suppress(RuntimeError, KeyError, AttributeError):
        return sys.modules["asyncio"].get_running_loop()
    return None
