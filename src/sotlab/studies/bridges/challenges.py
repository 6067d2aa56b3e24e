"""Does a steered agent challenge a partner more, and does it challenge the right statements?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import pandas as pd

from sotlab.engines.calls import Prompt, user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.steering import Steering
from sotlab.engines.structured import checked_json, object_of
from sotlab.errors import CallFailed
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.societies.prompting import Wording
from sotlab.stats.contrasts import Arms, Outcome, flags_in
from sotlab.studies.answering import reply_row, reply_warnings, transcripts
from sotlab.studies.bridges.comparing import CHANGE, Comparison
from sotlab.studies.bridges.config import BridgesConfig, SurpriseConfig
from sotlab.studies.bridges.members import feature_warnings
from sotlab.studies.features.outcomes import UNSTEERED
from sotlab.studies.interventions import at_random
from sotlab.studies.speakers import SpeakerConfig
from sotlab.studies.steering.arms import FEATURE, FORCED, PROMPTED, RANDOM, arm_name
from sotlab.studies.study import Analysis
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
    config: BridgesConfig
    own: SurpriseConfig
    run: Run

    @property
    def doses(self) -> list[float]:
        assert self.config.feature
        return sorted({self.config.feature.dose, *self.own.doses} - {0})

    @property
    def _replies(self) -> int:
        return 2 * self.own.statements * (3 + 2 * len(self.doses))

    def reply_stage(self) -> Stage:
        config = self.config
        plain = SpeakerConfig(model=config.model).speaker(self.run, config.sampling, config.seed)

        @cache
        def push(dose: float) -> Steering:
            assert config.feature
            return config.feature.model_copy(update={"dose": dose}).resolve()[0]

        async def work(index: int) -> Rows:
            speakers = dict.fromkeys((UNSTEERED, PROMPTED, FORCED), plain)
            for dose in self.doses:
                # A new direction each time, so that an interval covers the luck of the draw.
                pushes = {FEATURE: push(dose), RANDOM: at_random(push(dose), config.seed, index)}
                for kind, steering in pushes.items():
                    speakers[_arm(kind, dose)] = replace(plain, steering=steering)
            statement = generate(config.seed, index)

            async def reply(is_true: bool, arm: str) -> dict[str, Any]:
                notes = statement.confirming if is_true else statement.refuting
                asks = [worded("reply"), *[worded("wait")] * (arm == PROMPTED)]
                prompt = hearing(notes, worded("heard", text=statement.text), " ".join(asks))
                row = {"problem": index, "is_true": is_true, "arm": arm}
                row["question"] = f"Notes: {notes} The partner: {statement.text}"
                prefill = "Wait," * (arm == FORCED)
                return row | await reply_row(speakers[arm], prompt, ("statement", index), prefill)

            return {
                "replies": await together(reply(*at) for at in product((False, True), speakers))
            }

        return Stage(
            "reply",
            f"{self.own.statements:,} statements are heard as true and as false, in every arm",
            PerItem(lambda: range(self.own.statements), work),
            outputs=("replies",),
            models=(plain.model,),
            cost=Cost(self._replies, self._replies * config.sampling.max_tokens),
        )

    def judge_stage(self) -> Stage:
        seed = self.config.seed
        judge = self.own.judge.speaker(self.run, _JUDGING, seed) if self.own.judge else None

        async def work(row: Mapping[str, Any]) -> Rows:
            statement, said = generate(seed, row["problem"]), split_reasoning(row["text"]).answer
            # A reply that is cut off in its reasoning might have gone either way.
            found = {"challenged": statement.is_challenged_by(said) if said else None}
            if judge and said:
                prompt = user_turn(worded("judge", statement=statement.text, reply=said))
                try:
                    verdict = await judge.reply(prompt, draw=0, schema=_VERDICT)
                    found["challenged"] = checked_json(verdict, _VERDICT)["disputes"]
                except CallFailed as error:
                    row = {**row, "failed": True, "reason": f"The judge failed: {error}"}
            whole = without_tags(row["text"])
            found |= {"marker": bool(marker_spans(whole)), "degenerate": is_degenerate(whole)}
            return {"challenges": [{**row, **found, "unparseable": not (said or row["failed"])}]}

        return Stage(
            "judge",
            f"{self._judge} tells which replies are challenges",
            PerItem(lambda: self.run.table("replies").to_dict("records"), work),
            inputs=("replies",),
            outputs=("challenges",),
            models=(judge.model,) if judge else (),
            cost=Cost(self._replies, self._replies * judge.sampling.max_tokens)
            if judge
            else Cost(),
        )

    def analyses(self) -> list[Analysis]:
        replies = self.run.table("challenges")
        compared = Comparison("surprise", Arms(_by_statement(replies), "problem", "statement"))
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
        if not self.own.judge:
            warnings.append("The rule reads wording, which steering changes. Set surprise.judge.")
        if not (compared.arms.level(_CHALLENGES[2], UNSTEERED).low or 0) > 0:
            warnings.append(
                "At the floor: unsteered, the agent does not clearly challenge false statements "
                "more than true ones."
            )
        main = Analysis(
            "Challenges to a partner",
            "A scripted partner says the same thing twice, and the agent's notes make it true or "
            f"false. Its public reply is read by {self._judge}. “Wait” alone is no challenge. "
            "An agent that only objects more gains nothing in false less true.",
            compared.of_readable(_CHALLENGES, pairs),
            [
                *(compared.curve(own, "dose", lines) for own in _CHALLENGES),
                compared.levels([*_CHALLENGES, *_TEXT], replies["arm"].unique()),
            ],
            warnings,
        )
        shown = [transcripts(replies, lambda _: [], by="question")]
        return [main, Analysis("Surprise: the replies", "In order.", views=shown, folded=True)]

    @property
    def _judge(self) -> str:
        return self.own.judge.model.name if self.own.judge else "a lexical rule"


def _arm(kind: str, dose: float) -> str:
    return arm_name(kind, f"{dose:g}")


def _by_statement(replies: pd.DataFrame) -> pd.DataFrame:
    keys = ["problem", "arm"]
    both = replies.groupby(keys, sort=False)
    table = both[["marker", "degenerate"]].mean().join(both[flags_in(replies)].any())
    challenged = replies.pivot(index=keys, columns="is_true", values="challenged").astype(float)
    table = table.assign(when_false=challenged[False], when_true=challenged[True])
    return table.assign(discernment=table["when_false"] - table["when_true"]).reset_index()
