"""SAE training against sparsify, side by side in one run. `make .peers` installs sparsify.

Speed: with a GPU, 4,096 x 32,768 beside a model of Llama-8B's shape with random weights, where the
peak memory is checked too. Without, 576 x 9,216 on SmolLM2-135M's activations.
With --corpus, both then train on the same batches of SmolLM2's activations, and are scored on
held-out text. Each side has its own default optimiser and learning rate.

The manual's figures are for one thread, with k = 32 and batches of 2,048 from layer 15, where
sparsify takes 3,410 tokens/s with no feature dead. For quality, each trains for 250 steps on
120,000 tokens of DeepSeek-R1's traces (jinulee-v/reasoningflow) and of Switchboard. A feature is
dead if it never fires on 23,600 held-out tokens. sotlab revives dead features, as sparsify by
default does not, and counting that it is twice as fast.

On a GPU the peak must be under 80 GB. By arithmetic it is about 25: 16 for the model, 4.3 for the
SAE with its gradient and Adam's state, 2 for the buffer, and the rest for one step.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lens_peer import FOLDER as PEERS
from models import device, has_gpu
from sae_lens import SAE
from scan_speed import LAYER, model_and_tokenizer, seconds
from torch import Tensor

from sotlab.features.batches import CHARS_PER_TOKEN, Batcher
from sotlab.features.buffers import Process, read_buffers
from sotlab.features.config import SYNTHETIC, TextSource, TrainingConfig
from sotlab.features.corpus import Corpus, Split
from sotlab.features.hooks import hook_name
from sotlab.features.readers import StreamReader
from sotlab.features.training import Training, draw_batch
from sotlab.runs.manifest import hardware, package_versions

TARGET, GPU_BYTES, SEED = 1.2, 80e9, 0
NO_CHECKPOINTS = Path(os.devnull)
Coder = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From activations to their reconstruction, and the features that fire on any of them."""


class Sparsify:
    """The steps that sparsify's `Trainer.fit` takes with its default settings."""

    def __init__(self, config: TrainingConfig, buffer: Tensor) -> None:
        from schedulefree import ScheduleFreeWrapper
        from sparsify import SparseCoder, SparseCoderConfig
        from sparsify.sign_sgd import SignSGD

        torch.manual_seed(SEED)
        shape = SparseCoderConfig(num_latents=config.features, k=config.k)
        self.sae = SparseCoder(buffer.shape[1], shape, device(), torch.float32)
        self.sae.b_dec.data = draw_batch(buffer, config.batch, SEED, 0).float().mean(0).to(device())
        rate = 5e-3 / (config.features / 2**14) ** 0.5
        self.optimizer = ScheduleFreeWrapper(SignSGD(self.sae.parameters(), rate), momentum=0.95)
        self.optimizer.train()
        self.batch, self.steps_done = config.batch, 0

    def step(self, buffer: Tensor) -> None:
        batch = draw_batch(buffer, self.batch, SEED, self.steps_done).to(device())
        self.sae.set_decoder_norm_to_unit_norm()
        self.sae(batch if batch.is_cuda else batch.float()).fvu.backward()
        self.sae.remove_gradient_parallel_to_decoder_directions()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps_done += 1

    def coder(self) -> Coder:
        self.optimizer.eval()

        def code(batch: Tensor) -> tuple[Tensor, Tensor]:
            output = self.sae(batch)
            return output.sae_out, output.latent_indices[output.latent_acts > 0]

        return code


def has_sparsify() -> bool:
    if not torch.cuda.is_available():
        os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
    sys.path.append(str(PEERS))
    return (PEERS / "sparsify").is_dir()


def sotlab(config: TrainingConfig) -> Training:
    return Training(config, SEED, {}, NO_CHECKPOINTS, device())


def sotlab_coder(training: Training) -> Coder:
    """The SAE as sae-lens loads it from the folder that the training writes."""
    with TemporaryDirectory() as folder:
        training.finish(Path(folder))
        sae = SAE.load_from_disk(folder, str(device()))

    def code(batch: Tensor) -> tuple[Tensor, Tensor]:
        features = sae.encode(batch)
        return sae.decode(features), features.any(0).nonzero()[:, 0]

    return code


def activations(model: Any, tokenizer: Any, corpus: Corpus, split: Split, tokens: int) -> Tensor:
    batcher, hook = Batcher(tokenizer, 128), hook_name(LAYER)
    placed = corpus.passages(split, tokens, batcher.context * CHARS_PER_TOKEN, batcher.count_tokens)
    batches = batcher.batches([text for _, text in placed], 2048)
    return read_buffers(StreamReader(model, LAYER), batches, [hook], [hook], Process())[hook]


def time_steps(trainer: Training | Sparsify, buffer: Tensor, steps: int) -> float:
    # sparsify's trainer turns TensorFloat-32 on.
    is_peer_on_gpu = isinstance(trainer, Sparsify) and torch.cuda.is_available()
    torch.set_float32_matmul_precision("high" if is_peer_on_gpu else "highest")
    return seconds(lambda: [trainer.step(buffer) for _ in range(steps)])


