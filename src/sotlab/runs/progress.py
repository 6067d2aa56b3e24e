"""Progress: bars or lines on stderr, and records in the run folder for `status` and `submit`."""

import json
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from pydantic import BaseModel
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from sotlab.runs.atomic import write_text
from sotlab.text.secrets import redact
from sotlab.text.terminal import printable

if TYPE_CHECKING:
    from sotlab.runs.folder import Run

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
BEAT_SECONDS = 5.0
_LINE_SECONDS = 20.0


@dataclass(eq=False)
class Count:
    """How many steps of a piece of work are done."""

    total: int
    done: int = 0


_counts: list[Count] = []  # Outermost first.
_pulses: list["_Pulse"] = []


@contextmanager
def counted(total: int) -> Iterator[Count]:
    """Steps that are recorded and not drawn. A count inside another divides its current step."""
    _counts.append(count := Count(total))
    if _pulses and len(_counts) == 1:
        _pulses[-1].follow(count)
    try:
        yield count
    finally:
        _counts.remove(count)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield a function to call after each of `total` steps, or with a number of them."""
    label = printable(label)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    bars = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    )
    with bars, counted(total) as count:
        task, shown = bars.add_task(escape(label), total=total), time.monotonic()

        def advance(steps: int = 1) -> None:
            nonlocal shown
            count.done += steps
            bars.advance(task, steps)
            if not console.is_terminal and time.monotonic() - shown > _LINE_SECONDS:
                shown = time.monotonic()
                console.print(f"{label}: {count.done}/{total}")

        yield advance


def track(items: Sequence[Item], label: str) -> Iterator[Item]:
    """The items, with a progress bar."""
    with progress(label, len(items)) as advance:
        for item in items:
            yield item
            advance()


class Attempt(BaseModel):
    """The latest try at a stage, or at one shard of it."""

    stage: str
    shard: tuple[int, int] | None = None
    results: str
    """The digest of the settings that it ran under."""
    host: str
    pid: int
    state: Literal["running", "done", "stopped", "failed"] = "running"
    done: int | None = None
    total: int | None = None
    calls: dict[str, int] = {}
    seconds: float = 0
    seconds_left: float | None = None
    error: str | None = None


def stages_path(run: "Run") -> Path:
    return run.results.progress / "stages.json"


def attempts_folder(run: "Run", stage: str) -> Path:
    return run.results.progress / f"stage-{stage}"


def announce(run: "Run", stages: Iterable[str]) -> None:
    """Name an open run's stages, in order. Only then are attempts at them recorded."""
    write_text(stages_path(run), json.dumps(list(stages)))


@contextmanager
def recorded(run: "Run", stage: str, shard: tuple[int, int] | None) -> Iterator[None]:
    """Keep an `Attempt` on disk. Until it ends, the file's age tells whether it is alive.

    `shard` is an index and a count.
    """
    names = json.loads(stages_path(run).read_bytes()) if stages_path(run).exists() else []
    if stage not in names:
        yield
        return
    if shard is None:
        # This stage's tables may now change, so nothing that came after it counts as done.
        for later in names[names.index(stage) + 1 :]:
            for old in attempts_folder(run, later).glob("*.json"):
                old.unlink(missing_ok=True)
    attempt = Attempt(
        stage=stage,
        shard=shard,
        results=run.manifest().results_digest,
        host=socket.gethostname(),
        pid=os.getpid(),
    )
    name = "{}-of-{}".format(*shard) if shard else "whole"
    pulse = _Pulse(attempt, attempts_folder(run, stage) / f"{name}.json", run.journal.counts)
    pulse.save()
    pulse.start()
    _pulses.append(pulse)
    try:
        yield
        attempt.state = "done"
    except Exception as error:
        attempt.state, attempt.error = "failed", redact(str(error))[:2000] or type(error).__name__
        raise
    except BaseException:
        attempt.state = "stopped"
        raise
    finally:
        _pulses.remove(pulse)
        pulse.finish()


class _Pulse(threading.Thread):
    """A thread that saves an attempt every few seconds, with its progress."""

    def __init__(self, attempt: Attempt, path: Path, calls: Counter[str]) -> None:
        super().__init__(name="sotlab-progress", daemon=True)
        self._attempt, self._path, self._calls, self._before = attempt, path, calls, calls.copy()
        self._began, self._ended = time.monotonic(), threading.Event()
        self._count: Count | None = None
        self._history: list[tuple[float, float]] = []

    def run(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            self._measure()
            with suppress(OSError):
                self.save()

    def follow(self, count: Count) -> None:
        self._count, self._history = count, []

    def finish(self) -> None:
        self._ended.set()
        self.join()
        self._attempt.seconds_left = None
        with suppress(OSError):  # It then reads as lost, and is run again.
            self.save()

    def save(self) -> None:
        if count := self._count:
            self._attempt.done, self._attempt.total = count.done, count.total
        self._attempt.seconds = round(time.monotonic() - self._began, 1)
        self._attempt.calls = dict(Counter(dict(self._calls)) - self._before)
        write_text(self._path, self._attempt.model_dump_json())

    def _measure(self) -> None:
        counts, history, share = list(_counts), self._history, 0.0
        for count in reversed(counts):  # Each count divides one step of the count around it.
            share = min(1.0, (count.done + share) / max(count.total, 1))
        history.append((time.monotonic(), share))
        self._attempt.seconds_left = seconds_left(history)


def seconds_left(history: Sequence[tuple[float, float]]) -> float | None:
    """The time to go, at the pace of the later half of the history of times and shares done."""
    # The first half holds loading and replays.
    (then, before), (now, share) = history[len(history) // 2], history[-1]
    return round((1 - share) * (now - then) / (share - before)) if share > before else None
