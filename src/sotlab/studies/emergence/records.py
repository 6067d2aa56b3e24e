"""How priming and RL went: yields, lengths, rollouts, faults, and where the checkpoints are."""

import json
from collections.abc import Iterator
from statistics import median

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.report.views import Exchange, Grid, Transcripts, Turn
from sotlab.stats.contrasts import Outcome
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.curves import Curves
from sotlab.studies.emergence.pairs import KEPT
from sotlab.studies.emergence.trials import Trials
from sotlab.text.words import count_words
from sotlab.training.health import GAP, faults_ever

_ROLLOUTS = [
    Outcome("reward", "Reward", None),
    Outcome("accuracy", "Correct rollouts"),
    Outcome("format", "Well-formed rollouts"),
    Outcome("cut_off", "Cut-off rollouts"),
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


def faults(config: EmergenceConfig, steps: pd.DataFrame) -> list[str]:
    """One warning for each kind, with the first run that showed it."""
    found: dict[str, list[tuple[str, str]]] = {}
    for name, own in steps.groupby("model", sort=False):
        metrics = own.dropna(axis=1, how="all").to_dict("records")
        for kind, message in faults_ever(metrics, config.rl).items():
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
    """What was rewarded: one group of rollouts at each tested step, in each arm's first seed."""
    policies = trials.plan.read("policies")
    first_seeds = policies[(policies["base"] == model) & (policies["seed"] == 0)]
    stored = first_seeds["rollouts"] if "rollouts" in policies else ()
    exchanges = [
        Exchange(
            prompt=f"{group[0]['model']}, step {group[0]['step']}: {group[0]['question']}",
            turns=[
                Turn(
                    heading=f"reward {rollout['reward']:.3g}",
                    text=rollout["response"],
                    note=", ".join(
                        f"{k} {v:.3g}" for k, v in rollout["rewards"].items() if v is not None
                    ),
                )
                for rollout in group
            ],
        )
        for groups in stored
        for group in filter(None, json.loads(groups))
    ]
    if exchanges:
        yield Analysis(
            f"{model}: training rollouts",
            "The first group of each tested step, with its rewards. Every step's are in `rollouts` "
            "in the run's checkpoint folder, which `sotlab classify` reads.",
            views=[Transcripts(title="What was rewarded", exchanges=exchanges)],
            folded=True,
        )
