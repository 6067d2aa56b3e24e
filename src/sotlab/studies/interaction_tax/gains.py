"""What each protocol gains in quality."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sotlab import (
    Analysis,
    Coefficients,
    Finding,
)
from sotlab.studies.interaction_tax.config import BUDGETS, MIXED, TeamsConfig
from sotlab.studies.interaction_tax.scores import Cell, Scores

_SOLO = ("single_shot", "best_of_n", "self_refine", "vgs", "vote")
_MEG_CONTROLS = ("self_refine", "best_of_n", "vgs")
_CLOSE_ENOUGH = 0.8
"""The least share of an episode's budget that its matched samples must have had."""
_SERIES = {
    "interaction": "against working alone",
    "equal_tokens": "equal tokens",
    "equal_evaluations": "equal evaluator calls",
    "meg_published": "as published",
    "meg": "one baseline",
    "mig_published": "as published",
    "mig": "one baseline",
    "mixing": "against same-model teams",
}


@dataclass(frozen=True)
class Gains:
    """The sections on what each protocol gains: at equal budget, as MEG and MIG, and by factor."""

    config: TeamsConfig
    scores: Scores

    def __iter__(self) -> Iterator[Analysis]:
        sections = {
            "Seeing peers against working alone": (
                "Both arms start from the same first proposals, and make the same later ones.",
                list(self._against_twins()),
            ),
            "Against independent samples at equal budget": (
                "The same team draws independent proposals until it has used as many tokens, read "
                "and written, or as many evaluator calls, and keeps the best.",
                list(self._at_equal_budget()),
            ),
            "Marginal epistemic gain (MEG)": (
                "As published, the control is the best of three single-agent protocols on each "
                "task, which leaves even those three below zero. Its interval allows for that. "
                "On one baseline it is best-of-N.",
                list(self._meg()),
            ),
            "Marginal interaction gain (MIG)": (
                "As published, a mixed team is held to a higher baseline than a same-model one, so "
                "the two cannot be compared. That baseline is the best of noisy means, and its "
                "interval allows for it. The last row of each arm needs no baseline.",
                list(self._mig()),
            ),
            "Diversity and synthesis": (
                "The 2x2 factorial. “Same models” is the mean of every speaker's own team. The "
                "paper's "
                "coefficients are the effect of each factor without the other.",
                list(self._factorial()),
            ),
        }
        for title, (text, findings) in sections.items():
            if findings:
                named = [
                    finding.model_copy(update={"description": f"Quality: {finding.description}"})
                    for finding in findings
                ]
                yield Analysis(title, text, named, [_plot(findings)], folded=len(findings) > 40)

    def _against_twins(self) -> Iterator[Finding]:
        for team, arm in self._played():
            twin = self.config.control_of(arm)
            if twin and self.config.all_arms[arm].protocol == "exchange":
                label = f"{team}, {arm}"
                yield self.scores.contrast(
                    f"interaction: {label}", label, [("q", team, arm)], twin, [("q", team, twin)]
                )

    def _at_equal_budget(self) -> Iterator[Finding]:
        for team, arm in self._played():
            for budget in BUDGETS:
                used = self.scores.level((budget, team, arm))
                if self.config.all_arms[arm].protocol == "single_shot" or not used:
                    continue
                finding = self.scores.contrast(
                    f"equal_{budget}: {team}, {arm}",
                    f"{team}, {arm}",
                    [("q", team, arm)],
                    f"samples at equal {budget}",
                    [(f"q_{budget}", team, arm)],
                )
                share = self.scores.level((f"matched_{budget}", team, arm)) / used
                short = f"the samples had only {share:.0%} of its {budget}: raise most_samples"
                yield finding.doubted(short if share < _CLOSE_ENOUGH else "")

    def _meg(self) -> Iterator[Finding]:
        for team, arm in self._played():
            home = team if team in self.config.speakers else self._first_speaker
            controls = [cell for protocol in _MEG_CONTROLS if (cell := self._cell(home, protocol))]
            cells, label = [("q", team, arm)], f"{team}, {arm}"
            if len(controls) == len(_MEG_CONTROLS):
                control = "the best control on each task"
                yield self.scores.against_best(
                    f"meg_published: {label}", label, cells, control, controls
                )
            if (fixed := self._cell(self._first_speaker, "best_of_n")) and [fixed] != cells:
                yield self.scores.contrast(
                    f"meg: {label}", label, cells, ", ".join(fixed[1:]), [fixed]
                )

    def _mig(self) -> Iterator[Finding]:
        speakers, contrast = list(self.config.speakers), self.scores.contrast
        shots = [cell for name in speakers if (cell := self._cell(name, "single_shot"))]
        for team, arm in self._played():
            if self.config.all_arms[arm].protocol in _SOLO:
                continue
            cells, label = [("q", team, arm)], f"{team}, {arm}"
            if len(shots) == len(speakers):
                control = f"{self._first_speaker}, {shots[0][2]}"
                yield contrast(f"mig: {label}", label, cells, control, shots[:1])
                if team not in speakers:
                    control = "the best single shot on each task"
                    yield self.scores.against_best(
                        f"mig_published: {label}", label, cells, control, shots
                    )
            members = dict.fromkeys(self.config.lineups[team])
            if team not in speakers and all(self.scores.has(name, arm) for name in members):
                alike = [("q", name, arm) for name in members]
                yield contrast(f"mixing: {label}", label, cells, "its members' own teams", alike)

    def _factorial(self) -> Iterator[Finding]:
        speakers = list(self.config.speakers)
        if MIXED not in self.config.lineups:
            return
        if not (merging := self.config.arm_with("moa", [MIXED, *speakers])):
            return
        selecting = self.config.control_of(merging)
        assert selecting
        # Each corner has as many cells, so that a mean over corners weighs them alike.
        same_selects = [("q", team, selecting) for team in speakers]
        same_merges = [("q", team, merging) for team in speakers]
        mixed_selects = [("q", MIXED, selecting)] * len(speakers)
        mixed_merges = [("q", MIXED, merging)] * len(speakers)

        def effect(name: str, label: str, cells: list[Cell], *control: Any) -> Finding:
            return self.scores.contrast(f"factorial.{name}", label, cells, *control)

        same, selection = same_selects + same_merges, same_selects + mixed_selects
        neither = ("same models, selecting", same_selects)
        yield effect("diversity", "mixed models", mixed_selects + mixed_merges, "same models", same)
        yield effect("synthesis", "merging", same_merges + mixed_merges, "selecting", selection)
        yield effect("diversity_alone", "mixed models, selecting", mixed_selects, *neither)
        yield effect("synthesis_alone", "same models, merging", same_merges, *neither)
        # The difference of the diagonals' means is half of the difference of differences.
        diagonal, other_diagonal = mixed_merges + same_selects, same_merges + mixed_selects
        half = effect("interaction", "interaction", diagonal, "no interaction", other_diagonal)
        ends = half.model_dump(include={"estimate", "low", "high"}, exclude_none=True)
        doubled = {key: 2 * value for key, value in ends.items()}
        yield half.model_copy(update=doubled | {"level": None, "control_level": None})

    def _played(self) -> list[tuple[str, str]]:
        return [(team, arm) for team in self.config.lineups for arm in self.config.arms_of(team)]

    @property
    def _first_speaker(self) -> str:
        return next(iter(self.config.speakers))

    def _cell(self, team: str, protocol: str) -> Cell | None:
        arm = self.config.arm_with(protocol, [team])
        return ("q", team, arm) if arm else None


def _plot(findings: Sequence[Finding]) -> Coefficients:
    rows: dict[str, dict[str, str]] = {}
    for finding in findings:
        series = _SERIES.get(finding.name.partition(":")[0], "effect")
        rows.setdefault(finding.description, {})[series] = finding.name
    return Coefficients(title="With 95% intervals", x_label="difference in quality", rows=rows)
