"""vLLM's processes outlive one that is killed, and keep its GPU. These end with their owner."""

import os
import signal
import threading
import time
from contextlib import suppress

_VARIABLE = "SOTLAB_OWNER_PID"
_POLL_SECONDS = 1.0


def name_owner() -> None:
    """In the process that is about to start vLLM."""
    os.environ[_VARIABLE] = str(os.getpid())


def end_with_owner() -> None:
    """In a worker. One on another node has no such ancestor, and is left to its launcher."""
    import psutil

    ancestors = psutil.Process().parents()
    pids = [str(process.pid) for process in ancestors]
    if os.environ.get(_VARIABLE) not in pids:
        return
    *between, owner = ancestors[: pids.index(os.environ[_VARIABLE]) + 1]

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        for process in between:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="sotlab-owner", daemon=True).start()
