"""Training a TopK SAE with sae-lens, and measuring it on text that it has not seen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from sae_lens import SAETrainer, TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata

from sotlab.features.config import SaeConfig
from sotlab.features.stream import Activations, LayerReader
from sotlab.runs.progress import track

_BATCH_TOKENS = 512
_SPLICED_ROWS = 8


@dataclass(frozen=True)
class SaeQuality:
    l0: float
    explained_variance: float
    loss: float
    spliced_loss: float
    """The model's loss with the SAE's reconstruction in place of the stream."""


def train_sae(
    config: SaeConfig, data: Activations, seed: int, metadata: dict[str, Any], folder: Path
) -> None:
    """Write an SAE in sae-lens's format that reads the stream at its natural scale."""
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokens = data.stream[data.usable]  # [tokens, width]
    width = tokens.shape[1]
    scale = width**0.5 / data.median_norm
    tokens *= scale
    shape = TopKTrainingSAEConfig(
        d_in=width, d_sae=config.features, k=config.k, metadata=SAEMetadata(**metadata)
    )
    sae = TopKTrainingSAE(shape)
    sae.b_dec.data = tokens.mean(0)
    schedule = SAETrainerConfig(
        total_training_samples=config.steps * _BATCH_TOKENS,
        train_batch_size_samples=_BATCH_TOKENS,
        lr=config.learning_rate,
        lr_end=config.learning_rate / 10,
        lr_decay_steps=config.steps // 5,
        device=device,
    )
    batches = (tokens[torch.randint(len(tokens), (_BATCH_TOKENS,))] for _ in range(config.steps))
    trainer = SAETrainer(schedule, sae.to(device), batches)
    for _ in track(range(config.steps), "training the SAE"):
        trainer.step(next(batches))
        trainer.n_training_steps += 1
    sae.fold_activation_norm_scaling_factor(scale)
    sae.save_inference_model(folder)


@torch.no_grad()
def measure(sae: Any, data: Activations, reader: LayerReader) -> SaeQuality:
    active = error = 0.0
    tokens = data.stream[data.usable]
    for batch in tokens.split(4096):
        features = sae.encode(batch)
        active += float(features.count_nonzero())
        error += float((sae.decode(features) - batch).square().sum())
    sample = data[:_SPLICED_ROWS]
    spliced = sample.stream.clone()
    spliced[sample.usable] = sae(sample.stream[sample.usable])

    def loss(streams: torch.Tensor) -> float:
        losses = [
            -reader.next_token_logprobs(stream[None])[0, :-1].gather(1, ids[1:, None]).mean()
            for stream, ids in zip(streams, sample.text.ids, strict=True)
        ]
        return float(torch.stack(losses).mean())

    return SaeQuality(
        l0=active / len(tokens),
        explained_variance=1 - error / float((tokens - tokens.mean(0)).square().sum()),
        loss=loss(sample.stream),
        spliced_loss=loss(spliced),
    )
