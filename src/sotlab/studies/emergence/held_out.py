"""What is measured in one model's held-out traces, from step to step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sotlab import Outcome, Plan, Policies, Table, Verdicts
from sotlab.judging.doubts import DOUBT, doubts_in
from sotlab.stats.contrasts import ACCURACY, spoken
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.curves import REWARD, Curves, points
from sotlab.studies.emergence.pairs import steered
from sotlab.text.reasoning import Span
from sotlab.text.words import per_1000_words

READERS = {
    "policy": "in the policy",
    "frozen": "in the frozen model",
    "gap": "in the policy less the frozen model",
}
EPISODE = "episode_"
_LENGTH = Outcome("tokens", "Tokens per trace", None)


def probe_columns(config: EmergenceConfig) -> list[str]:
    """The column for each reading of each probe."""
    return [f"probe_{name}_{reader}" for name in config.probes for reader in READERS]


def behaviours_in(labelled: Table) -> list[str]:
    """The judge's labels, and doubt, which is counted even if it is none of them."""
    return list(dict.fromkeys([DOUBT, *labelled.labels]))


@dataclass(frozen=True)
class HeldOut:
    """One model's held-out traces, with their outcomes and their curves."""

    config: EmergenceConfig
    plan: Plan
    policies: Policies
    labelled: Table
    model: str

    def outcome(self, name: str) -> Outcome:
        """The outcome of a column of the traces, or of `accuracy`."""
        voices = "Personas" if self.config.judge.model else "Speakers marked by tags or names"
        fixed = [ACCURACY, REWARD, _LENGTH, Outcome("voices", voices, None)]
        by_name = {outcome.column: outcome for outcome in fixed} | {"accuracy": ACCURACY}
        for label in behaviours_in(self.labelled):
            is_judged, count, rate = (
                label in self.labelled.labels,
                f"count_{label}",
                f"rate_{label}",
            )
            by_name[count] = Outcome(count, f"{spoken(label)} per trace", None, is_judged, rate)
            by_name[rate] = Outcome(rate, f"{spoken(label)} per 1,000 words", None, is_judged)
            if label not in self.plan.metric_names:
                by_name.setdefault(label, by_name[rate])
        for probe in self.config.probes:
            for reader, where in READERS.items():
                column = f"probe_{probe}_{reader}"
                by_name[column] = Outcome(column, f"The probe {probe}, {where}", None)
        return by_name.get(name) or Outcome.of(self.traces, name)

    @property
    def every_arm(self) -> list[str]:
        """The arms that were trained, and those that were tested with their steering on."""
        return list(self.traces["arm"].unique())

    @property
    def episode_columns(self) -> list[str]:
        """The further numbers that the protocol's rows had."""
        return [column for column in self.traces if column.startswith(EPISODE)]

    @cached_property
    def curves(self) -> Curves:
        rl, behaviours = self.config.rl, behaviours_in(self.labelled)
        measured = ["correct", "reward", *self.plan.metric_names, *self.episode_columns]
        measured += probe_columns(self.config)
        judged = [f"{kind}_{name}" for name in behaviours for kind in ("count", "rate")]
        steps, rollouts = self.rows(self.policies.steps), rl.problems_per_step * rl.rollouts
        # A policy cost the same to train, however it is tested.
        steps = pd.concat([steps, steps.assign(arm=steps["arm"].map(steered))])
        means = points(
            self.traces, steps, rollouts, measured, [*judged, "tokens", "words", "voices"]
        )
        return Curves(self.model, self.config.arms, means, self.traces)

    @cached_property
    def traces(self) -> pd.DataFrame:
        traces = self.rows(self.labelled).copy()
        traces["arm"] = traces["arm"].mask(traces["steered"], traces["arm"].map(steered))
        for name in self.config.probes:
            policy, frozen = (traces[f"probe_{name}_{reader}"] for reader in ("policy", "frozen"))
            traces[f"probe_{name}_gap"] = policy - frozen
        for name in self.plan.outcomes:
            if name.startswith(EPISODE) and name not in traces:
                traces[name] = np.nan
        is_judged = traces["words"].notna()
        if DOUBT not in self.labelled.labels:
            traces["count_doubt"] = traces.loc[is_judged, "text"].map(self.doubts).map(len)
            words = traces["words"].astype(float).replace(0, np.nan)
            traces["rate_doubt"] = per_1000_words(traces["count_doubt"].astype(float), words)
        traces["unjudged"] = traces["failures"].fillna("[]") != "[]"
        traces["voices"] = traces["voices"].astype(float)
        if not self.config.judge.model:  # To the cues judge, an unmarked text has no count.
            traces.loc[is_judged, "voices"] = traces.loc[is_judged, "voices"].fillna(1.0)
        return traces

    @property
    def verdicts(self) -> Verdicts:
        assert self.labelled.verdicts
        return self.labelled.verdicts

    def doubts(self, text: str) -> list[Span]:
        return doubts_in(text, anywhere=self.config.is_organism)

    def rows(self, table: Table) -> pd.DataFrame:
        rows = table.read()
        return rows[rows["base"] == self.model]
