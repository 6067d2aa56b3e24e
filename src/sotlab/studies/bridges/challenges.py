"""Does a steered agent challenge a partner more, and does it challenge the right statements?"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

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
    Table,
    reply_warnings,
)
from sotlab.engines.calls import Reply, user_turn
from sotlab.engines.structured import object_of
from sotlab.engines.verdicts import ask_for_verdict
from sotlab.stats.contrasts import flags_in
from sotlab.studies.bridges.config import BridgesConfig, SurpriseConfig
from sotlab.studies.bridges.members import CHANGE, feature_warnings, with_caveats
from sotlab.studies.bridges.surprise import (
    PREFIX,
    UNSTEERED,
    hearing,
    unless_alike_in_losses,
    worded,
)
from sotlab.tasks.statements import generate
from sotlab.text.damage import is_degenerate
from sotlab.text.markers import marker_spans
from sotlab.text.reasoning import split_reasoning, without_tags

_PROMPTED, _FORCED = "prompted “Wait”", "forced “Wait”"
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


def add_challenges(config: BridgesConfig, settings: SurpriseConfig, plan: Plan) -> None:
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
        analysis = unless_alike_in_losses(analysis, arms)
        warnings = feature_warnings(config) + reply_warnings(verdicts.read())
        if not judge:
            warnings.append("The rule reads wording, which steering changes. Set surprise.judge.")
            analysis = with_caveats(analysis, _wording_caveat)
        if not (arms.level(_DISCERNMENT, UNSTEERED).low or 0) > 0:
            warnings.append(
                "At the floor: unsteered, the agent does not clearly challenge false statements "
                "more than true ones."
            )
        levels = Grid.of(arms, [*_CHALLENGES, *_MANNER])
        return replace(analysis, views=[*analysis.views, levels], warnings=warnings)

    pairs = [(_PROMPTED, UNSTEERED), (_FORCED, UNSTEERED)]
    for dose in doses:
        controls = (_arm("random", dose), UNSTEERED, _PROMPTED)
        pairs += [(_arm("feature", dose), control) for control in controls]
    curves = {
        kind: {0.0: UNSTEERED} | {dose: _arm(kind, dose) for dose in doses}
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
        prefix=PREFIX,
        planned=[f"{PREFIX}discernment: {chosen} - {its_control}"],
        overview=False,
        amend=amend,
    )
    sides = [chosen, its_control, UNSTEERED]
    plan.report(lambda: [_replies_section(plan, verdicts.read(), sides, doses, judge_name)])


def _add_replies(config: BridgesConfig, statements: int, doses: list[float], plan: Plan) -> Table:
    """Sample 0 hears a statement when it is false, and sample 1 when it is true."""
    assert config.feature
    plain = plan.speaker(config.model, config.sampling)
    arms: dict[str, Any] = dict.fromkeys((UNSTEERED, _PROMPTED, _FORCED), plain)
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
        prompt = hearing(notes, worded("heard", text=text), request)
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
    outcome = finding.name.removeprefix(PREFIX).partition(":")[0]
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
