"""Several models at once: one `Model` for each that differs, and a check that they fit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles
from sotlab.engines.memory import HEADROOM, check_vllm_share, machine_bytes, weight_bytes
from sotlab.engines.model import Model, engine_kind
from sotlab.errors import UserError

_MOST_OF_A_GPU = 0.95
_FIX = "Give each a lower engine.gpu_memory, or put some behind servers with engine.url."


class SharedModels:
    """Models that are loaded at the same time."""

    def __init__(self, models: Iterable[Model] = ()) -> None:
        self._checked = False
        self.models = list(models)
        _check_shares([model for model in self.models if model.config.engine.kind == "vllm"])

    def model(self, config: ModelConfig) -> Model:
        """The model of that config, which is added if it is new."""
        for known in self.models:
            if known.config == config:
                return known
        self.models.append(Model(config))
        self.models[-1].before_loading = self.check
        _check_shares([model for model in self.models if model.config.engine.kind == "vllm"])
        return self.models[-1]

    def check(self) -> None:
        """Refuse models that do not fit together.

        It runs only when a call needs a model, so a finished run replays on any machine.
        """
        if not self._checked:
            local = [
                model for model in self.models if not (model.config.url or model.config.script)
            ]
            off_gpu = [model for model in local if is_kept_off_gpus(model.config)]
            if off_gpu:
                check_fit(off_gpu, machine_bytes(), gpus=0)
            if others := [model for model in local if model not in off_gpu]:
                check_fit(others, *_memory())
            self._checked = True


def check_fit(models: Sequence[Model], memory: int, gpus: int) -> None:
    """Refuse models that need too much. `memory` is one GPU's, or the machine's if it has none."""
    on_vllm = [model for model in models if gpus and engine_kind(model.config) == "vllm"]
    _check_shares(on_vllm)
    free = float(memory * max(gpus, 1))
    for model in on_vllm:
        engine = model.config.engine
        sharing_weights = engine.tensor_parallel * engine.vllm.get("pipeline_parallel_size", 1)
        replicas = engine.vllm.get("data_parallel_size", 1)
        if sharing_weights * replicas > gpus:
            raise UserError(f"{model.name} asks for {sharing_weights * replicas} GPUs, of {gpus}.")
        free -= check_vllm_share(_with_weights(model), memory) * replicas
    # vLLM takes its whole share at the start, so the others have only what that leaves.
    others = [model for model in models if model not in on_vllm]
    weights = sum(weight_bytes(_with_weights(model), bool(gpus)) for model in others)
    if (needed := HEADROOM * weights) > free:
        raise UserError(
            f"{', '.join(model.name for model in others)} need at least {needed / 1e9:.1f} GB, "
            f"and there are {free / 1e9:.1f}. Put some behind servers with engine.url."
        )


def _check_shares(models: Sequence[Model]) -> None:
    """Refuse vLLM engines that overfill the first GPU, on which each one starts."""
    total = sum(model.config.engine.gpu_memory for model in models)
    if len(models) > 1 and total > _MOST_OF_A_GPU + 1e-9:
        names = ", ".join(model.name for model in models)
        raise UserError(f"{names} ask for {total:.0%} of one GPU together. {_FIX}")


def _with_weights(model: Model) -> ModelFiles:
    if model.config.variant:
        return model.files
    return replace(model.files, folder=model.files.with_weights())


def is_kept_off_gpus(config: ModelConfig) -> bool:
    """Whether the model's settings keep it off CUDA, even where there is a GPU."""
    is_placed = config.dtype == "int8" or config.engine.device in ("cpu", "mps")
    return is_placed and engine_kind(config) == "transformers"


def _memory() -> tuple[int, int]:
    """The bytes of one GPU and the number of GPUs, or the machine's bytes and 0."""
    import torch

    if gpus := torch.cuda.device_count():
        return torch.cuda.get_device_properties(0).total_memory, gpus
    return machine_bytes(), 0
