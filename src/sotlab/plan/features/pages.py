"""How a feature was found, and a page about it."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from sotlab.features.hooks import block_of
from sotlab.plan.analysis import Analysis
from sotlab.plan.features.lab import FeatureLab
from sotlab.report.views import Grid, Histogram, Link, Passage, Passages, View

_SHOWN_CANDIDATES = 8
_SHOWN_CONTEXTS = 10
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


def feature_name(row: Any) -> str:
    if row["feature"] is None:
        return f"the vector at layer {block_of(row['hook'])}"
    return f"feature {row['feature']}" + ("" if row["sae"] == "sae" else f" of {row['sae']}")


def figure(value: Any, form: str) -> str:
    return "n/a" if pd.isna(value) else format(value, form)


def sae_grid(saes: pd.DataFrame) -> Grid:
    forms = {
        **{"sae": "", "hook": "", "features": ",", "l0": ".1f", "explained_variance": ".2f"},
        **{"loss": ".2f", "spliced_loss": ".2f", "source": ""},
    }
    columns = [
        "SAE",
        "Hook",
        "Features",
        "L0",
        "Explained variance",
        "Loss",
        "Spliced loss",
        "From",
    ]
    rows = [[format(row[k], form) for k, form in forms.items()] for row in saes.to_dict("records")]
    return Grid(title="On held-out passages", columns=columns, rows=rows)


def scan_grid(features: pd.DataFrame) -> Grid:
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
    shown = candidates.head(_SHOWN_CANDIDATES)
    grid = scan_grid(shown)
    if "raised" not in shown:
        return grid
    rows = [[*row, _quoted(own[:5])] for row, own in zip(grid.rows, shown["raised"], strict=True)]
    return Grid(title=grid.title, columns=[*grid.columns, "Steered sentences open with"], rows=rows)


def search_summary(lab: FeatureLab) -> Analysis:
    saes, candidates = lab.plan.read("saes"), lab.plan.read("candidates")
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
    def passages(title: str, column: str) -> Passages:
        stored = json.loads(row[column])[:_SHOWN_CONTEXTS]
        return Passages(title=title, passages=[Passage.model_validate(own) for own in stored])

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
        del views[0]
        firing = "never fires. It can still be steered, but this text cannot say what it means."
    if row["neuronpedia"]:
        views.append(Link(title="This feature on Neuronpedia", url=row["neuronpedia"]))
    promotes = (
        f" By the logit lens it promotes {_quoted(row['promoted'])}."
        if len(row.get("promoted", ()))
        else ""
    )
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
