"""The stages that train: the organism's pretraining, priming, and RL."""

import json
import logging
from pathlib import Path
from typing import Any

from sotlab.runs.atomic import write_text
from sotlab.runs.locks import locked
from sotlab.runs.stages import Cost, PerJob, Rows, Stage
from sotlab.studies.emergence.trials import Trial, Trials
from sotlab.training import searches
from sotlab.training.config import Hardware
from sotlab.training.forms import for_judges
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy

log = logging.getLogger(__name__)


def organism_stage(trials: Trials) -> Stage:
    config = trials.config

    def build(folder: Path) -> None:
        from sotlab.training.organism import pretrain

        pool, _ = searches.split_numbers(config.seed)
        pretrain(config.organism, pool, config.seed, folder, tagged=True)

    def work() -> Rows:
        return {"organism": [{"folder": str(trials.organism.ensure(build))}]}

    about = "the organism is pretrained, once for all arms"
    return Stage("organism", about, work, ("organism",), uses=(Hardware(),))


def priming_stage(trials: Trials) -> Stage:
    def work(trial: Trial) -> Rows:
        # A finished policy keeps this record, so its primed model is not needed again.
        policy, folder = Policy(trials.policy(trial).path), trials.priming(trial).path
        record = policy.path / "priming.json"
        if policy.complete_step < trials.config.rl.steps or not record.exists():
            record = prime(trials, trial) / "priming.json"
        row = json.loads(record.read_bytes()) | {"folder": str(folder)}
        return {"priming": [trial.keys | row]}

    return Stage(
        "prime",
        f"{len(trials.primed)} runs of SFT, one for each model, primed arm and seed",
        PerJob(lambda: trials.primed, work),
        inputs=("pairs", *_origins(trials)),
        outputs=("priming",),
        uses=(trials.config.hardware,),
    )


def prime(trials: Trials, trial: Trial) -> Path:
    return trials.priming(trial).ensure(lambda folder: run_job(trials.priming_job(trial, folder)))


def policy_stage(trials: Trials) -> Stage:
    config, rl = trials.config, trials.config.rl

    def work(trial: Trial) -> Rows:
        policy = _trained(trials, trial)
        questions = {problem.id: problem.question for problem in trials.problems["test"]}
        traces = [
            trial.keys | _trace_row(record, step) | {"question": questions[record["id"]]}
            for step in config.tested_steps
            for record in policy.traces(step)
        ]
        kept = {"folder": str(policy.path), "steps": policy.checkpoints()}
        return {
            "traces": traces,
            "steps": [trial.keys | record for record in policy.metrics()],
            "policies": [trial.keys | kept],
        }

    each = (
        rl.steps * rl.problems_per_step * rl.rollouts + len(config.tested_steps) * config.task.test
    )
    calls = each * len(trials.all)
    kept = config.keep.last + ((config.keep.every and (rl.steps - 1) // config.keep.every) or 0)
    return Stage(
        "train",
        f"{len(trials.all)} runs of {rl.steps} {rl.algorithm.upper()} steps, each keeping up to "
        f"{kept} float32 checkpoints",
        PerJob(lambda: trials.all, work),
        inputs=(*_origins(trials), *(["priming"] if trials.primed else [])),
        outputs=("traces", "steps", "policies"),
        models=tuple(trials.bases.values()),
        cost=Cost(calls, calls * rl.max_tokens),
        uses=(config.hardware,),
    )


def _origins(trials: Trials) -> tuple[str, ...]:
    return ("problems", "organism") if trials.config.is_organism else ("problems",)


def _trained(trials: Trials, trial: Trial) -> Policy:
    artefact = trials.policy(trial)
    policy = Policy(artefact.path)
    if policy.complete_step == trials.config.rl.steps:
        log.info("Reusing %s for %s", policy.path, trial.name)
        every = trials.config.keep.every or trials.config.rl.steps
        if gone := set(range(every, policy.complete_step + 1, every)) - set(policy.checkpoints()):
            log.warning("It has no step-%d. Delete the folder to train it again.", min(gone))
        return policy
    policy.path.mkdir(parents=True, exist_ok=True)
    with locked(policy.path, shared=False, otherwise="set `checkpoints` to another folder"):
        log.info("Training %s in %s", trial.name, policy.path)
        write_text(policy.path / "inputs.json", json.dumps(artefact.inputs, indent=2))
        if trial in trials.primed:
            record = prime(trials, trial) / "priming.json"
            write_text(policy.path / record.name, record.read_text())
        run_job(trials.policy_job(trial))
    return policy


def _trace_row(record: dict[str, Any], step: int) -> dict[str, Any]:
    return {
        "problem": record["id"],
        "sample": step,
        "step": step,
        "text": for_judges(record["response"]),
        "tokens": len(record["token_ids"]),
        "correct": float(record["correct"]),
        "failed": False,
        "forced": record.get("forced", False),
        "unparseable": not record["valid"],
        **{key: record[key] for key in ("formatted", "truncated", "reason", "engine")},
    }
