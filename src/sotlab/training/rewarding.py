"""Scoring a job's rollouts. TRL calls it at each step, and it logs and stores them."""

import json
import random
from collections.abc import Callable, Sequence
from functools import reduce
from statistics import fmean
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from trl.chat_template_utils import parse_response

from sotlab.engines.chat import Rendered
from sotlab.runs.hashing import derive_seed
from sotlab.runs.plugins import load_function, reads_of
from sotlab.runs.reads import Reads
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.encoding import Encoding
from sotlab.training.health import GAP, PENALISED, UNJUDGED, UNSCORED
from sotlab.training.jobs import Penalty, RlJob
from sotlab.training.policy import Policy, Record
from sotlab.training.reward import Rewards, Rollout
from sotlab.training.reward_calls import Sample, Scores

_REPORTED = {
    *("accuracy", "format", "cut_off", "reward", "frac_reward_zero_std", "step", "num_tokens"),
    *("held_out_reward", "held_out_accuracy", GAP, PENALISED, UNJUDGED, UNSCORED),
    *("model", "base", "arm", "seed"),
}
"""A reward's metric of the same name would be averaged into one of these."""


class Scorer:
    """Every process must call its methods together."""

    def __init__(self, job: RlJob, encoding: Encoding, prompts: Sequence[Rendered]) -> None:
        self._job, self._encoding, self._prompts = job, encoding, prompts
        self._rewards = Rewards(job.rl, job.train + job.test)
        self._plugins = job.plugins
        self._policy = Policy(job.folder)

    def rollout(self, problem: Problem, prompt: Rendered, ids: Sequence[int]) -> Rollout:
        """A user's reward is shown what TRL would have decoded, had it seen the prompt."""
        tokenizer, message = self._encoding.chat.tokenizer, None
        parsers = (getattr(tokenizer, f"response_{kind}", None) for kind in ("template", "schema"))
        if (
            self._job.rl.algorithm == "grpo"
            and isinstance(problem.trl_prompt, list)
            and any(parsers)
        ):
            message = parse_response(tokenizer, list(ids), prefix=prompt.ids)
        sample = Sample(problem, ids, tokenizer.decode(ids, skip_special_tokens=True), message)
        return Rollout.marked(problem, *self._encoding.text(prompt, ids), sample)

    def held_out(self, rollouts: Sequence[Rollout], trainer_state: Any) -> Scores:
        unlogged = dict.fromkeys(("log_metric", "log_extra"), lambda *_, **__: None)
        rewards, _ = self._rewards(rollouts, trainer_state=trainer_state, **unlogged)
        self._record_reads()
        return rewards

    def total(
        self,
        prompts: list[str],
        completion_ids: list[list[int]],
        trainer_state: Any,
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> Scores:
        """TRL's reward function. It gives a rollout with None no advantage, and no part in the
        baseline."""
        job, step, process = self._job, trainer_state.global_step, PartialState()
        rollouts = [
            self.rollout(job.train[index], self._prompts[index], ids)
            for index, ids in zip(map(int, prompts), completion_ids, strict=True)
        ]
        extras: dict[str, list[Any]] = {}

        def log_their_metric(name: str, value: float) -> None:
            log_metric(f"logged/{name}" if name in _REPORTED else name, value)

        def log_extra(column: str, values: list[Any]) -> None:
            extras.setdefault(column, []).extend(values)

        rewards, parts = self._rewards(
            rollouts, trainer_state=trainer_state, log_metric=log_their_metric, log_extra=log_extra
        )
        measures: dict[str, Sequence[float | None]] = {
            "accuracy": [rollout.correct for rollout in rollouts],
            "format": [rollout.formatted for rollout in rollouts],
            "cut_off": [rollout.truncated for rollout in rollouts],
        }
        if job.rl.own_rewards:
            measures[UNSCORED] = [reward is None for reward in rewards]
        if job.penalty:
            counts, penalties = _penalties(job.penalty, rollouts)
            parts["penalty"] = list(penalties)
            pairs = zip(rewards, penalties, strict=True)
            rewards = [None if reward is None else reward + cost for reward, cost in pairs]
            measures |= {PENALISED: counts, UNJUDGED: [count is None for count in counts]}
        self._record_reads()
        if job.shuffled:
            seed = derive_seed("shuffle", job.seed, step, process.process_index)
            random.Random(seed).shuffle(rewards)
        measures |= {f"rewards/{name}": values for name, values in parts.items()}
        for name, values in measures.items():
            # Over all processes, since each must log the same names.
            if known := [value for value in gather_object(list(values)) if value is not None]:
                log_metric(name, fmean(known))
        records = [
            _record(job, step + 1, rollout, reward, dict(zip(parts, given, strict=True)))
            for rollout, reward, *given in zip(rollouts, rewards, *parts.values(), strict=True)
        ]
        for column, values in json.loads(json.dumps(extras, default=str)).items():
            for record, value in zip(records, values, strict=False):
                record.setdefault("extra", {})[column] = value
        records = gather_object(records)
        if process.is_main_process:
            self._policy.write_rollouts(step + 1, records)
        return rewards

    def _record_reads(self) -> None:
        """Before a score is used, so that no step rests on a file that the policy does not name."""
        if not self._plugins:
            return
        by_process: list[Reads] = gather_object([reads_of(self._plugins)])
        if PartialState().is_main_process:
            written = Reads(written=reduce(Reads.merged, by_process).written)
            for reads in by_process:
                self._policy.reads.add(reads.merged(written))


def _penalties(penalty: Penalty, rollouts: Sequence[Rollout]) -> tuple[Scores, list[float]]:
    """Each rollout's count of the behaviour, and what that adds to its reward."""
    count = load_function(penalty.counter, "penalty")
    counts = count([rollout.text for rollout in rollouts], **penalty.settings)
    # Or the policy could escape the penalty by writing what the judge cannot read.
    worst = max([1, *filter(None, counts)])
    return counts, [-penalty.weight * (worst if n is None else n) for n in counts]


def _record(
    job: RlJob, step: int, rollout: Rollout, reward: float | None, parts: dict[str, float | None]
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
