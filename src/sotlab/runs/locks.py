"""One writer of results per run folder. The kernel frees the lock when its holder dies."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sotlab.errors import UserError

log = logging.getLogger(__name__)


@contextmanager
def locked(
    folder: Path, *, shared: bool, otherwise: str = "choose another --out"
) -> Iterator[None]:
    """Shards share the folder with each other. Anything that writes tables has it alone."""
    with (folder / ".lock").open("a+") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"{folder} is in use by another process. Wait for it, or {otherwise}."
            ) from None
        except OSError as error:
            log.warning("%s cannot be locked (%s). Run one process on it at a time.", folder, error)
        yield
