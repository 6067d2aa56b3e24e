"""A stage that trains a model with RL, and the storing of policies."""

import json
import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from sotlab.engines.config import ModelConfig
from sotlab.engines.identity import model_options
from sotlab.errors import UserError
from sotlab.plan.tables import Items
from sotlab.runs.artefacts import Artefact
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import derive_seed
from sotlab.runs.locks import locked
from sotlab.runs.plugins import is_plugin, plugin_digest
from sotlab.runs.stages import Cost
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import EvaluationConfig, Hardware, Retention, RlConfig
from sotlab.training.jobs import RlJob
from sotlab.training.launch import run_job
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
    base, machines = plan.model(model), hardware or Hardware()
    inputs = {
        "model": [model.name, model.revision, model_options(model), raw],
        "problems": [problems.identity(), held_out.identity()],
        "rl": rl.model_dump(mode="json"),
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
        record = artefact.path / "loaded.json"
        if record.exists() and json.loads(record.read_bytes()) != loaded:
            raise UserError(
                f"{artefact.path} was trained from other weights or with another grader. Delete "
                "it, or set `checkpoints` to another folder."
            )
        write_text(record, json.dumps(loaded))
        return trained_policy(artefact, name, rl.steps, Retention(), job).metrics()

    tests = held_out.most * (1 + -(-rl.steps // EvaluationConfig().every))
    calls = rl.steps * rl.problems_per_step * rl.rollouts + tests
    plan.stage(
        name,
        work,
        [name],
        tables=[table or name],
        about=f"{rl.steps} steps of {rl.algorithm.upper()} on {model.name}",
        models=[base],
        cost=Cost(calls, calls * rl.max_tokens),
        downloads=(*problems.downloads, *held_out.downloads),
        hardware=machines,
    )
    folder = Policy(artefact.path).checkpoint(rl.steps).absolute()
    return model.model_copy(update={"name": str(folder), "revision": None})


def code_digests(rl: RlConfig, problems: Iterable[Problem]) -> dict[str, list[str]]:
    """The part of a policy's key that stands for a user's reward and graders. Empty without any."""
    named = {problem.grader: "grader" for problem in problems} | {rl.reward: "reward"}
    digests = sorted(plugin_digest(*pair) for pair in named.items() if is_plugin(pair[0]))
    return {"code": digests} if digests else {}


def trained_policy(
    artefact: Artefact, name: str, steps: int, keep: Retention, job: Callable[[], RlJob]
) -> Policy:
    """The stored policy, which is trained first if it is missing or unfinished."""
    policy = Policy(artefact.path)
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
        run_job(job())
    return policy