def check_memory(shape: dict[str, int], buffer: Tensor) -> bool:
    """Over the costliest kind of step, in which nearly every feature is dead and is revived."""
    training = sotlab(TrainingConfig(**shape))
    training.step(buffer)
    training._trainer.n_forward_passes_since_fired += 1000
    time_steps(training, buffer, 3)
    peak = torch.cuda.max_memory_reserved()
    result = {"peak_gb_with_the_model": round(peak / 1e9, 1), "buffer_on": buffer.device.type}
    print(json.dumps(result | {"fits_80_gb": peak < GPU_BYTES}))
    return peak < GPU_BYTES


def compare_speed(shape: dict[str, int], buffer: Tensor, steps: int, rounds: int) -> None:
    """No feature is dead yet on either side."""
    kinds = ("topk", "batchtopk")
    sides: dict[str, Training | Sparsify] = {
        kind: sotlab(TrainingConfig(**shape, kind=kind, steps=10_000)) for kind in kinds
    }
    sides["sparsify"] = Sparsify(TrainingConfig(**shape), buffer)
    for side in sides.values():
        time_steps(side, buffer, 2)
    times = [
        {name: time_steps(side, buffer, steps) for name, side in sides.items()}
        for _ in range(rounds)
    ]
    tokens = steps * shape["batch"]
    for kind in kinds:
        ratio = statistics.median(took["sparsify"] / took[kind] for took in times)
        speeds = [[round(tokens / took[name]) for name in (kind, "sparsify")] for took in times]
        result = {"arm": kind, "against": "sparsify", "ratio": round(ratio, 3)}
        print(json.dumps(result | {"gpu_target": TARGET, "tokens_per_second": speeds}))


def compare_quality(config: TrainingConfig, buffer: Tensor, held_out: Tensor) -> None:
    """A dead feature is one that never fires on the held-out tokens."""
    held_out = held_out.to(device()).float()
    variance = float((held_out - held_out.mean(0)).square().sum())
    for side in (sotlab(config), Sparsify(config, buffer)):
        took = time_steps(side, buffer, config.steps)
        code = side.coder() if isinstance(side, Sparsify) else sotlab_coder(side)
        error, fired = 0.0, set()
        with torch.no_grad():
            for batch in held_out.split(2048):
                decoded, features = code(batch)
                error += float((decoded - batch).square().sum())
                fired.update(features.unique().tolist())
        result = {
            "trainer": "sparsify" if isinstance(side, Sparsify) else "sotlab",
            "explained_variance": round(1 - error / variance, 4),
            "dead_share": round(1 - len(fired) / config.features, 4),
            "tokens": {"distinct": len(buffer), "held_out": len(held_out)},
            "tokens_per_second": round(config.steps * config.batch / took),
        }
        print(json.dumps(result))


def main() -> int:
    on_gpu = has_gpu()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, default=32768 if on_gpu else 9216)
    parser.add_argument("--k", type=int, default=64 if on_gpu else 32)
    parser.add_argument("--batch", type=int, default=4096 if on_gpu else 2048)
    parser.add_argument("--tokens", type=int, default=250_000 if on_gpu else 8192)
    parser.add_argument("--steps", type=int, default=30 if on_gpu else 5, help="In a timed round.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--corpus", nargs="+", default=[], metavar="FILE")
    parser.add_argument("--corpus-tokens", type=int, default=130_000)
    parser.add_argument("--corpus-steps", type=int, default=250)
    parser.add_argument("--tiny", action="store_true", help="Only show that it runs.")
    if parser.parse_args().tiny:
        parser.set_defaults(features=128, k=4, batch=64, tokens=1024, steps=1, rounds=1)
    options = parser.parse_args()
    print(json.dumps({"hardware": hardware(), "packages": package_versions(), **vars(options)}))
    shape = {name: getattr(options, name) for name in ("features", "k", "batch")}
    model, tokenizer = model_and_tokenizer(on_gpu, options.tiny)
    buffer = activations(model, tokenizer, Corpus([SYNTHETIC], 0), "selection", options.tokens)
    fits = not torch.cuda.is_available() or check_memory(shape, buffer)
    if not has_sparsify():
        reason = "it is not installed. Run: make .peers"
        print(json.dumps({"against": "sparsify", "not_run": reason}))
        return int(not fits)
    compare_speed(shape, buffer, options.steps, options.rounds)
    if options.corpus:
        model, tokenizer = model_and_tokenizer(on_gpu=False, tiny=options.tiny)
        corpus = Corpus([TextSource(name=file) for file in options.corpus], 0)
        sizes = {"selection": options.corpus_tokens, "held_out": options.corpus_tokens // 6}
        buffers = [activations(model, tokenizer, corpus, *size) for size in sizes.items()]
        compare_quality(TrainingConfig(**shape, steps=options.corpus_steps), *buffers)
    return int(not fits)


if __name__ == "__main__":
    sys.exit(main())
