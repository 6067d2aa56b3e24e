"""The test's replies with every outcome, and findings on them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import fmean
from typing import Any, Self

import pandas as pd

from sotlab.judging.codebook import Codebook, load_codebook
from sotlab.plan.features.outcomes import MARKER_OUTCOMES, UNSTEERED, with_markers
from sotlab.plan.judging import Verdicts
from sotlab.plan.labels import LENGTH, spoken
from sotlab.plan.metrics import Metric, outcome_of, with_metrics
from sotlab.plan.replies import ACCURACY
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import Marker, transcripts
from sotlab.report.transcripts import Viewer
from sotlab.stats.bootstrap import Interval
from sotlab.stats.contrasts import Arms, Outcome, reply_counts
from sotlab.stats.finding import Finding
from sotlab.stats.mediation import mediate
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.steering.arms import RANDOM, Design, arm_name
from sotlab.text.damage import repetition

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
VOTE = "unsteered vote at equal tokens"


@dataclass(frozen=True)
class Results:
    design: Design
    verdicts: Verdicts
    replies: pd.DataFrame
    outcomes: dict[str, Outcome]
    """By the name of their findings, with any metrics of the user's."""

    @classmethod
    def read(cls, design: Design, labelled: Table, metrics: Mapping[str, Metric]) -> Self:
        assert labelled.verdicts
        replies = labelled.read()
        if design.config.reread:
            replies = replies.merge(design.plan.read("replays"), on=["problem", "arm"], how="left")
        replies = with_markers(replies, design.setting.lab.target)
        replies["repetition"] = list(map(repetition, replies["text"]))
        replies = with_metrics(replies, metrics)
        outcomes = {key: own for key, own in OUTCOMES.items() if own.column in replies}
        outcomes |= {name: outcome_of(replies, name) for name in metrics}
        return cls(design, labelled.verdicts, replies, outcomes)

    @property
    def codebook(self) -> Codebook:
        return self.verdicts.codebook

    @property
    def arms(self) -> Arms:
        return self.verdicts.arms(self.replies)

    @property
    def main_arm(self) -> str:
        return arm_name(self.design.kind, self.design.main_dose)

    @property
    def random_arm(self) -> str:
        return arm_name(RANDOM, self.design.main_dose)

    def has(self, arm: str) -> bool:
        return bool((self.replies["arm"] == arm).any())

    def contrast(self, key: str, arm: str, control: str, outcome: Outcome | None = None) -> Finding:
        return self.arms.contrast(
            f"{key}: {arm} - {control}", outcome or self.outcomes[key], arm, control
        )

    def viewer(self, title: str, *sides: str) -> Viewer:
        """The replies of all arms. A direction's control is the random one at its dose and gate."""
        design, target = self.design, self.design.setting.lab.target
        controls = dict.fromkeys(self.replies["arm"].unique(), UNSTEERED)
        randoms = {arm: name for name, arm in design.arms.items() if arm.kind == RANDOM}
        for name, arm in design.arms.items():
            if arm.kind != RANDOM:
                controls[name] = randoms.get(replace(arm, kind=RANDOM), UNSTEERED)
        controls.pop(UNSTEERED, None)
        meaning = f"What the search looks for: {', '.join(target.words) or target.name}."
        if label := design.config.search.label:
            meaning = load_codebook(design.config.codebook).labels[label].definition
        marker = Marker(
            {target.name: meaning},
            lambda row: ((start, end, target.name) for start, end in target.spans(row["text"])),
        )
        return transcripts(
            title,
            self.replies,
            design.plan.run.path,
            sides,
            controls=controls,
            verdicts=self.verdicts,
            marker=marker,
            keys=["problem"],
        )

    def against_vote(self, arm: str) -> list[Finding]:
        steered = self.replies[self.replies["arm"] == arm]
        samples = self.design.plan.read("votes")
        if samples.empty:  # No problem has an answer to vote on.
            return []
        samples["truncated"] = samples["tokens"] >= self.design.config.sampling.max_tokens
        votes = equal_token_votes(steered, samples)
        arms = Arms(pd.concat([steered, votes]), "problem", "problem")
        keys = ("accuracy", "tokens")
        return [arms.contrast(f"{key}: {arm} - {VOTE}", OUTCOMES[key], arm, VOTE) for key in keys]

    def behaviours(self, kind: str, dose: str) -> Iterator[Finding]:
        """Counts against the unsteered model, as in the paper, and rates against the control."""
        arm, random = arm_name(kind, dose), arm_name(RANDOM, dose)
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
        arm = arm_name(self.design.kind, dose)
        for column in (name for name in self.replies if name.startswith(("coverage_", "entropy_"))):
            title = f"{spoken(column).replace(' ', ' of ')} features"
            for control in (UNSTEERED, arm_name(RANDOM, dose)):
                rows = self._pair(arm, control)
                found = coefficient(rows, column, "steered", "problem", [LENGTH], ["problem"])
                yield _finding(
                    f"{column}: {arm} - {control}", f"{title}: {arm}", found, rows, control, column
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
                    finding = _finding(
                        f"{name}.{path}", description, paths[path], rows, UNSTEERED, "correct"
                    )
                    yield finding.doubted("" if path == "total" else self.verdicts.caveat)

    def _pair(self, arm: str, control: str) -> pd.DataFrame:
        rows = self.replies[self.replies["arm"].isin([arm, control])]
        return rows.assign(steered=rows["arm"] == arm)


def _finding(
    name: str, description: str, found: Interval, rows: pd.DataFrame, control: str, column: str
) -> Finding:
    sides = {"steered": rows[rows["steered"]], control: rows[~rows["steered"]]}
    arms = {arm: reply_counts(side, measured=[column]) for arm, side in sides.items()}
    finding = Finding.of(name, description, found, unit="problem", control=control, arms=arms)
    values = {arm: side.set_index("problem")[column] for arm, side in sides.items()}
    return doubted_for_missing(finding, values)


def majority_score(samples: Sequence[Mapping[str, Any]]) -> float:
    """A tie scores the mean of its sides, so order settles nothing. No valid answer is no vote."""
    sides: dict[Any, list[float]] = defaultdict(list)
    for number, sample in enumerate(samples):
        if not sample["unparseable"]:
            sides[number if pd.isna(sample["answer"]) else sample["answer"]].append(
                sample["correct"]
            )
    most = max(map(len, sides.values()), default=0)
    return fmean(fmean(side) for side in sides.values() if len(side) == most) if most else 0.0


def equal_token_votes(steered: pd.DataFrame, votes: pd.DataFrame) -> pd.DataFrame:
    """For each steered reply, a vote of as many samples as come nearest to its tokens."""
    pools: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for sample in votes[~votes["failed"]].to_dict("records"):
        pools[sample["problem"]].append(sample)
    rows = []
    for reply in steered.to_dict("records"):
        pool = [] if reply["failed"] else pools[reply["problem"]]
        spent = list(accumulate(sample["tokens"] for sample in pool))
        gaps = [abs(tokens - reply["tokens"]) for tokens in spent]
        used = pool[: gaps.index(min(gaps)) + 1] if pool else []
        rows.append(
            {"problem": reply["problem"], "arm": VOTE, "failed": not used}
            | {"truncated": bool(used) and all(sample["truncated"] for sample in used)}
            | {"unparseable": bool(used) and all(sample["unparseable"] for sample in used)}
            | {"correct": majority_score(used), "tokens": spent[len(used) - 1] if used else None}
        )
    return pd.DataFrame(rows)
