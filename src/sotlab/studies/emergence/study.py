"""Does reward-only RL grow a society of thought?

A model is trained by RL, and its accuracy and behaviours are followed from step to step. If reward
alone grows a society of thought, conversational behaviours rise with accuracy, though nothing
rewards them.
"""

import json
import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from sotlab.engines.thinking import MOST_CLOSING_TOKENS
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.plan.analysis import Analysis
from sotlab.plan.labels import KEYS
from sotlab.plan.plan import Plan
from sotlab.plan.policies import trained_policy
from sotlab.plan.tables import Table
from sotlab.plan.training import check_rl
from sotlab.runs.atomic import write_text
from sotlab.runs.manifest import hardware
from sotlab.runs.stages import Cost, Rows
from sotlab.studies.emergence import (
    elsewhere,
    elsewhere_report,
    following,
    pairs,
    problems,
    records,
)
from sotlab.studies.emergence.analysis import Sections
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.interventions import check_penalties
from sotlab.studies.emergence.trials import Trial, Trials
from sotlab.training.config import Hardware
from sotlab.training.forms import for_judges
from sotlab.training.jobs import RlJob
from sotlab.training.launch import check_software
from sotlab.training.policy import Policy
from sotlab.training.reward import check_rewards

Config = EmergenceConfig
PAPER = (
    "Kim et al. (arXiv 2601.10825) trained Qwen2.5-3B on Countdown with PPO. sotlab trains with "
    "GRPO or RLOO and has another judge, so compare the shapes of curves, and not their values."
)
_PLANNED = ["*.correct: none - step 0", "*.rate_doubt: none - step 0", "*.area: dialogue - matched"]
_PLANNED += ["*.reward: none - step 0"]


def study(config: Config, plan: Plan) -> None:
    if config.imported:
        return _analyse_imported(config, plan)
    if own := config.rl.own_rewards:
        plan.ask(
            "What does training with this reward change?",
            f"A model is trained by RL with {' and '.join(own)} in its reward. Its score and its "
            "behaviours on held-out problems are followed from step to step.",
        )
    trials = Trials(config, plan)
    plan.checks += [partial(check_rl, config.rl), partial(check_penalties, config, plan)]
    _split(config, plan)
    if config.is_organism:
        about = "the organism is pretrained, once for all arms"
        plan.stage(
            "organism",
            lambda: {"folder": str(trials.organism.ensure())},
            about=about,
            hardware=Hardware(),
        )
    if config.feature:
        following.add_check(trials, config.feature)
    if trials.primed:
        pairs.add_pairs(config, plan)
        about = f"{len(trials.primed)} runs of SFT, one for each model, primed arm and seed"
        plan.stage(
            "prime",
            partial(_prime, trials),
            trials.primed,
            tables=["priming"],
            about=about,
            models=trials.bases.values(),
            hardware=config.hardware,
            training=config.priming,
        )
        plan.report(lambda: [records.priming(trials)])
    traces = _reinforce(trials)
    labelled = plan.judge(
        traces, _judge(config), codebook=config.codebook, most_problems=config.judged_problems
    )
    if config.feature:
        following.add_activity(trials, config.feature)

    def analyse() -> list[Analysis]:
        return [section for model in trials.bases for section in Sections(trials, labelled, model)]

    planned = [f"*.step_{config.rl.steps}: {name} - none" for name in config.interventions]
    return plan.report(analyse, [*_PLANNED, *planned])


def _analyse_imported(config: Config, plan: Plan) -> None:
    traces = elsewhere.add_traces(config, plan)
    labelled = plan.judge(traces, _judge(config), codebook=config.codebook)
    planned = [
        f"*.{name}: last - first" for name in ("correct", "rate_dialogue", "rate_failed_trials")
    ]
    for name in config.imported:
        plan.report(partial(elsewhere_report.sections, name, labelled), planned)


