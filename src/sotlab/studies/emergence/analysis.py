"""What the held-out traces of each trained model show, as sections of the report."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from sotlab import (
    Analysis,
    Coefficients,
    Finding,
    Items,
    Marker,
    Outcome,
    Plan,
    Policies,
    Table,
    reply_warnings,
)
from sotlab.judging.doubts import DOUBT, DOUBT_MEANS
from sotlab.stats.contrasts import ACCURACY, spoken
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.curves import AREAS, REWARD, Curves, Pair
from sotlab.studies.emergence.held_out import (
    EPISODE,
    READERS,
    HeldOut,
    behaviours_in,
    probe_columns,
)
from sotlab.studies.emergence.pairs import arm_pairs, intervention_pairs, steered_pairs
from sotlab.training.health import faults_ever

_PLANNED = [
    "*.correct: none - step 0",
    "*.rate_doubt: none - step 0",
    "*.area: dialogue - matched",
    "*.reward: none - step 0",
]
_ORGANISM_WARNING = (
    "The organism calibrates the instrument. It is no evidence about large models, and its "
    "language is not one that a judge was made for."
)


def add_report(
    config: EmergenceConfig, plan: Plan, policies: Policies, labelled: Table, test: Items
) -> None:
    """Declare the sections about each model, and which of their findings are planned."""

    def analyse() -> Iterator[Analysis]:
        for model in config.model_names:
            yield from _Report(config, plan, policies, labelled, model, test).sections()

    last, pairs = config.rl.steps, intervention_pairs(config)
    planned = [f"*.step_{last}: {arm} - {control}" for arm, control in pairs]
    columns = ["correct", "reward", "tokens", "voices", *plan.metric_names, *probe_columns(config)]
    columns += [f"{kind}_{name}" for name in behaviours_in(labelled) for kind in ("count", "rate")]
    if config.rl.protocol:  # The numbers in its rows are known only once it has run.
        columns += [name for name in plan.outcomes if name.startswith(EPISODE)]
    # A behaviour's bare name stands for its rate.
    outcomes = {name: [f"*.rate_{name}: *"] for name in behaviours_in(labelled)}
    outcomes |= {column: [f"*.{column}: *"] for column in columns}
    plan.report(analyse, [*_PLANNED, *planned], outcomes | {"accuracy": outcomes["correct"]})


@dataclass(frozen=True)
class _Report(HeldOut):
    """The sections about one model."""

    test: Items

    def sections(self) -> Iterator[Analysis]:
        caveat, seen = self._sampler_caveat(), set[str]()
        for section in self._sections():
            # An outcome that the user asks about is reported first, and not again.
            findings = [finding for finding in section.findings if finding.name not in seen]
            seen.update(finding.name for finding in findings)
            yield replace(section, findings=[finding.doubted(caveat) for finding in findings])

    def _sections(self) -> Iterator[Analysis]:
        asked = {outcome.column for outcome in self._asked}
        yield self._learning()
        if not asked or self.curves.score.column in asked:
            yield from self._arms_compared()
            yield from self._interventions()
        yield from self._probes()
        if not asked:
            yield from self._behaviour()
        yield from self._feature()
        yield self._examples()
        yield from self.policies.sections(self.model)

    def _learning(self) -> Analysis:
        """The score, or the outcomes that the user asks about, from the first step to the last."""
        config, curves = self.config, self.curves
        if outcomes := self._asked:
            curves, pairs = replace(curves, arms=self.every_arm), self._every_pair
        else:
            outcomes, pairs = [curves.score], []
            if (config.rl.plugins or config.rl.protocol) and curves.score is not REWARD:
                outcomes.append(REWARD)
            outcomes += map(self.outcome, [*self.plan.metric_names, *self.episode_columns])
        findings = []
        for outcome in outcomes:
            changes = [curves.change(outcome, arm) for arm in curves.arms]
            contrasts = [curves.contrast(outcome, pair) for pair in pairs]
            findings += [self._with_judge_caveat(f, outcome) for f in changes + contrasts]
        subject = outcomes[0].label.lower().removeprefix("held-out ")
        lines = f"Lines are means over {config.seeds} seeds, and bands their 95% t intervals."
        if config.seeds == 1:
            lines = "Each line is one seed."
        is_lead = self._is_pictured and not config.interventions
        plots = [
            curves.plot(outcome, lead=is_lead and outcome is curves.score) for outcome in outcomes
        ]
        return Analysis(
            f"{self.model}: held-out {subject}",
            f"{config.rl.steps} steps of {config.rl.method} on {config.task.name}, "
            f"tested on {config.task.test:,} held-out problems at temperature "
            f"{config.evaluation.temperature:g}. {lines}",
            findings,
            [*plots, curves.plot(outcomes[0], "spent")],
            self._warnings(outcomes),
        )

    def _warnings(self, outcomes: list[Outcome]) -> list[str]:
        warnings = [_ORGANISM_WARNING] if self.config.is_organism else []
        if self.config.seeds == 1:
            warnings.append("One seed gives no interval. Raise `seeds`.")
        test = self.test.load()
        if all(problem.grader == "choice" for problem in test):
            answers = Counter(json.loads(problem.instance)["answer"] for problem in test)
            ((letter, count),) = answers.most_common(1)
            share = count / len(test)
            warnings.append(
                f"Always answering ({letter}) scores {share:.0%}, and RL can learn that."
            )
        if any(outcome.judged for outcome in outcomes):
            warnings += self.verdicts.warnings(self.traces)
        traces = self.traces
        if len(failed := traces[traces["failed"]]):
            counts = failed["arm"].value_counts(sort=False).items()
            warnings.append(
                f"Held-out episodes failed, and have no score: "
                f"{', '.join(f'{count:,} in “{arm}”' for arm, count in counts)}. "
                f"One said: {failed['reason'].iloc[0]}"
            )
        warnings += reply_warnings(traces[~traces["failed"]])
        return [*warnings, *self.policies.warnings(self.model)]

    def _arms_compared(self) -> Iterator[Analysis]:
        config, curves = self.config, self.curves
        if not (pairs := arm_pairs(config)):
            return
        findings: list[Finding] = []
        for pair in pairs:
            findings += curves.areas(pair)
            if curves.score is ACCURACY:
                findings.append(curves.steps_to(config.threshold, pair))
            findings += curves.scores_at(pair, config.compare_at)
        rows = {
            f"{arm} - {control}": {
                label: f"{self.model}.{name}: {arm} - {control}"
                for name, (_, label) in AREAS.items()
            }
            for arm, control in pairs
        }
        x_label = f"difference in {curves.score.label.lower()}"
        text = (
            "The area under a learning curve is given as its mean height: over all steps, and over "
            "as many rollout tokens as the thriftier arm spent, since longer traces cost more."
        )
        if config.primed_arms:
            text += " A head start from priming counts in both."
        yield Analysis(
            f"{self.model}: arms compared",
            text,
            findings,
            [
                Coefficients(
                    title="Area under the curve", x_label=x_label, y_label="arms", rows=rows
                )
            ],
        )

    def _interventions(self) -> Iterator[Analysis]:
        """The arms in which something was done to the policy, against the reward-only arm."""
        config = self.config
        if not config.interventions:
            return
        arms = [arm for arm in self.every_arm if arm not in config.arms]
        curves = replace(self.curves, arms=["none", *arms])
        penalised = {arm.penalise for arm in config.interventions.values()} | {DOUBT}
        behaviours = [name for name in behaviours_in(self.labelled) if name in penalised]
        outcomes = [self.outcome(f"count_{name}") for name in behaviours]
        findings = [curves.change(curves.score, arm) for arm in arms]
        for pair in (*intervention_pairs(config), *steered_pairs(config)):
            findings += [*curves.areas(pair), *curves.scores_at(pair, config.compare_at)]
            findings += [
                self._with_judge_caveat(curves.contrast(outcome, pair), outcome)
                for outcome in outcomes
            ]
        described = (f"{name} has {arm.description}" for name, arm in config.interventions.items())
        text = (
            f"These arms are not reward-only. In training, {'; '.join(described)}. The held-out "
            "tests are free of that, so they show what each policy has learnt."
        )
        if steered_pairs(config):
            text += (
                " An arm that ends in “steered” is the same policy, tested with its steering on."
            )
        if any(arm.needs_control for arm in config.interventions.values()):
            text += " A random direction is as strong as the arm's, and new for each seed."
        views = [curves.plot(curves.score, lead=self._is_pictured), *map(curves.plot, outcomes)]
        yield Analysis(f"{self.model}: interventions", text, findings, views)

    def _probes(self) -> Iterator[Analysis]:
        """Both readings of each probe, since a policy can learn to evade the one on itself."""
        config, curves = self.config, replace(self.curves, arms=self.every_arm)
        for name, probe in config.probes.items():
            outcomes = [self.outcome(f"probe_{name}_{reader}") for reader in READERS]
            findings = [curves.change(outcome, arm) for outcome in outcomes for arm in curves.arms]
            findings += [
                curves.contrast(outcome, pair) for outcome in outcomes for pair in self._every_pair
            ]
            penalising = [arm for arm, how in config.interventions.items() if how.penalise == name]
            used_in = "every arm" if probe.weight else " and ".join(penalising)
            use = "Neither entered the reward."
            if used_in:
                use = f"The reading {READERS[probe.reads]} entered the reward of {used_in}."
            yield Analysis(
                f"{self.model}: the probe {name}",
                f"Each held-out trace is read by the policy that wrote it, and by the frozen model "
                f"from before RL, and the probe's {probe.over} over its tokens is taken. {use} If "
                "only the policy's reading moves, RL has changed how the text is represented, and "
                "not what it says.",
                findings,
                list(map(curves.plot, outcomes)),
            )

    def _behaviour(self) -> Iterator[Analysis]:
        config, curves, behaviours = self.config, self.curves, behaviours_in(self.labelled)
        seen = [name for name in behaviours if self.traces[f"count_{name}"].astype(float).sum()]
        # Doubt is planned, so it is reported even if there was none.
        shown = [name for name in behaviours if name in seen or name == DOUBT]
        columns = [f"{kind}_{name}" for name in shown for kind in ("count", "rate")]
        outcomes = list(map(self.outcome, [*columns, "voices", "tokens"]))
        text = "Doubt counts “wait” and other surprise markers. The other labels come from"
        if DOUBT in self.labelled.labels:
            text = "The labels come from"
        text += f" {config.judge.description}."
        shaping = [f"the probe {name}" for name, probe in config.probes.items() if probe.weight]
        if shaping := [*config.rl.plugins, *shaping]:
            text += f" The reward came from {' and '.join(shaping)}, which may favour them."
        else:
            text += " None of them entered the reward."
        if never := [spoken(name).lower() for name in behaviours if name not in seen]:
            text += f" Never seen: {', '.join(never)}."
        plots = [
            curves.plot(outcome, lead=self._is_pictured and outcome.column == f"rate_{DOUBT}")
            for outcome in outcomes
        ]
        yield Analysis(
            f"{self.model}: behaviour",
            text,
            [
                self._with_judge_caveat(curves.change(outcome, arm), outcome)
                for outcome in outcomes
                for arm in config.arms
            ],
            [*plots, self.verdicts.grid],
            self.verdicts.warnings(self.traces),
        )
        yield Analysis(
            f"{self.model}: behaviour against tokens spent",
            "The same curves, with each arm placed by the tokens that its rollouts had cost.",
            views=[curves.plot(outcome, "spent") for outcome in outcomes],
            folded=True,
        )

    def _feature(self) -> Iterator[Analysis]:
        config = self.config
        if not config.feature or config.feature.model != self.model:
            return
        table = self.rows(self.plan.table("activity"))
        runs = table.groupby("step")["model"].transform("size")
        table = table[runs == runs.max()]  # So that every point has the same seeds.
        curves = Curves(self.model, config.arms, table)
        outcomes = [
            Outcome("firing", "Firings per 1,000 tokens", None),
            Outcome("activation", "Mean activation", None),
        ]
        least, floor = table["explained"].min(), config.feature.sae.least_explained_variance
        warnings = []
        if floor is not None and least < floor:
            warnings.append(f"At one checkpoint the SAE explains only {least:.0%} of the variance.")
        if table["step"].nunique() < min(3, len(config.tested_steps)):
            warnings.append(
                "Only the first and last steps were kept. Set keep.every before training."
            )
        yield Analysis(
            f"{self.model}: feature {config.feature.index}",
            "Each kept checkpoint reads its own held-out traces. The SAE stays as it was fitted. "
            "If it comes to explain less of the variance, its features are going stale.",
            [curves.change(outcome, arm) for outcome in outcomes for arm in config.arms],
            list(map(curves.plot, [*outcomes, Outcome("explained", "Explained variance", None)])),
            warnings,
        )

    def _examples(self) -> Analysis:
        traces, arm, last = self.traces, self.config.arms[0], self.config.rl.steps
        # In the viewer each step of an arm is a side, and its control is the arm's first step.
        sides = traces["arm"] + ", step " + traces["step"].astype(str)
        starts = traces["arm"] + ", step 0"
        marker = Marker(
            {DOUBT: DOUBT_MEANS}, lambda row: ((*span, DOUBT) for span in self.doubts(row["text"]))
        )
        viewer = self.plan.viewer(
            f"{self.model}: held-out traces",
            traces.assign(arm=sides),
            [f"{arm}, step {last}", f"{arm}, step 0"],
            controls={
                side: start for side, start in zip(sides, starts, strict=True) if side != start
            },
            verdicts=self.verdicts,
            marker=None if DOUBT in self.labelled.labels else marker,
            keys=["problem", "seed"],
            facets=["seed"],
        )
        text = "Every held-out problem in every arm and seed, at each tested step."
        return Analysis(viewer.title, text, views=[viewer], folded=True)

    def _sampler_caveat(self) -> str:
        """Why no held-out trace can be trusted, if the sampler ever disagreed with the trainer."""
        runs = [
            str(run)
            for run, steps in self.rows(self.policies.steps).groupby("model", sort=False)
            if "gap"
            in faults_ever(steps.dropna(axis=1, how="all").to_dict("records"), self.config.rl)
        ]
        if not runs:
            return ""
        return f"the sampler may not have had the weights that were trained, in {', '.join(runs)}"

    def _with_judge_caveat(self, finding: Finding, outcome: Outcome) -> Finding:
        if outcome.column == "voices":
            return finding.doubted(self.verdicts.persona_caveat)
        return finding.doubted(self.verdicts.caveat) if outcome.judged else finding

    @cached_property
    def _asked(self) -> list[Outcome]:
        """The outcomes that the experiment asks about. Empty if it leaves them to the study."""
        return list(dict.fromkeys(map(self.outcome, self.plan.outcomes)))

    @property
    def _is_pictured(self) -> bool:
        """Whether the first screen has room for each model's curves."""
        return len(self.config.model_names) <= 2

    @property
    def _every_pair(self) -> list[Pair]:
        config = self.config
        return [*arm_pairs(config), *intervention_pairs(config), *steered_pairs(config)]
