"""Several models at once: one `Model` for each that differs, and a check that they fit."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

from sotlab.engines.config import ModelConfig
from sotlab.engines.model import Model, engine_kind
from sotlab.errors import UserError
from sotlab.runs.folder import Run

_MOST_OF_A_GPU = 0.95
_HEADROOM = 1.2  # The least that activations and a cache add to the weights.
_FIX = "Give each a lower engine.gpu_memory, or put some behind servers with engine.url."


class SharedModels:
    def __init__(self, run: Run | None = None) -> None:
        self._run, self._checked = run, False
        self.models: list[Model] = []

    def model(self, config: ModelConfig) -> Model:
        for known in (own for own in self.models if own.config == config):
            return known
        self.models.append(Model(config, _run=self._run))
        self.models[-1].before_loading = self._check
        _check_shares([own for own in self.models if own.config.engine.kind == "vllm"])
        return self.models[-1]

    def _check(self) -> None:
        """Only when a call needs a model, so that a finished run replays on any machine."""
        if not self._checked:
            local = [own for own in self.models if not own.config.url]
            if local:
                check_fit(local, *_memory())
            self._checked = True


def check_fit(models: Sequence[Model], memory: int, gpus: int) -> None:
    """`memory` is that of one GPU, or of the machine if it has none."""
    on_vllm = [own for own in models if gpus and engine_kind(own.config) == "vllm"]
    _check_shares(on_vllm)
    free = float(memory * max(gpus, 1))
    for model in on_vllm:
        engine, needed = model.config.engine, _needed(model, on_gpu=True)
        if engine.tensor_parallel > gpus:
            raise UserError(f"{model.name} asks for {engine.tensor_parallel} GPUs, of {gpus}.")
        if needed > (share := engine.gpu_memory * memory * engine.tensor_parallel):
            raise UserError(
                f"{model.name} needs at least {needed / 1e9:.1f} GB, and its engine.gpu_memory "
                f"gives it {share / 1e9:.1f}. Raise that, or put it behind a server."
            )
        free -= share
    others = [own for own in models if own not in on_vllm]
    if (needed := sum(_needed(own, on_gpu=bool(gpus)) for own in others)) > free:
        raise UserError(
            f"{', '.join(own.name for own in others)} need at least {needed / 1e9:.1f} GB, "
            f"and there are {free / 1e9:.1f}. Put some behind servers with engine.url."
        )


def _check_shares(models: Sequence[Model]) -> None:
    """Every engine in this process starts on the first GPU."""
    total = sum(own.config.engine.gpu_memory for own in models)
    if len(models) > 1 and total > _MOST_OF_A_GPU + 1e-9:
        names = ", ".join(own.name for own in models)
        raise UserError(f"{names} ask for {total:.0%} of one GPU together. {_FIX}")


def _needed(model: Model, on_gpu: bool) -> float:
    config = model.config
    if config.variant:  # Its size on disk says little about its size in memory.
        return 0
    width = {"auto": None if on_gpu else 4, "float32": 4}.get(config.dtype, 2)
    files = list(model.files.with_weights().glob("*.safetensors"))
    return _HEADROOM * sum(
        _parameters(own) * width if width else own.stat().st_size for own in files
    )


def _parameters(path: Path) -> int:
    with path.open("rb") as file:
        try:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 2**27)))
        except ValueError:
            raise UserError(f"{path} is damaged, or is not safetensors.") from None
    return sum(math.prod(own["shape"]) for key, own in header.items() if key != "__metadata__")


def _memory() -> tuple[int, int]:
    import torch

    if gpus := torch.cuda.device_count():
        return torch.cuda.get_device_properties(0).total_memory, gpus
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 0
