"""Training several SAEs on one pass over a corpus, in one process or shared among several."""

import logging
import math
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError
from sotlab.features.batches import Batcher, in_groups
from sotlab.features.buffers import Process, read_buffers
from sotlab.features.config import TrainingConfig
from sotlab.features.readers import HookReader
from sotlab.runs.artefacts import Artefact
from sotlab.runs.progress import progress
from sotlab.runs.settings import Settings

log = logging.getLogger(__name__)

_BATCH_TOKENS = 2048
_TEXTS_SORTED_TOGETHER = 256
_CHECKPOINT_SECONDS = 60.0


class WantedSae(Settings):
    """An SAE that has yet to be trained."""

    hook: str
    config: TrainingConfig
    artefact: Artefact
    """Where it is stored once it is trained."""

    @property
    def checkpoints(self) -> Path:
        """The folder from which an interrupted training goes on."""
        return self.artefact.path.with_suffix(".training")


class SaeJob(Settings):
    """SAEs that differ only in their hook and their number of features."""

    saes: tuple[WantedSae, ...]
    model: ModelConfig
    model_folder: Path
    fingerprint: str
    corpus_label: str
    context: int
    seed: int

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.model, self.model_folder, self.fingerprint)

    def metadata(self, hook: str) -> dict[str, Any]:
        """What sae-lens stores with the SAE."""
        return {
            "model_name": self.model.name,
            "hook_name": hook,
            "dataset_path": self.corpus_label,
            "context_size": self.context,
        }


def buffer_count(config: TrainingConfig) -> int:
    """How many times the buffer is filled. Each filling serves at least one step."""
    return min(config.steps, math.ceil(config.tokens / config.buffer))


def carry_out(
    job: SaeJob, texts_by_buffer: Iterable[list[str]], reader: HookReader, process: Process
) -> None:
    """Train the job's SAEs. Each process reads a share of the texts, and trains a share of them."""
    from sotlab.features.training import Training, steps_saved

    config, batcher = job.saes[0].config, Batcher(load_tokenizer(job.files), job.context)
    count, hooks = buffer_count(config), list(dict.fromkeys(sae.hook for sae in job.saes))
    # The processes agree on this, since none saves a checkpoint before all have read a buffer.
    first_step = min(steps_saved(sae.checkpoints) for sae in job.saes)
    trainings = [
        (
            sae,
            Training(sae.config, job.seed, job.metadata(sae.hook), sae.checkpoints, reader.device),
        )
        for sae in job.saes[process.index :: process.count]
    ]
    saved_at = [time.monotonic()] * len(trainings)
    steps_left = sum(config.steps - training.steps_done for _, training in trainings)
    with progress("training the SAE", steps_left) as advance:
        for number, texts in enumerate(texts_by_buffer, 1):
            last_step = math.ceil(number * config.steps / count)  # Buffers share the steps evenly.
            if last_step <= first_step:
                continue
            groups = in_groups(texts, _TEXTS_SORTED_TOGETHER)
            batches = [batch for part in groups for batch in batcher.batches(part, _BATCH_TOKENS)]
            kept = [sae.hook for sae, _ in trainings]
            buffers = read_buffers(reader, batches, hooks, kept, process)
            for place, (sae, training) in enumerate(trainings):
                _check_size(job, len(buffers.get(sae.hook, ())), config.tokens // count)
                while training.steps_done < last_step:
                    training.step(buffers[sae.hook])
                    # With more SAEs each waits longer, so that saving takes the same share of time.
                    is_due = time.monotonic() - saved_at[place] > _CHECKPOINT_SECONDS * len(kept)
                    if is_due and training.steps_done < config.steps:
                        training.save_checkpoint()
                        saved_at[place] = time.monotonic()
                    advance()
                if number == count:
                    sae.artefact.ensure(training.finish)
                    shutil.rmtree(sae.checkpoints, ignore_errors=True)
            del buffers  # Two sets of buffers are never held at once.


def _check_size(job: SaeJob, tokens: int, expected: int) -> None:
    if tokens < (batch := job.saes[0].config.batch):
        raise UserError(f"{job.corpus_label} has under {batch} tokens to train on.")
    if tokens < 0.5 * expected:
        log.warning("%s gave %d tokens, not %d.", job.corpus_label, tokens, expected)
