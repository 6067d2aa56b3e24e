"""steer: one prompt at several doses, side by side."""

from dataclasses import dataclass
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
    from sotlab.engines.calls import Reply
    from sotlab.engines.speaker import Speaker

_DOSES = [0, 0.3, 0.6]


@dataclass(frozen=True)
class _Arm:
    title: str
    speaker: "Speaker"


def steer(
    run: Annotated[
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
        Option(
            metavar="U", help="residual (a run's default), raw (a file's), norm, max_activation."
        ),
    ] = None,
    mode: Annotated[str | None, Option(metavar="M", help="add, ablate, cap or clamp.")] = None,
    tokens: Annotated[
        str | None, Option(metavar="T", help="generated, all, prompt, reasoning or answer.")
    ] = None,
    only_at: Annotated[
        str | None, Option(metavar="AT", help="sentence_ends, paragraph_ends, or ids as 13,198.")
    ] = None,
    window: Annotated[str | None, Option(metavar="A:B", help="A slice of positions.")] = None,
    probe: Annotated[
        list[int] | None, Option(metavar="N", min=0, help="Read --vector at this layer.")
    ] = None,
    alone: Annotated[
        bool, Option("--alone", help="Clamp a TopK feature without its competitors.")
    ] = False,
    draw: Annotated[int, Option(metavar="N", help="Another number gives another sample.")] = 0,
) -> None:
    """Answer one prompt with and without steering, side by side."""
    settings = {"unit": unit, "mode": mode, "tokens": tokens, **_gate(only_at, window)}
    settings = {name: value for name, value in settings.items() if value is not None}
    settings |= {"alone": True} if alone else {}
    file = {"vector": vector, "first_layer": first_layer, "key": key}
    if not vector and (layer or probe or key or first_layer is not None):
        raise UserError("--layer, --probe, --first-layer and --key go with --vector.")
    if vector and not mode:
        from sotlab.vectors.files import stored_mode

        mode = stored_mode(vector)
    if mode in ("cap", "clamp") and not dose:
        raise UserError(f"--mode {mode} needs --dose: the level to hold.")
    doses = [*dict.fromkeys(dose or ())] or ([0, 1] if mode == "ablate" else _DOSES)
    if Path(run, "manifest.json").exists() or not (vector or run.endswith((".yaml", ".yml"))):
        if vector:
            raise UserError(f"{run} is a run. With --vector, name a model.")
        is_open = not (dose or mode or unit or settings.keys() & {"tokens", "only_at", "window"})
        which = (feature, sae)
        return _from_run(
            Path(run), prompt, overrides or [], which, [] if is_open else doses, settings, draw
        )
    if feature is not None or sae or (not vector and (settings or dose)):
        raise UserError(f"{run}: set its steering in the file, with KEY=VALUE, or with --vector.")
    config = speaker_config(run, overrides or [])
    if vector:
        probes = [file | {"layer": own} for own in probe or ()]
        where = file | settings | {"layer": _layers(layer)}
        is_plain = mode in (None, "add", "ablate")
        steerings = [where | {"dose": own} if own or not is_plain else None for own in doses]
        changes = [{"steering": own, **({"probes": probes} if probe else {})} for own in steerings]
        how = "ablated by these shares" if mode == "ablate" else f"in the unit {unit or 'raw'}"
        show(f"{vector}, {how}.\n")
        titles = [f"{own:g}" for own in doses]
    elif config.steering or config.probes:
        changes, titles = [{"steering": None}, {}], ["plain", "steered"]
        changes, titles = (changes, titles) if config.steering else (changes[:1], titles[:1])
    else:
        raise UserError(f"{run} has no steering and no probes. Add them, or give --vector.")
    return _from_speaker(config, dict(zip(titles, changes, strict=True)), prompt, draw)


def _layers(given: list[str] | None) -> Any:
    return "all" if given == ["all"] else given and [int(n) if n.isdigit() else n for n in given]


def _gate(only_at: str | None, window: str | None) -> dict[str, Any]:
    try:
        named = not only_at or not only_at[0].isdigit()
        ids = only_at if named else [int(own) for own in str(only_at).split(",")]
        start, stop = (window or ":").split(":")
        return {"only_at": ids, "window": window and (int(start or 0), int(stop) if stop else None)}
    except ValueError:
        raise UserError("Give token ids as 13,198, and a window as 0:50, 10: or -1:.") from None


def _from_run(
    folder: Path,
    prompt: str,
    overrides: list[str],
    which: tuple[int | None, str | None],
    doses: list[float],
    settings: dict[str, Any],
    draw: int,
) -> None:
    from sotlab.api.inspection import Inspection
    from sotlab.plan.features.pages import feature_name

    inspection = Inspection(folder, overrides)
    row = inspection.feature(*which)
    doses = doses or inspection.usual_doses or _DOSES
    arms = [_Arm(*inspection.speaker(row, dose, settings)) for dose in doses]
    unit = "" if settings.get("mode") == "ablate" else settings.get("unit", "residual")
    with inspection.run.journal:
        heading = f"{feature_name(row).capitalize()} at {row['hook']}"
        _compare(
            arms,
            inspection.prompt(prompt),
            draw,
            heading + (f", in the unit {unit}.\n" if unit else ".\n"),
        )


def _from_speaker(config: Any, changes: dict[str, dict[str, Any]], prompt: str, draw: int) -> None:
    from sotlab import Journal, Model, Sampling
    from sotlab.runs.config import validate

    model, sampling = Model(config.named_model()), Sampling(max_tokens=256)
    with TemporaryDirectory(prefix="sotlab-") as folder, Journal(folder) as journal:
        arms = [
            _Arm(
                title,
                validate(type(config), dict(config) | own, "steer").seat(model, journal, sampling),
            )
            for title, own in changes.items()
        ]
        _compare(arms, config.prompt(prompt), draw)


def _compare(arms: list[_Arm], prompt: Any, draw: int, heading: str = "") -> None:
    import asyncio

    from sotlab.runs.concurrency import together

    async def ask() -> list["Reply"]:
        async with arms[0].speaker.model:
            return await together(arm.speaker.reply(prompt, draw=draw) for arm in arms)

    replies = asyncio.run(ask())
    if heading:
        show(heading)
    show_columns([(a.title, _described(reply)) for a, reply in zip(arms, replies, strict=True)])


def _described(reply: "Reply") -> str:
    from sotlab.engines.calls import steering_notes

    ending = " [forced to answer]" * reply.forced + " [cut off]" * reply.truncated
    return "\n".join([reply.text + ending, *(f"[{note}]" for note in steering_notes(reply))])
