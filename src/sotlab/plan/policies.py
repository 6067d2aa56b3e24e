"""Stored policies: which one a key stands for, and training it if it is missing."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sotlab.runs.artefacts import Artefact
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import digest
from sotlab.runs.locks import locked
from sotlab.runs.plugins import (
    code_in_use,
    files_named_in,
    inherit,
    is_plugin,
    plugin_digest,
    reads_of,
)
from sotlab.runs.reads import Reads, digest_now
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import Retention, RlConfig
from sotlab.training.jobs import RlJob
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy
from sotlab.training.trl_options import refuse_inert

log = logging.getLogger(__name__)

LOADED = "loaded.json"
_INPUTS, _EDITION = "inputs.json", "edition"


def code_digests(rl: RlConfig, problems: Iterable[Problem]) -> dict[str, list[str]]:
    """The part of a policy's key that stands for the user's code. Empty if there is none."""
    kinds = {problem.grader: "grader" for problem in problems}
    kinds |= dict.fromkeys(rl.rewards.values(), "reward")
    kinds[rl.protocol or ""] = "protocol"
    digests = sorted(plugin_digest(name, kind) for name, kind in kinds.items() if is_plugin(name))
    return {"code": digests} if digests else {}


def current_edition(artefact: Artefact, plugins: Sequence[str]) -> Artefact:
    """The policy with those inputs whose plug-ins read what they would read now, or a new one."""
    editions = sorted(
        inputs.get(_EDITION, 0)
        for _, inputs in stored_policies(artefact.home)
        if _key(inputs) == _key(artefact.inputs)
    )
    for number in editions:
        edition = _edition(artefact, number)
        if _holds(Policy(edition.path), plugins):
            return edition
    return _edition(artefact, max(editions, default=-1) + 1)


def stored_policies(home: Path) -> Iterator[tuple[Policy, dict[str, Any]]]:
    """Every policy in `home` with the inputs of its key, finished or not."""
    for file in sorted(home.glob(f"rl-*/{_INPUTS}")):
        try:
            inputs = json.loads(file.read_bytes())
        except (OSError, ValueError):  # Another run's damage must not stop this one.
            continue
        yield Policy(file.parent), inputs


def check_heeded(rl: RlConfig, home: Path) -> None:
    """Refuse a setting with no effect, unless a stored policy was trained with it."""
    if all(inputs.get("rl") != rl.identity for _, inputs in stored_policies(home)):
        refuse_inert(rl)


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
    else:
        if not policy.complete_step:
            refuse_inert(rl)
        policy.path.mkdir(parents=True, exist_ok=True)
        with locked(policy.path, shared=False, otherwise="set `checkpoints` to another folder"):
            log.info("Training %s in %s", name, policy.path)
            _train(artefact, job())
    inherit(policy.reads.stored())
    return policy


def _train(artefact: Artefact, job: RlJob) -> None:
    policy = Policy(artefact.path)
    if job.plugins:
        # Recorded before training, so that an edit in its course is noticed afterwards.
        policy.reads.begin()
        policy.reads.add(reads_of(job.plugins))
    write_text(policy.path / _INPUTS, json.dumps(artefact.inputs, indent=2))
    if not policy.complete_step and (shorter := _longest_start(artefact, job)):
        log.info("Going on from step %d of %s", shorter.complete_step, shorter.path)
        policy.go_on_from(shorter, job.evaluation.every)
    run_job(job.model_copy(update={"code": code_in_use()}))


def _edition(artefact: Artefact, number: int) -> Artefact:
    """Policies with one key, trained while their plug-ins read different files, are editions."""
    return replace(artefact, inputs={**artefact.inputs, _EDITION: number}) if number else artefact


def _key(inputs: Mapping[str, Any]) -> str:
    """What all editions of a policy share."""
    return digest({name: value for name, value in inputs.items() if name != _EDITION})


def _holds(policy: Policy, plugins: Sequence[str]) -> bool:
    """Whether the files that its plug-ins read are as they were when it was trained."""
    if policy.reads.path.exists():
        return policy.reads.holds(plugins)
    # With no record of its reads, only the files' times can tell.
    begun = (policy.path / _INPUTS).stat().st_mtime

    def is_newer(name: str) -> bool:
        return Path(name).is_file() and Path(name).stat().st_mtime > begun

    reads = reads_of(plugins)
    if any(map(is_newer, reads.files)):
        return False
    if os.access(policy.path, os.W_OK):  # So that the next edit is noticed.
        named = {name: digest_now(name) for name in files_named_in(plugins) if not is_newer(name)}
        policy.reads.add(reads.merged(Reads(files=named)))
    return True


def _longest_start(artefact: Artefact, job: RlJob) -> Policy | None:
    """Of the finished policies that differ only in having fewer steps, the one with the most."""

    def loaded(policy: Policy) -> bytes | None:
        return record.read_bytes() if (record := policy.path / LOADED).exists() else None

    rl, shorter = job.rl, []
    for policy, inputs in stored_policies(artefact.home):
        steps = inputs["rl"]["steps"]
        inputs["rl"]["steps"] = rl.steps  # So that the keys are equal if all else is.
        if (
            _key(inputs) == _key(artefact.inputs)
            and loaded(policy) == loaded(Policy(artefact.path))
            and policy.complete_step == steps < rl.steps
            and _holds(policy, job.plugins)
        ):
            shorter.append(policy)
    usable = [policy for policy in shorter if rl.can_go_on and policy.can_go_on]
    if shorter and not usable:
        why = (
            "its optimiser's state was not kept" if rl.can_go_on else "the schedule rests on steps"
        )
        log.warning("%s cannot be continued, since %s. Training starts anew.", shorter[0].path, why)
    return max(usable, key=lambda policy: policy.complete_step, default=None)
