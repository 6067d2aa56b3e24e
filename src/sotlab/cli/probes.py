"""probe: linear probes from your own examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sotlab.cli.models import MODEL_HELP, Overrides, model_config
from sotlab.cli.printing import show, show_table
from sotlab.cli.vectors import (
    At,
    Count,
    Judge,
    Label,
    Layers,
    Out,
    Pairs,
    Spans,
    checked_output,
    chosen_source,
)
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.vectors.about import About

_TAKES = {
    "pairs": {"at"},
    "spans": {"at", "label", "judge", "count"},
    "replies": {"at", "outcome", "above", "below", "arm", "count"},
}
"""The options that go with each source."""
_MEANINGS = """
auc: how often a held-out positive token reads higher than a negative one.
shuffled: the same, when the labels are shuffled. token: for a probe that sees only the token.
hits, false alarms: the share of positive and of negative tokens at which it fires.
"""


def probe(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    out: Out,
    overrides: Overrides = None,
    pairs: Pairs = None,
    spans: Spans = None,
    replies: Annotated[
        Path | None, Option(metavar="FILE|RUN", help="A run, or a table of replies.")
    ] = None,
    layer: Layers = None,
    at: At = None,
    label: Label = None,
    judge: Judge = None,
    outcome: Annotated[
        str | None, Option(metavar="NAME", help="--replies: a column, such as correct.")
    ] = None,
    above: Annotated[
        float | None, Option(metavar="X", help="--replies: over this, an outcome is positive.")
    ] = None,
    below: Annotated[
        float | None, Option(metavar="X", help="--replies: under this, an outcome is positive.")
    ] = None,
    arm: Annotated[str | None, Option(metavar="NAME", help="--replies: one arm, or all.")] = None,
    count: Count = None,
) -> None:
    """Train linear probes at many layers, and test them on held-out problems.

    A probe is a ridge regression on single tokens, each with the label of its text or sentence.
    About 4,096 tokens are sampled, and both sides weigh the same. --at last takes only the last
    token of each, and --at before the token before it, for a probe of what is about to come. With
    --arm all, it may learn the arm in place of the outcome.

    A third of the problems are held out, and every figure is measured on those. Examples are of one
    problem if they share a problem_id or a question, so give paraphrases one problem_id. The best
    layer is chosen within the training problems, so the choice does not flatter its score.

    The result is a file of vectors whose about also holds biases by layer, best_layer, and the
    table as separation.
    """
    source, examples, options = chosen_source(locals(), _TAKES)
    if replies and not outcome:
        raise UserError("--replies needs --outcome.")
    config = model_config(model, overrides or [])
    output = checked_output(out, config, ["probe", config, source, examples, layer, options])
    from sotlab.vectors import probing

    if pairs:
        probes = probing.probes_from_pairs(config, pairs, layers=layer, **options)
    elif spans:
        probes = probing.probes_from_spans(config, spans, layers=layer, **options)
    else:
        probes = probing.probes_from_outcomes(config, examples, layers=layer, **options)
    probes.write(output)
    _show(probes.about)
    show(f"Written to {out}.")


def _show(about: "About") -> None:
    """Print each layer's scores, and what they say of the chosen layer."""
    rows = (
        [
            str(layer),
            _auc(scores),
            *(f"{scores[name]:.2f}" for name in ("shuffled", "token")),
            *(f"{scores[name]:.0%}" for name in ("hits", "false_alarms")),
        ]
        for layer, scores in about.separation.items()
    )
    show(f"{about.model}: {about.method}.\n")
    show_table(["layer", "auc [95%]", "shuffled", "token", "hits", "false alarms"], rows)
    show(_MEANINGS)
    assert about.best_layer is not None
    best = about.separation[about.best_layer]
    if best["low"] <= 0.5:
        verdict = "That is not clearly above chance."
    elif best["beats_token"]:
        verdict = "That is more than the token alone tells."
    else:
        verdict = "That is not clearly more than the token alone tells."
    show(
        f"Layer {about.best_layer} did best on the training problems. On the held-out ones its AUC "
        f"is {_auc(best)}. {verdict}"
    )


def _auc(scores: dict[str, float]) -> str:
    return "{auc:.2f} [{low:.2f}, {high:.2f}]".format(**scores)
