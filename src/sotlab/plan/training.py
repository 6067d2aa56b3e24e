"""The stages that train models: RL, and any supervised fine-tuning before it."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

from sotlab.engines.config import ModelConfig
from sotlab.engines.thinking import MOST_CLOSING_TOKENS
from sotlab.errors import UserError, suggest
from sotlab.judging.config import JudgeConfig
from sotlab.plan import training_report
from sotlab.plan.analysis import Analysis
from sotlab.plan.core import PlanCore
from sotlab.plan.policies import check_heeded
from sotlab.plan.tables import Items, Table
from sotlab.plan.training_arms import TrainingArm
from sotlab.plan.training_runs import TrainingRun, TrainingRuns
from sotlab.runs.plugins import load_function
from sotlab.runs.stages import Cost, Rows
from sotlab.training.config import EvaluationConfig, Hardware, Retention, RlConfig, SftConfig
from sotlab.training.forms import for_judges
from sotlab.training.health import faults_ever
from sotlab.training.jobs import Tracker, plugins_of
from sotlab.training.policy import Policy, Record

log = logging.getLogger(__name__)

_ONLY_MODEL, _ONLY_ARM = "model", "none"


@dataclass(frozen=True)
class Policies:
    """What `Plan.train` gives for several arms: the trained models, and the tables about them."""

    traces: Table
    """The held-out replies of each run at each tested step."""
    steps: Table
    """The metrics of each run at each step."""
    folders: Table
    """The folder of each run, and the steps whose checkpoints were kept."""
    _runs: TrainingRuns

    def model(
        self, arm: str, seed: int = 0, step: int | None = None, base: str | None = None
    ) -> ModelConfig:
        """A trained model, by default at its last step. `base` chooses among several models.

        If an earlier stage makes the problems or the examples, call this only in a later stage.
        """
        last = self._runs.rl.steps
        return self._runs.checkpoint(self._run(arm, seed, base), last if step is None else step)

    def warnings(self, base: str | None = None) -> list[str]:
        """The faults of training that the runs of that model showed, such as cut-off rollouts."""
        steps = training_report.rows_of(self.steps, self._base(base))
        return training_report.fault_warnings(steps, self._runs.rl)

    def sections(self, base: str | None = None) -> list[Analysis]:
        """Folded sections of a report: that model's training curves, and its rollouts."""
        base, rl = self._base(base), self._runs.rl
        steps, folders = (training_report.rows_of(t, base) for t in (self.steps, self.folders))
        return [
            training_report.curves_section(base, steps, folders),
            *training_report.rollouts_section(
                base, folders.to_dict("records"), rl.rollouts, self.steps.run.path
            ),
        ]

    def _base(self, name: str | None) -> str:
        bases = list(self._runs.bases)
        if name is None and len(bases) == 1:
            return bases[0]
        if name not in bases:
            raise UserError(f"Name one of the models that are trained: {', '.join(bases)}.")
        return str(name)

    def _run(self, arm: str, seed: int, base: str | None) -> TrainingRun:
        if arm not in self._runs.arms:
            raise UserError(f"No arm {arm!r} is trained. {suggest(arm, self._runs.arms)}")
        if not 0 <= seed < self._runs.seeds:
            raise UserError(f"There is no seed {seed}. They are 0 to {self._runs.seeds - 1}.")
        wanted = (self._base(base), arm, seed)
        return next(run for run in self._runs.all if (run.model, run.arm, run.seed) == wanted)


@overload
def train(
    plan: PlanCore,
    name: str,
    model: ModelConfig | Mapping[str, ModelConfig],
    problems: Items,
    held_out: Items,
    rl: RlConfig,
    *,
    arms: Mapping[str, TrainingArm],
    **settings: Any,
) -> Policies: ...


@overload
def train(
    plan: PlanCore,
    name: str,
    model: ModelConfig,
    problems: Items,
    held_out: Items,
    rl: RlConfig,
    *,
    arms: None = None,
    **settings: Any,
) -> ModelConfig: ...


