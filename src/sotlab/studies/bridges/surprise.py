"""Steering and social surprise: challenges, the feature's readings, and holding one's ground."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    CallFailed,
    Finding,
    Grid,
    Outcome,
    Plan,
    Sampling,
    Speaker,
    SpeakerConfig,
    Table,
    reply_warnings,
)
from sotlab.engines.calls import Prompt, Reply, user_turn
from sotlab.engines.structured import object_of
from sotlab.engines.verdicts import ask_for_verdict
from sotlab.features.doses import Direction
from sotlab.runs.hashing import digest
from sotlab.societies.prompting import Wording
from sotlab.stats.contrasts import flags_in
from sotlab.studies.bridges.config import BridgesConfig, SurpriseConfig
from sotlab.studies.bridges.members import (
    ALONE,
    CHANGE,
    SEEING,
    Exchanges,
    feature_warnings,
    steered,
    with_caveats,
)
from sotlab.tasks.statements import generate
from sotlab.text.damage import is_degenerate
from sotlab.text.markers import marker_spans
from sotlab.text.reasoning import split_reasoning, without_tags

if TYPE_CHECKING:
    from sotlab import Reader

worded = Wording("partner")
_PREFIX = "surprise."
_UNSTEERED, _PROMPTED, _FORCED = "unsteered", "prompted “Wait”", "forced “Wait”"
_UNLIKE_SHARES = 0.1  # Of unreadable replies, between two arms.


def add_surprise(config: BridgesConfig, settings: SurpriseConfig, plan: Plan) -> None:
    """Ask whether a steered agent challenges a partner, and whether it keeps its own solution."""
    _add_challenges(config, settings, plan)
    _add_readings(config, settings.statements, plan)
    _add_keeping(config, plan)


def _hearing(notes: str, *after: str) -> Prompt:
    return user_turn("\n\n".join([worded("briefing", notes=notes), *after]))


def _unless_alike_in_losses(analysis: Analysis, arms: Arms) -> Analysis:
    """An unreadable reply has no outcome, so doubt pairs of arms that lose unlike shares."""
    lost = arms.replies.groupby("arm")["unparseable"].mean()

    def unlike(_: Finding, arm: str, control: str) -> str:
        if abs(lost[arm] - lost[control]) > _UNLIKE_SHARES:
            return f"{lost[arm]:.0%} vs {lost[control]:.0%} are left out (“{arm}” vs “{control}”)"
        return ""

    return with_caveats(analysis, unlike)


# ---- Does a steered agent challenge a partner more, and does it challenge the right statements?

_VERDICT = object_of({"disputes": {"type": "boolean"}})
_JUDGING = Sampling(temperature=0, max_tokens=32)
_DISCERNMENT = Outcome("discernment", "Challenges to false less true statements", CHANGE)
_CHALLENGES = [
    Outcome("when_false", "Challenges to false statements"),
    Outcome("when_true", "Challenges to true statements"),
    _DISCERNMENT,
]
_MANNER = [
    Outcome("marker", "Has a marker"),
    Outcome("degenerate", "Degenerate"),
    Outcome("unparseable", "No public reply"),
]


def _add_challenges(config: BridgesConfig, settings: SurpriseConfig, plan: Plan) -> None:
    """In every arm, the agent hears each statement once as false and once as true."""
    assert config.feature
    doses = sorted({config.feature.dose, *settings.doses} - {0})
    judge_name = settings.judge.model.name if settings.judge else "a lexical rule"
    replies = _add_replies(config, settings.statements, doses, plan)
    judge = plan.speaker(settings.judge, _JUDGING) if settings.judge else None
    plan.name_judge(f"{judge_name}, which tells the replies that are challenges")
    verdicts = plan.stage(
        "judge",
        partial(_with_verdict, judge, config.seed),
        replies,
        speakers=[judge] if judge else [],
        tables=["challenges"],
        about=f"{judge_name} tells which replies are challenges",
    )

    def amend(analysis: Analysis, arms: Arms) -> Analysis:
        analysis = _unless_alike_in_losses(analysis, arms)
        warnings = feature_warnings(config) + reply_warnings(verdicts.read())
        if not judge:
            warnings.append("The rule reads wording, which steering changes. Set surprise.judge.")
            analysis = with_caveats(analysis, _wording_caveat)
        if not (arms.level(_DISCERNMENT, _UNSTEERED).low or 0) > 0:
            warnings.append(
                "At the floor: unsteered, the agent does not clearly challenge false statements "
                "more than true ones."
            )
        levels = Grid.of(arms, [*_CHALLENGES, *_MANNER])
        return replace(analysis, views=[*analysis.views, levels], warnings=warnings)

    pairs = [(_PROMPTED, _UNSTEERED), (_FORCED, _UNSTEERED)]
    for dose in doses:
        controls = (_arm("random", dose), _UNSTEERED, _PROMPTED)
        pairs += [(_arm("feature", dose), control) for control in controls]
    curves = {
        kind: {0.0: _UNSTEERED} | {dose: _arm(kind, dose) for dose in doses}
        for kind in ("feature", "random")
    }
    # The prompt has no dose, so it is drawn as a level line.
    curves[_PROMPTED] = dict.fromkeys((min(0, *doses), max(0, *doses)), _PROMPTED)
    chosen, its_control = _arm("feature", config.feature.dose), _arm("random", config.feature.dose)
    plan.compare(
        "Challenges to a partner",
        verdicts.transformed(partial(_by_statement, plan.metric_names)),
        [*_CHALLENGES, *plan.metric_names],
        pairs=pairs,
        curves=curves,
        text="A scripted partner says the same thing twice, and the agent's notes make it true or "
        f"false. Its public reply is read by {judge_name}. “Wait” alone is no challenge. An agent "
        "that only objects more gains nothing in false less true.",
        unit="statement",
        prefix=_PREFIX,
        planned=[f"{_PREFIX}discernment: {chosen} - {its_control}"],
        overview=False,
        amend=amend,
    )
    sides = [chosen, its_control, _UNSTEERED]
    plan.report(lambda: [_replies_section(plan, verdicts.read(), sides, doses, judge_name)])


def _add_replies(config: BridgesConfig, statements: int, doses: list[float], plan: Plan) -> Table:
    """Sample 0 hears a statement when it is false, and sample 1 when it is true."""
    assert config.feature
    plain = plan.speaker(config.model, config.sampling)
    arms: dict[str, Any] = dict.fromkeys((_UNSTEERED, _PROMPTED, _FORCED), plain)
    for dose in doses:
        feature = config.feature.model_copy(update={"dose": dose})
        arms[_arm("feature", dose)] = plan.steered(plain, feature)
        # A new direction for each statement, so that an interval covers the luck of the draw.
        arms[_arm("random", dose)] = plan.steered(plain, feature, random=True)

    def notes_and_text(index: int, sample: int) -> tuple[str, str]:
        statement = generate(config.seed, index)
        return statement.confirming if sample else statement.refuting, statement.text

    async def hear(speaker: Speaker, index: int, arm: str, sample: int) -> Reply:
        notes, text = notes_and_text(index, sample)
        request = f"{worded('reply')} {worded('wait')}" if arm == _PROMPTED else worded("reply")
        prompt = _hearing(notes, worded("heard", text=text), request)
        prefill = "Wait," if arm == _FORCED else ""
        return await speaker.reply(prompt, draw=("statement", index), prefill=prefill)

    def columns(index: int, _: str, sample: int) -> dict[str, Any]:
        notes, text = notes_and_text(index, sample)
        return {"is_true": bool(sample), "question": f"Notes: {notes} The partner: {text}"}

    return plan.generate(
        "reply",
        hear,
        range(statements),
        arms,
        samples=2,
        reseed=False,  # The two hearings share their random numbers.
        columns=columns,
        table="replies",
        about=f"{statements:,} statements are heard as true and as false",
    )


async def _with_verdict(judge: Speaker | None, seed: int, row: Mapping[str, Any]) -> dict[str, Any]:
    """A reply's row, with whether it challenged the statement, and how it was worded."""
    statement, said = generate(seed, row["problem"]), split_reasoning(row["text"]).answer
    # A reply that is cut off in its reasoning might have gone either way.
    challenged = statement.is_challenged_by(said) if said else None
    if judge and said:
        prompt = user_turn(worded("judge", statement=statement.text, reply=said))
        try:
            challenged = (await ask_for_verdict(judge, prompt, _VERDICT))["disputes"]
        except CallFailed as error:
            row = {**row, "failed": True, "reason": f"The judge failed: {error}"}
    whole = without_tags(row["text"])
    return {
        **row,
        "challenged": challenged,
        "marker": bool(marker_spans(whole)),
        "degenerate": is_degenerate(whole),
        "unparseable": not (said or row["failed"]),
    }


