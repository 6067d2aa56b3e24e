"""How RL went, for a report: its faults, the curves of its steps, and its rollouts."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.core import PlanCore
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import shelve
from sotlab.report.transcripts import Entry, Message, Transcript, Viewer
from sotlab.report.views import Curve, Grid, Series
from sotlab.stats.contrasts import Outcome
from sotlab.training.config import RlConfig
from sotlab.training.health import FAILED, GAP, STEERED, UNSCORED, faults_ever
from sotlab.training.policy import Policy, Record

_STEP_METRICS = [
    Outcome("reward", "Reward", None),
    Outcome("accuracy", "Correct rollouts"),
    Outcome("format", "Well-formed rollouts"),
    Outcome("cut_off", "Cut-off rollouts"),
    Outcome(FAILED, "Failed episodes"),
    Outcome("calls", "Calls of the policy in an episode", None),
    Outcome(STEERED, "Steered tokens in a rollout", None),
    Outcome(UNSCORED, "Rollouts with no reward"),
    Outcome("frac_reward_zero_std", "Groups with no reward variance"),
    Outcome(GAP, "Sampler against trainer, nats per token", None),
]


def rows_of(table: Table, base: str) -> pd.DataFrame:
    """The rows about the runs that start from that model."""
    rows = table.read()
    return rows[rows["base"] == base]


def fault_warnings(steps: pd.DataFrame, rl: RlConfig) -> list[str]:
    """One warning for each kind of fault, in the words of the first run that showed it."""
    messages_by_kind: dict[str, dict[str, str]] = {}
    for run, rows in steps.groupby("model", sort=False):
        metrics = rows.dropna(axis=1, how="all").to_dict("records")
        for kind, message in faults_ever(metrics, rl).items():
            messages_by_kind.setdefault(kind, {})[str(run)] = message
    warnings = []
    for messages in messages_by_kind.values():
        first, *others = messages
        also = f" Also in {', '.join(others)}." if others else ""
        warnings.append(f"{first}. {messages[first]}{also}")
    return warnings


def curves_section(base: str, steps: pd.DataFrame, folders: pd.DataFrame) -> Analysis:
    """Each metric of the training steps by arm, and where the checkpoints are."""
    # `rewards/NAME/KEY` are the further numbers that a reward gave beside its score.
    named = steps.filter(regex="^(rewards/[^/]+$|episode/|probes/)").dropna(axis=1, how="all")
    outcomes = [*_STEP_METRICS, *map(_named_outcome, named.columns)]
    curves = [_mean_curve(steps, outcome) for outcome in outcomes if outcome.column in steps]
    checkpoints = [
        [row.model, row.folder, ", ".join(f"step-{step}" for step in row.steps)]
        for row in folders.itertuples()
    ]
    grid = Grid(title="Checkpoints", columns=["run", "folder", "kept"], rows=checkpoints)
    lines = "Means over seeds" if steps["seed"].nunique() > 1 else "One seed"
    text = f"{lines}, on the training problems. Any checkpoint's folder is a model's name."
    return Analysis(f"{base}: training", text, views=[*curves, grid], folded=True)


def rollouts_section(
    plan: PlanCore, base: str, policies: Iterable[Mapping[str, Any]], group_size: int
) -> list[Analysis]:
    """What was rewarded: the groups of rollouts at each tested step. Empty if none is stored."""
    entries = (entry for policy in policies for entry in _groups(policy, group_size))
    viewer = shelve(plan, Viewer(title=f"{base}: training rollouts"), entries)
    if not viewer.entries:
        return []
    text = (
        "Each group of each tested step, with its rewards. Where a run's checkpoint folder is "
        "gone, only a step's first group is left. Every step's are in `rollouts` in that "
        "folder, which `sotlab classify` reads."
    )
    return [Analysis(viewer.title, text, views=[viewer], folded=True)]


def _named_outcome(column: str) -> Outcome:
    """A reward, a number in a protocol's row, or a probe's reading."""
    kind, _, name = column.partition("/")
    if kind == "probes":
        probe, _, reader = name.rpartition("/")
        label = f"The probe {probe}, in the {'policy' if reader == 'policy' else 'frozen model'}"
    elif kind == "episode":
        label = f"The protocol's {name}"
    elif name == "penalty" or name.startswith("probe "):
        label = f"The {name}, as it enters the reward"
    else:
        label = f"The reward {name}, unweighted"
    return Outcome(column, label, None)


def _mean_curve(steps: pd.DataFrame, outcome: Outcome) -> Curve:
    series = []
    for arm, rows in steps.groupby("arm", sort=False):
        means = rows[outcome.column].astype(float).groupby(rows["step"]).mean()
        values = [None if pd.isna(mean) else mean for mean in means]
        series.append(Series(name=str(arm), x=list(means.index), y=values))
    return Curve(title=outcome.label, x_label="RL step", series=series, y_range=outcome.bounds)


def _groups(policy: Mapping[str, Any], size: int) -> Iterator[Entry]:
    """An entry for each group of a row of the table `policies`."""
    for first_group in filter(None, json.loads(policy["rollouts"])):
        step = first_group[0]["step"]
        rollouts = Policy(Path(policy["folder"])).rollouts(step) or first_group
        for number, start in enumerate(range(0, len(rollouts), size), 1):
            group = rollouts[start : start + size]
            yield Entry(
                id=f"{policy['model']}, step {step}, group {number}",
                prompt=group[0]["question"],
                facets={"Arm": policy["arm"], "Seed": str(policy["seed"]), "Step": str(step)},
                transcripts=list(map(_transcript, group)),
            )


def _transcript(rollout: Record) -> Transcript:
    scores = rollout["rewards"].items()
    notes = [f"{name} {score:.3g}" for name, score in scores if score is not None]
    if rollout["finish_reason"] == "length":
        notes.append("cut off")
    name = "no reward" if rollout["reward"] is None else f"reward {rollout['reward']:.3g}"
    messages = list(_episode(rollout["calls"])) if "calls" in rollout else []
    if rollout.get("failed"):
        name = "failed"
        messages.append(Message(kind="notice", heading="It failed", text=rollout["reason"]))
    return Transcript(
        name=name,
        note=", ".join(notes),
        correct=bool(rollout["correct"]) if rollout["correct"] in (0, 1) else None,
        messages=messages or [Message(text=rollout["response"])],
    )


def _episode(calls: Sequence[Record]) -> Iterator[Message]:
    """Every call in order: what was new in its prompt, and then its reply."""
    for number, call in enumerate(calls, 1):
        speaker, prompt, note = call["speaker"], call["prompt"], ""
        # A call that goes on with a chat repeats all of it. The longest such start is left out.
        for earlier_number, earlier in reversed(list(enumerate(calls[: number - 1], 1))):
            if (rest := _after(earlier, call["prompt"])) is not None:
                prompt, note = rest, f"goes on from call {earlier_number}"
                break
        turns = [{"role": "text", "content": prompt}] if isinstance(prompt, str) else prompt
        for turn in turns:
            if text := str(turn.get("content") or ""):
                heading = f"To {speaker}, as {turn['role']}"
                yield Message(kind="prompt", heading=heading, text=text)
        notes = [note, "cut off" if call["finish_reason"] == "length" else ""]
        heading = f"Call {number}: {speaker}"
        yield Message(heading=heading, text=call["text"], note="; ".join(filter(None, notes)))


def _after(earlier: Record, prompt: Any) -> Any:
    """What the prompt adds to an earlier call's prompt and reply. None unless it starts so."""
    if isinstance(prompt, str) != isinstance(earlier["prompt"], str):
        return None
    if isinstance(prompt, str):
        start = earlier["prompt"] + earlier["text"]
    else:
        start = [*earlier["prompt"], {"role": "assistant", "content": earlier["text"]}]
    return prompt[len(start) :] if prompt[: len(start)] == start else None
