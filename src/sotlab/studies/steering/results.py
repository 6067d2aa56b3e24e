"""The test's replies with every outcome, and findings on them."""

from dataclasses import asdict, dataclass
from typing import Self

import pandas as pd

from sotlab.judging.codebook import Codebook
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.stats.mediation import mediate
from sotlab.studies.answering import ACCURACY
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.features.outcomes import MARKER_OUTCOMES, UNSTEERED, with_markers
from sotlab.studies.labels import KEYS, LENGTH, spoken, with_measures
from sotlab.studies.steering.arms import FEATURE, Design, arm_name
from sotlab.studies.steering.voting import VOTE, equal_token_votes
from sotlab.text.markers import repetition

JUDGE = "replies"
OUTCOMES = MARKER_OUTCOMES | {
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

    @classmethod
    def read(cls, design: Design, lab: FeatureLab, codebook: Codebook) -> Self:
        run = lab.run
        replies = (
            with_markers(run.table("traces"), lab.target)
            .merge(run.table(f"labels-{JUDGE}"), on=KEYS, how="left")
            .merge(run.table("replays"), on=["problem", "arm"], how="left")
        )
        replies["repetition"] = list(map(repetition, replies["text"]))
        return cls(design, codebook, with_measures(replies, codebook))

    @property
    def arms(self) -> Arms:
        return Arms(self.replies, "problem", "problem")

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
        votes = equal_token_votes(steered, self.design.run.table("votes"))
        arms = Arms(pd.concat([steered, votes]), "problem", "problem")
        keys = ("accuracy", "tokens")
        return [arms.contrast(f"{key}: {arm} - {VOTE}", OUTCOMES[key], arm, VOTE) for key in keys]

    def behaviours(self, arm: str) -> list[Finding]:
        """Counts, as the paper has them, and rates, since steering changes length."""
        labels = self.codebook.group("conversational") + self.codebook.group("cognitive")
        return [
            self.contrast(
                f"{kind}_{label}", arm, UNSTEERED, Outcome(f"{kind}_{label}", title, None)
            )
            for label in labels or self.codebook.labels
            for kind, title in (
                ("count", f"{spoken(label)}, per reply"),
                ("rate", f"{spoken(label)}, per 1,000 words"),
            )
        ]

    def feature_diversity(self, arm: str) -> list[Finding]:
        columns = [name for name in self.replies if name.startswith(("coverage_", "entropy_"))]
        titles = (f"{spoken(name).replace(' ', ' of ')} features" for name in columns)
        outcomes = (Outcome(*pair, None) for pair in zip(columns, titles, strict=True))
        return [self.contrast(own.column, arm, UNSTEERED, own) for own in outcomes]

    def mediation(self) -> list[Finding]:
        rows = self.replies[self.replies["arm"].isin([self.main_arm, UNSTEERED])]
        rows = rows.assign(steered=rows["arm"] == self.main_arm)
        cognitive = [f"rate_{label}" for label in self.codebook.group("cognitive")]
        if not cognitive:
            return []
        paths = mediate(rows, "steered", [], cognitive, "correct", "problem", [LENGTH])
        return [
            Finding(
                name=f"mediation.{path}",
                description=f"{title}: accuracy of {self.main_arm}",
                **asdict(paths[path]),
                unit="problem",
                control=UNSTEERED,
                counts={"replies": len(rows), "failed": int(rows["failed"].sum())},
            )
            for path, title in _PATHS.items()
        ]
