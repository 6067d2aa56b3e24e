"""The folder of one RL run: its checkpoints, metrics and held-out traces."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.atomic import write_text
from sotlab.training.config import Retention

Record = dict[str, Any]


@dataclass(frozen=True)
class Policy:
    path: Path

    @property
    def states(self) -> Path:
        """The trainer's own checkpoints, with the optimiser. They go when training ends."""
        return self.path / "training"

    def state(self, step: int) -> Path:
        return self.states / f"checkpoint-{step}"

    def checkpoint(self, step: int) -> Path:
        """A plain transformers model, which exists only once it is whole."""
        return self.path / f"step-{step}"

    def checkpoints(self) -> list[int]:
        names = (path.name.removeprefix("step-") for path in self.path.glob("step-*"))
        return sorted(int(name) for name in names if name.isdecimal())

    @property
    def complete_step(self) -> int:
        """The last step whose state, metrics and traces were all written."""
        marker = self.path / "complete"
        return int(marker.read_text()) if marker.exists() else 0

    def steps_taken(self) -> int:
        """Also those since the last complete one."""
        return self._metrics.read_bytes().count(b"\n") if self._metrics.exists() else 0

    def rewind(self) -> None:
        """Drop all that a killed run wrote after its last complete step."""
        step = self.complete_step
        if step and not (self.state(step) / "trainer_state.json").exists():
            raise UserError(
                f"{self.state(step)} is gone, so training cannot resume. "
                f"Restore it, or delete {self.path} to start again."
            )
        write_text(self._metrics, _lines(self.metrics()))
        late = [self.checkpoint(own) for own in self.checkpoints() if own > step]
        for folder in (*late, *self.path.glob(".step-*.partial"), *self._other_states(step)):
            shutil.rmtree(folder)

    def commit(self, step: int, keep: Retention, is_last: bool) -> None:
        write_text(self.path / "complete", str(step))
        for folder in [self.states] if is_last else self._other_states(step):
            shutil.rmtree(folder)
        for old in self.checkpoints()[: -keep.last]:
            if not keep.every or old % keep.every:
                shutil.rmtree(self.checkpoint(old))

    def add_metrics(self, record: Mapping[str, Any]) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(_lines([record]))

    def metrics(self) -> list[Record]:
        """One record for each complete step."""
        step = self.complete_step
        records = self._read(self._metrics, step) if step else []
        if [record.get("step") for record in records] != list(range(1, step + 1)):
            raise UserError(self._damaged(self._metrics))
        return records

    def write_traces(self, step: int, records: Iterable[Mapping[str, Any]]) -> None:
        write_text(self._traces(step), _lines(records))

    def traces(self, step: int) -> list[Record]:
        return self._read(self._traces(step))

    @property
    def _metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    def _traces(self, step: int) -> Path:
        return self.path / "traces" / f"step-{step}.jsonl"

    def _other_states(self, step: int) -> list[Path]:
        return [path for path in self.states.glob("checkpoint-*") if path != self.state(step)]

    def _read(self, path: Path, lines: int | None = None) -> list[Record]:
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines()[:lines]]
        except (FileNotFoundError, ValueError):
            raise UserError(self._damaged(path)) from None

    def _damaged(self, path: Path) -> str:
        return f"{path} is missing or damaged. Restore it, or delete {self.path} to train again."


def _lines(records: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)
