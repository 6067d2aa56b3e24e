"""SIGTERM during training: finish the step, save, and only then stop.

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

_REQUEST = ".stop"


def stop_on_sigterm(job: Job) -> list[int]:
    """Turn SIGTERM into a request to stop. The list that is returned gains each signal."""
    received: list[int] = []

    def ask_to_stop(number: int, _frame: object) -> None:
        received.append(number)
        (job.folder / _REQUEST).touch()

    signal.signal(signal.SIGTERM, ask_to_stop)
    return received


def must_stop(job: Job) -> bool:
    """Whether a stop was requested. Every process must ask together, and all get one answer."""
    from accelerate.utils import gather_object

    return any(gather_object([(job.folder / _REQUEST).exists()]))


@contextmanager
def saving_first(job: Job) -> Iterator[None]:
    """Hold SIGTERM back while the job runs, and deliver it afterwards."""
    usual = signal.getsignal(signal.SIGTERM)
    takes_signals = threading.current_thread() is threading.main_thread()
    (job.folder / _REQUEST).unlink(missing_ok=True)
    received = stop_on_sigterm(job) if takes_signals else []
    try:
        yield
    finally:
        if takes_signals:
            signal.signal(signal.SIGTERM, usual)
        (job.folder / _REQUEST).unlink(missing_ok=True)
        if received:
            signal.raise_signal(signal.SIGTERM)
    # Only a worker had the signal, or its handler returned. This must not pass for a finished run.
    if not _is_finished(job):
        raise EngineError(f"Training {job.name} was stopped. Run the same command again to resume.")


def _is_finished(job: Job) -> bool:
    if job.kind == "rl":
        return Policy(job.folder).complete_step == job.rl.steps
    return (job.folder / "priming.json").exists()
