"""Does a steered agent challenge a partner more, and does it challenge the right statements?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from sotlab.engines.calls import Prompt, user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.engines.structured import object_of
from sotlab.engines.verdicts import ask_for_verdict
from sotlab.errors import CallFailed
from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import curve, levels
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.plan.interventions import at_random
from sotlab.plan.plan import Plan
from sotlab.plan.replies import reply_row, reply_warnings
from sotlab.plan.transcripts import transcripts
from sotlab.runs.concurrency import together
from sotlab.societies.prompting import Wording
from sotlab.stats.contrasts import Arms, Outcome, flags_in
from sotlab.stats.finding import Finding
from sotlab.studies.bridges.config import BridgesConfig, SurpriseConfig
from sotlab.studies.bridges.members import CHANGE, feature_warnings, of_readable
from sotlab.studies.steering.arms import FEATURE, FORCED, PROMPTED, RANDOM, arm_name
from sotlab.tasks.statements import generate
from sotlab.text.damage import is_degenerate
from sotlab.text.markers import marker_spans
from sotlab.text.reasoning import split_reasoning, without_tags

worded = Wording("partner")
_VERDICT = object_of({"disputes": {"type": "boolean"}})
_JUDGING = Sampling(temperature=0, max_tokens=32)
_CHALLENGES = [
    Outcome("when_false", "Challenges to false statements"),
    Outcome("when_true", "Challenges to true statements"),
    Outcome("discernment", "False less true", CHANGE),
]
_TEXT = [
    Outcome("marker", "Has a marker"),
    Outcome("degenerate", "Degenerate"),
    Outcome("unparseable", "No public reply"),
]


def hearing(notes: str, *after: str) -> Prompt:
    return user_turn("\n\n".join([worded("briefing", notes=notes), *after]))


@dataclass(frozen=True)
class Challenges:
    """An agent hears each statement once as true and once as false, in every arm."""

    config: BridgesConfig
    settings: SurpriseConfig
    plan: Plan

    @property
    def doses(self) -> list[float]:
        assert self.config.feature
        return sorted({self.config.feature.dose, *self.settings.doses} - {0})

    def add_stages(self) -> None:
        config, plan = self.config, self.plan
        assert config.feature
        plain = plan.speaker(config.model, config.sampling)
        features = {
            dose: plan.steered(plain, config.feature.model_copy(update={"dose": dose}))
            for dose in self.doses
        }
        judge = plan.speaker(self.settings.judge, _JUDGING) if self.settings.judge else None
        plan.name_judge(f"{self._judge}, which tells the replies that are challenges")

        async def hear(index: int) -> list[dict[str, Any]]:
            speakers = dict.fromkeys((UNSTEERED, PROMPTED, FORCED), plain)
            for dose, feature in features.items():
                speakers[_arm(FEATURE, dose)] = steered = feature.on(str(index))
                assert isinstance(steered.steering, Steering)
                # A new direction each time, so that an interval covers the luck of the draw.
                random = at_random(steered.steering, config.seed, index)
                speakers[_arm(RANDOM, dose)] = replace(plain, steering=random)
            cases = product((False, True), speakers)
            return await together(
                self._reply(index, is_true, arm, speakers[arm]) for is_true, arm in cases
            )

        replies = plan.stage(
            "reply",
            hear,
            range(self.settings.statements),
            speakers=features.values(),
            calls=2 * (3 + 2 * len(features)),
            tables=["replies"],
            about=f"{self.settings.statements:,} statements are heard as true and as false",
        )
        plan.stage(
            "judge",
            partial(self._verdict, judge),
            replies,
            speakers=[judge] if judge else [],
            tables=["challenges"],
            about=f"{self._judge} tells which replies are challenges",
        )

    async def _reply(self, index: int, is_true: bool, arm: str, speaker: Speaker) -> dict[str, Any]:
        statement = generate(self.config.seed, index)
        notes = statement.confirming if is_true else statement.refuting
        asks = f"{worded('reply')} {worded('wait')}" if arm == PROMPTED else worded("reply")
        prompt = hearing(notes, worded("heard", text=statement.text), asks)
        row = {"problem": index, "is_true": is_true, "arm": arm}
        row["question"] = f"Notes: {notes} The partner: {statement.text}"
        prefill = "Wait," if arm == FORCED else ""
        return row | await reply_row(speaker, prompt, ("statement", index), prefill)

    async def _verdict(self, judge: Speaker | None, row: Mapping[str, Any]) -> dict[str, Any]:
        statement, said = (
            generate(self.config.seed, row["problem"]),
            split_reasoning(row["text"]).answer,
        )
        # A reply that is cut off in its reasoning might have gone either way.
        found = {"challenged": statement.is_challenged_by(said) if said else None}
        if judge and said:
            prompt = user_turn(worded("judge", statement=statement.text, reply=said))
            try:
                verdict = await ask_for_verdict(judge, prompt, _VERDICT)
                found["challenged"] = verdict["disputes"]
            except CallFailed as error:
                row = {**row, "failed": True, "reason": f"The judge failed: {error}"}
        whole = without_tags(row["text"])
        found |= {"marker": bool(marker_spans(whole)), "degenerate": is_degenerate(whole)}
        return {**row, **found, "unparseable": not (said or row["failed"])}

    def analyses(self) -> list[Analysis]:
        replies = self.plan.read("challenges")
        arms = Arms(_by_statement(replies), "problem", "statement")
        pairs = [(PROMPTED, UNSTEERED), (FORCED, UNSTEERED)]
        for dose in self.doses:
            controls = (_arm(RANDOM, dose), UNSTEERED, PROMPTED)
            pairs += [(_arm(FEATURE, dose), control) for control in controls]
        lines = {
            kind: sorted([(0.0, UNSTEERED), *((dose, _arm(kind, dose)) for dose in self.doses)])
            for kind in (FEATURE, RANDOM)
        }
        ends = (min(0, *self.doses), max(0, *self.doses))
        lines[PROMPTED] = [(end, PROMPTED) for end in ends]
        warnings = feature_warnings(self.config) + reply_warnings(replies)
        findings = of_readable(arms, _CHALLENGES, pairs)
        if not self.settings.judge:
            warnings.append("The rule reads wording, which steering changes. Set surprise.judge.")
            findings = list(map(_doubted_for_wording, findings))
        if not (arms.level(_CHALLENGES[2], UNSTEERED).low or 0) > 0:
            warnings.append(
                "At the floor: unsteered, the agent does not clearly challenge false statements "
                "more than true ones."
            )
        main = Analysis(
            "Challenges to a partner",
            "A scripted partner says the same thing twice, and the agent's notes make it true or "
            f"false. Its public reply is read by {self._judge}. “Wait” alone is no challenge. "
            "An agent that only objects more gains nothing in false less true.",
            findings,
            [
                *(curve(arms, own, "dose", lines) for own in _CHALLENGES),
                levels(arms, [*_CHALLENGES, *_TEXT], replies["arm"].unique()),
            ],
            warnings,
        )
        return [main, self._replies(replies)]

    def _replies(self, replies: pd.DataFrame) -> Analysis:
        assert self.config.feature
        controls = {_arm(FEATURE, dose): _arm(RANDOM, dose) for dose in self.doses}
        arm = _arm(FEATURE, self.config.feature.dose or self.doses[-1])
        verdicts = replies["challenged"].map({True: "a challenge", False: "no challenge"})
        shown = replies.assign(
            statement=replies["is_true"].map({True: "true", False: "false"}),
            reason=replies["reason"].where(replies["failed"], verdicts.fillna("no public reply")),
        )
        viewer = transcripts(
            "Replies to a partner",
            shown,
            self.plan.run.path,
            [arm, controls[arm], UNSTEERED],
            controls=controls,
            keys=["problem", "statement"],
            facets=["statement"],
        )
        text = f"Every reply, with whether {self._judge} took it for a challenge."
        return Analysis("Surprise: the replies", text, views=[viewer], folded=True)

    @property
    def _judge(self) -> str:
        return self.settings.judge.model.name if self.settings.judge else "a lexical rule"


def _arm(kind: str, dose: float) -> str:
    return arm_name(kind, f"{dose:g}")


def _doubted_for_wording(finding: Finding) -> Finding:
    """A manner of speech can move either rate, but cannot tell false statements from true."""
    discerns = finding.name.startswith("surprise.discernment") and (finding.estimate or 0) > 0
    if discerns or not finding.excludes_zero:
        return finding
    return finding.doubted("a change of wording alone could explain it")


def _by_statement(replies: pd.DataFrame) -> pd.DataFrame:
    keys = ["problem", "arm"]
    both = replies.groupby(keys, sort=False)
    table = both[["marker", "degenerate"]].mean().join(both[flags_in(replies)].any())
    challenged = replies.pivot(index=keys, columns="is_true", values="challenged").astype(float)
    table = table.assign(when_false=challenged[False], when_true=challenged[True])
    return table.assign(discernment=table["when_false"] - table["when_true"]).reset_index()
