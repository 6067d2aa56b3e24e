"""How priming and RL went: yields, lengths, rollouts, faults, and where the checkpoints are."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.report.shelves import filled
from sotlab.report.transcripts import Entry, Message, Transcript, Viewer
from sotlab.report.views import Grid
from sotlab.stats.contrasts import Outcome
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.curves import Curves
from sotlab.studies.emergence.pairs import KEPT
from sotlab.studies.emergence.trials import Trials
from sotlab.text.words import count_words
from sotlab.training.health import GAP, UNSCORED, faults_ever
from sotlab.training.policy import Policy

DOUBT_MEANS = "“Wait” or another surprise marker, in the reasoning."
_ROLLOUTS = [
    Outcome("reward", "Reward", None),
    Outcome("accuracy", "Correct rollouts"),
    Outcome("format", "Well-formed rollouts"),
    Outcome("cut_off", "Cut-off rollouts"),
    Outcome(UNSCORED, "Rollouts with no reward"),
    Outcome("frac_reward_zero_std", "Groups with no reward variance"),
    Outcome(GAP, "Sampler against trainer, nats per token", None),
]


def priming(trials: Trials) -> Analysis:
    config, pairs, runs = trials.config, trials.plan.read("pairs"), trials.plan.read("priming")
    outcomes = pairs["outcome"].value_counts()
    rows, warnings = [], []
    for (model, arm), own in runs.groupby(["base", "arm"], sort=False):
        words = median(count_words(text) for _, text in trials.examples(model)[arm])
        loss = own["validation_loss"].astype(float).mean()
        sizes = [str(own["examples"].iloc[0]), f"{words:.0f}", f"{own['reply_tokens'].mean():.0f}"]
        rows.append([model, arm, *sizes, "" if pd.isna(loss) else f"{loss:.3f}"])
    if (fewest := runs["examples"].min()) < config.priming.examples:
        warnings.append(f"Priming had {fewest} examples, not {config.priming.examples}.")
    if failed := int(pairs["outcome"].str.endswith("call failed").sum()):
        warnings.append(f"The teacher failed on {failed} problems. A rerun tries them again.")
    if config.priming.keep == "all":
        warnings.append("priming.keep is `all`, so the examples may be wrong or malformed.")
    if config.is_organism:
        warnings.append(
            "The organism's examples are generated. Its dialogues search as much as its matched "
            "monologues and more than its plain ones, by construction."
        )
    columns = ["model", "arm", "examples", "median words", "mean tokens", "validation loss"]
    fates = [[why, str(count)] for why, count in outcomes.items()]
    return Analysis(
        "Priming",
        f"{outcomes.get(KEPT, 0):,} of {len(pairs):,} problems were kept, and every arm learns the "
        "same ones. The table `pairs` says why the others were not.",
        views=[
            Grid(title="What each arm learnt from", columns=columns, rows=rows),
            Grid(title="What became of the problems", columns=["outcome", "problems"], rows=fates),
        ],
        warnings=warnings,
    )


def sampler_caveat(config: EmergenceConfig, steps: pd.DataFrame) -> str:
    """Why no held-out trace can be trusted, if the sampler ever disagreed with the trainer."""
    if any("gap" in kinds for _, kinds in _faults_by_run(config, steps)):
        return "the sampler may not have had the weights that were trained"
    return ""


def _faults_by_run(
    config: EmergenceConfig, steps: pd.DataFrame
) -> Iterator[tuple[str, dict[str, str]]]:
    for name, rows in steps.groupby("model", sort=False):
        yield name, faults_ever(rows.dropna(axis=1, how="all").to_dict("records"), config.rl)


def faults(config: EmergenceConfig, steps: pd.DataFrame) -> list[str]:
    """One warning for each kind, with the first run that showed it."""
    found: dict[str, list[tuple[str, str]]] = {}
    for name, kinds in _faults_by_run(config, steps):
        for kind, message in kinds.items():
            found.setdefault(kind, []).append((name, message))
    return [
        f"{runs[0][0]}. {runs[0][1]}"
        + (f" Also in {', '.join(name for name, _ in runs[1:])}." if runs[1:] else "")
        for runs in found.values()
    ]


def training(trials: Trials, model: str, steps: pd.DataFrame) -> Analysis:
    curves, policies = Curves(model, trials.config.all_arms, steps), trials.plan.read("policies")
    rows = [
        [row.model, row.folder, ", ".join(f"step-{step}" for step in row.steps)]
        for row in policies[policies["base"] == model].itertuples()
    ]
    parts = [
        Outcome(
            f"rewards/{name}",
            f"The reward {name}, unweighted" if name != "penalty" else "Penalty",
            None,
        )
        for name in [*trials.config.rl.rewards, "penalty"]
    ]
    return Analysis(
        f"{model}: training",
        "Means over seeds, on the training problems. Any checkpoint's folder is a model's name.",
        views=[
            *(curves.plot(own, bands=False) for own in [*_ROLLOUTS, *parts] if own.column in steps),
            Grid(title="Checkpoints", columns=["run", "folder", "kept"], rows=rows),
        ],
        folded=True,
    )


def rollouts(trials: Trials, model: str) -> Iterator[Analysis]:
    """What was rewarded: the groups of rollouts at each tested step."""
    policies = trials.plan.read("policies")
    runs = policies[policies["base"] == model].to_dict("records") if "rollouts" in policies else []
    entries = (entry for run in runs for entry in _groups(run, trials.config.rl.rollouts))
    viewer = filled(Viewer(title=f"{model}: training rollouts"), entries, trials.plan.run.path)
    if viewer.entries:
        yield Analysis(
            viewer.title,
            "Each group of each tested step, with its rewards. Where a run's checkpoint folder is "
            "gone, only a step's first group is left. Every step's are in `rollouts` in that "
            "folder, which `sotlab classify` reads.",
            views=[viewer],
            folded=True,
        )


def _groups(run: dict[str, Any], size: int) -> Iterator[Entry]:
    for first_group in filter(None, json.loads(run["rollouts"])):
        step = first_group[0]["step"]
        records = Policy(Path(run["folder"])).rollouts(step) or first_group
        for number, start in enumerate(range(0, len(records), size), 1):
            group = records[start : start + size]
            yield Entry(
                id=f"{run['model']}, step {step}, group {number}",
                prompt=group[0]["question"],
                facets={"Arm": run["arm"], "Seed": str(run["seed"]), "Step": str(step)},
                transcripts=list(map(_rollout, group)),
            )


def _rollout(record: dict[str, Any]) -> Transcript:
    notes = [f"{name} {own:.3g}" for name, own in record["rewards"].items() if own is not None]
    if record["finish_reason"] == "length":
        notes.append("cut off")
    return Transcript(
        name="no reward" if record["reward"] is None else f"reward {record['reward']:.3g}",
        note=", ".join(notes),
        correct=bool(record["correct"]) if record["correct"] in (0, 1) else None,
        messages=[Message(text=record["response"])],
    )
