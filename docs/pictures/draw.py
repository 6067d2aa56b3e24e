"""Draws one of the README's pictures, from finished runs, into this folder.

    python docs/pictures/draw.py steering RUN...   # steering/organism.yaml, a run for each seed
    python docs/pictures/draw.py diff RUN...       # diff/organism.yaml, a run for each seed
    python docs/pictures/draw.py team RUN          # collaboration-gap/organism.yaml

A bold line or a bar is the mean over seeds, and each faint line or dot is one seed.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

import sotlab

ARM, CONTROL = "#0b62c4", "#c2610a"
STEPS_IN_A_POINT = 8
# The pictures are shown at about 260 pixels, on a white ground in a dark theme too.
STYLE = {
    "figure.figsize": (3, 2.3),
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.handlelength": 1,
    "legend.borderaxespad": 0,
    "legend.labelspacing": 0.2,
    "svg.hashsalt": "sotlab",
}


def curve(axes: Axes, by_seed: pd.DataFrame, label: str, colour: str) -> None:
    """`by_seed` has a row for each x, and a column for each seed."""
    axes.plot(by_seed, color=colour, linewidth=0.7, alpha=0.35)
    axes.plot(by_seed.mean(axis=1), color=colour, linewidth=2, marker="o", ms=3.5, label=label)


def steering(axes: Axes, runs: Sequence[Path]) -> None:
    traces = pd.concat(
        sotlab.open_run(run).table("traces").assign(seed=seed) for seed, run in enumerate(runs)
    )
    traces["dose"] = traces["dose_residual"].fillna(0).round(3)
    for arm, label, colour in (
        ("random", "random direction", CONTROL),
        ("feature", "doubt feature", ARM),
    ):
        rows = traces[traces["arm"].str.fullmatch(rf"unsteered|{arm} at \S+ residual")]
        curve(axes, rows.pivot_table("correct", index="dose", columns="seed"), label, colour)
    axes.set(xlabel="Dose, in residual norms", ylabel="Held-out accuracy", ylim=(0, 0.75))
    axes.set_xticks(sorted(rows["dose"].unique()))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left", reverse=True)


def diff(axes: Axes, runs: Sequence[Path]) -> None:
    groups = ["“miss”", "“=”", "any other"]
    shares = []
    for run in runs:
        tokens = sotlab.open_run(run).table("preceding_tokens")
        quoted = "“" + tokens["token"].str.strip() + "”"
        totals = tokens.groupby(quoted.where(quoted.isin(groups), groups[-1]))[["kl", "tokens"]]
        shares.append(totals.sum().loc[groups] / tokens[["kl", "tokens"]].sum())
    for column, label, colour, offset in (
        ("kl", "of the change (KL)", ARM, -0.2),
        ("tokens", "of the text", CONTROL, 0.2),
    ):
        by_seed = np.array([share[column] for share in shares])
        places = np.arange(len(groups)) + offset
        axes.bar(places, by_seed.mean(axis=0), width=0.38, color=colour, label=label)
        axes.plot(places, by_seed.T, "o", ms=3, color="black", markerfacecolor="white", mew=0.6)
    axes.set(xlabel="The token just written", ylabel="Share", ylim=(0, 1))
    axes.set_xticks(range(len(groups)), groups)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.9))  # Clear of the highest seed.


def team(axes: Axes, runs: Sequence[Path]) -> None:
    [run] = runs
    steps = sotlab.open_run(run).table("rl.steps")
    steps["point"] = np.ceil(steps["step"] / STEPS_IN_A_POINT) * STEPS_IN_A_POINT
    for arm, label, colour in (
        ("shuffled", "shuffled rewards", CONTROL),
        ("pair", "true rewards", ARM),
    ):
        rows = steps[steps["arm"] == arm]
        curve(axes, rows.pivot_table("reward", index="point", columns="seed"), label, colour)
    axes.set(xlabel="RL step", ylabel="Pair's training score", xlim=(0, None), ylim=(0, 1.02))
    axes.legend(loc="lower left", reverse=True)


def main() -> None:
    pictures = {"steering": steering, "diff": diff, "team": team}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("picture", choices=pictures)
    parser.add_argument("runs", nargs="+", type=Path)
    arguments = parser.parse_args()
    with plt.rc_context(STYLE):
        figure, axes = plt.subplots(layout="constrained")
        pictures[arguments.picture](axes, arguments.runs)
        figure.savefig(
            Path(__file__).with_name(f"{arguments.picture}.svg"), metadata={"Date": None}
        )


if __name__ == "__main__":
    main()
