"""How a feature was found, and a page about it."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from sotlab.features.names import feature_name, figure
from sotlab.plan.analysis import Analysis
from sotlab.plan.features.lab import FeatureLab
from sotlab.report.views import Grid, Histogram, Link, Passage, Passages, View

_SHOWN_CANDIDATES = 8
_SHOWN_CONTEXTS = 10
_SAE_FIGURES = {
    "sae": ("SAE", ""),
    "hook": ("Hook", ""),
    "features": ("Features", ","),
    "l0": ("L0", ".1f"),
    "explained_variance": ("Explained variance", ".2f"),
    "loss": ("Loss", ".2f"),
    "spliced_loss": ("Spliced loss", ".2f"),
    "source": ("From", ""),
}
"""Each column's title and format."""
_FIGURES = {
    "chance": ("Chance, steered", ".2%"),
    "alignment": ("Cosine with the gradient", ".2f"),
    "lead": ("Just before (SD)", ".1f"),
    "contrast": ("Contrast (SD)", ".1f"),
    "held_out_contrast": ("Held out", ".1f"),
    "conversation_ratio": ("Conversation ratio", ".0%"),
    "onset_share": ("At onset", ".0%"),
    "density": ("Active on", ".2%"),
}


def sae_grid(saes: pd.DataFrame) -> Grid:
    """Each SAE's quality, from the table `saes`."""
    return Grid(
        title="On held-out passages",
        columns=[title for title, _ in _SAE_FIGURES.values()],
        rows=[
            [format(row[key], form) for key, (_, form) in _SAE_FIGURES.items()]
            for row in saes.to_dict("records")
        ],
    )


def scan_grid(features: pd.DataFrame) -> Grid:
    """The features with each figure that any of them has."""
    forms = {
        key: form for key, form in _FIGURES.items() if key in features and features[key].count()
    }
    return Grid(
        title="The best candidates",
        columns=["", *(title for title, _ in forms.values())],
        rows=[
            [feature_name(row), *(figure(row[key], form) for key, (_, form) in forms.items())]
            for row in features.to_dict("records")
        ],
    )


def candidate_grid(candidates: pd.DataFrame) -> Grid:
    """The best candidates, with what any causal screen made of them."""
    shown = candidates.head(_SHOWN_CANDIDATES)
    grid = scan_grid(shown)
    if "raised" not in shown:
        return grid
    openers = (_quoted(tokens[:5]) for tokens in shown["raised"])
    rows = [[*row, quoted] for row, quoted in zip(grid.rows, openers, strict=True)]
    return Grid(title=grid.title, columns=[*grid.columns, "Steered sentences open with"], rows=rows)


def search_summary(lab: FeatureLab) -> Analysis:
    """A section of the report on the SAEs, and on how their features were shortlisted."""
    saes, candidates = lab.plan.table("saes").read(), lab.candidates()
    sae = saes[saes["sae"] == candidates.iloc[0]["sae"]].iloc[0]
    return Analysis(
        title="Finding a feature",
        text=(
            f"An SAE with {sae.features:,} features reads {sae.hook}. On held-out passages of "
            f"{lab.corpus.label} it explains {sae.explained_variance:.0%} of the variance with "
            f"{sae.l0:.0f} active features, and the model's loss is {sae.spliced_loss:.2f} through "
            f"it, against {sae.loss:.2f}. {_how_screened(lab, candidates)}"
        ),
        views=[sae_grid(saes), candidate_grid(candidates)],
    )


def _how_screened(lab: FeatureLab, candidates: pd.DataFrame) -> str:
    """The search's route in a few sentences, with what it showed of the best candidate."""
    search, target, best = lab.config.search, lab.target.name, candidates.iloc[0]
    if search.route == "gradient":
        return (
            f"Every feature's decoder row was compared with the gradient toward {target}. The "
            "best take turns on the shortlist with those that fire just before one, and on one."
        )
    shortlist = {
        "contrast": f"The {len(candidates)} features that fire most on {target} were each",
        "paper": f"The {len(candidates)} features that pass the paper's two filters were each",
    }[search.route]
    return (
        f"{shortlist if search.feature is None else 'The given feature was'} added to the "
        f"stream of fixed text. With {feature_name(best)}, the chance that a sentence opens "
        f"with {target} went from {best.plain_chance:.2%} to {best.chance:.2%}. That "
        "is a figure of the selection split: the test is the steering on new problems."
    )


def feature_page(row: Any, extra: Sequence[View] = (), folded: bool = False) -> Analysis:
    """A section on the feature in a row of `candidates`, with any `extra` views."""

    def passages(title: str, column: str) -> Passages:
        stored = json.loads(row[column])[:_SHOWN_CONTEXTS]
        return Passages(title=title, passages=list(map(Passage.model_validate, stored)))

    views: list[View] = [
        Histogram(
            title="Its activations",
            x_label="activation",
            edges=list(row["histogram_edges"]),
            counts=list(row["histogram_counts"]),
        ),
        *extra,
        passages("Where it fires most", "contexts"),
        passages("And in held-out text", "held_out_contexts"),
    ]
    firing = (
        f"is active on {row['density']:.3%} of tokens, at most {row['max_activation']:.3g}, and "
        f"{figure(row['onset_share'], '.0%')} of its firing is in the first four tokens of a "
        "sentence."
    )
    if not row["density"]:
        del views[0]  # Its histogram is empty.
        firing = "never fires. It can still be steered, but this text cannot say what it means."
    if row["neuronpedia"]:
        views.append(Link(title="This feature on Neuronpedia", url=row["neuronpedia"]))
    promotes = ""
    if len(row.get("promoted", ())):
        promotes += f" By the logit lens it promotes {_quoted(row['promoted'])}."
    if len(row.get("raised", ())):
        promotes += f" Under steering, sentences more often open with {_quoted(row['raised'])}."
    return Analysis(
        title=feature_name(row).capitalize(),
        text=f"At {row['hook']}, on {row['calibrated_on']}, it {firing}{promotes}",
        views=views,
        folded=folded,
    )


def _quoted(tokens: Sequence[str]) -> str:
    return ", ".join(json.dumps(token, ensure_ascii=False) for token in tokens)
