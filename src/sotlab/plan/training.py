"""The stages that train models: RL, and any supervised fine-tuning before it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, overload

from sotlab.engines.config import ModelConfig
from sotlab.engines.interventions.intervention import listed
from sotlab.engines.model import Model
from sotlab.engines.steering import Steering
from sotlab.engines.thinking import MOST_CLOSING_TOKENS
from sotlab.errors import UserError, suggest
from sotlab.judging.config import JudgeConfig
from sotlab.plan import training_report
from sotlab.plan.analysis import Analysis
from sotlab.plan.core import PlanCore
from sotlab.plan.interventions import SteeringConfig
from sotlab.plan.partners import partners_of
from sotlab.plan.policies import check_heeded
from sotlab.plan.speakers import SpeakerConfig
from sotlab.plan.tables import Items, Table
from sotlab.plan.training_arms import RlProbeConfig, TrainingArm, with_controls
from sotlab.plan.training_runs import TrainingRun, TrainingRuns
from sotlab.plan.training_tables import policy_row, trace_rows
from sotlab.runs.plugins import load_function
from sotlab.runs.stages import Cost, Rows
from sotlab.training.config import EvaluationConfig, Hardware, Retention, RlConfig, SftConfig
from sotlab.training.health import faults_ever
from sotlab.training.jobs import Tracker, check_hardware
from sotlab.training.policy import Record
from sotlab.training.protocols import load_protocol

log = logging.getLogger(__name__)

_ONLY_MODEL, _ONLY_ARM = "model", "none"

LearnedSteering = Callable[[str], list[Steering]]
"""Learnt vectors, as `Plan.steered` takes them. They are read when a later stage needs them."""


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
    _plan: PlanCore

    @property
    def arms(self) -> list[str]:
        """The arms that are trained, with the control of each steered one."""
        return list(self._runs.arms)

    def model(
        self, arm: str, seed: int = 0, step: int | None = None, base: str | None = None
    ) -> ModelConfig:
        """A trained model, by default at its last step. `base` chooses among several models.

        If an earlier stage makes the problems or the examples, call this only in a later stage.
        """
        return self._runs.checkpoint(self._run(arm, seed, base), self._kept(step))

    def steering(
        self, arm: str, seed: int = 0, step: int | None = None, base: str | None = None
    ) -> LearnedSteering:
        """The vectors that `rl.vectors` learnt, for `Plan.steered` to add to the model."""
        if not self._runs.rl.vectors or step == 0:
            raise UserError("There are learnt vectors only with rl.vectors, and after step 0.")
        return _learned(self._runs, self._run(arm, seed, base), self._kept(step))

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
                self._plan, base, folders.to_dict("records"), rl.rollouts
            ),
        ]

    def _kept(self, step: int | None) -> int:
        if step is not None and step not in self._runs.tested_steps:
            steps = ", ".join(map(str, self._runs.tested_steps))
            raise UserError(f"No checkpoint is saved at step {step}. The steps are {steps}.")
        return self._runs.rl.steps if step is None else step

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
) -> Any: ...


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
    probes: Mapping[str, RlProbeConfig | Mapping[str, Any]] | None = None,
    sft: SftConfig | Mapping[str, Any] | None = None,
    judge: JudgeConfig | None = None,
    codebook: str = "default",
    evaluation: EvaluationConfig | Mapping[str, Any] | None = None,
    keep: Retention | Mapping[str, Any] | None = None,
    hardware: Hardware | Mapping[str, Any] | None = None,
    trackers: Sequence[Tracker] = (),
    raw: bool = False,
    calls: int = 1,
    table: str = "",
    report: bool = True,
) -> ModelConfig | LearnedSteering | Policies:
    """Train the model with RL, and return the trained one, for the speakers of later stages.

    With `rl.vectors` it returns those, for `Plan.steered`. The table, by default `name`, gets each
    step's metrics. With `raw`, a question is no chat turn. `calls` is the most calls that an
    episode of `rl.protocol` makes, for the dry run.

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
    every_arm = with_controls(
        {
            key: TrainingArm.model_validate(arm)
            for key, arm in (arms or {_ONLY_ARM: TrainingArm()}).items()
        }
    )
    every_probe = {
        key: RlProbeConfig.model_validate(dict(probe)) for key, probe in (probes or {}).items()
    }
    steerings = [s for arm in every_arm.values() for s in listed(arm.steering, SteeringConfig)]
    sources = [*steerings, *every_probe.values()]
    runs = TrainingRuns(
        bases={key: plan.model(config) for key, config in configs.items()},
        arms=every_arm,
        seeds=seeds,
        problems=problems,
        held_out=held_out,
        rl=rl,
        partners=partners_of(plan, rl),
        probes=every_probe,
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
        is_awaited=any(plan.awaits(run) for source in sources for run in source.runs),
        only_name=name if arms is None else "",
    )
    _add_checks(plan, runs)
    needs = _needs(runs, calls)
    if arms is None:
        return _train_one(plan, name, runs, table or name, needs)
    policies = _train_arms(plan, name, runs, table or "steps", needs)
    if report:
        plan.report(lambda: _report(policies, runs))
    return policies


