"""vLLM's processes outlive one that is killed, and keep its GPU. These end with their owner."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from sotlab.runs.leases import this_kernel

_PID, _PLACE = "SOTLAB_OWNER_PID", "SOTLAB_OWNER_PLACE"
_POLL_SECONDS = 1.0


def name_owner() -> None:
    """Name this process as the owner of the vLLM that it is about to start."""
    os.environ.update({_PID: str(os.getpid()), _PLACE: _place()})


def end_with_owner() -> None:
    """Have this worker end when its owner does.

    One on another node cannot see its owner, and is left to its launcher.
    """
    import psutil

    if os.environ.get(_PLACE) != _place():
        return
    pid, ancestors = int(os.environ[_PID]), psutil.Process().parents()
    pids = [process.pid for process in ancestors]
    # vLLM's engine core lies between the two, and must go too.
    between = ancestors[: pids.index(pid)] if pid in pids else []

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):  # It may have died while this one was starting.
            owner = psutil.Process(pid)
            while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        for process in between:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="sotlab-owner", daemon=True).start()


def _place() -> str:
    """A name for the kernel and namespace within which a process id means one process."""
    namespace = Path("/proc/self/ns/pid")
    return f"{this_kernel()} {namespace.readlink() if namespace.is_symlink() else ''}"
