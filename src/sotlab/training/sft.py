"""Priming: TRL's SFT on the replies alone."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

from datasets import Dataset, disable_progress_bars
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

from sotlab.engines.config import PROMPT_DATE
from sotlab.runs.hashing import digest
from sotlab.runs.progress import progress
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import SftJob
from sotlab.training.stopping import must_stop
from sotlab.training.trainers import arguments, export, train, trainee


def prime(job: SftJob) -> None:
    """Fine-tune on the examples, and leave the model in the job's folder, with priming.json."""
    files, config, saved = job.files(), job.sft, job.folder / "training"
    encoding = Encoding(files, job.raw)
    disable_progress_bars()
    examples, held_out = _dataset(job.train, encoding), _dataset(job.validation, encoding)
    args = arguments(
        SFTConfig,
        job,
        saved,
        config.batch,
        num_train_epochs=config.epochs,
        learning_rate=config.learning_rate,
        lr_scheduler_type="cosine",
        warmup_steps=math.floor(0.1 * _steps(job)),
        max_length=None,
        completion_only_loss=True,
    )
    trainer = SFTTrainer(
        **trainee(job, files, encoding.chat, config.lora),
        args=args,
        train_dataset=examples,
        eval_dataset=held_out,
    )
    paused, stop = _paused(job), _StopWhenAsked(job)
    trainer.add_callback(stop)
    with progress(f"SFT of {job.name}", _steps(job)) as advance:
        train(trainer, advance, paused if paused.exists() else None)
    trainer.accelerator.wait_for_everyone()
    if stop.step:
        if trainer.is_world_process_zero():
            shutil.rmtree(paused, ignore_errors=True)
            (saved / f"checkpoint-{stop.step}").rename(paused)
        return
    validation_loss = trainer.evaluate()["eval_loss"] if held_out else None
    trainer.save_model()
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        export(saved, files, encoding.chat, job.folder)
        shutil.rmtree(saved)
        record = {
            "examples": len(job.train),
            "reply_tokens": sum(map(sum, examples["completion_mask"])) / len(job.train),
            "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
            "validation_loss": validation_loss,
        }
        (job.folder / "priming.json").write_text(json.dumps(record))
        shutil.rmtree(paused, ignore_errors=True)


class _StopWhenAsked(TrainerCallback):
    """Saves and stops after a SIGTERM. `step` is where it did, or 0."""

    def __init__(self, job: SftJob) -> None:
        self._job, self.step = job, 0

    def on_step_end(self, _args: Any, state: Any, control: Any, **_: Any) -> None:
        if must_stop(self._job):
            control.should_save = control.should_training_stop = True
            self.step = state.global_step


def _paused(job: SftJob) -> Path:
    """Where a stopped job leaves its state. Its own folder is scratch, and goes with it."""
    decisive = job.model_dump(mode="json", exclude={"folder", "hardware", "trackers"})
    # These stay out of the name, so that stored paused jobs keep theirs.
    del decisive["model"]["engine"]["device"]
    if job.model.date == PROMPT_DATE:
        del decisive["model"]["date"]
    return job.folder.with_name(f"paused-{digest(decisive)[:16]}")


def _steps(job: SftJob) -> int:
    return job.sft.epochs * math.ceil(len(job.train) / job.sft.batch)


def _dataset(examples: list[tuple[str, str]], encoding: Encoding) -> Any:
    rows = []
    for question, text in examples:
        prompt = encoding.prompt(question)
        reply = encoding.reply(prompt, text)
        mask = [0] * len(prompt.ids) + [1] * len(reply)
        rows.append({"input_ids": prompt.ids + reply, "completion_mask": mask})
    return Dataset.from_list(rows) if rows else None
