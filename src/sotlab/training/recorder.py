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
from sotlab.training.reward import mark
from sotlab.training.stopping import must_stop
from sotlab.training.trainers import export

log = logging.getLogger(__name__)


class Recorder(TrainerCallback):
    """Within a step the trainer calls on_step_end, on_log and on_save, in that order."""

    def __init__(
        self, job: RlJob, trainer: Any, start: ModelFiles, encoding: Encoding, test: list[Rendered]
    ) -> None:
        self._job, self._trainer, self._start = job, trainer, start
        self._encoding, self._test = encoding, test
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
            self._trainer._metrics["train"]["held_out_accuracy"].append(self._evaluate(step))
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
            policy.commit(step, self._job.keep, is_last=step == self._job.rl.steps)
        self._trainer.accelerator.wait_for_everyone()

    def _is_tested(self, step: int) -> bool:
        return step % self._job.evaluation.every == 0 or step == self._job.rl.steps

    def _evaluate(self, step: int) -> float:
        accelerator = self._trainer.accelerator
        # Processes generate in step with each other, so each takes as many, wrapping at the end.
        share = math.ceil(len(self._test) / accelerator.num_processes)
        first = share * accelerator.process_index
        own = [index % len(self._test) for index in range(first, first + share)]
        replies = self._replies([self._test[index] for index in own])
        records = [self._record(index, *reply) for index, reply in zip(own, replies, strict=True)]
        records = gather_object(records)[: len(self._test)]
        accuracy = fmean(record["correct"] for record in records)
        if self._is_main:
            self._policy.write_traces(step, records)
            log.info("%s, step %d: %.1f%% held out", self._job.name, step, 100 * accuracy)
        return accuracy

    def _replies(self, prompts: list[Rendered]) -> list[tuple[list[int], bool]]:
        """Each reply's tokens, and whether its think block was closed for it."""
        most, budget = self._job.rl.max_tokens, self._job.evaluation.thinking_budget
        starts = self._trainer.sample_held_out([own.ids for own in prompts], budget or most)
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

    def _record(self, index: int, ids: list[int], forced: bool) -> Record:
        problem = self._job.test[index]
        text, truncated = self._encoding.text(self._test[index], ids)
        marked = mark(problem, text, truncated)
        return {
            "id": problem.id,
            "response": text,
            "correct": marked.correct,
            "valid": marked.verdict.valid,
            "reason": marked.verdict.reason,
            "formatted": marked.formatted,
            "truncated": truncated,
            "forced": forced,
            "engine": self._job.hardware.rollouts,
            "token_ids": list(ids),
        }
