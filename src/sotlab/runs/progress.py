"""Progress on stderr: bars on a terminal, a line now and then in a log file."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_LINE_SECONDS = 20.0


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield a function to call after each of `total` steps, or with a number of them."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as bars:
        task = bars.add_task(label, total=total)
        done, shown = 0, time.monotonic()

        def advance(steps: int = 1) -> None:
            nonlocal done, shown
            done += steps
            bars.advance(task, steps)
            if not console.is_terminal and time.monotonic() - shown > _LINE_SECONDS:
                shown = time.monotonic()
                console.print(f"{label}: {done}/{total}")

        yield advance


def track(items: Sequence[Item], label: str) -> Iterator[Item]:
    with progress(label, len(items)) as advance:
        for item in items:
            yield item
            advance()
