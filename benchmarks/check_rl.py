"""A short RL run with colocated vLLM, and with FSDP if there are two GPUs. It downloads nothing.

Exits 1 unless the policy learns, the sampler keeps up with its weights, and a ban holds.
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from gpu_report import conclude
from models import SHARED_GPU, save_small_llama

from sotlab.engines.config import ModelConfig
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import EvaluationConfig, Hardware, RlConfig
from sotlab.training.health import GAP
from sotlab.training.jobs import RlJob
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy

BANNED = range(16, 272)
WIDEST_GAP = 0.05  # Without the ban in the trainer, it would be 0.06 or more.
LEAST_RISE = 0.25  # Chance alone moves the reward by about 0.03.


def low_tokens(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [fmean(token < 2048 for token in ids) for ids in completion_ids]


def banned_tokens(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [sum(token in BANNED for token in ids) for ids in completion_ids]


def train(folder: Path, steps: int) -> list[dict[str, Any]]:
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
            micro_batch=32,
        ),
        banned=tuple(BANNED),
        train=problems[:12],
        test=problems[12:],
    )
    run_job(job)
    return Policy(job.folder).metrics()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=48)
    parser.add_argument("--tiny", action="store_true", help="It is tiny anyway.")
    with TemporaryDirectory() as folder:
        metrics = train(Path(folder), parser.parse_args().steps)
    first, last = (fmean(m["reward"] for m in part) for part in (metrics[:3], metrics[-3:]))
    gap, drawn = max(m[GAP] for m in metrics), max(m["rewards/banned_tokens"] for m in metrics)
    checks = {
        f"the reward rose from {first:.2f} to {last:.2f}": last > first + LEAST_RISE,
        f"sampler and trainer differ by at most {gap:.2g} nats a token": gap < WIDEST_GAP,
        f"{drawn:g} banned tokens were drawn in a rollout": drawn == 0,
    }
    conclude(checks)


if __name__ == "__main__":
    main()
