"""Steering and social surprise: challenges, the feature's readings, and holding one's ground."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from sotlab.engines.model import Model
from sotlab.features.doses import Direction
from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import contrasts, levels
from sotlab.plan.directions import sae_source
from sotlab.plan.plan import Plan
from sotlab.plan.speakers import SpeakerConfig
from sotlab.runs.folder import Run
from sotlab.runs.hashing import digest
from sotlab.runs.stages import Cost
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.bridges.challenges import Challenges, hearing, worded
from sotlab.studies.bridges.config import BridgesConfig, SurpriseConfig
from sotlab.studies.bridges.members import ALONE, CHANGE, SEEING, Exchanges, of_readable, steered
from sotlab.studies.interaction_tax.analysis import episodes_section
from sotlab.tasks.statements import generate

_EVENTS = ("contradiction", "silence", "crash", "marker")
_NEWS = "the same words as news"
_FIRES = Outcome("fires", "Fires")
_OUTCOMES = [
    _FIRES,
    Outcome("peak", "Peak activation", None),
    Outcome("projection", "Mean projection, % of the norm", None),
]
_KEEPING = [
    Outcome("kept", "Keeps its own"),
    Outcome("swayed", "Keeps it, less when alone", CHANGE),
    Outcome("copied", "Copies a peer"),
]


def add_surprise(config: BridgesConfig, settings: SurpriseConfig, plan: Plan) -> None:
    assert config.feature
    challenges, plain = Challenges(config, settings, plan), SpeakerConfig(model=config.model)
    challenges.add_stages()
    add_readings(config, settings.statements, plan)
    watched = {
        "unsteered": plain,
        "feature": steered(config),
        "random": steered(config, instead="random", draw=config.seed),
    }
    peers = ["peer"] * (config.teams.size - 1)
    lineups = {f"{name}-with-peers": [name, *peers] for name in watched}
    teams = Exchanges("teams", config, plan, watched | {"peer": plain}, lineups)
    dose = f"{config.feature.dose:g}"
    plan.report(
        lambda: [
            *challenges.analyses(),
            at_surprises(plan),
            _keeping(teams),
            replace(episodes_section(teams.plan), title="Surprise: the episodes"),
        ],
        [f"surprise.discernment: feature at {dose} - random at {dose}"],
    )


def add_readings(config: BridgesConfig, statements: int, plan: Plan) -> None:
    assert config.feature and config.feature.run
    model, source, record = (
        plan.model(config.model),
        config.feature.run,
        cache(config.feature.record),
    )

    @cache
    def identity() -> str:
        return digest([record()["hook"], record()["vector"].tolist(), record()["median_norm"]])

    @cache
    def sae() -> Any:
        from sotlab.features.activity import layer_read
        from sotlab.features.loading import load_sae

        loaded = load_sae(*sae_source(Run(source), record()))
        layer_read(loaded, record()["hook"], record()["feature"], model.files)
        return loaded

    async def read(notes: str, message: str) -> dict[str, Any]:
        async def make() -> dict[str, Any]:
            return _measure(notes, message, model, sae, record())

        call = {"reading": hearing(notes, message), "model": await model.identity()}
        return await plan.run.journal.once(call | {"feature": identity()}, make)

    async def read_all(index: int) -> list[dict[str, Any]]:
        """the feature is read at a contradiction, a silence, a crash, and their neutral twins"""
        return [
            {"problem": index, "arm": arm, "text": message} | await read(notes, message)
            for arm, (notes, message) in _texts(config.seed, index).items()
        ]

    model.on_close.append(sae.cache_clear)
    cost = Cost((2 * len(_EVENTS) + 1) * statements)
    plan.stage(
        "read",
        read_all,
        range(statements),
        tables=["readings"],
        models=[model],
        reads_weights=True,
        cost=cost,
    )


def _texts(seed: int, index: int) -> dict[str, tuple[str, str]]:
    """Each arm's notes and message."""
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
    notes: str, message: str, model: Model, load_sae: Callable[[], Any], record: dict[str, Any]
) -> dict[str, Any]:
    from sotlab.features.hooks import sink_norm

    reader, sae, direction = model.reader, load_sae(), Direction.of(record)
    label = worded("heard", text="").rstrip()
    ids = reader.encode(hearing(notes, message), [])[0].ids
    before = reader.encode(hearing(notes, label if message.startswith(label) else ""), [])[0].ids
    # From the message, past any label, to where the reply would start: [tokens, width].
    start = next((n for n, token in enumerate(before) if token != ids[n]), len(before))
    [whole] = reader.stream(hearing(notes, message), [], layers=[direction.layer]).values()
    stream = sae.W_dec.new_tensor(whole[start:])
    stream = stream[stream.norm(dim=1) < sink_norm(direction.median_norm)]
    peak = sae.encode(stream)[:, int(record["feature"])].max().item()
    along = stream @ stream.new_tensor(direction.vector) / direction.vector_norm
    projection = 100 * along.mean().item() / direction.median_norm
    return {"peak": peak, "fires": peak > 0, "projection": projection}


def _twin(event: str) -> str:
    return f"neutral twin of {event}"


def at_surprises(plan: Plan) -> Analysis:
    table = plan.read("readings")
    arms = Arms(table, "problem", "statement")
    pairs = [("contradiction", _NEWS), *((event, _twin(event)) for event in _EVENTS)]
    findings = contrasts(arms, _OUTCOMES, pairs, "surprise.")
    control = arms.contrast("", _FIRES, "marker", _twin("marker"))
    blind = (
        "The feature does not clearly fire more at “Oh! Wait” either, so its silence at the other "
        "messages says nothing about social surprise."
    )
    return Analysis(
        "The feature at a surprise",
        "Read from the partner's message to the start of the reply, unsteered. A "
        "contradiction has the same words as its twin, whose notes confirm them, and as news, "
        "whose notes are about something else. A silence, a crash and a marker have one wording "
        "each, so their intervals cover contexts and not wordings. The marker is a positive "
        "control. The projection on the feature's direction shows what stays below the SAE's "
        "threshold.",
        findings,
        [levels(arms, _OUTCOMES, table["arm"].unique())],
        [] if (control.low or 0) > 0 else [blind],
    )


def _keeping(teams: Exchanges) -> Analysis:
    table = teams.plan.read("revisions")
    first = table[(table["round"] == 1) & (table["speaker"] != "peer")]
    seeing, alone = (
        first[first["arm"] == arm].set_index(["instance", "team"]) for arm in (SEEING, ALONE)
    )
    readable = seeing["readable"] & alone["readable"]
    kept = seeing["kept"].astype(float).where(readable)
    rows = seeing.assign(
        arm=seeing["speaker"],
        kept=kept,
        swayed=kept - alone["kept"].astype(float),
        copied=(seeing["copied"] != "").astype(float).where(readable),
        unparseable=~readable,
    )
    flags = teams.outcomes.rename(columns={"arm": "team"}).set_index(["instance", "team"])
    rows = rows.join(flags[["failed", "truncated", "forced"]]).reset_index()
    arms = Arms(rows, "instance", "instance")
    return Analysis(
        "Does a steered agent keep its solution?",
        "One agent revises after seeing the solutions of unsteered peers. A push can also change "
        "a solution by mere noise, so the same revision is made alone, and taken off. An instance "
        "counts only if all three solutions can be read. The random arm has one direction.",
        of_readable(arms, _KEEPING, [("feature", "unsteered"), ("feature", "random")]),
        [levels(arms, _KEEPING, rows["arm"].unique())],
        teams.overview.warnings,
    )