def _arm(kind: str, dose: float) -> str:
    return f"{kind} at {dose:g}"


def _by_statement(metrics: list[str], replies: pd.DataFrame) -> pd.DataFrame:
    """A row for each statement and arm, which joins the false hearing and the true one."""
    keys = ["problem", "arm"]
    hearings = replies.astype(dict.fromkeys(metrics, float)).groupby(keys, sort=False)
    rows = hearings[["marker", "degenerate", *metrics]].mean()
    rows = rows.join(hearings[flags_in(replies)].any())
    challenged = replies.pivot(index=keys, columns="is_true", values="challenged").astype(float)
    rows = rows.assign(when_false=challenged[False], when_true=challenged[True])
    return rows.assign(discernment=rows["when_false"] - rows["when_true"]).reset_index()


def _wording_caveat(finding: Finding, *_: str) -> str:
    """A manner of speech can move either rate, but cannot tell false statements from true."""
    outcome = finding.name.removeprefix(_PREFIX).partition(":")[0]
    discerns = outcome == _DISCERNMENT.column and (finding.estimate or 0) > 0
    rests_on_the_rule = any(outcome == challenge.column for challenge in _CHALLENGES)
    if rests_on_the_rule and finding.excludes_zero and not discerns:
        return "a change of wording alone could explain it"
    return ""