def _train_one(
    plan: PlanCore, name: str, runs: TrainingRuns, table: str, needs: Mapping[str, Any]
) -> ModelConfig | LearnedSteering:
    if not runs.is_known_beforehand:
        raise UserError(f"{name}: take the problems from plan.problems or plan.organism.")
    (run,), rl = runs.all, runs.rl

    def work(run: TrainingRun) -> list[Record]:
        metrics = runs.train(run).metrics()
        for fault in faults_ever(metrics, rl).values():
            log.warning("%s. %s", name, fault)
        return metrics

    def episodes(run: TrainingRun) -> list[Analysis]:
        row = policy_row(runs, run, runs.policy(run))
        return training_report.rollouts_section(plan, name, [row], rl.rollouts)

    about = f"{rl.steps} steps of {rl.method} on {runs.bases[run.model].config.name}"
    plan.stage(name, work, runs.all, tables=[table], about=about, **needs)
    if rl.protocol:
        plan.report(partial(episodes, run))
    return _learned(runs, run, rl.steps) if rl.vectors else runs.checkpoint(run, rl.steps)


def _train_arms(
    plan: PlanCore, name: str, runs: TrainingRuns, steps_table: str, needs: Mapping[str, Any]
) -> Policies:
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
            "traces": trace_rows(runs, run, policy),
            steps_table: [run.columns | record for record in policy.metrics()],
            "policies": [policy_row(runs, run, policy)],
        }

    kept = keep.last + ((rl.steps - 1) // keep.every if keep.every else 0)
    about = (
        f"{len(runs.all)} runs of {rl.steps} steps of {rl.method}, each keeping up to {kept} "
        + ("sets of vectors" if rl.vectors else "float32 checkpoints")
    )
    traces = plan.stage(
        name,
        work,
        runs.all,
        tables=["traces", steps_table, "policies"],
        keys=("problem", "model", "step", "steered"),
        metrics=True,
        about=about,
        **needs,
    )
    traces = replace(
        traces,
        most_rows=runs.held_out.most * runs.tests,
        most_tokens=rl.max_tokens,
    )
    return Policies(traces, plan.table(steps_table), plan.table("policies"), runs, plan)


def _needs(runs: TrainingRuns, calls: int) -> dict[str, Any]:
    """What the stage of RL takes, for dry runs, downloads and Slurm."""
    rl, partners = runs.rl, runs.partners.values()
    rollouts = len(runs.all) * rl.steps * rl.problems_per_step * rl.rollouts
    most_calls = calls * (rollouts + runs.tests * runs.held_out.most)
    samplings = [partner.config.sampling for partner in partners if partner.config.sampling]
    longest = max([rl.max_tokens, *(sampling.max_tokens for sampling in samplings)])
    frozen = [partner.model for partner in partners]
    if runs.probes:  # Each process also holds the model from before RL, to read with.
        base = next(iter(runs.bases.values())).config
        engine = base.engine.model_copy(update={"kind": "transformers"})
        frozen.append(Model(base.model_copy(update={"engine": engine})))
    return {
        "models": runs.bases.values(),
        "partners": frozen,
        "cost": Cost(most_calls, most_calls * longest),
        "downloads": (*runs.problems.downloads, *runs.held_out.downloads),
        "hardware": runs.hardware,
        "training": rl,
    }


def _learned(runs: TrainingRuns, run: TrainingRun, step: int) -> LearnedSteering:
    steering = cache(partial(runs.learned_steering, run, step))
    return lambda _problem: steering()


def _report(policies: Policies, runs: TrainingRuns) -> list[Analysis]:
    sections = []
    for base in runs.bases:
        curves, *rollouts = policies.sections(base)
        sections += [replace(curves, warnings=policies.warnings(base)), *rollouts]
    return sections


def _add_checks(plan: PlanCore, runs: TrainingRuns) -> None:
    """Refuse now what the settings show to be wrong, and the rest before any work."""
    _check_settings(runs)
    plan.check(partial(_check_code, runs.rl))
    plan.check(partial(check_heeded, runs.rl, runs.home))
    for name in runs.arms:
        plan.check(partial(runs.intervention(name).check, plan.run.journal))
    if runs.is_awaited:
        return
    for base in runs.bases.values():
        probes = tuple(runs.probes.values())
        plan.check(partial(_check_directions, runs, base.config))
        for arm in runs.arms.values():
            speaker = SpeakerConfig(model=base.config, steering=arm.steering, probes=probes)
            plan.to_check.append(speaker)  # That each vector fits the model.


def _check_directions(runs: TrainingRuns, model: ModelConfig) -> None:
    """That every steering and probe can be read, as making an arm's key does."""
    for name in runs.arms:
        runs.intervention(name).identity(model)


def _check_settings(runs: TrainingRuns) -> None:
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
    is_steered = bool(runs.probes) or any(arm.steering for arm in runs.arms.values())
    check_hardware(runs.rl, runs.hardware, is_steered)


def _check_code(rl: RlConfig) -> None:
    """That the rewards and the protocol load, and that TRL takes its settings."""
    for reward in rl.own_rewards:
        load_function(reward, "reward")
    load_protocol(rl)
    if rl.trl:
        from sotlab.training.rl import check_trl_settings

        check_trl_settings(rl)
