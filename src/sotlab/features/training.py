"""Training one SAE on buffers of activations, in a way that survives a kill."""

import logging
import shutil
from pathlib import Path
from typing import Any

import sae_lens
import torch
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from torch import Tensor

from sotlab.features import topk
from sotlab.features.config import TrainingConfig
from sotlab.features.loading import tensors_only
from sotlab.runs.atomic import replacing
from sotlab.runs.hashing import derive_seed

log = logging.getLogger(__name__)


class Training:
    """An SAE in training. It goes on from the last checkpoint in the folder `checkpoints`.

    A step's batch depends only on its number and its buffer, so a resumed training ends where an
    unbroken one would. sae-lens's trainer holds the optimiser, the schedule and their state.
    """

    def __init__(
        self,
        config: TrainingConfig,
        seed: int,
        metadata: dict[str, Any],
        checkpoints: Path,
        device: torch.device,
    ) -> None:
        self.config, self._seed, self._metadata = config, seed, metadata
        self._checkpoints, self._device = checkpoints, device
        self.steps_done = steps_saved(checkpoints)
        self._trainer: Any = None  # Made at the first step, since it starts from the data.

    def step(self, buffer: Tensor) -> None:
        """One update, on a batch that is drawn from `buffer`, [tokens, width]."""
        if self._trainer is None:
            self._trainer = self._start(buffer)
        drawn = draw_batch(buffer, self.config.batch, self._seed, self.steps_done)
        batch = drawn.to(self._device).float()
        if self.config.kind == "jumprelu":  # Its gradient reaches features that do not fire.
            with torch.enable_grad():
                self._trainer.step(batch)
        else:
            _sparse_step(self._trainer, batch)
        self.steps_done += 1
        self._trainer.n_training_steps = self.steps_done

    def save_checkpoint(self) -> None:
        """Store this step's state, and only then remove that of earlier steps."""
        earlier = list(self._checkpoints.glob("step-*"))
        with replacing(_checkpoint(self._checkpoints, self.steps_done)) as scratch:
            self._trainer.sae.save_model(scratch)
            self._trainer.save_trainer_state(scratch)
        for folder in earlier:
            shutil.rmtree(folder)

    def finish(self, folder: Path) -> None:
        """Write the SAE in sae-lens's format, to read activations at their natural scale."""
        trainer, self._trainer = self._trainer, None
        trainer.sae.fold_activation_norm_scaling_factor(trainer.activation_scaler.scaling_factor)
        trainer.sae.save_inference_model(folder)

    def _start(self, buffer: Tensor) -> Any:
        """sae-lens's trainer, with a new SAE or that of the last checkpoint."""
        config = self.config
        torch.manual_seed(self._seed)
        # The input is scaled to unit variance, and the decoder's bias starts at its mean.
        sample = buffer[:: max(1, len(buffer) // 8192)].float()
        scale = sample.shape[1] ** 0.5 / float(sample.norm(dim=1).median())
        sae = _untrained(config, sample.shape[1], self._metadata)
        sae.b_dec.data = scale * sample.mean(0).cpu()
        schedule = SAETrainerConfig(
            total_training_samples=config.steps * config.batch,
            train_batch_size_samples=config.batch,
            lr=config.learning_rate,
            lr_end=config.learning_rate / 10,
            lr_decay_steps=config.steps // 5,
            dead_feature_window=_steps_until_dead(config),
            device=str(self._device),
            autocast=self._device.type == "cuda",
        )
        trainer = sae_lens.SAETrainer(schedule, sae.to(self._device), iter(()))
        trainer.activation_scaler.scaling_factor = scale
        trainer.optimizer.param_groups[0]["fused"] = True  # One pass over the weights, not ten.
        if self.steps_done:
            log.info("Resuming from %s", saved := _checkpoint(self._checkpoints, self.steps_done))
            sae.load_weights_from_checkpoint(saved)
            with tensors_only():
                trainer.load_trainer_state(saved)
        return trainer


def draw_batch(buffer: Tensor, size: int, seed: int, step: int) -> Tensor:
    """Rows of the buffer, which are the same on every device."""
    random = torch.Generator().manual_seed(derive_seed(seed, step))
    return buffer[torch.randint(len(buffer), (size,), generator=random).to(buffer.device)]


def steps_saved(checkpoints: Path) -> int:
    """The step of the last checkpoint in the folder, or 0."""
    names = (folder.name.removeprefix("step-") for folder in checkpoints.glob("step-*"))
    return max(map(int, names), default=0)


def _steps_until_dead(config: TrainingConfig) -> int:
    """The number of silent steps after which a feature counts as dead.

    sae-lens's 1,000 would revive nothing in a short training. In much under 250,000 tokens,
    though, a rare feature would be taken for a dead one.
    """
    return min(max(config.steps // 10, 250_000 // config.batch), 1000)


def _checkpoint(checkpoints: Path, step: int) -> Path:
    return checkpoints / f"step-{step:09d}"


def _sparse_step(trainer: Any, batch: Tensor) -> None:
    """What `SAETrainer.step` does for a TopK or BatchTopK SAE, with a sparse gradient."""
    sae = trainer.sae
    active = topk.set_gradients(sae, trainer.activation_scaler(batch), trainer.dead_neurons)
    if sae.cfg.architecture() == "batchtopk":
        sae.update_topk_threshold(active.activations)
    trainer.n_forward_passes_since_fired += 1
    trainer.n_forward_passes_since_fired[active.features[active.activations > 0]] = 0
    torch.nn.utils.clip_grad_norm_(sae.parameters(), 1.0)
    trainer.optimizer.step()
    trainer.optimizer.zero_grad()
    trainer.lr_scheduler.step()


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
