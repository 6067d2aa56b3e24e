"""TRL's GRPO or RLOO on a protocol's episodes, from the start or from a checkpoint."""

import logging
import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import fields
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from trl import GRPOConfig, RLOOConfig

from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import EngineError, UserError, suggest
from sotlab.runs.hashing import derive_seed
from sotlab.runs.plugins import keeping_code
from sotlab.runs.progress import progress
from sotlab.training import vllm_sampling
from sotlab.training.beside import free_port
from sotlab.training.config import RlConfig
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob, check_hardware
from sotlab.training.learned_vectors import Vectors, learned_layers
from sotlab.training.moving_reference import MovingReference
from sotlab.training.playing import Player
from sotlab.training.policy import Policy
from sotlab.training.protocols import load_protocol
from sotlab.training.recorder import Recorder
from sotlab.training.reward import check_rewards
from sotlab.training.rollout_server import KEY_VARIABLE, rollout_server, sending_key
from sotlab.training.sampling import Sampler, TransformersSampler, skeleton_of
from sotlab.training.trainers import arguments, in_bfloat16, train, trainee
from sotlab.training.trl_options import refuse_router_loss
from sotlab.training.updating import Grpo, Rloo

log = logging.getLogger(__name__)

_SETTINGS = {"grpo": GRPOConfig, "rloo": RLOOConfig}
_LEAST_CONTEXT = 64


def check_trl_settings(config: RlConfig) -> None:
    """Check that TRL knows each of `rl.trl`, and takes its value."""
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
    """Train until the job's last step."""
    files, policy = job.files(), Policy(job.folder)
    check_rewards(job.rl, job.train)
    check_hardware(job.rl, job.hardware, bool(job.steering or job.probes))
    load_protocol(job.rl)
    if not policy.complete_step:
        refuse_router_loss(job.rl, files)
    encoding = Encoding(files, job.raw)
    context = _context(job, encoding)
    args = _arguments(job, policy, context)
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
        trainer = beside.enter_context(_trainer(job, args, encoding))
        if (done := policy.complete_step) and trainer.is_world_process_zero():
            log.info("%s: resuming after step %d", job.name, done)
        with progress(job.name, job.rl.steps) as advance:
            train(trainer, advance, policy.state(done) if done else None)


@contextmanager
def _trainer(job: RlJob, args: Any, encoding: Encoding) -> Iterator[Any]:
    """TRL's trainer, joined to the sampler and the partners, which are closed afterwards."""
    files, rollouts, layers = encoding.files, job.hardware.rollouts, _hooked_layers(job, encoding)
    for name in (f"trl.trainer.{job.rl.algorithm}_trainer", "transformers.trainer"):
        logging.getLogger(name).addFilter(_is_news)
    model = trainee(job, files, encoding.chat, job.rl.lora, frozen=bool(job.rl.vectors))
    skeleton = skeleton_of(model["model"])  # Before TRL and an adapter change its parts.
    vectors = Vectors(job.rl.vectors, files, model["model"]) if job.rl.vectors else None
    engine = (
        vllm_sampling.colocating(job, encoding, layers) if rollouts == "vllm" else nullcontext()
    )
    try:
        with engine:
            trainer = (Grpo if job.rl.algorithm == "grpo" else Rloo)(
                job,
                encoding,
                vectors,
                **model,
                args=args,
                reward_funcs=_never_called,
                train_dataset=Dataset.from_dict({"prompt": list(map(str, _order(job)))}),
            )
    except OSError as error:
        if not (url := args.vllm_server_base_url):
            raise
        raise EngineError(f"The rollout server {url} did not join: {error}") from None
    if args.sync_ref_model:
        trainer.add_callback(MovingReference(trainer.ref_model, Policy(job.folder)))
    sampler: Sampler
    if rollouts == "vllm":
        sampler = vllm_sampling.ColocatedSampler(
            job, trainer.vllm_generation, encoding.chat, layers
        )
    elif rollouts == "server":
        context = args.vllm_max_model_length
        sampler = vllm_sampling.ServerSampler(job, trainer.vllm_generation, encoding.chat, context)
    else:
        sampler = TransformersSampler(job, files, skeleton, trainer)
    with closing(Player(job, encoding, sampler)) as player:
        recorder = Recorder(job, trainer, encoding, player)
        trainer.collect = recorder.collect
        trainer.add_callback(recorder)
        yield trainer


def _never_called(**_: Any) -> list[float]:
    """TRL wants a reward function. Episodes reach its loss with their advantages."""
    raise NotImplementedError


def _hooked_layers(job: RlJob, encoding: Encoding) -> list[int]:
    """The layers that are steered or probed, once the job is known to fit its model."""
    files, steering = encoding.files, list(map(Steering.from_fields, job.steering))
    layers = set(job.model.engine.steer_layers)
    probes = [Probe.from_fields(reward.probe) for reward in job.probes.values()]
    if intervention := Intervention.of(steering, probes):
        intervention.check_fits(files.depth, files.width, encoding.chat.vocab_size, float16=False)
        layers.update(intervention.layers)
    if job.rl.vectors:
        layers.update(learned_layers(job.rl.vectors, files))
    return sorted(layers)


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


def _context(job: RlJob, encoding: Encoding) -> int:
    """The most tokens in a prompt and its reply, which vLLM must know when it starts."""
    limit = job.model.engine.max_context or encoding.files.shape("max_position_embeddings")
    if job.rl.protocol:  # Its prompts are not known until it runs.
        if not limit and job.hardware.rollouts != "transformers":
            raise UserError(f"{job.model.name} does not give its context. Set engine.max_context.")
        return limit or 0
    longest = max(len(encoding.problem(problem).ids) for problem in job.train + job.test)
    if limit and longest + job.rl.max_tokens > limit:
        raise UserError(
            f"The longest prompt ({longest} tokens) and rl.max_tokens ({job.rl.max_tokens}) exceed "
            f"the context of {job.model.name}, which is {limit}."
        )
    # A probe's last reading takes one token more, and the steering check has a prompt of its own.
    context = max(longest + job.rl.max_tokens + 1, _LEAST_CONTEXT)
    return min(context, limit or context)


def _arguments(job: RlJob, policy: Policy, context: int) -> Any:
    config, hardware = job.rl, job.hardware
    options: dict[str, Any] = {}
    if hardware.rollouts != "transformers":
        options = {
            "use_vllm": True,
            "vllm_mode": "server" if hardware.rollouts == "server" else "colocate",
            "vllm_server_base_url": hardware.url,
            "vllm_gpu_memory_utilization": hardware.gpu_memory,
            "vllm_max_model_length": context,
        }
    if config.kl and not (config.lora or config.vectors):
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
        beta=0 if config.vectors else config.kl,
        shuffle_dataset=False,
        disable_dropout=True,
        trust_remote_code=job.model.trust_remote_code,
        **options | config.trl,
    )


def _is_news(record: logging.LogRecord) -> bool:
    """The reference model's options are meant, and a tied head is saved once."""
    expected = ("model_init_kwargs", ": ['lm_head.weight'].")
    return not any(text in record.getMessage() for text in expected)
