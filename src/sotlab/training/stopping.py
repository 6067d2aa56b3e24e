"""SIGTERM during RL: finish the step, save, and only then stop.

The request is a file, since a signal would reach other nodes only through launchers that kill
their workers soon after.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sotlab.errors import EngineError
from sotlab.training.jobs import Job
from sotlab.training.policy import Policy


def stop_on_sigterm(policy: Policy) -> list[int]:
    """The list gains each signal that comes."""
    received: list[int] = []

    def ask_to_stop(number: int, _frame: object) -> None:
        received.append(number)
        policy.stop_request.touch()

    signal.signal(signal.SIGTERM, ask_to_stop)
    return received


@contextmanager
def saving_first(job: Job) -> Iterator[None]:
    """Hold SIGTERM back while the job runs, and deliver it afterwards."""
    if job.kind != "rl":
        yield
        return
    policy, usual = Policy(job.folder), signal.getsignal(signal.SIGTERM)
    takes_signals = threading.current_thread() is threading.main_thread()
    policy.stop_request.unlink(missing_ok=True)
    received = stop_on_sigterm(policy) if takes_signals else []
    try:
        yield
    finally:
        if takes_signals:
            signal.signal(signal.SIGTERM, usual)
        policy.stop_request.unlink(missing_ok=True)
        if received:
            signal.raise_signal(signal.SIGTERM)
    # Only a worker had the signal, or its handler returned. This must not pass for a finished run.
    if policy.complete_step < job.rl.steps:
        raise EngineError(
            f"Training {job.name} was stopped after step {policy.complete_step}. "
            "Run the same command again to resume."
        )
