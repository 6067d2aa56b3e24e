"""The test's replies with every outcome, and findings on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd

from sotlab.judging.codebook import Codebook
from sotlab.judging.controls import Control, check_controls
from sotlab.stats.bootstrap import Interval
from sotlab.stats.contrasts import Arms, Outcome, reply_counts
from sotlab.stats.finding import Finding
from sotlab.stats.mediation import mediate
from sotlab.stats.regression import coefficient
from sotlab.studies.answering import ACCURACY
from sotlab.studies.controls import controls_caveat
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.features.outcomes import MARKER_OUTCOMES, UNSTEERED, with_markers
from sotlab.studies.labels import KEYS, LENGTH, from_row, spoken, with_measures
from sotlab.studies.steering.arms import FEATURE, RANDOM, Design, arm_name
from sotlab.studies.steering.voting import VOTE, equal_token_votes
from sotlab.text.damage import repetition

JUDGE = "replies"
OUTCOMES = MARKER_OUTCOMES | {
    "marker_density": Outcome("marker_density", "Markers per 1,000 words", None),
    "accuracy": ACCURACY,
    "tokens": Outcome("tokens", "Tokens", None),
    "truncated_rate": Outcome("truncated", "Cut off"),
    "repetition": Outcome("repetition", "Repeated word triples"),
    "log_perplexity": Outcome("log_perplexity", "Log perplexity under the plain model", None),
}
_PATHS = {
    "total": "Total",
    "direct": "Direct",
    "second": "Through cognitive behaviours",
    "controls": "Through length",
}


@dataclass(frozen=True)
class Results:
    design: Design
    codebook: Codebook
    replies: pd.DataFrame
    controls: list[Control]

    @classmethod
    def read(cls, design: Design, lab: FeatureLab, codebook: Codebook) -> Self:
        run = lab.run
        replies = (
            run.table("traces")
            .merge(run.table(f"labels-{JUDGE}"), on=KEYS, how="left")
            .merge(run.table("replays"), on=["problem", "arm"], how="left")
        )
        replies = with_markers(replies, lab.target)
        replies["repetition"] = list(map(repetition, replies["text"]))
        judge = design.config.judge
        verdicts = list(map(from_row, run.table(f"controls-{JUDGE}").to_dict("records")))
        controls = check_controls(verdicts, judge.kind == "llm" and judge.personas)
        return cls(design, codebook, with_measures(replies, codebook), controls)

    @property
    def arms(self) -> Arms:
        return Arms(self.replies, "problem", "problem", controls_caveat(self.controls))

    @property
    def main_arm(self) -> str:
        return arm_name(FEATURE, self.design.main_dose)

    def has(self, arm: str) -> bool:
        return bool((self.replies["arm"] == arm).any())

    def contrast(self, key: str, arm: str, control: str, outcome: Outcome | None = None) -> Finding:
        return self.arms.contrast(
            f"{key}: {arm} - {control}", outcome or OUTCOMES[key], arm, control
        )

    def against_vote(self, arm: str) -> list[Finding]:
        steered = self.replies[self.replies["arm"] == arm]
        samples = self.design.run.table("votes")
        samples["truncated"] = samples["tokens"] >= self.design.config.sampling.max_tokens
        votes = equal_token_votes(steered, samples)
        arms = Arms(pd.concat([steered, votes]), "problem", "problem")
        keys = ("accuracy", "tokens")
        return [arms.contrast(f"{key}: {arm} - {VOTE}", OUTCOMES[key], arm, VOTE) for key in keys]

    def behaviours(self, dose: str) -> Iterator[Finding]:
        """Counts against the unsteered model, as in the paper, and rates against the control."""
        arm, random = arm_name(FEATURE, dose), arm_name(RANDOM, dose)
        labels = self.codebook.group("conversational") + self.codebook.group("cognitive")
        for label in labels or self.codebook.labels:
            count = Outcome(
                f"count_{label}", f"{spoken(label)}, per reply", None, True, f"rate_{label}"
            )
            rate = Outcome(f"rate_{label}", f"{spoken(label)}, per 1,000 words", None, True)
            yield self.contrast(count.column, arm, UNSTEERED, count)
            yield self.contrast(rate.column, arm, random, rate)

    def feature_diversity(self, dose: str) -> Iterator[Finding]:
        """Any large vector pushes features over their thresholds, hence the random control."""
        arm = arm_name(FEATURE, dose)
        for column in (name for name in self.replies if name.startswith(("coverage_", "entropy_"))):
            title = f"{spoken(column).replace(' ', ' of ')} features"
            for control in (UNSTEERED, arm_name(RANDOM, dose)):
                rows = self._pair(arm, control)
                found = coefficient(rows, column, "steered", "problem", [LENGTH], ["problem"])
                yield _finding(
                    f"{column}: {arm} - {control}", f"{title}: {arm}", found, rows, control
                )

    def mediation(self) -> Iterator[Finding]:
        """As in the paper, on counts; and on rates, with length as a path of its own."""
        rows, cognitive = self._pair(self.main_arm, UNSTEERED), self.codebook.group("cognitive")
        forms = (("mediation", "count", ()), ("mediation_with_length", "rate", (LENGTH,)))
        for name, measure, controls in forms if cognitive else ():
            mediators = [f"{measure}_{label}" for label in cognitive]
            paths = mediate(rows, "steered", [], mediators, "correct", "problem", controls)
            for path, title in _PATHS.items():
                if controls or path != "controls":
                    description = f"{title}, on {measure}s: accuracy of {self.main_arm}"
                    finding = _finding(f"{name}.{path}", description, paths[path], rows, UNSTEERED)
                    yield finding.doubted("" if path == "total" else controls_caveat(self.controls))

    def _pair(self, arm: str, control: str) -> pd.DataFrame:
        rows = self.replies[self.replies["arm"].isin([arm, control])]
        return rows.assign(steered=rows["arm"] == arm)


def _finding(
    name: str, description: str, found: Interval, rows: pd.DataFrame, control: str
) -> Finding:
    arms = {
        "steered": reply_counts(rows[rows["steered"]]),
        control: reply_counts(rows[~rows["steered"]]),
    }
    return Finding.of(name, description, found, unit="problem", control=control, arms=arms)
