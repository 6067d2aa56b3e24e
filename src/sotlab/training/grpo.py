"""The demo's GRPO: TRL on answer reward alone, in one go, keeping only the last policy."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from sotlab.engines.files import ModelFiles
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import progress
from sotlab.training.config import GrpoConfig


def train_grpo(
    config: GrpoConfig,
    start: ModelFiles,
    prompts: Sequence[str],
    score: Callable[[int, str], float],
    seed: int,
    folder: Path,
) -> None:
    """Write the policy and its metrics.jsonl. `score` takes a prompt's index and a reply."""

    def correct(completions: list[str], index: list[int], **_: Any) -> list[float]:
        return [float(score(i, text)) for i, text in zip(index, completions, strict=True)]

    tokenizer = load_tokenizer(start)
    tokenizer.padding_side = "left"
    with TemporaryDirectory() as scratch, progress("GRPO", config.steps) as advance:
        trainer = GRPOTrainer(
            model=load_model(start, "float32"),
            processing_class=tokenizer,
            reward_funcs=correct,
            train_dataset=Dataset.from_dict({"prompt": prompts, "index": range(len(prompts))}),
            callbacks=[_OnStep(advance)],
            args=GRPOConfig(
                scratch,
                seed=derive_seed("grpo", seed) % 2**32,
                max_steps=config.steps,
                per_device_train_batch_size=config.problems_per_step * config.rollouts,
                num_generations=config.rollouts,
                max_completion_length=config.max_tokens,
                learning_rate=config.learning_rate,
                use_cpu=not torch.cuda.is_available(),
                bf16=False,
                gradient_checkpointing=False,
                logging_steps=1,
                report_to="none",
                save_strategy="no",
                disable_tqdm=True,
            ),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    trainer.model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    steps = [entry for entry in trainer.state.log_history if "reward" in entry]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in steps))


class _OnStep(TrainerCallback):
    def __init__(self, advance: Callable[[], None]) -> None:
        self._advance = advance

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._advance()
