"""The folder of one RL run: its checkpoints, metrics, rollouts and held-out traces."""

import gzip
import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.atomic import link, replacing, write_text
from sotlab.runs.read_records import ReadRecord
from sotlab.training.config import Retention

Record = dict[str, Any]
VECTORS_FILE = "vectors.safetensors"


@dataclass(frozen=True)
class Policy:
    """The folder of one RL run."""

    path: Path

    @property
    def states(self) -> Path:
        """The trainer's own checkpoints, with the optimiser. Only the newest is kept."""
        return self.path / "training"

    @property
    def reads(self) -> ReadRecord:
        """What its rewards, protocol and graders imported and opened."""
        return ReadRecord(self.path / "reads.json")

    def state(self, step: int) -> Path:
        return self.states / f"checkpoint-{step}"

    def checkpoint(self, step: int) -> Path:
        """A plain transformers model, or the learned vectors. It exists only once it is whole."""
        return self.path / f"step-{step}"

    def vectors(self, step: int) -> Path:
        """What `rl.vectors` has learnt by that step, for `load_vectors`."""
        return self.checkpoint(step) / VECTORS_FILE

    def checkpoints(self) -> list[int]:
        names = (path.name.removeprefix("step-") for path in self.path.glob("step-*"))
        return sorted(int(name) for name in names if name.isdecimal())

    @property
    def complete_step(self) -> int:
        """The last step whose state, metrics and traces were all written."""
        marker = self.path / "complete"
        return int(marker.read_text()) if marker.exists() else 0

    def steps_taken(self) -> int:
        """The number of steps so far, with those since the last complete one."""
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
        for file in self.rollouts_folder.glob("step-*"):
            if file.name > self._rollouts(step).name:
                file.unlink()
        late = [self.checkpoint(kept) for kept in self.checkpoints() if kept > step]
        for folder in (*late, *self.path.glob(".step-*.partial"), *self._other_states(step)):
            shutil.rmtree(folder)

    def check_sharding(self, fsdp: bool) -> None:
        """Refuse a change of `fsdp`, under which the optimiser is saved in another form."""
        state = self.state(self.complete_step)
        if state.exists() and (state / "pytorch_model_fsdp.bin").exists() != fsdp:
            raise UserError(
                f"{state} was saved with hardware.fsdp {str(not fsdp).lower()}, and resumes only "
                f"so. Set that, or delete {self.path} to start again."
            )

    @property
    def can_go_on(self) -> bool:
        """Whether the trainer's state at the last complete step is still there."""
        return (self.state(self.complete_step) / "trainer_state.json").exists()

    def go_on_from(self, shorter: "Policy", every: int) -> None:
        """Start as a copy of a finished run with fewer steps, which stays as it is."""
        step, metrics = shorter.complete_step, shorter.metrics()
        self.rewind()
        self.reads.add(shorter.reads.stored())
        kept = [shorter.checkpoint(n) for n in shorter.checkpoints() if n % every == 0]
        for folder in (
            shorter.state(step),
            shorter.path / "traces",
            shorter.rollouts_folder,
            *kept,
        ):
            target = self.path / folder.relative_to(shorter.path)
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(folder, target, copy_function=link)
        if step % every:  # An unbroken run would not have been tested there.
            metrics[-1] = {k: v for k, v in metrics[-1].items() if not k.startswith("held_out_")}
            self._traces(step).unlink()
            self._traces(step, steered=True).unlink(missing_ok=True)
        write_text(self._metrics, _lines(metrics))
        write_text(self.path / "complete", str(step))

    def commit(self, step: int, keep: Retention, drop_state: bool) -> None:
        """Mark the step complete, and delete the states and checkpoints that are not kept."""
        write_text(self.path / "complete", str(step))
        for folder in [self.states] if drop_state else self._other_states(step):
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

    def write_traces(
        self, step: int, records: Iterable[Mapping[str, Any]], steered: bool = False
    ) -> None:
        write_text(self._traces(step, steered), _lines(records))

    def traces(self, step: int, steered: bool = False) -> list[Record]:
        """The held-out episodes. A run that trains under steering also has `steered` ones."""
        return self._read(self._traces(step, steered))

    @property
    def rollouts_folder(self) -> Path:
        return self.path / "rollouts"

    def write_rollouts(self, step: int, records: Iterable[Mapping[str, Any]]) -> None:
        with replacing(self._rollouts(step)) as scratch:
            scratch.write_bytes(gzip.compress(_lines(records).encode(), mtime=0))

    def rollouts(self, step: int) -> list[Record]:
        """The episodes that made the update to this step. Empty if none are stored."""
        if not (path := self._rollouts(step)).exists():
            return []
        return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]

    def _rollouts(self, step: int) -> Path:
        return self.rollouts_folder / f"step-{step:06}.jsonl.gz"

    @property
    def _metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    def _traces(self, step: int, steered: bool = False) -> Path:
        name = f"step-{step}-steered" if steered else f"step-{step}"
        return self.path / "traces" / f"{name}.jsonl"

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
