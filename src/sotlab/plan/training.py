"""A stage that trains a model with RL, and the storing of policies."""

import json
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from sotlab.engines.config import ModelConfig
from sotlab.engines.identity import model_options
from sotlab.errors import UserError
from sotlab.plan.tables import Items
from sotlab.runs.artefacts import Artefact
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import derive_seed, digest
from sotlab.runs.locks import locked
from sotlab.runs.plugins import is_plugin, load_function, plugin_digest
from sotlab.runs.stages import Cost
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import EvaluationConfig, Hardware, Retention, RlConfig
from sotlab.training.jobs import RlJob
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy

if TYPE_CHECKING:
    from sotlab.plan.plan import Plan

log = logging.getLogger(__name__)

_LOADED = "loaded.json"


def train(
    plan: "Plan",
    name: str,
    model: ModelConfig,
    problems: Items,
    held_out: Items,
    rl: RlConfig,
    *,
    hardware: Hardware | None = None,
    raw: bool = False,
    table: str = "",
) -> ModelConfig:
    """Train the model with RL, and return the trained one, for the speakers of later stages.

    The table, by default `name`, gets each step's metrics. With `raw`, a question is no chat turn.
    """
    if model.url or model.script or model.variant or model.dtype != "auto":
        raise UserError(f"{name}: give a model with no URL, script, `variant` or `dtype` to train.")
    if not (problems.identity and held_out.identity):
        raise UserError(f"{name}: take the problems from plan.problems or plan.organism.")
    plan.checks.append(partial(check_rl, rl))
    base, machines = plan.model(model), hardware or Hardware()
    inputs = {
        "model": [model.name, model.revision, model_options(model), raw],
        "problems": [problems.identity(), held_out.identity()],
        "rl": rl.identity,
        "seed": plan.seed,
        **code_digests(rl, []),
    }
    artefact = Artefact(plan.config.checkpoints, "rl", inputs)

    def job() -> RlJob:
        return RlJob(
            name=name,
            model=model,
            commit=base.files.fingerprint,
            raw=raw,
            seed=derive_seed("trial", plan.seed, 0),
            folder=artefact.path.absolute(),
            hardware=machines,
            rl=rl,
            train=list(problems.load()),
            test=list(held_out.load()),
        )

    def work(_: str) -> list[dict[str, Any]]:
        # The folder is named before any download, so what was loaded is checked against it here.
        loaded = {"weights": base.files.fingerprint, **code_digests(rl, problems.load())}
        record = artefact.path / _LOADED
        if record.exists() and json.loads(record.read_bytes()) != loaded:
            raise UserError(
                f"{artefact.path} was trained from other weights or with another grader. Delete "
                "it, or set `checkpoints` to another folder."
            )
        write_text(record, json.dumps(loaded))
        return trained_policy(artefact, name, rl, Retention(), job).metrics()

    tests = held_out.most * (1 + -(-rl.steps // EvaluationConfig().every))
    calls = rl.steps * rl.problems_per_step * rl.rollouts + tests
    plan.stage(
        name,
        work,
        [name],
        tables=[table or name],
        about=f"{rl.steps} steps of {rl.method} on {model.name}",
        models=[base],
        cost=Cost(calls, calls * rl.max_tokens),
        downloads=(*problems.downloads, *held_out.downloads),
        hardware=machines,
        training=rl,
    )
    folder = Policy(artefact.path).checkpoint(rl.steps).absolute()
    return model.model_copy(update={"name": str(folder), "revision": None})


def check_rl(rl: RlConfig) -> None:
    """That a user's rewards load, and that TRL takes their settings."""
    for reward in filter(is_plugin, rl.rewards.values()):
        load_function(reward, "reward")
    if rl.trl:
        from sotlab.training.rl import check_trl_settings

        check_trl_settings(rl)


def code_digests(rl: RlConfig, problems: Iterable[Problem]) -> dict[str, list[str]]:
    """The part of a policy's key that stands for a user's reward and graders. Empty without any."""
    named = {problem.grader: "grader" for problem in problems}
    named |= dict.fromkeys(rl.rewards.values(), "reward")
    digests = sorted(plugin_digest(*pair) for pair in named.items() if is_plugin(pair[0]))
    return {"code": digests} if digests else {}


def trained_policy(
    artefact: Artefact, name: str, rl: RlConfig, keep: Retention, job: Callable[[], RlJob]
) -> Policy:
    """The stored policy, which is trained first if it is missing or unfinished."""
    policy, steps = Policy(artefact.path), rl.steps
    if policy.complete_step == steps:
        log.info("Reusing %s for %s", policy.path, name)
        every = keep.every or steps
        if gone := set(range(every, steps + 1, every)) - set(policy.checkpoints()):
            log.warning("It has no step-%d. Delete the folder to train it again.", min(gone))
        return policy
    policy.path.mkdir(parents=True, exist_ok=True)
    with locked(policy.path, shared=False, otherwise="set `checkpoints` to another folder"):
        log.info("Training %s in %s", name, policy.path)
        write_text(policy.path / "inputs.json", json.dumps(artefact.inputs, indent=2))
        work = job()
        if not policy.complete_step and (shorter := _longest_start(artefact, rl)):
            log.info("Going on from step %d of %s", shorter.complete_step, shorter.path)
            policy.go_on_from(shorter, work.evaluation.every)
        run_job(work)
    return policy


def _longest_start(artefact: Artefact, rl: RlConfig) -> Policy | None:
    """Of the finished policies that differ only in having fewer steps, the one with the most."""

    def loaded(policy: Policy) -> bytes | None:
        return record.read_bytes() if (record := policy.path / _LOADED).exists() else None

    found = []
    for file in artefact.home.glob(f"{artefact.kind}-*/inputs.json"):
        inputs, policy = json.loads(file.read_bytes()), Policy(file.parent)
        steps, inputs["rl"]["steps"] = inputs["rl"]["steps"], rl.steps
        is_alike = digest(inputs) == digest(artefact.inputs)
        if is_alike and loaded(policy) == loaded(Policy(artefact.path)):
            found += [policy] if policy.complete_step == steps < rl.steps else []
    usable = [policy for policy in found if rl.can_go_on and policy.can_go_on]
    if found and not usable:
        why = (
            "its optimiser's state was not kept" if rl.can_go_on else "the schedule rests on steps"
        )
        log.warning("%s cannot be continued, since %s. Training starts anew.", found[0].path, why)
    return max(usable, key=lambda policy: policy.complete_step, default=None)
