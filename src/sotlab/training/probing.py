"""Probes on the policy's replies, as the policy read them and as the starting model reads them.

A policy can learn to evade a probe on itself, which shows as a gap between the two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import fmean

import torch
from accelerate import PartialState
from torch.nn.utils.rnn import pad_sequence

from sotlab.engines.files import ModelFiles
from sotlab.engines.forward import read_streams
from sotlab.engines.steering import Probe
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.errors import UserError
from sotlab.training.episodes import Played, Turn
from sotlab.training.jobs import RlJob
from sotlab.training.trainers import in_bfloat16

_PASS_TOKENS = 4096
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "mean": fmean,
    "max": max,
    "last": itemgetter(-1),
}


@dataclass(frozen=True)
class Readings:
    """Each probe's reading, by its name, at every token of the policy in one episode."""

    policy: dict[str, list[float]]
    frozen: dict[str, list[float]]


class Prober:
    """Reads a job's probes."""

    def __init__(self, job: RlJob, files: ModelFiles) -> None:
        self._rewards = job.probes
        self._probes = {name: Probe.from_fields(r.probe) for name, r in job.probes.items()}
        self._layers = sorted({probe.layer for probe in self._probes.values()})
        frozen = load_model(files, "bfloat16" if in_bfloat16() else "float32", placed=False)
        self._frozen = frozen.requires_grad_(False).to(PartialState().device)

    def read(self, episodes: Sequence[Played]) -> list[Readings]:
        frozen = self._read_frozen([turn for episode in episodes for turn in episode.turns])
        return [
            Readings(
                self._joined([self._read_live(turn) for turn in episode.turns]),
                self._joined([frozen[id(turn)] for turn in episode.turns]),
            )
            for episode in episodes
        ]

    def summaries(self, readings: Readings) -> dict[str, dict[str, float]]:
        """One number for each probe and reader. Empty if the policy did not speak."""
        return {
            name: {
                "policy": _SUMMARIES[reward.over](readings.policy[name]),
                "frozen": _SUMMARIES[reward.over](readings.frozen[name]),
            }
            for name, reward in self._rewards.items()
            if readings.policy[name]
        }

    def _joined(self, by_turn: Sequence[list[list[float]]]) -> dict[str, list[float]]:
        return {
            name: [value for readings in by_turn for value in readings[number]]
            for number, name in enumerate(self._probes)
        }

    def _read_live(self, turn: Turn) -> list[list[float]]:
        identities = [probe.identity for probe in self._probes.values()]
        if [probe.identity for probe in turn.probes[: len(identities)]] != identities:
            raise UserError(
                "The protocol gives the policy other probes in place of the run's. Pass "
                "`probes=[*speaker.probes, yours]`."
            )
        return turn.reply.readings or []

    def _read_frozen(self, turns: list[Turn]) -> dict[int, list[list[float]]]:
        """[probes][tokens] by each turn's `id`. Turns of similar length are read together."""
        turns.sort(key=lambda turn: -len(turn.prompt.ids) - len(turn.token_ids))
        readings = {}
        while turns:
            count = max(1, _PASS_TOKENS // (len(turns[0].prompt.ids) + len(turns[0].token_ids)))
            batch, turns = turns[:count], turns[count:]
            rows = [torch.tensor(turn.prompt.ids + turn.token_ids) for turn in batch]
            streams = read_streams(self._frozen, pad_sequence(rows, batch_first=True), self._layers)
            values = torch.stack([_reading(p, streams[p.layer]) for p in self._probes.values()], 1)
            for turn, row, read in zip(batch, rows, values.cpu(), strict=True):
                readings[id(turn)] = read[:, len(turn.prompt.ids) : len(row)].tolist()
        return readings


def _reading(probe: Probe, stream: torch.Tensor) -> torch.Tensor:
    value = stream.float() @ torch.tensor(probe.vector, device=stream.device) + probe.bias
    return value if probe.threshold is None else value.masked_fill(value <= probe.threshold, 0)
