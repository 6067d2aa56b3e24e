"""Who may write in a folder. A process puts down its lease first, and then looks for others'.

Of two that come at once, at least one therefore sees the other. A lease's name is never used
again, so removing a dead one cannot remove a living one.
"""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sotlab.errors import UserError
from sotlab.runs import leases
from sotlab.runs.leases import Holder, Lease, holders

log = logging.getLogger(__name__)

_ALONE, _SHARED, _TURN = "alone", "shared", "turn"
_POLL_SECONDS = 0.05
_LONGEST_WAIT_FOR_A_TURN = 900.0
_jitter = random.SystemRandom()  # Shards share their seeds, and would collide again.


class Lock:
    """This process's hold on a folder."""

    def __init__(self, folder: Path, lease: Lease) -> None:
        self._folder, self._lease = folder, lease

    def check(self) -> None:
        """Raise if the hold was lost. Call it before a write that others would not expect."""
        if not self._lease.is_held():
            raise OSError(
                f"This process gave no sign of life for {leases.EXPIRY_SECONDS:.0f} s, and another "
                f"took over {self._folder}. Finished calls are kept."
            )

    def others(self) -> list[Holder]:
        workers = holders(self._folder, (_ALONE, _SHARED))
        return [holder for holder in workers if holder.path != self._lease.path]


@contextmanager
def locked(
    folder: Path, *, shared: bool, otherwise: str = "choose another --out"
) -> Iterator[Lock]:
    """Hold the folder. Shards share it with each other, and what writes tables has it alone."""
    while True:
        lease = Lease(folder, _SHARED if shared else _ALONE)
        try:
            lock = Lock(folder, lease)
            rivals = [other for other in lock.others() if not shared or other.kind == _ALONE]
            if not rivals:
                yield lock
                return
        finally:
            lease.release()
        # Two that came at once have both stepped back, and one of them gets in next time.
        time.sleep(_jitter.uniform(_POLL_SECONDS, 2 * _POLL_SECONDS))
        if rival := first_alive(rivals):
            raise UserError(
                f"{folder} is in use by {rival.description}. Wait for it, or {otherwise}."
            )


@contextmanager
def in_turn(folder: Path) -> Iterator[None]:
    """A turn for a short change to a file that shards share. It waits, where `locked` refuses."""
    started, pause = time.monotonic(), _POLL_SECONDS / 10
    watched: dict[Path, Holder] = {}
    while True:
        ahead = [watched.setdefault(holder.path, holder) for holder in holders(folder, (_TURN,))]
        if not (ahead := _without_the_dead(ahead)):
            lease = Lease(folder, _TURN)
            try:
                if [holder.path for holder in holders(folder, (_TURN,))] == [lease.path]:
                    yield
                    return
            finally:
                lease.release()
        elif time.monotonic() - started > _LONGEST_WAIT_FOR_A_TURN:
            raise OSError(f"{folder} is held up by {ahead[0].description}. Is that suspended?")
        time.sleep(_jitter.uniform(0, pause))
        pause = min(2 * pause, 1.0)


def first_alive(rivals: list[Holder]) -> Holder | None:
    """The first to show life, or None once all are dead. The leases of the dead are removed."""
    told = False
    while rivals := _without_the_dead(rivals):
        for holder in rivals:
            if holder.is_alive():
                return holder
        if not told:
            told = True
            message = "%s is held by %s. Waiting up to %.0f s for a sign of life."
            log.info(message, rivals[0].path.parent, rivals[0].description, leases.EXPIRY_SECONDS)
        time.sleep(leases.HEARTBEAT_SECONDS / 5)
    return None


def in_use(folder: Path) -> list[str]:
    """Who seems to be working in a folder now. It neither waits nor writes."""
    workers = holders(folder, (_ALONE, _SHARED))
    return [holder.description for holder in workers if holder.may_be_alive()]


def _without_the_dead(rivals: list[Holder]) -> list[Holder]:
    dead = [holder for holder in rivals if holder.is_alive() is False]
    for holder in dead:
        holder.path.unlink(missing_ok=True)
    return [holder for holder in rivals if holder not in dead]
