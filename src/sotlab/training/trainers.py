"""What SFT and RL share: the model to train, the trainer's arguments, and the saved result."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants as hub_constants
from peft import LoraConfig, PeftModel
from transformers import GenerationConfig, PrinterCallback, TrainerCallback

from sotlab.engines.chat import Chat
from sotlab.engines.files import ModelFiles
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.runs.atomic import link
from sotlab.runs.hashing import derive_seed
from sotlab.training.config import Lora
from sotlab.training.jobs import Job
from sotlab.training.policy import VECTORS_FILE

_SFT_MICRO_BATCH = 8


def in_bfloat16() -> bool:
    """Whether training computes in bfloat16, as it does on a GPU that has it."""
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def trainee(
    job: Job, files: ModelFiles, chat: Chat, lora: Lora | None, frozen: bool = False
) -> dict[str, Any]:
    """A trainer's arguments for its model, whose weights are `frozen` if only vectors learn.

    Weights that learn stay in float32: bfloat16 would round a step of 1e-6 away.
    """
    tokenizer = chat.tokenizer
    if tokenizer.eos_token_id is None:
        tokenizer.eos_token_id = chat.eos_ids[0]
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token = tokenizer.eos_token
    dtype = "bfloat16" if (lora or frozen) and in_bfloat16() else "float32"
    model = load_model(files, dtype, placed=False)
    model.generation_config = _plain_generation(chat)
    adapter = None
    if lora:
        adapter = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear", task_type="CAUSAL_LM"
        )
    torch.manual_seed(derive_seed("adapter", job.seed))
    return {"model": model, "processing_class": tokenizer, "peft_config": adapter}


def arguments(kind: Callable[..., Any], job: Job, output: Path, batch: int, **options: Any) -> Any:
    """TRL's settings of that kind. `batch` is the sequences in one update, over all processes."""
    hub_constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL would report each trainer that is made.
    on_gpu, share = torch.cuda.is_available(), batch // job.hardware.processes
    # RL takes its whole share at once, and deals it into passes by their tokens.
    most = share if job.kind == "rl" else job.hardware.micro_batch or _SFT_MICRO_BATCH
    at_once = max(size for size in range(1, most + 1) if share % size == 0)
    made = kind(
        output_dir=str(output),
        run_name=job.name,
        seed=derive_seed(job.kind, job.seed) % 2**32,
        per_device_train_batch_size=at_once,
        per_device_eval_batch_size=at_once,
        gradient_accumulation_steps=share // at_once,
        use_cpu=not on_gpu,
        bf16=in_bfloat16(),
        gradient_checkpointing=on_gpu,
        ddp_backend="gloo" if job.hardware.processes > 1 and not on_gpu else None,
        ddp_find_unused_parameters=False,
        logging_steps=1,
        report_to=list(job.trackers) or "none",
        save_strategy="no",
        disable_tqdm=True,
        **options,
    )
    made._n_gpu = min(made.n_gpu, 1)  # One process would otherwise spread over every GPU.
    return made


def train(trainer: Any, advance: Callable[..., None], resume: Path | None = None) -> None:
    """Run the trainer, from its state in `resume` if any, and call `advance` after each step."""

    class Advance(TrainerCallback):
        def on_train_begin(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
            advance(state.global_step)

        def on_step_end(self, *_: Any, **__: Any) -> None:
            if trainer.is_world_process_zero():
                advance()

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Advance())
    trainer.train(resume_from_checkpoint=str(resume) if resume else None)


def export(saved: Path, start: ModelFiles, chat: Chat, folder: Path) -> None:
    """From what a trainer saved, write a model that every engine loads. An adapter is merged.

    If it learnt only vectors, their file is all that is written.
    """
    folder.mkdir(exist_ok=True)
    if (saved / VECTORS_FILE).exists():
        link(saved / VECTORS_FILE, folder / VECTORS_FILE)
        return
    if (saved / "adapter_config.json").exists():
        base = load_model(start, "float32", placed=False)
        merged = PeftModel.from_pretrained(base, saved, torch_device="cpu").merge_and_unload()
        merged.generation_config = _plain_generation(chat)
        merged.save_pretrained(folder)
    else:
        for pattern in ("model*.safetensors*", "config.json", "*.py"):
            for file in saved.glob(pattern):
                link(file, folder / file.name)
        _plain_generation(chat).save_pretrained(folder)
    chat.tokenizer.save_pretrained(folder)


def _plain_generation(chat: Chat) -> Any:
    """Generation settings without the model's top-k or penalty, which it was not trained with."""
    return GenerationConfig(
        bos_token_id=chat.tokenizer.bos_token_id,
        eos_token_id=chat.eos_ids,
        pad_token_id=chat.tokenizer.pad_token_id,
    )
