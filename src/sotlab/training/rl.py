"""TRL's GRPO or RLOO on a task, from the start or from a checkpoint."""

import logging
import os
import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

from sotlab.engines.chat import Rendered
from sotlab.engines.files import ModelFiles
from sotlab.errors import EngineError, UserError, suggest
from sotlab.runs.hashing import derive_seed
from sotlab.runs.plugins import keeping_code
from sotlab.runs.progress import progress
from sotlab.training.beside import free_port
from sotlab.training.config import RlConfig
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob
from sotlab.training.policy import Policy
from sotlab.training.recorder import Recorder
from sotlab.training.reward import check_rewards
from sotlab.training.rewarding import Scorer
from sotlab.training.rollout_server import KEY_VARIABLE, rollout_server, sending_key
from sotlab.training.sampler import Sampler
from sotlab.training.trainers import arguments, in_bfloat16, train, trainee

log = logging.getLogger(__name__)


class _Grpo(Sampler, GRPOTrainer):
    pass


class _Rloo(Sampler, RLOOTrainer):
    pass


_SETTINGS = {"grpo": GRPOConfig, "rloo": RLOOConfig}


def check_trl_settings(config: RlConfig) -> None:
    """That TRL knows each of `rl.trl`, and takes its value."""
    kind = _SETTINGS[config.algorithm]
    known = [field.name for field in fields(kind)]
    if name := min(config.trl.keys() - known, default=None):
        raise UserError(f"rl.trl: {kind.__name__} has no {name!r}. {suggest(name, known):.200}")
    try:
        kind(output_dir="unused", use_cpu=True, bf16=False, **config.trl)
    except (TypeError, ValueError) as error:
        raise UserError(f"rl.trl: {error}") from None


@keeping_code()
def reinforce(job: RlJob) -> None:
    check_rewards(job.rl, job.train)
    files, policy = job.files(), Policy(job.folder)
    encoding = Encoding(files, job.raw)
    prompts = list(map(encoding.problem, job.train))
    test = list(map(encoding.problem, job.test))
    context = _context(job, files, prompts + test)
    args = _arguments(job, policy, context, encoding.chat.eos_ids)
    with ExitStack() as beside:
        if PartialState().is_main_process:
            policy.rewind()
            policy.check_sharding(job.hardware.fsdp)
            if job.hardware.server_gpus:
                server = rollout_server(job, files, encoding.chat.tokenizer, context)
                args.vllm_server_base_url = beside.enter_context(server)
                args.vllm_group_port = free_port()  # TRL's own is the same for every job on a node.
            elif url := job.hardware.url:
                beside.enter_context(sending_key(url, os.environ.get(KEY_VARIABLE)))
        PartialState().wait_for_everyone()
        _train(job, args, files, encoding, prompts, test)


def _train(
    job: RlJob,
    args: Any,
    files: ModelFiles,
    encoding: Encoding,
    prompts: list[Rendered],
    test: list[Rendered],
) -> None:
    policy, scorer = Policy(job.folder), Scorer(job, encoding, prompts)
    logging.getLogger(f"trl.trainer.{job.rl.algorithm}_trainer").addFilter(_is_news)
    try:
        trainer = (_Grpo if job.rl.algorithm == "grpo" else _Rloo)(
            job,
            [prompt.ids for prompt in prompts],
            **trainee(job, files, encoding.chat, job.rl.lora),
            args=args,
            reward_funcs=scorer.total,
            train_dataset=Dataset.from_dict({"prompt": list(map(str, _order(job)))}),
        )
    except OSError as error:
        if not (url := args.vllm_server_base_url):
            raise
        raise EngineError(f"The rollout server {url} did not join: {error}") from None
    trainer.add_callback(Recorder(job, trainer, files, encoding, test, scorer))
    if (done := policy.complete_step) and trainer.is_world_process_zero():
        log.info("%s: resuming after step %d", job.name, done)
    if getattr(trainer.model.config, "tie_word_embeddings", False):
        logging.getLogger("transformers.trainer").addFilter(_is_news)  # The head is saved once.
    with progress(job.name, job.rl.steps) as advance:
        train(trainer, advance, policy.state(done) if done else None)


def _order(job: RlJob) -> list[int]:
    """Every problem once before any comes again. Arms with one seed meet the same ones."""
    rng, wanted = (
        random.Random(derive_seed("order", job.seed)),
        job.rl.steps * job.rl.problems_per_step,
    )
    order: list[int] = []
    while len(order) < wanted:
        order += rng.sample(range(len(job.train)), len(job.train))
    return order[:wanted]


def _context(job: RlJob, files: ModelFiles, prompts: Sequence[Rendered]) -> int:
    longest, limit = max(len(each.ids) for each in prompts), files.shape("max_position_embeddings")
    if limit and longest + job.rl.max_tokens > limit:
        raise UserError(
            f"The longest prompt ({longest} tokens) and rl.max_tokens ({job.rl.max_tokens}) exceed "
            f"the context of {job.model.name}, which is {limit}."
        )
    return longest + job.rl.max_tokens


def _arguments(job: RlJob, policy: Policy, context: int, eos_ids: list[int]) -> Any:
    config, hardware = job.rl, job.hardware
    options: dict[str, Any] = {}
    if hardware.rollouts != "transformers":
        options = {
            "use_vllm": True,
            "vllm_mode": "server" if hardware.rollouts == "server" else "colocate",
            "vllm_server_base_url": hardware.url,
            "vllm_gpu_memory_utilization": hardware.gpu_memory,
            "vllm_max_model_length": context,
            "generation_kwargs": {"stop_token_ids": eos_ids},
        }
    if config.kl and not config.lora:
        options["model_init_kwargs"] = {"device_map": None}  # Or the reference takes every GPU.
        if in_bfloat16():  # The policy computes in it too, and the reference never learns.
            options["model_init_kwargs"]["dtype"] = "bfloat16"
    if config.algorithm == "grpo":
        # TRL's default weighs whole sequences, which shrinks the gradient as traces grow.
        options["vllm_importance_sampling_mode"] = "token_truncate"
        options["loss_type"] = config.loss
    return arguments(
        _SETTINGS[config.algorithm],
        job,
        policy.states,
        config.problems_per_step * config.rollouts,
        max_steps=config.steps,
        num_generations=config.rollouts,
        max_completion_length=config.max_tokens,
        temperature=config.temperature,
        learning_rate=config.learning_rate,
        lr_scheduler_type=config.schedule,
        beta=config.kl,
        shuffle_dataset=False,
        disable_dropout=True,
        trust_remote_code=job.model.trust_remote_code,
        **options | config.trl,
    )


def _is_news(record: logging.LogRecord) -> bool:
    """The reference model's options are meant, and unscored rollouts are counted."""
    expected = ("model_init_kwargs", "All reward functions returned", ": ['lm_head.weight'].")
    return not any(text in record.getMessage() for text in expected)
