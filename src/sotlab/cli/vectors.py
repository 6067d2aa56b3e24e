"""vector: steering vectors from your own examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sotlab.cli.models import MODEL_HELP, Overrides, model_config
from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.engines.config import ModelConfig
    from sotlab.runs.outputs import Output
    from sotlab.vectors.layered import Vectors

Out = Annotated[Path, Option(metavar="FILE", help="A .safetensors or .gguf file.")]
Pairs = Annotated[
    Path | None,
    Option(metavar="FILE", help="Rows of positive, negative and any prompt, or a .txt of `a | b`."),
]
Spans = Annotated[
    Path | None, Option(metavar="FILE|RUN", help="Labelled traces, or a run of `traces`.")
]
Layers = Annotated[
    list[int] | None, Option(metavar="N", min=0, help="Give several. By default, all.")
]
At = Annotated[str | None, Option(metavar="WHERE", help="span (the default), last or before.")]
Label = Annotated[str | None, Option(metavar="NAME", help="--spans: the label.")]
Judge = Annotated[str | None, Option(metavar="NAME", help="--spans: a run's judge.")]
Count = Annotated[int | None, Option(metavar="N", min=1, help="Read only so many traces or texts.")]
FirstLayer = Annotated[
    int | None,
    Option(metavar="N", min=-1, help="The layer of a matrix's row 0. The embedding is -1."),
]
Key = Annotated[str | None, Option(metavar="NAME", help="Which entry, in a file with several.")]
_TAKES = {
    "pairs": {"method", "at"},
    "spans": {"method", "at", "label", "judge", "count"},
    "toward": {"texts", "only_at", "count"},
    "calibrate": {"texts", "count", "first_layer", "key"},
}
"""The options that go with each source."""
_MEANINGS = {
    "auc": "auc: how often a held-out positive lies further along the vector than a negative.",
    "d": "d: their mean gap, in standard deviations.",
    "cosine": "cosine: of a held-out text's gradient with the vector.",
    "slope": "slope: its gain in log-probability at a residual dose of 0.1, to first order.",
}


def vector(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    out: Out,
    overrides: Overrides = None,
    pairs: Pairs = None,
    spans: Spans = None,
    toward: Annotated[
        list[str] | None, Option(metavar="WORD", help="A word to make likelier. Give several.")
    ] = None,
    calibrate: Annotated[
        Path | None, Option(metavar="FILE", help="Vectors that lack the model's residual norms.")
    ] = None,
    layer: Layers = None,
    method: Annotated[str | None, Option(metavar="M", help="mean (the default) or pca.")] = None,
    at: At = None,
    label: Label = None,
    judge: Judge = None,
    texts: Annotated[
        str | None, Option(metavar="FILE|RUN", help="--toward, --calibrate: what to read.")
    ] = None,
    only_at: Annotated[
        str | None, Option(metavar="ENDS", help="--toward: sentence_ends or paragraph_ends.")
    ] = None,
    count: Count = None,
    first_layer: FirstLayer = None,
    key: Key = None,
) -> None:
    """Make steering vectors at many layers, and show which layers to try.

    A pair has positive and negative, or chosen and rejected. They reply to its prompt, question,
    instruction, query, problem or input, after any system or system_prompt. They may also be chats,
    or raw text with no prompt. Another field that may be part of the prompt is refused. A .txt
    file may instead hold lines of `positive | negative` or `prompt | positive | negative`.

    --method mean is the difference of means, and pca the first principal axis of the differences.
    --at span averages over a text's tokens, last reads its last token, and before reads the token
    before it. Attention sinks and a sequence's first token are left out. A text is read to 4,096
    tokens, and a trace gives at most 32 sentences to each side.

    --toward reads the first 32 of --texts, by default a synthetic corpus. It does not work in int8.

    The table is measured in five folds, on examples that the vector was not fitted to. The saved
    vector uses them all.

    \b
    auc     how often a positive lies further along the vector than a negative
    d       the gap between the two sides, in standard deviations
    cosine  between one text's gradient and the mean of the others'
    slope   that text's gain in log-probability at a residual dose of 0.1
    """
    source, examples, options = chosen_source(locals(), _TAKES)
    config = model_config(model, overrides or [])
    corpus = Path(texts) if texts and Path(texts).exists() else None
    inputs = ["vector", config, source, examples, layer, options, corpus]
    output = checked_output(out, config, inputs)
    made = _make(source, examples, config, layer, options)
    made.write(output)
    _show(made)
    show(f"Written to {out}.")


def chosen_source(
    arguments: dict[str, Any], takes: dict[str, set[str]]
) -> tuple[str, Any, dict[str, Any]]:
    """The name and value of the one source among a command's arguments, and its options."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    sources = [name for name in takes if name in arguments]
    if len(sources) != 1:
        *first, last = (f"--{name}" for name in takes)
        raise UserError(f"Give one of {', '.join(first)} and {last}.")
    [source] = sources
    options = {name: arguments[name] for name in set.union(*takes.values()) if name in arguments}
    if unused := options.keys() - takes[source]:
        raise UserError(f"--{source} has no use for --{min(unused).replace('_', '-')}.")
    if source == "spans" and not options.get("label"):
        raise UserError("--spans needs --label.")
    return source, arguments[source], options


def checked_output(out: Path, model: "ModelConfig", inputs: list[Any]) -> "Output":
    """The file of vectors to write, once it is known that it may be."""
    from sotlab.runs.outputs import Output
    from sotlab.vectors.layered import checked_destination

    checked_destination(out)
    if out.suffix.lower() == ".safetensors" and out.parent.resolve() == Path(model.name).resolve():
        raise UserError(f"{out} would count among the model's weights. Choose another --out.")
    output = Output(out, inputs)
    output.check()
    return output


def _make(
    source: str, value: Any, model: Any, layers: list[int] | None, options: dict[str, Any]
) -> "Vectors":
    from sotlab.vectors import making
    from sotlab.vectors.files import load_vectors

    if source == "pairs":
        return making.vectors_from_pairs(model, value, layers=layers, **options)
    if source == "spans":
        return making.vectors_from_spans(model, value, layers=layers, **options)
    if source == "toward":
        return making.vectors_toward(model, value, layers=layers, **options)
    numbering = {name: options.pop(name, None) for name in ("first_layer", "key")}
    return making.calibrated(model, load_vectors(value, layer=layers, **numbering), **options)


def _show(made: "Vectors") -> None:
    """Print each layer's scores, and the layers to try first."""
    import numpy as np

    about = made.about
    scores = [name for name in _MEANINGS if any(name in row for row in about.separation.values())]
    rows = (
        [
            str(layer),
            *(f"{about.separation[layer].get(name, np.nan):.2f}" for name in scores),
            f"{np.linalg.norm(values):.4g}",
            f"{about.residual_norms.get(layer, np.nan):.4g}",
        ]
        for layer, values in made.items()
    )
    show(f"{about.model}: {about.method or made.source}.\n")
    show_table(["layer", *scores, "length", "residual norm"], rows)
    show("\n" + "\n".join([*(_MEANINGS[name] for name in scores), ""]))
    if scores:
        best = sorted(made, key=lambda layer: -about.separation[layer].get(scores[-1], -np.inf))[:3]
        show(
            f"By {scores[-1]}, try layers {', '.join(map(str, best))} first. That a vector "
            "reads a behaviour does not show that it steers it."
        )
