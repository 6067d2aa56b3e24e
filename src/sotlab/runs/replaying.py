"""A mode in which stages may use stored work, and may make no call and train nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sotlab.errors import UserError

_ONLY_REPLAYING = ContextVar("only_replaying", default=False)


@contextmanager
def only_replaying() -> Iterator[None]:
    token = _ONLY_REPLAYING.set(True)
    try:
        yield
    finally:
        _ONLY_REPLAYING.reset(token)


def check_new_work(what: str) -> None:
    """Call it before any costly work that is not yet stored."""
    if _ONLY_REPLAYING.get():
        raise UserError(
            f"--analyse makes this run's tables again from what it stored, and {what} is missing. "
            "Run it once without --analyse. Its results are unchanged until then."
        )
