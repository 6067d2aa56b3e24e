"""The function that TRL calls for each step's rewards. It also logs and stores the rollouts."""

import random
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object

from sotlab.engines.chat import Rendered
from sotlab.runs.hashing import derive_seed
from sotlab.runs.plugins import load_function
from sotlab.training.encoding import Encoding
from sotlab.training.health import PENALISED, UNJUDGED
from sotlab.training.jobs import RlJob
from sotlab.training.policy import Policy, Record
from sotlab.training.reward import Rollout, rewards_of


def reward_function(
    job: RlJob, encoding: Encoding, rendered: Sequence[Rendered]
) -> Callable[..., list[float]]:
    def total(
        prompts: list[str], completions: Any, completion_ids: list[list[int]], **from_trainer: Any
    ) -> list[float]:
        rollouts = [
            Rollout.marked(job.train[index], *encoding.text(rendered[index], ids), ids)
            for index, ids in zip(map(int, prompts), completion_ids, strict=True)
        ]
        rewards, parts = rewards_of(job.rl, rollouts, **from_trainer)
        step, process = from_trainer["trainer_state"].global_step, PartialState()
        measures: dict[str, Sequence[float | None]] = {
            "accuracy": [rollout.correct for rollout in rollouts],
            "format": [rollout.formatted for rollout in rollouts],
            "cut_off": [rollout.truncated for rollout in rollouts],
        }
        if job.penalty:
            count = load_function(job.penalty.counter, "penalty")
            counts = count([rollout.text for rollout in rollouts], **job.penalty.settings)
            # Or the policy could escape the penalty by writing what the judge cannot read.
            worst = max([1, *filter(None, counts)])
            parts["penalty"] = [-job.penalty.weight * (worst if n is None else n) for n in counts]
            rewards = [a + (b or 0) for a, b in zip(rewards, parts["penalty"], strict=True)]
            measures |= {PENALISED: counts, UNJUDGED: [n is None for n in counts]}
        if job.shuffled:
            seed = derive_seed("shuffle", job.seed, step, process.process_index)
            random.Random(seed).shuffle(rewards)
        measures |= {f"rewards/{name}": values for name, values in parts.items()}
        for name, values in measures.items():
            # Over all processes, since each must log the same names.
            if known := [value for value in gather_object(list(values)) if value is not None]:
                from_trainer["log_metric"](name, fmean(known))
        records = [
            _record(job, step + 1, rollout, reward, dict(zip(parts, given, strict=True)))
            for rollout, reward, *given in zip(rollouts, rewards, *parts.values(), strict=True)
        ]
        records = gather_object(records)
        if process.is_main_process:
            Policy(job.folder).write_rollouts(step + 1, records)
        return rewards

    return total


def _record(
    job: RlJob, step: int, rollout: Rollout, reward: float, parts: dict[str, float | None]
) -> Record:
    return {
        "model": job.name,
        "step": step,
        "problem_id": rollout.problem.id,
        "question": rollout.problem.question,
        "response": rollout.text,
        "reward": reward,
        "rewards": parts,
        "correct": rollout.correct,
        "finish_reason": "length" if rollout.truncated else "stop",
    }