def train(  # type: ignore[misc]  # The overloads do not repeat the settings.
    plan: PlanCore,
    name: str,
    model: ModelConfig | Mapping[str, ModelConfig],
    problems: Items,
    held_out: Items,
    rl: RlConfig,
    *,
    arms: Mapping[str, TrainingArm] | None = None,
    seeds: int = 1,
    sft: SftConfig | Mapping[str, Any] | None = None,
    judge: JudgeConfig | None = None,
    codebook: str = "default",
    evaluation: EvaluationConfig | Mapping[str, Any] | None = None,
    keep: Retention | Mapping[str, Any] | None = None,
    hardware: Hardware | Mapping[str, Any] | None = None,
    trackers: Sequence[Tracker] = (),
    raw: bool = False,
    table: str = "",
    report: bool = True,
) -> ModelConfig | Policies:
    """Train the model with RL, and return the trained one, for the speakers of later stages.

    The table, by default `name`, gets each step's metrics. With `raw`, a question is no chat turn.

    With `arms`, each model is trained in each arm with each of the `seeds`, and `Policies` is
    returned. `sft` is for the arms that have examples, and `judge` for those that penalise a label.
    """
    models = model if isinstance(model, Mapping) else {_ONLY_MODEL: model}
    configs = {key: ModelConfig.model_validate(config) for key, config in models.items()}
    for config in configs.values():
        if config.url or config.script or config.variant or config.dtype != "auto":
            raise UserError(
                f"{name}: give a model with no URL, script, `variant` or `dtype` to train."
            )
    if arms is None and (seeds != 1 or isinstance(model, Mapping)):
        raise UserError(f"{name}: to train several models or seeds, give `arms`.")
    if arms is not None and not (arms and configs and seeds > 0):
        raise UserError(f"{name}: give one or more models, arms and seeds.")
    runs = TrainingRuns(
        bases={key: plan.model(config) for key, config in configs.items()},
        arms={
            key: TrainingArm.model_validate(arm)
            for key, arm in (arms or {_ONLY_ARM: TrainingArm()}).items()
        },
        seeds=seeds,
        problems=problems,
        held_out=held_out,
        rl=rl,
        sft=SftConfig.model_validate(sft or {}),
        judge=judge or JudgeConfig(),
        codebook=codebook,
        evaluation=EvaluationConfig.model_validate(evaluation or {}),
        keep=Retention.model_validate(keep or {}),
        hardware=Hardware.model_validate(hardware or {}),
        trackers=tuple(trackers),
        raw=raw,
        study_seed=plan.seed,
        home=plan.config.checkpoints,
        only_name=name if arms is None else "",
    )
    _check_sizes(runs)
    plan.check(partial(_check_rl, rl))
    plan.check(partial(check_heeded, rl, runs.home))
    for arm in runs.arms:
        plan.check(partial(runs.intervention(arm).check, plan.run.journal))
    if arms is None:
        return _train_one(plan, name, runs, table or name)
    policies = _train_arms(plan, name, runs, table or "steps")
    if report:
        plan.report(lambda: _report(policies, runs))
    return policies


def _train_one(plan: PlanCore, name: str, runs: TrainingRuns, table: str) -> ModelConfig:
    if not runs.is_known_beforehand:
        raise UserError(f"{name}: take the problems from plan.problems or plan.organism.")
    (run,), rl = runs.all, runs.rl

    def work(run: TrainingRun) -> list[Record]:
        metrics = runs.train(run).metrics()
        for fault in faults_ever(metrics, rl).values():
            log.warning("%s. %s", name, fault)
        return metrics

    about = f"{rl.steps} steps of {rl.method} on {runs.bases[run.model].config.name}"
    plan.stage(name, work, runs.all, tables=[table], about=about, **_needs(runs))
    return runs.checkpoint(run, rl.steps)


