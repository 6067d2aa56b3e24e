"""What happens around each update: rollouts, metrics, warnings, held-out tests, checkpoints."""

import logging
import math
from collections import Counter
from statistics import fmean
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from sotlab.engines.steering import Steering
from sotlab.errors import EngineError, UserError
from sotlab.runs.atomic import replacing
from sotlab.training.encoding import Encoding
from sotlab.training.episodes import Played
from sotlab.training.health import current_faults
from sotlab.training.jobs import RlJob
from sotlab.training.playing import Player
from sotlab.training.policy import Policy, Record
from sotlab.training.reward_calls import Scores
from sotlab.training.rewarding import Scorer
from sotlab.training.stopping import must_stop
from sotlab.training.trainers import export

log = logging.getLogger(__name__)

_MOST_LOST_STEPS = 3  # In a row, in which every episode fails.


class Recorder(TrainerCallback):
    """Within a step the trainer calls collect, on_step_end, on_log and on_save, in that order."""

    def __init__(self, job: RlJob, trainer: Any, encoding: Encoding, player: Player) -> None:
        self._job, self._trainer, self._encoding = job, trainer, encoding
        self._player, self._scorer = player, Scorer(job, encoding)
        self._steering = list(map(Steering.from_fields, job.steering))
        self._policy = Policy(job.folder)
        self._metrics = self._policy.metrics()
        self._warned: set[str] = set()
        self._lost_steps = 0
        self._is_main = trainer.is_world_process_zero()

    def collect(self, indices: list[int], learned: list[Steering]) -> tuple[list[Played], Scores]:
        """Play, score and store this process's rollouts of the problems with those indices."""
        state, first = self._trainer.state, len(indices) * self._trainer.accelerator.process_index
        problems = {place: self._job.train[index] for place, index in enumerate(indices, first)}
        episodes = self._player.rollouts(problems, state.global_step, self._steering + learned)
        records, means = self._scorer.rollouts(episodes, state)
        for name, mean in means.items():
            self._trainer._metrics["train"][name].append(mean)
        everyone = gather_object(records)
        if self._is_main:
            self._policy.write_rollouts(state.global_step + 1, everyone)
        is_lost = all(record["failed"] for record in everyone)
        self._lost_steps = self._lost_steps + 1 if is_lost else 0
        if self._lost_steps == min(_MOST_LOST_STEPS, self._job.rl.steps):
            raise self._all_failed(f"of the last {self._lost_steps} steps", everyone)
        return episodes, [record["reward"] for record in records]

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
                    export(policy.state(step), self._encoding.files, self._encoding.chat, scratch)
            keep, rl = self._job.keep, self._job.rl
            is_of_use = step < rl.steps or (keep.optimizer and rl.can_go_on)
            policy.commit(step, keep, drop_state=not is_of_use)
        self._trainer.accelerator.wait_for_everyone()

    def _is_tested(self, step: int) -> bool:
        return step % self._job.evaluation.every == 0 or step == self._job.rl.steps

    def _evaluate(self, step: int) -> dict[str, float]:
        """Test the policy free of the job's steering, and then with it if there is any."""
        vectors = self._trainer.vectors
        learned = vectors.steering() if vectors else []
        means = self._test(step, learned, steered=False)
        if self._steering:
            with_steering = self._test(step, self._steering + learned, steered=True)
            means |= {f"steered_{name}": mean for name, mean in with_steering.items()}
        return means

    def _test(self, step: int, steering: list[Steering], steered: bool) -> dict[str, float]:
        """The held-out accuracy, where there is a grader, and the mean of the rewards given."""
        accelerator, test = self._trainer.accelerator, self._job.test
        share = math.ceil(len(test) / accelerator.num_processes)
        first = share * accelerator.process_index
        problems = dict(enumerate(test[first : first + share], first))
        episodes = self._player.tests(problems, step, steering)
        records = gather_object(self._scorer.tests(episodes, self._trainer.state))
        failed = sum(record["failed"] for record in records)
        if failed == len(records):
            raise self._all_failed(f"of the held-out test at step {step}", records)
        means, outcome = {}, "no reward"
        if scored := [record["reward"] for record in records if record["reward"] is not None]:
            means["reward"] = fmean(scored)
            outcome = f"a reward of {means['reward']:.3g}"
        if scores := [record["correct"] for record in records if record["correct"] is not None]:
            means["accuracy"] = fmean(scores)
            outcome = f"{means['accuracy']:.1%}"
        size = f"n={len(records)}"
        if failed:
            means["failed"] = failed / len(records)
            size += f", {failed} failed"
        if unscored := len(records) - len(scored) - failed:
            size += f", {unscored} with no reward"
        if self._is_main:
            self._policy.write_traces(step, records, steered)
        if self._is_main and len(test) > 1:  # One problem's 0% or 100% would mislead.
            kind = "held out and steered" if steered else "held out"
            log.info("%s, step %d: %s %s (%s)", self._job.name, step, outcome, kind, size)
        return means

    def _all_failed(self, where: str, records: list[Record]) -> UserError:
        """Going on would spend the run's steps, and give a policy that only looks trained."""
        ((cause, _),) = Counter(record["reason"] for record in records).most_common(1)
        return UserError(f"{self._job.name}: every episode {where} failed, most often by: {cause}")
