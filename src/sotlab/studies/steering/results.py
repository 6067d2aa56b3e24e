"""The tables of the test on the held-out problems, and the outcomes that are compared in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sotlab import Arms, Curve, Finding, Outcome, Table, Viewer
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.config import OUTCOMES
from sotlab.studies.steering.search import RANDOM, UNSTEERED, arm_name

Pair = tuple[str, str]
DOSE_LABEL = "dose (× median residual norm)"
ACCURACY = OUTCOMES["accuracy"]


@dataclass(frozen=True)
class Results:
    """The tables of the test, and which outcomes the report compares in them."""

    design: Design
    replies: Table
    """Every arm's replies, with their markers, any readings and any labels."""
    votes: Table | None
    capability: Table | None
    explanations: Table | None

    @property
    def main_outcomes(self) -> list[str | Outcome]:
        """What the experiment asks about, or else the paper's two outcomes, and any metrics."""
        config = self.design.config
        names = config.outcomes or ("fluent_marker_rate", "accuracy")
        return self._outcomes([*names, *config.metrics])

    @property
    def outcomes(self) -> list[str | Outcome]:
        """Those, and what else steering may do to a reply."""
        config = self.design.config
        further = list(OUTCOMES) if config.follows_paper else ["accuracy", "degenerate_rate"]
        if config.concerns_target:
            further.append("fluent_marker_rate")
        return list(dict.fromkeys([*self.main_outcomes, *self._outcomes([*further, "tokens"])]))

    @cached_property
    def arms(self) -> Arms:
        return self.replies.arms()

    @property
    def is_graded(self) -> bool:
        return bool(self.arms.replies["correct"].notna().any())

    def has(self, arm: str) -> bool:
        return bool((self.arms.replies["arm"] == arm).any())

    def contrasts(self, outcomes: Sequence[str | Outcome], pairs: Sequence[Pair]) -> list[Finding]:
        """The findings for each outcome and pair of arms."""
        return self.arms.contrasts(self._measured(outcomes), pairs)

    def curves(self, outcomes: Sequence[str | Outcome], gate: str = "") -> list[Curve]:
        """Each outcome against the dose, at the chosen gate or at one of `other_gates`."""
        lines = self.dose_lines(gate)
        return [
            Curve.of(self.arms, outcome, lines, DOSE_LABEL) for outcome in self._measured(outcomes)
        ]

    def viewer(self, title: str) -> Viewer:
        """Every reply, opening on the chosen setting beside its two controls."""
        choice = self.design.choice
        return choice.plan.viewer(
            title,
            self.arms.replies,
            [choice.arm, choice.random_arm, UNSTEERED],
            controls=self.design.control_of_arm,
            verdicts=self.replies.verdicts,
            marker=choice.search.marker,
        )

    def against_random(self, kind: str, condition: str = "") -> list[Pair]:
        """A kind of direction and its random control, at every dose."""
        return [
            (arm_name(kind, dose, condition), arm_name(RANDOM, dose, condition))
            for dose in self.design.doses
        ]

    def dose_lines(self, condition: str = "") -> dict[str, dict[float, str]]:
        """For each direction, its arm at each dose, in the unit `residual`."""
        choice = self.design.choice
        kinds = [choice.kind, RANDOM, *([] if condition else choice.config.beside)]
        one_norm = choice.direction.raw(1, "residual")
        doses = {raw / one_norm: name for name, raw in self.design.doses.items()}
        return {
            kind: {0.0: UNSTEERED}
            | {x: arm_name(kind, dose, condition) for x, dose in doses.items()}
            for kind in kinds
        }

    def _measured(self, outcomes: Sequence[str | Outcome]) -> list[Outcome]:
        """Each outcome once, and accuracy only if something is graded."""
        rows = self.arms.replies
        resolved = (Outcome.of(rows, name) if isinstance(name, str) else name for name in outcomes)
        return [
            outcome for outcome in dict.fromkeys(resolved) if self.is_graded or outcome != ACCURACY
        ]

    def _outcomes(self, names: Sequence[str]) -> list[str | Outcome]:
        """Each name as an outcome or a column. One that this run does not measure is left out."""
        config, labels = self.design.config, self.replies.labels
        known: dict[str, str | Outcome] = {name: name for name in config.metrics}
        known |= OUTCOMES | {outcome.column: outcome for outcome in OUTCOMES.values()}
        if not config.reread:
            del known["log_perplexity"]
        for label in labels:
            known[label] = Outcome.of_label(label)
            known |= {f"{m}_{label}": Outcome.of_label(label, m) for m in ("rate", "has", "count")}
        return list(dict.fromkeys(known[name] for name in names if name in known))