def _train_arms(plan: PlanCore, name: str, runs: TrainingRuns, steps_table: str) -> Policies:
    rl, keep = runs.rl, runs.keep
    if runs.primed:
        plan.stage(
            "prime",
            runs.prime,
            runs.primed,
            tables=["priming"],
            about=f"{len(runs.primed)} runs of SFT, one for each model, primed arm and seed",
            models=runs.bases.values(),
            hardware=runs.hardware,
            training=runs.sft,
        )

    def work(run: TrainingRun) -> Rows:
        policy = runs.train(run)
        return {
            "traces": _trace_rows(runs, run, policy),
            steps_table: [run.columns | record for record in policy.metrics()],
            "policies": [_policy_row(runs, run, policy)],
        }

    kept = keep.last + ((rl.steps - 1) // keep.every if keep.every else 0)
    about = (
        f"{len(runs.all)} runs of {rl.steps} steps of {rl.method}, each keeping up to {kept} "
        "float32 checkpoints"
    )
    traces = plan.stage(
        name,
        work,
        runs.all,
        tables=["traces", steps_table, "policies"],
        keys=("problem", "model", "step"),
        metrics=True,
        about=about,
        **_needs(runs),
    )
    traces = replace(
        traces,
        most_rows=runs.held_out.most * len(runs.tested_steps) * len(runs.all),
        most_tokens=rl.max_tokens,
    )
    return Policies(traces, plan.table(steps_table), plan.table("policies"), runs)


def _needs(runs: TrainingRuns) -> dict[str, Any]:
    """What the stage of RL takes, for dry runs, downloads and Slurm."""
    rl = runs.rl
    rollouts = rl.steps * rl.problems_per_step * rl.rollouts
    calls = len(runs.all) * (rollouts + len(runs.tested_steps) * runs.held_out.most)
    return {
        "models": runs.bases.values(),
        "cost": Cost(calls, calls * rl.max_tokens),
        "downloads": (*runs.problems.downloads, *runs.held_out.downloads),
        "hardware": runs.hardware,
        "training": rl,
    }


def _trace_rows(runs: TrainingRuns, run: TrainingRun, policy: Policy) -> list[Record]:
    questions = {problem.id: problem.question for problem in runs.test_problems}
    return [
        run.columns | _trace_row(record, step) | {"question": questions[record["id"]]}
        for step in runs.tested_steps
        for record in policy.traces(step)
    ]


def _trace_row(record: Record, step: int) -> Record:
    """A held-out trace that the trainer stored, as a row of a table of replies."""
    return {
        "problem": record["id"],
        "sample": 0,
        "step": step,
        "text": for_judges(record["response"]),
        "tokens": len(record["token_ids"]),
        "correct": None if record["correct"] is None else float(record["correct"]),
        "reward": record.get("reward"),
        "failed": False,
        "forced": record.get("forced", False),
        "unparseable": not record["valid"],
        **{key: record[key] for key in ("formatted", "truncated", "reason", "engine")},
    }


def _policy_row(runs: TrainingRuns, run: TrainingRun, policy: Policy) -> Record:
    # The first group of each tested step is copied, so that the run can show it by itself.
    shown_steps = sorted({1, *runs.tested_steps[1:]})
    first_groups = [policy.rollouts(step)[: runs.rl.rollouts] for step in shown_steps]
    stored = {"folder": str(policy.path), "steps": policy.checkpoints()}
    return run.columns | stored | {"rollouts": json.dumps(first_groups)}


def _report(policies: Policies, runs: TrainingRuns) -> list[Analysis]:
    sections = []
    for base in runs.bases:
        curves, *rollouts = policies.sections(base)
        sections += [replace(curves, warnings=policies.warnings(base)), *rollouts]
    return sections


def _check_sizes(runs: TrainingRuns) -> None:
    """Refuse settings that do not go together."""
    every, processes = runs.evaluation.every, runs.hardware.processes
    if runs.keep.every and runs.keep.every % every:
        raise UserError(f"keep.every must be a multiple of evaluation.every, which is {every}.")
    budget = runs.evaluation.thinking_budget
    if budget and budget + MOST_CLOSING_TOKENS >= runs.rl.max_tokens:
        raise UserError("evaluation.thinking_budget leaves no room in rl.max_tokens.")
    if runs.rl.problems_per_step % processes:
        raise UserError("rl.problems_per_step must be a multiple of hardware.processes.")
    if runs.primed and runs.sft.batch % processes:
        raise UserError("The batch of priming must be a multiple of hardware.processes.")


def _check_rl(rl: RlConfig) -> None:
    """That a user's rewards load, and that TRL takes their settings."""
    for reward in plugins_of(rl, []):
        load_function(reward, "reward")
    if rl.trl:
        from sotlab.training.rl import check_trl_settings

        check_trl_settings(rl)