def smoke(config: EmergenceConfig) -> dict[str, Any]:
    """`hardware` shrinks to this machine's GPUs. `submit` keeps it whole."""
    batch, shrunk = config.hardware.processes, {}
    if not config.hardware.launcher and (gpus := len(hardware()["gpus"])) < batch:
        shrunk = {"processes": math.gcd(batch, max(1, gpus))}
        shrunk["fsdp"] = config.hardware.fsdp and shrunk["processes"] > 1
    teacher = config.priming.teacher and {"sampling": {"max_tokens": 8}}
    budget = config.evaluation.thinking_budget and 4
    tokens = 8 + (MOST_CLOSING_TOKENS if budget else 0)
    return {
        "task": {"train": 8, "test": 4},
        "organism": {"steps": 5},
        "seeds": 1,
        "hardware": shrunk,
        "rl": {"steps": 2, "problems_per_step": batch, "rollouts": 2, "max_tokens": tokens},
        "evaluation": {"every": 1, "thinking_budget": budget},
        "keep": {"every": None},
        "compare_at": [1],
        "priming": {
            "teacher": teacher,
            **{"problems": 4, "examples": 2, "validation": 1, "keep": "all"},
            **{"epochs": 1, "batch": 2 * batch},
        },
    }


def _judge(config: Config) -> JudgeConfig:
    """The usual instruments leave out only built-in labels, and never a user's own."""
    usual = EmergenceConfig.model_fields["judge"].default.instruments
    if config.judge.instruments != usual:
        return config.judge
    built_in, given = (load_codebook(name).instruments for name in ("default", config.codebook))
    kept = [name for name in usual if name in given]
    kept += [name for name in given if name not in built_in]
    return config.judge.model_copy(update={"instruments": tuple(kept)})


def _split(config: Config, plan: Plan) -> None:
    def split() -> list[dict[str, Any]]:
        check_software(config.hardware, config.trackers)  # Before a teacher is paid for.
        train, test = problems.split(config.task, config.seed)
        check_rewards(config.rl, train + test)
        parts = (("train", train), ("test", test))
        return [asdict(problem) | {"split": name} for name, part in parts for problem in part]

    task = config.task
    about = f"{task.name}: up to {task.train:,} problems to train on, and {task.test:,} held out"
    plan.stage("problems", split, about=about, downloads=problems.downloads(task))


def _prime(trials: Trials, trial: Trial) -> dict[str, Any]:
    # A finished policy keeps this record, so its primed model is not needed again.
    policy = Policy(trials.policy(trial).path)
    record = policy.path / "priming.json"
    if policy.complete_step < trials.config.rl.steps or not record.exists():
        record = trials.primed_weights(trial) / record.name
    return (
        trial.keys | json.loads(record.read_bytes()) | {"folder": str(trials.priming(trial).path)}
    )


def _reinforce(trials: Trials) -> Table:
    config, rl = trials.config, trials.config.rl

    def job(trial: Trial) -> RlJob:
        if trial in trials.primed:
            record = trials.primed_weights(trial) / "priming.json"
            write_text(trials.policy(trial).path / record.name, record.read_text())
        return trials.policy_job(trial)

    shown = sorted({1, *config.tested_steps[1:]})

    def train(trial: Trial) -> Rows:
        policy = trained_policy(
            trials.policy(trial), trial.name, rl, config.keep, partial(job, trial)
        )
        questions = {problem.id: problem.question for problem in trials.problems["test"]}
        return {
            "traces": [
                trial.keys | _trace_row(record, step) | {"question": questions[record["id"]]}
                for step in config.tested_steps
                for record in policy.traces(step)
            ],
            "steps": [trial.keys | record for record in policy.metrics()],
            "policies": [
                trial.keys
                | {"folder": str(policy.path), "steps": policy.checkpoints()}
                | {"rollouts": json.dumps([policy.rollouts(n)[: rl.rollouts] for n in shown])}
            ],
        }

    tests = len(config.tested_steps) * len(trials.all)
    calls = (
        rl.steps * rl.problems_per_step * rl.rollouts * len(trials.all) + tests * config.task.test
    )
    kept = config.keep.last + ((rl.steps - 1) // config.keep.every if config.keep.every else 0)
    traces = trials.plan.stage(
        "train",
        train,
        trials.all,
        tables=["traces", "steps", "policies"],
        about=f"{len(trials.all)} runs of {rl.steps} steps of {rl.method}, each keeping "
        f"up to {kept} float32 checkpoints",
        models=trials.bases.values(),
        cost=Cost(calls, calls * rl.max_tokens),
        hardware=config.hardware,
        training=rl,
    )
    judged = min(config.judged_problems or config.task.test, config.task.test)
    return replace(traces, most_rows=judged * tests, most_tokens=rl.max_tokens, keys=tuple(KEYS))


def _trace_row(record: dict[str, Any], step: int) -> dict[str, Any]:
    return {
        "problem": record["id"],
        "sample": step,  # Stored runs key their labels by it.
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
