"""What each protocol gains: at equal budget, as MEG and MIG, and in the factorial."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sotlab.plan.analysis import Analysis
from sotlab.report.views import Coefficients
from sotlab.stats.finding import Finding
from sotlab.studies.interaction_tax.config import BUDGETS, MIXED, TeamsConfig
from sotlab.studies.interaction_tax.scores import Cell, Scores

_SOLO = ("single_shot", "best_of_n", "self_refine", "vgs", "vote")
_MEG_CONTROLS = ("self_refine", "best_of_n", "vgs")
_CLOSE_ENOUGH = 0.8


@dataclass(frozen=True)
class Gains:
    config: TeamsConfig
    scores: Scores

    def __iter__(self) -> Iterator[Analysis]:
        sections = {
            "Seeing peers against working alone": (
                "Both arms start from the same first proposals, and make the same later ones.",
                self._against_twins(),
            ),
            "Against independent samples at equal budget": (
                "The same team draws independent proposals until it has used as many tokens, read "
                "and written, or as many evaluator calls, and keeps the best.",
                self._at_equal_budget(),
            ),
            "Marginal epistemic gain (MEG)": (
                "As published, the control is the best of three single-agent protocols on each "
                "task, which leaves even those three below zero. Its interval allows for that. "
                "On one baseline it is best-of-N.",
                self._meg(),
            ),
            "Marginal interaction gain (MIG)": (
                "As published, a mixed team is held to a higher baseline than a same-model one, so "
                "the two cannot be compared. That baseline is the best of noisy means, and its "
                "interval allows for it. The last row of each arm needs no baseline.",
                self._mig(),
            ),
            "Diversity and synthesis": (
                "The 2x2 factorial. `Same` is the mean of every speaker's own team. The paper's "
                "coefficients are the effect of each factor without the other.",
                self._factorial(),
            ),
        }
        for title, (text, found) in sections.items():
            if findings := list(found):
                named = [
                    own.model_copy(update={"description": f"Quality: {own.description}"})
                    for own in findings
                ]
                yield Analysis(title, text, named, [_plot(findings)], folded=len(findings) > 40)

    def _against_twins(self) -> Iterator[Finding]:
        for team, arm in self._played():
            twin = self.config.control_of(arm)
            if twin and self.config.all_arms[arm].protocol == "exchange":
                cells = [("q", team, arm)], [("q", team, twin)]
                name = f"interaction: {team}, {arm}"
                yield self.scores.contrast(name, f"{team}, {arm}", cells[0], twin, cells[1])

    def _at_equal_budget(self) -> Iterator[Finding]:
        for team, arm in self._played():
            for key in BUDGETS:
                used, matched = (self.scores.level((c, team, arm)) for c in (key, f"matched_{key}"))
                if self.config.all_arms[arm].protocol == "single_shot" or not used:
                    continue
                found = self.scores.contrast(
                    f"equal_{key}: {team}, {arm}",
                    f"{team}, {arm}",
                    [("q", team, arm)],
                    f"samples at equal {key}",
                    [(f"q_{key}", team, arm)],
                )
                short = (
                    f"the samples had only {matched / used:.0%} of its {key}: raise most_samples"
                )
                yield found.doubted(short if matched < _CLOSE_ENOUGH * used else "")

    def _meg(self) -> Iterator[Finding]:
        for team, arm in self._played():
            home = team if team in self.config.speakers else self._first
            controls = [self._cell(home, protocol) for protocol in _MEG_CONTROLS]
            own, label = [("q", team, arm)], f"{team}, {arm}"
            if len(found := [cell for cell in controls if cell]) == len(controls):
                control = "the best control on each task"
                yield self.scores.against_best(
                    f"meg_published: {label}", label, own, control, found
                )
            if (fixed := self._cell(self._first, "best_of_n")) and [fixed] != own:
                yield self.scores.contrast(
                    f"meg: {label}", label, own, ", ".join(fixed[1:]), [fixed]
                )

    def _mig(self) -> Iterator[Finding]:
        speakers, contrast = list(self.config.speakers), self.scores.contrast
        shots = [cell for name in speakers if (cell := self._cell(name, "single_shot"))]
        for team, arm in self._played():
            if self.config.all_arms[arm].protocol in _SOLO:
                continue
            own, label = [("q", team, arm)], f"{team}, {arm}"
            if len(shots) == len(speakers):
                yield contrast(
                    f"mig: {label}", label, own, f"{self._first}, single shot", shots[:1]
                )
                if team not in speakers:
                    control = "the best single shot on each task"
                    yield self.scores.against_best(
                        f"mig_published: {label}", label, own, control, shots
                    )
            members = dict.fromkeys(self.config.lineups[team])
            if team not in speakers and all(self.scores.has(name, arm) for name in members):
                alike = [("q", name, arm) for name in members]
                yield contrast(f"mixing: {label}", label, own, "its members' own teams", alike)

    def _factorial(self) -> Iterator[Finding]:
        if MIXED not in self.config.lineups:
            return
        if not (merged := self.config.arm_with("moa", [MIXED, *self.config.speakers])):
            return
        same, chosen = list(self.config.speakers), self.config.control_of(merged)
        assert chosen
        # Each corner has as many cells, so that a mean over corners weighs them alike.
        a, b = ([("q", team, arm) for team in same] for arm in (chosen, merged))
        c, d = ([("q", MIXED, arm)] * len(same) for arm in (chosen, merged))
        contrast = self.scores.contrast
        yield contrast("factorial.diversity", "Mixed", c + d, "same", a + b)
        yield contrast("factorial.synthesis", "Synthesis", b + d, "selection", a + c)
        yield contrast("factorial.diversity_alone", "Mixed, selecting", c, "same, selecting", a)
        yield contrast("factorial.synthesis_alone", "Same, synthesising", b, "same, selecting", a)
        half = contrast("factorial.interaction", "Interaction", d + a, "no interaction", b + c)
        doubled = {k: v and 2 * v for k, v in half if k in ("estimate", "low", "high")}
        yield half.model_copy(update=doubled | {"level": None, "control_level": None})

    def _played(self) -> list[tuple[str, str]]:
        return [(team, arm) for team in self.config.lineups for arm in self.config.arms_of(team)]

    @property
    def _first(self) -> str:
        return next(iter(self.config.speakers))

    def _cell(self, team: str, protocol: str) -> Cell | None:
        arm = self.config.arm_with(protocol, [team])
        return ("q", team, arm) if arm else None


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


def _plot(findings: Sequence[Finding]) -> Coefficients:
    rows: dict[str, dict[str, str]] = {}
    for finding in findings:
        series = _SERIES.get(finding.name.partition(":")[0], "effect")
        rows.setdefault(finding.description, {})[series] = finding.name
    return Coefficients(title="With 95% intervals", x_label="difference in quality", rows=rows)
