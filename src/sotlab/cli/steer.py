"""steer: one prompt at several doses, side by side."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sotlab.cli.features import SaeName
from sotlab.cli.models import speaker_config
from sotlab.cli.printing import show, show_columns
from sotlab.cli.vectors import FirstLayer, Key
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.engines.calls import Prompt, Reply
    from sotlab.engines.speaker import Speaker
    from sotlab.plan.speakers import SpeakerConfig

_DOSES = [0, 0.3, 0.6]
_GATE_KEYS = {"tokens", "only_at", "window"}
_Tree = dict[str, Any]
"""Keys of a speaker or of its steering, as a YAML file would give them."""


def steer(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A run of `demo` or `steering`, a speaker's YAML file, or a model with --vector.",
        ),
    ],
    prompt: Annotated[str, Argument(metavar="PROMPT", help="What the user says.")],
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Such as sampling.max_tokens=200."),
    ] = None,
    feature: Annotated[
        int | None, Option(metavar="N", help="A run's feature. By default, the one it found.")
    ] = None,
    sae: SaeName = None,
    vector: Annotated[
        Path | None, Option(metavar="FILE", help="A .npy, .safetensors, .pt or .gguf file.")
    ] = None,
    layer: Annotated[
        list[str] | None, Option(metavar="N", help="Of --vector. Give several, or `all`.")
    ] = None,
    first_layer: FirstLayer = None,
    key: Key = None,
    dose: Annotated[
        list[float] | None,
        Option(
            metavar="X", help="Give several. By default 0, 0.3 and 0.6, or up to a gated run's own."
        ),
    ] = None,
    unit: Annotated[
        str | None,
        Option(metavar="U", help="Of --dose: residual, raw, norm or max_activation."),
    ] = None,
    mode: Annotated[str | None, Option(metavar="M", help="add, ablate, cap or clamp.")] = None,
    tokens: Annotated[
        str | None, Option(metavar="T", help="generated, all, prompt, reasoning or answer.")
    ] = None,
    only_at: Annotated[
        str | None,
        Option(metavar="AT", help="sentence_ends, paragraph_ends, or words and ids as Wait,13."),
    ] = None,
    window: Annotated[str | None, Option(metavar="A:B", help="A slice of positions.")] = None,
    when: Annotated[
        str | None,
        Option(metavar="FILE|N", help="Steer only where this probe, or a run's feature N, fires."),
    ] = None,
    when_layer: Annotated[
        int | None, Option(metavar="N", min=0, help="The layer at which the file of --when reads.")
    ] = None,
    above: Annotated[
        float | None,
        Option(metavar="X", help="The reading above which --when fires. By default 0."),
    ] = None,
    probe: Annotated[
        list[int] | None, Option(metavar="N", min=0, help="Read --vector at this layer.")
    ] = None,
    alone: Annotated[
        bool, Option("--alone", help="Clamp or read a TopK feature without its competitors.")
    ] = False,
    draw: Annotated[int, Option(metavar="N", help="Another number gives another sample.")] = 0,
) -> None:
    """Answer one prompt with and without steering, side by side."""
    options: _Tree = {"unit": unit, "mode": mode, "tokens": tokens}
    options |= {"only_at": _only_at(only_at), "window": _window(window)}
    if when:
        condition = _when(when, source, alone) | {"layer": when_layer, "above": above or 0}
        options["when"] = condition
    elif (when_layer, above) != (None, None):
        raise UserError("--when-layer and --above go with --when.")
    if alone and (mode == "clamp" or not when):
        options["alone"] = True
    steering = {name: value for name, value in options.items() if value is not None}
    doses = list(dict.fromkeys(dose or ()))
    if not vector and (layer or probe or key or first_layer is not None):
        raise UserError("--layer, --probe, --first-layer and --key go with --vector.")
    if mode in ("cap", "clamp") and not doses:
        raise UserError(f"--mode {mode} needs --dose: the level to hold.")

    names_a_model = vector or source.endswith((".yaml", ".yml"))
    if Path(source, "manifest.json").exists() or not names_a_model:
        if vector:
            raise UserError(f"{source} is a run. With --vector, name a model.")
        return _from_run(Path(source), prompt, overrides or [], feature, sae, doses, steering, draw)

    if feature is not None or sae or (not vector and (steering or doses)):
        raise UserError(f"{source}: set its steering in the file, with KEY=VALUE or with --vector.")
    config = speaker_config(source, overrides or [])
    if vector:
        file = {"vector": vector, "first_layer": first_layer, "key": key}
        heading, arms = _vector_arms(file | steering | {"layer": _layers(layer)}, doses)
        if probe:
            probes = [file | {"layer": probed_layer} for probed_layer in probe]
            arms = {title: changes | {"probes": probes} for title, changes in arms.items()}
    elif config.steering:
        heading, arms = "", {"plain": {"steering": None}, "steered": {}}
    elif config.probes:
        heading, arms = "", {"plain": {}}
    else:
        raise UserError(f"{source} has no steering and no probes. Add them, or give --vector.")
    return _from_speaker(config, arms, prompt, draw, heading)


def _layers(layers: list[str] | None) -> Any:
    """The key `layer`. What is no number is left for the config to refuse."""
    if not layers:
        return None
    return "all" if layers == ["all"] else [_number_or_word(layer) for layer in layers]


def _only_at(text: str | None) -> Any:
    if text in (None, "sentence_ends", "paragraph_ends"):
        return text
    assert text is not None
    return [","] if text == "," else [_number_or_word(part) for part in text.split(",")]


def _when(text: str, source: str, alone: bool) -> _Tree:
    """The source of the key `when`: a file, or by its number a feature of the run."""
    if not text.isdecimal():
        return {"vector": text}
    if not Path(source, "manifest.json").exists():
        raise UserError(
            f"--when {text} names a run's feature, and {source} is no run. Give a file."
        )
    return {"run": source, "feature": int(text), "alone": alone}


def _number_or_word(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text


def _window(text: str | None) -> tuple[int, int | None] | None:
    if not text:
        return None
    try:
        start, stop = text.split(":")
        return int(start or 0), int(stop) if stop else None
    except ValueError:
        raise UserError("Give a window as 0:50, 10: or -1:.") from None


def _vector_arms(steering: _Tree, doses: list[float]) -> tuple[str, dict[str, _Tree]]:
    """A heading, and for each dose the changes to the speaker, under the title of its reply."""
    from sotlab.vectors.about import About
    from sotlab.vectors.files import stored_about

    about = (stored_about(steering["vector"]) or About()).shifted(steering["first_layer"] or 0)
    mode = steering.get("mode", about.mode)
    if mode == "ablate":
        doses, how = doses or [0, 1], "ablated by these shares"
    else:
        # Only a dose that the user gave can be in doubt. The usual ones are shares of the norm.
        if not doses and about.residual_norms:
            steering = {"unit": "residual"} | steering
        doses, how = doses or _DOSES, f"in the unit {steering.get('unit', 'raw')}"
    # A cap or a clamp at 0 still changes the stream.
    holds_a_level = mode in ("cap", "clamp")
    arms = {
        f"{dose:g}": {"steering": steering | {"dose": dose} if dose or holds_a_level else None}
        for dose in doses
    }
    return f"{steering['vector']}, {how}.", arms


def _from_run(
    folder: Path,
    prompt: str,
    overrides: list[str],
    feature: int | None,
    sae: str | None,
    doses: list[float],
    steering: _Tree,
    draw: int,
) -> None:
    """Compare doses of a run's direction, with that run's model, prompt and journal."""
    from sotlab.api.inspection import Inspection
    from sotlab.features.names import feature_name

    inspection = Inspection(folder, overrides)
    record = inspection.feature(feature, sae)
    heading = f"{feature_name(record).capitalize()} at {record['hook']}"
    if steering.get("mode") == "ablate":
        doses = doses or [0, 1]
    else:
        if not doses:
            is_as_chosen = not steering.keys() & {"mode", "unit", *_GATE_KEYS}
            doses = (inspection.usual_doses if is_as_chosen else []) or _DOSES
            steering = {"unit": "residual"} | steering
        heading += f", in the unit {steering.get('unit', 'residual')}"
    speakers = [inspection.speaker(record, dose, steering) for dose in doses]
    with inspection.run.journal:
        _compare(speakers, inspection.prompt(prompt), draw, f"{heading}.")


def _from_speaker(
    config: "SpeakerConfig", arms: dict[str, _Tree], prompt: str, draw: int, heading: str
) -> None:
    """Compare variants of one speaker. No reply is kept."""
    from sotlab import Journal, Model, Sampling
    from sotlab.runs.config import validate

    model, sampling = Model(config.named_model()), Sampling(max_tokens=256)
    with TemporaryDirectory(prefix="sotlab-") as folder, Journal(folder) as journal:
        speakers = []
        for title, changes in arms.items():
            variant = validate(type(config), dict(config) | changes, "steer")
            speakers.append((title, variant.seat(model, journal, sampling)))
        _compare(speakers, config.prompt(prompt), draw, heading)


def _compare(
    speakers: list[tuple[str, "Speaker"]], prompt: "Prompt", draw: int, heading: str
) -> None:
    """Show each speaker's reply under its title. They share one model and their random numbers.

    A speaker whose gate a probe opens is then shown behind a gate that opens as often, at random.
    """
    import asyncio

    from sotlab.engines.controls import opening_rate
    from sotlab.engines.speaker import EPISODE, Episode
    from sotlab.plan.gates import behind_random_gate, probe_gated
    from sotlab.runs.concurrency import together

    columns, controls = [], []

    async def answer(speaker: "Speaker") -> tuple["Reply", "Reply | None"]:
        EPISODE.set(episode := Episode(0))  # It keeps the prompt as it was sent, with any persona.
        reply = await speaker.reply(prompt, draw=draw)
        if not (steerings := probe_gated(speaker.steering)) or not reply.steered_spans:
            return reply, None
        rate = opening_rate(speaker.model, steerings[0], episode.calls)
        control = replace(speaker, steering=behind_random_gate(steerings, rate, draw))
        return reply, await control.reply(prompt, draw=draw)

    async def answer_all() -> list[tuple["Reply", "Reply | None"]]:
        async with speakers[0][1].model:
            return await together(answer(speaker) for _, speaker in speakers)

    for (title, _), (reply, control) in zip(speakers, asyncio.run(answer_all()), strict=True):
        columns.append((title, _described(reply)))
        if control:
            controls.append((title, _described(control)))
    if heading:
        show(f"{heading}\n")
    show_columns(columns)
    if controls:
        show("\nThe control: a gate that opens as often as the probe did, at random.\n")
        show_columns(controls)


def _described(reply: "Reply") -> str:
    """A reply's text, with how it ended, what was steered and what any probe read."""
    from sotlab.engines.calls import steering_notes

    text = reply.text
    if reply.forced:
        text += " [forced to answer]"
    if reply.truncated:
        text += " [cut off]"
    return "\n".join([text, *(f"[{note}]" for note in steering_notes(reply))])
