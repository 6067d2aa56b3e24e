"""A stage that trains a model with RL."""

import json
import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from sotlab.engines.config import ModelConfig
from sotlab.engines.identity import model_options
from sotlab.errors import UserError
from sotlab.plan.policies import (
    LOADED,
    check_heeded,
    code_digests,
    current_edition,
    trained_policy,
)
from sotlab.plan.tables import Items
from sotlab.runs.artefacts import Artefact
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import derive_seed
from sotlab.runs.plugins import load_function
from sotlab.runs.stages import Cost
from sotlab.training.config import EvaluationConfig, Hardware, Retention, RlConfig
from sotlab.training.health import faults_ever
from sotlab.training.jobs import RlJob
from sotlab.training.policy import Policy

if TYPE_CHECKING:
    from sotlab.plan.plan import Plan

log = logging.getLogger(__name__)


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
    plan.checks += [partial(check_rl, rl), partial(check_heeded, rl, plan.config.checkpoints)]
    base, machines = plan.model(model), hardware or Hardware()
    inputs = {
        "model": [model.name, model.revision, model_options(model), raw],
        "problems": [problems.identity(), held_out.identity()],
        "rl": rl.identity,
        "seed": plan.seed,
        **code_digests(rl, []),
    }
    artefact = current_edition(Artefact(plan.config.checkpoints, "rl", inputs), rl.own_rewards)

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
        record = artefact.path / LOADED
        if record.exists() and json.loads(record.read_bytes()) != loaded:
            raise UserError(
                f"{artefact.path} was trained from other weights or with another grader. Delete "
                "it, or set `checkpoints` to another folder."
            )
        write_text(record, json.dumps(loaded))
        metrics = trained_policy(artefact, name, rl, Retention(), job).metrics()
        for fault in faults_ever(metrics, rl).values():
            log.warning("%s. %s", name, fault)
        return metrics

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
    for reward in rl.own_rewards:
        load_function(reward, "reward")
    if rl.trl:
        from sotlab.training.rl import check_trl_settings

        check_trl_settings(rl)
