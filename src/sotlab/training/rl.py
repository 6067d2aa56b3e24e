"""TRL's GRPO or RLOO on a task with an exact grader, from the start or from a checkpoint."""

import logging
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

from sotlab.engines.chat import Rendered
from sotlab.engines.files import ModelFiles
from sotlab.errors import EngineError, UserError
from sotlab.runs.hashing import derive_seed
from sotlab.runs.plugins import is_plugin
from sotlab.runs.progress import progress
from sotlab.training.beside import free_port
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob
from sotlab.training.policy import Policy
from sotlab.training.recorder import Recorder
from sotlab.training.reward import mark, own_rewards
from sotlab.training.rollout_server import rollout_server
from sotlab.training.sampler import Sampler
from sotlab.training.trainers import arguments, train, trainee

log = logging.getLogger(__name__)


class _Grpo(Sampler, GRPOTrainer):
    pass


class _Rloo(Sampler, RLOOTrainer):
    pass


def reinforce(job: RlJob) -> None:
    files, policy = job.files(), Policy(job.folder)
    encoding = Encoding(files, job.raw)
    prompts = [encoding.prompt(problem.question) for problem in job.train]
    test = [encoding.prompt(problem.question) for problem in job.test]
    context = _context(job, files, prompts + test)
    args = _arguments(job, policy, context, encoding.chat.eos_ids)
    with ExitStack() as beside:
        if PartialState().is_main_process:
            policy.rewind()
            if job.hardware.server_gpus:
                server = rollout_server(job, files, encoding.chat.tokenizer, context)
                args.vllm_server_base_url = beside.enter_context(server)
                args.vllm_group_port = free_port()  # TRL's own is the same for every job on a node.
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
    policy = Policy(job.folder)
    try:
        trainer = (_Grpo if job.rl.algorithm == "grpo" else _Rloo)(
            job,
            [prompt.ids for prompt in prompts],
            **trainee(job, files, encoding.chat, job.rl.lora),
            args=args,
            reward_funcs=_reward(job, encoding, prompts),
            train_dataset=Dataset.from_dict({"prompt": list(map(str, _order(job)))}),
        )
    except OSError as error:
        if not (url := args.vllm_server_base_url):
            raise
        raise EngineError(f"The rollout server {url} did not join: {error}") from None
    trainer.add_callback(Recorder(job, trainer, files, encoding, test))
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


def _reward(job: RlJob, encoding: Encoding, rendered: Sequence[Rendered]) -> Callable[..., Any]:
    def answer(
        prompts: list[str],
        completion_ids: list[list[int]],
        trainer_state: Any,
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float]:
        marks, cuts, texts = [], [], []
        for index, ids in zip(map(int, prompts), completion_ids, strict=True):
            text, truncated = encoding.text(rendered[index], ids)
            marks.append(mark(job.train[index], text, truncated))
            cuts.append(truncated)
            texts.append(text)
        log_metric("accuracy", fmean(marked.correct for marked in marks))
        log_metric("format", fmean(marked.formatted for marked in marks))
        log_metric("cut_off", fmean(cuts))
        if is_plugin(job.rl.reward):
            problems = [job.train[int(index)] for index in prompts]
            rewards = own_rewards(
                job.rl.reward,
                problems,
                texts,
                completion_ids=completion_ids,
                trainer_state=trainer_state,
            )
        else:
            rewards = [marked.reward(job.rl) for marked in marks]
        if job.shuffled:
            place = (trainer_state.global_step, PartialState().process_index)
            random.Random(derive_seed("shuffle", job.seed, *place)).shuffle(rewards)
        return rewards

    return answer


def _context(job: RlJob, files: ModelFiles, prompts: Sequence[Rendered]) -> int:
    longest, limit = max(len(own.ids) for own in prompts), files.shape("max_position_embeddings")
    if limit and longest + job.rl.max_tokens > limit:
        raise UserError(
            f"The longest prompt ({longest} tokens) and rl.max_tokens ({job.rl.max_tokens}) exceed "
            f"the context of {job.model.name}, which is {limit}."
        )
    return longest + job.rl.max_tokens


def _arguments(job: RlJob, policy: Policy, context: int, eos_ids: list[int]) -> Any:
    config, hardware = job.rl, job.hardware
    own: dict[str, Any] = {}
    if hardware.rollouts != "transformers":
        own = {
            "use_vllm": True,
            "vllm_mode": "server" if hardware.rollouts == "server" else "colocate",
            "vllm_server_base_url": hardware.url,
            "vllm_gpu_memory_utilization": hardware.gpu_memory,
            "vllm_max_model_length": context,
            "generation_kwargs": {"stop_token_ids": eos_ids},
        }
    if config.kl and not config.lora:
        own["model_init_kwargs"] = {"device_map": None}  # Or the reference takes every GPU.
        # TRL warns that it will ignore this, and then applies it to the reference.
        logging.getLogger(f"trl.trainer.{config.algorithm}_trainer").addFilter(_is_news)
    if config.algorithm == "grpo":
        # TRL's default weighs whole sequences, which shrinks the gradient as traces grow.
        own["vllm_importance_sampling_mode"] = "token_truncate"
    return arguments(
        GRPOConfig if config.algorithm == "grpo" else RLOOConfig,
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
        **own,
    )


def _is_news(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    return "model_init_kwargs" not in message and not message.endswith(": ['lm_head.weight'].")
