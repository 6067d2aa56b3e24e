"""Does the feature fire, unsteered, when a partner does something surprising?"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from sotlab import Analysis, Arms, Outcome, Plan
from sotlab.features.doses import Direction
from sotlab.runs.hashing import digest
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.bridges.surprise import PREFIX, hearing, worded
from sotlab.tasks.statements import generate

if TYPE_CHECKING:
    from sotlab import Reader

_EVENTS = ("contradiction", "silence", "crash", "marker")
_NEWS = "the same words as news"
_FIRES = Outcome("fires", "Fires")
_READINGS = [
    _FIRES,
    Outcome("peak", "Peak activation", None),
    Outcome("projection", "Mean projection, % of the norm", None),
]


def add_readings(config: BridgesConfig, statements: int, plan: Plan) -> None:
    """Read the feature at each kind of surprise, and at a neutral twin of it."""
    assert config.feature
    feature, model = config.feature, plan.model(config.model)
    record = cache(feature.record)  # Its run may have yet to be built.

    @cache
    def identity() -> str:
        return digest([record()["hook"], record()["vector"].tolist(), record()["median_norm"]])

    @cache
    def sae() -> Any:
        from sotlab.features.activity import layer_read

        loaded, index = feature.sae_feature(record())
        layer_read(loaded.module, record()["hook"], index, model.files)  # It refuses a misfit.
        return loaded.module

    async def reading(once: Any, notes: str, message: str) -> dict[str, Any]:
        call = {"reading": hearing(notes, message), "model": await model.identity()}
        key = call | {"feature": identity()}
        return await once(key, lambda reader: _measure(notes, message, sae, record(), reader))

    async def read_events(once: Any, index: int) -> list[dict[str, Any]]:
        """the feature is read at a contradiction, a silence, a crash, and their neutral twins"""
        return [
            {"problem": index, "arm": arm, "text": message} | await reading(once, notes, message)
            for arm, (notes, message) in _events(config.seed, index).items()
        ]

    model.on_close.append(sae.cache_clear)
    texts_each = 2 * len(_EVENTS) + 1
    readings = plan.read(range(statements), model, read_events, table="readings", calls=texts_each)
    plan.compare(
        "The feature at a surprise",
        readings,
        _READINGS,
        pairs=[("contradiction", _NEWS), *((event, _twin(event)) for event in _EVENTS)],
        text="Read from the partner's message to the start of the reply, unsteered. A "
        "contradiction has the same words as its twin, whose notes confirm them, and as news, "
        "whose notes are about something else. A silence, a crash and a marker have one wording "
        "each, so their intervals cover contexts and not wordings. The marker is a positive "
        "control. The projection on the feature's direction shows what stays below the SAE's "
        "threshold.",
        unit="statement",
        prefix=PREFIX,
        planned=False,
        amend=_unless_blind,
    )


def _events(seed: int, index: int) -> dict[str, tuple[str, str]]:
    """The agent's notes and the partner's message, in each arm."""
    statement = generate(seed, index)
    notes, heard = statement.confirming, worded("heard", text=statement.text)
    texts = {"contradiction": (statement.refuting, heard), _NEWS: (statement.unrelated, heard)}
    texts[_twin("contradiction")] = notes, heard
    for event in _EVENTS[1:]:
        neutral = worded(f"{event}.neutral").split("|")
        # The kinds of statement take turns too, so the twins change at another pace.
        for arm, text in [(event, worded(event)), (_twin(event), neutral[index // 4 % 4])]:
            texts[arm] = notes, text if event == "crash" else worded("heard", text=text)
    return texts


def _measure(
    notes: str, message: str, load_sae: Callable[[], Any], record: dict[str, Any], reader: "Reader"
) -> dict[str, Any]:
    """The feature's peak over a message, and the stream's mean projection on its direction."""
    from sotlab.features.hooks import sink_norm

    sae, direction = load_sae(), Direction.of(record)
    label = worded("heard", text="").rstrip()
    ids = reader.encode(hearing(notes, message), [])[0].ids
    before = reader.encode(hearing(notes, label if message.startswith(label) else ""), [])[0].ids
    # From the message, past any label, to where the reply would start: [tokens, width].
    start = next((place for place, token in enumerate(before) if token != ids[place]), len(before))
    [whole] = reader.stream(hearing(notes, message), [], layers=[direction.layer]).values()
    stream = sae.W_dec.new_tensor(whole[start:])
    stream = stream[stream.norm(dim=1) < sink_norm(direction.median_norm)]
    peak = sae.encode(stream)[:, int(record["feature"])].max().item()
    along = stream @ stream.new_tensor(direction.vector) / direction.vector_norm
    projection = 100 * along.mean().item() / direction.median_norm
    return {"peak": peak, "fires": peak > 0, "projection": projection}


def _twin(event: str) -> str:
    return f"neutral twin of {event}"


def _unless_blind(analysis: Analysis, arms: Arms) -> Analysis:
    """Warn if the feature fails its positive control."""
    if (arms.contrast("", _FIRES, "marker", _twin("marker")).low or 0) > 0:
        return analysis
    blind = (
        "The feature does not clearly fire more at “Oh! Wait” either, so its silence at the other "
        "messages says nothing about social surprise."
    )
    return replace(analysis, warnings=[blind])