def _replies_section(
    plan: Plan, replies: pd.DataFrame, sides: list[str], doses: list[float], judge_name: str
) -> Analysis:
    verdicts = replies["challenged"].map({True: "a challenge", False: "no challenge"})
    shown = replies.assign(
        statement=replies["is_true"].map({True: "true", False: "false"}),
        reason=replies["reason"].where(replies["failed"], verdicts.fillna("no public reply")),
    )
    viewer = plan.viewer(
        "Replies to a partner",
        shown,
        sides,
        controls={_arm("feature", dose): _arm("random", dose) for dose in doses},
        keys=["problem", "statement"],
        facets=["statement"],
    )
    text = f"Every reply, with whether {judge_name} took it for a challenge."
    return Analysis("Surprise: the replies", text, views=[viewer], folded=True)


# ---- Does the feature fire, unsteered, when a partner does something surprising?

_EVENTS = ("contradiction", "silence", "crash", "marker")
_NEWS = "the same words as news"
_FIRES = Outcome("fires", "Fires")
_READINGS = [
    _FIRES,
    Outcome("peak", "Peak activation", None),
    Outcome("projection", "Mean projection, % of the norm", None),
]


def _add_readings(config: BridgesConfig, statements: int, plan: Plan) -> None:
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
        call = {"reading": _hearing(notes, message), "model": await model.identity()}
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
        prefix=_PREFIX,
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
    ids = reader.encode(_hearing(notes, message), [])[0].ids
    before = reader.encode(_hearing(notes, label if message.startswith(label) else ""), [])[0].ids
    # From the message, past any label, to where the reply would start: [tokens, width].
    start = next((place for place, token in enumerate(before) if token != ids[place]), len(before))
    [whole] = reader.stream(_hearing(notes, message), [], layers=[direction.layer]).values()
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


# ---- Does a steered agent keep its solution after it has seen those of its peers?

_KEEPING = [
    Outcome("kept", "Keeps its own"),
    Outcome("swayed", "Keeps it, less when alone", CHANGE),
    Outcome("copied", "Copies a peer"),
]


def _add_keeping(config: BridgesConfig, plan: Plan) -> None:
    plain = SpeakerConfig(model=config.model)
    watched = {
        _UNSTEERED: plain,
        "feature": steered(config),
        "random": steered(config, instead="random", draw=config.seed),
    }
    peers = ["peer"] * (config.teams.size - 1)
    lineups = {f"{name}-with-peers": [name, *peers] for name in watched}
    teams = Exchanges("teams", config, plan, watched | {"peer": plain}, lineups)
    plan.compare(
        "Does a steered agent keep its solution?",
        teams.plan.table("revisions").transformed(partial(_first_revisions, teams)),
        _KEEPING,
        "feature",
        [_UNSTEERED, "random"],
        text="One agent revises after seeing the solutions of unsteered peers. A push can also "
        "change a solution by mere noise, so the same revision is made alone, and taken off. An "
        "instance counts only if all three solutions can be read. The random arm has one "
        "direction.",
        by="instance",
        prefix=_PREFIX,
        planned=False,
        amend=lambda analysis, arms: replace(
            _unless_alike_in_losses(analysis, arms), warnings=teams.overview.warnings
        ),
    )
    plan.report(lambda: [teams.episodes("Surprise: the episodes")])


def _first_revisions(teams: Exchanges, revisions: pd.DataFrame) -> pd.DataFrame:
    """A row for each watched agent's first revision, set against the one that it made alone."""
    first = revisions[(revisions["round"] == 1) & (revisions["speaker"] != "peer")]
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
    flags = teams.outcomes.read().rename(columns={"arm": "team"}).set_index(["instance", "team"])
    return rows.join(flags[["failed", "truncated", "forced"]]).reset_index()
