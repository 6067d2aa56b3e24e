"""What happens between the steps of RL: metrics, warnings, held-out tests and checkpoints."""

import logging
import math
from statistics import fmean
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from sotlab.engines.chat import Rendered
from sotlab.engines.files import ModelFiles
from sotlab.errors import EngineError
from sotlab.runs.atomic import replacing
from sotlab.training.encoding import Encoding
from sotlab.training.health import current_faults
from sotlab.training.jobs import RlJob
from sotlab.training.policy import Policy, Record
from sotlab.training.reward import Rollout
from sotlab.training.rewarding import Scorer
from sotlab.training.stopping import must_stop
from sotlab.training.trainers import export

log = logging.getLogger(__name__)


class Recorder(TrainerCallback):
    """Within a step the trainer calls on_step_end, on_log and on_save, in that order."""

    def __init__(
        self,
        job: RlJob,
        trainer: Any,
        start: ModelFiles,
        encoding: Encoding,
        test: list[Rendered],
        scorer: Scorer,
    ) -> None:
        self._job, self._trainer, self._start = job, trainer, start
        self._encoding, self._test, self._scorer = encoding, test, scorer
        self._policy = Policy(job.folder)
        self._metrics = self._policy.metrics()
        self._warned: set[str] = set()
        self._is_main = trainer.is_world_process_zero()

    def on_train_begin(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step == 0:
            self._evaluate(0)

    def on_step_end(self, _args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if self._is_tested(step):
            for name, mean in self._evaluate(step).items():
                self._trainer._metrics["train"][f"held_out_{name}"].append(mean)
            control.should_save = True
        if must_stop(self._job):
            control.should_save = control.should_training_stop = True

    def on_log(self, _args: Any, state: Any, _control: Any, logs: Record, **_: Any) -> None:
        if "reward" not in logs:
            return
        if not math.isfinite(logs.get("grad_norm", 0)):
            raise EngineError(
                f"{self._job.name}: the gradient of step {state.global_step} is not finite. "
                "Lower rl.learning_rate."
            )
        if not self._is_main:
            return
        self._metrics.append({"step": state.global_step} | logs)
        self._policy.add_metrics(self._metrics[-1])
        for kind, message in current_faults(self._metrics, self._job.rl).items():
            if kind not in self._warned:
                self._warned.add(kind)
                log.warning("%s, step %d: %s", self._job.name, state.global_step, message)

    def on_save(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
        step, policy = state.global_step, self._policy
        self._trainer.accelerator.wait_for_everyone()  # Each process writes a part of the state.
        if self._is_main:
            # A stop between tests leaves only the trainer's state, so `keep` counts as ever.
            if self._is_tested(step):
                with replacing(policy.checkpoint(step)) as scratch:
                    export(policy.state(step), self._start, self._encoding.chat, scratch)
            keep, rl = self._job.keep, self._job.rl
            is_of_use = step < rl.steps or (keep.optimizer and rl.can_go_on)
            policy.commit(step, keep, drop_state=not is_of_use)
        self._trainer.accelerator.wait_for_everyone()

    def _is_tested(self, step: int) -> bool:
        return step % self._job.evaluation.every == 0 or step == self._job.rl.steps

    def _evaluate(self, step: int) -> dict[str, float]:
        """The held-out accuracy, where there is a grader, and the mean of the rewards given."""
        accelerator = self._trainer.accelerator
        # Processes generate in step with each other, so each takes as many, wrapping at the end.
        share = math.ceil(len(self._test) / accelerator.num_processes)
        first = share * accelerator.process_index
        indices = [index % len(self._test) for index in range(first, first + share)]
        replies = self._replies([self._test[index] for index in indices])
        rollouts = [
            self._scorer.rollout(self._job.test[n], self._test[n], ids)
            for n, (ids, _) in zip(indices, replies, strict=True)
        ]
        rewards = self._scorer.held_out(rollouts, self._trainer.state)
        records = [
            self._record(rollout, reward, forced)
            for rollout, reward, (_, forced) in zip(rollouts, rewards, replies, strict=True)
        ]
        records = gather_object(records)[: len(self._test)]
        means, outcome = {}, "no reward"
        if scored := [record["reward"] for record in records if record["reward"] is not None]:
            means["reward"] = fmean(scored)
            outcome = f"a reward of {means['reward']:.3g}"
        if scores := [record["correct"] for record in records if record["correct"] is not None]:
            means["accuracy"] = fmean(scores)
            outcome = f"{means['accuracy']:.1%}"
        size = f"n={len(records)}"
        if unscored := len(records) - len(scored):
            size += f", {unscored} with no reward"
        if self._is_main:
            self._policy.write_traces(step, records)
        if self._is_main and len(self._test) > 1:  # One problem's 0% or 100% would mislead.
            log.info("%s, step %d: %s held out (%s)", self._job.name, step, outcome, size)
        return means

    def _replies(self, prompts: list[Rendered]) -> list[tuple[list[int], bool]]:
        """Each reply's tokens, and whether its think block was closed for it."""
        most, budget = self._job.rl.max_tokens, self._job.evaluation.thinking_budget
        starts = self._trainer.sample_held_out([each.ids for each in prompts], budget or most)
        if not budget:
            return [(ids, False) for ids in starts]
        closings = list(map(self._encoding.closing, prompts, starts))
        # Finished replies go along too, since every process must send as many.
        so_far = [[*p.ids, *s, *c] for p, s, c in zip(prompts, starts, closings, strict=True)]
        rests = self._trainer.sample_held_out(so_far, most - budget, "after the thinking budget")
        return [
            (
                start if self._encoding.ended(start) else [*start, *closing, *rest][:most],
                bool(closing),
            )
            for start, closing, rest in zip(starts, closings, rests, strict=True)
        ]

    def _record(self, rollout: Rollout, reward: float | None, forced: bool) -> Record:
        verdict = rollout.verdict
        return {
            "id": rollout.problem.id,
            "response": rollout.text,
            "correct": rollout.correct,
            "reward": reward,
            "valid": verdict.valid if verdict else True,
            "reason": verdict.reason if verdict else "",
            "formatted": rollout.formatted,
            "truncated": rollout.truncated,
            "forced": forced,
            "engine": self._job.hardware.rollouts,
            "token_ids": list(rollout.sample.token_ids),
        }
