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


def stop_on_sigterm(policy: Policy) -> None:
    signal.signal(signal.SIGTERM, lambda *_: policy.stop_request.touch())


@contextmanager
def saving_first(job: Job) -> Iterator[None]:
    """Hold SIGTERM back while the job runs, and deliver it afterwards."""
    if job.kind != "rl":
        yield
        return
    policy, usual = Policy(job.folder), signal.getsignal(signal.SIGTERM)
    takes_signals = threading.current_thread() is threading.main_thread()
    policy.stop_request.unlink(missing_ok=True)
    if takes_signals:
        stop_on_sigterm(policy)
    try:
        yield
    finally:
        if takes_signals:
            signal.signal(signal.SIGTERM, usual)
        if policy.stop_request.exists():
            policy.stop_request.unlink()
            signal.raise_signal(signal.SIGTERM)
    # A handler may return, and an unfinished policy must never pass for a finished one.
    if policy.complete_step < job.rl.steps:
        raise EngineError(
            f"Training {job.name} was stopped after step {policy.complete_step}. "
            "Run the same command again to resume."
        )
