"""Training an SAE with sae-lens on a stream of activations, in a way that survives a kill."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import sae_lens
import torch
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from torch import Tensor

from sotlab.features.config import TrainingConfig
from sotlab.features.loading import tensors_only
from sotlab.runs.atomic import replacing
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import progress

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 60.0


@torch.enable_grad()
def train_sae(
    config: TrainingConfig,
    buffers: Sequence[Callable[[], Tensor]],
    seed: int,
    metadata: dict[str, Any],
    folder: Path,
    checkpoints: Path,
) -> None:
    """Write an SAE in sae-lens's format that reads activations at their natural scale.

    Each of `buffers` gives [tokens, width] when its turn comes. A step's batch depends only on
    the step, so a resumed training ends where an unbroken one would.
    """
    saved = max(checkpoints.glob("step-*"), default=None)
    first = int(saved.name.removeprefix("step-")) if saved else 0
    trainer, held, tokens, saved_at = None, None, torch.empty(0), time.monotonic()
    with progress("training the SAE", config.steps - first) as advance:
        for step in range(first, config.steps):
            if (turn := step * len(buffers) // config.steps) != held:
                del tokens  # Two buffers are never held at once.
                held, tokens = turn, buffers[turn]()
            trainer = trainer or _trainer(config, tokens, seed, metadata, saved)
            random = torch.Generator().manual_seed(derive_seed(seed, step))
            trainer.step(
                tokens[torch.randint(len(tokens), (config.batch,), generator=random)].float()
            )
            trainer.n_training_steps += 1
            if time.monotonic() - saved_at > _CHECKPOINT_SECONDS and step + 1 < config.steps:
                _save(trainer, checkpoints)
                saved_at = time.monotonic()
            advance()
    assert trainer is not None
    trainer.sae.fold_activation_norm_scaling_factor(trainer.activation_scaler.scaling_factor)
    trainer.sae.save_inference_model(folder)


def _trainer(
    config: TrainingConfig, tokens: Tensor, seed: int, metadata: dict[str, Any], saved: Path | None
) -> Any:
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sample = tokens[:: max(1, len(tokens) // 8192)].float()
    scale = sample.shape[1] ** 0.5 / float(sample.norm(dim=1).median())
    sae = _untrained(config, sample.shape[1], metadata)
    sae.b_dec.data = scale * sample.mean(0)
    schedule = SAETrainerConfig(
        total_training_samples=config.steps * config.batch,
        train_batch_size_samples=config.batch,
        lr=config.learning_rate,
        lr_end=config.learning_rate / 10,
        lr_decay_steps=config.steps // 5,
        device=device,
    )
    trainer = sae_lens.SAETrainer(schedule, sae.to(device), iter(()))
    trainer.activation_scaler.scaling_factor = scale
    if saved:
        log.info("Resuming from %s", saved)
        sae.load_weights_from_checkpoint(saved)
        with tensors_only():
            trainer.load_trainer_state(saved)
    return trainer


def _untrained(config: TrainingConfig, width: int, metadata: dict[str, Any]) -> Any:
    shape = {"d_in": width, "d_sae": config.features, "metadata": SAEMetadata(**metadata)}
    if config.kind == "topk":
        return sae_lens.TopKTrainingSAE(sae_lens.TopKTrainingSAEConfig(k=config.k, **shape))
    if config.kind == "batchtopk":
        # The threshold is a running mean, which must settle however few the steps.
        rate = min(1.0, max(0.01, 10 / config.steps))
        settings = sae_lens.BatchTopKTrainingSAEConfig(k=config.k, topk_threshold_lr=rate, **shape)
        return sae_lens.BatchTopKTrainingSAE(settings)
    # The input has unit variance, so sae-lens's narrow default kernel would rarely see a token.
    return sae_lens.JumpReLUTrainingSAE(
        sae_lens.JumpReLUTrainingSAEConfig(
            jumprelu_sparsity_loss_mode="quadratic",
            target_l0=config.k,
            jumprelu_init_threshold=0.1,
            jumprelu_bandwidth=1.0,
            jumprelu_ste_to_input=True,
            l0_warm_up_steps=config.steps // 10,
            **shape,
        )
    )


def _save(trainer: Any, checkpoints: Path) -> None:
    earlier = list(checkpoints.glob("step-*"))
    with replacing(checkpoints / f"step-{trainer.n_training_steps:09d}") as scratch:
        trainer.sae.save_model(scratch)
        trainer.save_trainer_state(scratch)
    for folder in earlier:
        shutil.rmtree(folder)
