"""A run's log.txt. It is safe to `cat`, holds no key, and never stops the run."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sotlab.text.secrets import redact
from sotlab.text.terminal import printable

log = logging.getLogger(__name__)

_RECOVERED = (
    *("sotlab.runs.journal_files", "sotlab.runs.logfile", "sotlab.engines.server_engine.health"),
    "sotlab.engines.transformers_engine.engine",
    "sotlab.training.recorder",  # Its faults are reported from the stored metrics.
)
"""Loggers that warn of faults which leave no trace in the results, such as a damaged line."""


class _LogFile(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._path, self._has_failed = path, False

    def emit(self, record: logging.LogRecord) -> None:
        # Indented, a model's own lines cannot pass for entries.
        entry = printable(redact(self.format(record))).replace("\n", "\n    ")
        try:
            # Opened each time: NFS then finds the end of what other nodes have written.
            with self._path.open("a", encoding="utf-8") as file:
                file.write(entry + "\n")
        except OSError as error:
            if not self._has_failed:
                self._has_failed = True
                log.warning("%s cannot be written (%s), and has gaps.", self._path, error.strerror)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Write sotlab's log to a file, with the cause of an early end."""
    handler, logger = _LogFile(path), logging.getLogger("sotlab")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except BaseException as error:
        cause = "Stopped by a signal." if isinstance(error, KeyboardInterrupt) else str(error)
        entry = {"levelname": "ERROR", "msg": cause or type(error).__name__}
        handler.handle(logging.makeLogRecord(entry))
        raise
    finally:
        logger.removeHandler(handler)
        handler.close()


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yields a list that receives each warning about results. All are shown as usual."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name not in _RECOVERED:
                warnings.append(redact(record.getMessage()))

    handler, logger = Collector(logging.WARNING), logging.getLogger("sotlab")
    logger.addHandler(handler)
    try:
        yield warnings
    finally:
        logger.removeHandler(handler)


def append_warnings(path: Path, warnings: Iterable[str]) -> None:
    """Log warnings that were shown before the log was open."""
    handler = _LogFile(path)
    for warning in warnings:
        handler.handle(logging.makeLogRecord({"levelname": "WARNING", "msg": warning}))
