"""A short RL run with colocated vLLM, and with FSDP if there are two GPUs. It downloads nothing.

Exits 1 unless the policy learns, the sampler keeps up with its weights, and a ban holds. With
`--steered` an adapter learns under steering that a probe opens. With `--vectors` no weight learns.
Those two need only move the policy, since a vector can teach a random model little.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from gpu_report import conclude
from models import SHARED_GPU, save_small_llama

from sotlab import Probe, Steering
from sotlab.engines.config import ModelConfig
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import EvaluationConfig, Hardware, LearnedVectors, Lora, RlConfig
from sotlab.training.health import GAP, STEERED
from sotlab.training.jobs import RlJob
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy

WIDTH = 512
BANNED = range(16, 272)
WIDEST_GAP = 0.05  # Without the ban in the trainer, it would be 0.06 or more.
LEAST_KL = 0.01
LEAST_RISE = 0.25  # Chance alone moves the reward by about 0.03.


def low_tokens(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [fmean(token < 2048 for token in ids) for ids in completion_ids]


def banned_tokens(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [sum(token in BANNED for token in ids) for ids in completion_ids]


def steered_job(job: RlJob) -> RlJob:
    """With an adapter, and passes so small that layers are recomputed."""
    first, second = np.random.default_rng(0).normal(size=(2, WIDTH))
    steering = [Steering(1, first, mode="ablate"), Steering(2, second, when=Probe(1, second))]
    changes = {
        "steering": tuple(part.to_fields() for part in steering),
        "rl": job.rl.model_copy(update={"lora": Lora(), "learning_rate": 2e-3}),
        "hardware": job.hardware.model_copy(update={"micro_batch_tokens": 8}),
    }
    return job.model_copy(update=changes)


def vectors_job(job: RlJob) -> RlJob:
    changes = {
        "rl": job.rl.model_copy(update={"vectors": LearnedVectors(), "learning_rate": 0.1}),
        "hardware": job.hardware.model_copy(update={"fsdp": False}),
    }
    return job.model_copy(update=changes)


def train(
    folder: Path, steps: int, change: Callable[[RlJob], RlJob] | None
) -> list[dict[str, Any]]:
    save_small_llama(str(folder / "model"))
    (folder / "policy").mkdir()
    processes = min(2, max(1, torch.cuda.device_count()))
    problems = [Problem(str(n), "own", "all", f"Say {n}.", "", "{}") for n in range(16)]
    rewards = {"reward": (f"{__file__}:low_tokens", f"{__file__}:banned_tokens")}
    sizes = {"steps": steps, "problems_per_step": 4, "rollouts": 8, "max_tokens": 8}
    job = RlJob(
        name="check",
        model=ModelConfig(name=str(folder / "model"), engine={"vllm": SHARED_GPU}),
        raw=True,
        folder=folder / "policy",
        rl=RlConfig(**rewards, **sizes, reward_weights=(1, 0), learning_rate=3e-4),
        evaluation=EvaluationConfig(every=steps),
        hardware=Hardware(
            rollouts="vllm",
            processes=processes,
            fsdp=processes > 1,
            eager=not torch.cuda.is_available(),
        ),
        banned=tuple(BANNED),
        train=problems[:12],
        test=problems[12:],
    )
    run_job(change(job) if change else job)
    return Policy(job.folder).metrics()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=48)
    parser.add_argument("--tiny", action="store_true", help="It is tiny anyway.")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--steered", dest="change", action="store_const", const=steered_job)
    kinds.add_argument("--vectors", dest="change", action="store_const", const=vectors_job)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        metrics = train(Path(folder), options.steps, options.change)
    first, last = (fmean(m["reward"] for m in part) for part in (metrics[:3], metrics[-3:]))
    gap, drawn = max(m[GAP] for m in metrics), max(m["rewards/banned_tokens"] for m in metrics)
    if options.change:
        kl = metrics[-1]["kl"]
        checks = {f"the policy moved {kl:.2g} nats a token from its start": kl > max(LEAST_KL, gap)}
    else:
        checks = {f"the reward rose from {first:.2f} to {last:.2f}": last > first + LEAST_RISE}
    checks |= {
        f"sampler and trainer differ by at most {gap:.2g} nats a token": gap < WIDEST_GAP,
        f"{drawn:g} banned tokens were drawn in a rollout": drawn == 0,
    }
    if options.change is steered_job:
        steered = min(m[STEERED] for m in metrics)
        checks[f"at least {steered:.1f} tokens of a rollout were steered"] = steered > 0
    conclude(checks)


if __name__ == "__main__":
    main()
