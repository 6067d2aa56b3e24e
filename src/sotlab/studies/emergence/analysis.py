"""What the held-out traces of each trained model show, as sections of the report."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Coefficients,
    Finding,
    Items,
    Marker,
    Outcome,
    Plan,
    Table,
    Verdicts,
    reply_warnings,
)
from sotlab.judging.doubts import DOUBT, DOUBT_MEANS, doubts_in
from sotlab.plan.training import Policies
from sotlab.stats.contrasts import ACCURACY, spoken
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.emergence.curves import AREAS, REWARD, Curves, Pair, points
from sotlab.text.reasoning import Span
from sotlab.text.words import per_1000_words
from sotlab.training.health import faults_ever

_PLANNED = [
    "*.correct: none - step 0",
    "*.rate_doubt: none - step 0",
    "*.area: dialogue - matched",
    "*.reward: none - step 0",
]
_CONTRASTS = [
    ("none", "shuffled"),
    *((arm, "none") for arm in ("dialogue", "monologue", "format", "matched")),
    *(("dialogue", control) for control in ("monologue", "format", "matched")),
]
_LENGTH = Outcome("tokens", "Tokens per trace", None)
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
            yield from _Report(config, plan, policies, labelled, test, model).sections()

    last = config.rl.steps
    planned = [f"*.step_{last}: {arm} - {control}" for arm, control in _intervention_pairs(config)]
    columns = ["correct", "reward", "tokens", "voices", *plan.metric_names]
    columns += [f"{kind}_{name}" for name in _behaviours(labelled) for kind in ("count", "rate")]
    outcomes = {column: [f"*.{column}: *"] for column in columns}
    plan.report(analyse, [*_PLANNED, *planned], outcomes | {"accuracy": outcomes["correct"]})


def _behaviours(labelled: Table) -> list[str]:
    return list(dict.fromkeys([DOUBT, *labelled.labels]))


def _arm_pairs(config: EmergenceConfig) -> list[Pair]:
    return [pair for pair in _CONTRASTS if set(pair) <= set(config.arms)]


def _intervention_pairs(config: EmergenceConfig) -> list[Pair]:
    return [(arm, "none") for arm in config.interventions]


@dataclass(frozen=True)
class _Report:
    """The sections about one model."""

    config: EmergenceConfig
    plan: Plan
    policies: Policies
    labelled: Table
    test: Items
    model: str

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
        if not asked or self._curves.score.column in asked:
            yield from self._arms_compared()
            yield from self._interventions()
        if not asked:
            yield from self._behaviour()
        yield from self._feature()
        yield self._examples()
        yield from self.policies.sections(self.model)

    def _learning(self) -> Analysis:
        """The score, or the outcomes that the user asks about, from the first step to the last."""
        config, curves = self.config, self._curves
        if outcomes := self._asked:
            curves = replace(curves, arms=[*config.arms, *config.interventions])
            pairs = [*_arm_pairs(config), *_intervention_pairs(config)]
        else:
            outcomes, pairs = [curves.score], []
            if config.rl.plugins and curves.score is not REWARD:
                outcomes.append(REWARD)
            outcomes += map(self._outcome, self.plan.metric_names)
        findings = []
        for outcome in outcomes:
            changes = [curves.change(outcome, arm) for arm in curves.arms]
            contrasts = [curves.contrast(outcome, pair) for pair in pairs]
            findings += [self._with_judge_caveat(f, outcome) for f in changes + contrasts]
        subject = outcomes[0].label.lower().removeprefix("held-out ")
        return Analysis(
            f"{self.model}: held-out {subject}",
            f"{config.rl.steps} steps of {config.rl.method} on {config.task.name}, "
            f"tested on {config.task.test:,} held-out problems at temperature "
            f"{config.evaluation.temperature:g}. Lines are means over {config.seeds} seeds, and "
            "bands their 95% t intervals.",
            findings,
            [*map(curves.plot, outcomes), curves.plot(outcomes[0], "spent")],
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
            warnings += self._verdicts.warnings(self._traces)
        return [*warnings, *reply_warnings(self._traces), *self.policies.warnings(self.model)]

    def _arms_compared(self) -> Iterator[Analysis]:
        config, curves = self.config, self._curves
        if not (pairs := _arm_pairs(config)):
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
        yield Analysis(
            f"{self.model}: arms compared",
            "The area under an accuracy curve is given as its mean height: over all steps, and "
            "over as many rollout tokens as the thriftier arm spent, since longer traces cost "
            "more. A head start from priming counts in both.",
            findings,
            [Coefficients(title="Area under the curve", x_label=x_label, rows=rows)],
        )

    def _interventions(self) -> Iterator[Analysis]:
        """The arms in which something was done to the policy, against the reward-only arm."""
        config = self.config
        if not config.interventions:
            return
        curves = replace(self._curves, arms=["none", *config.interventions])
        penalised = {arm.penalise for arm in config.interventions.values()} | {DOUBT}
        behaviours = [name for name in _behaviours(self.labelled) if name in penalised]
        outcomes = [self._outcome(f"count_{name}") for name in behaviours]
        findings = [curves.change(curves.score, arm) for arm in curves.arms[1:]]
        for pair in _intervention_pairs(config):
            findings += [*curves.areas(pair), *curves.scores_at(pair, config.compare_at)]
            findings += [
                self._with_judge_caveat(curves.contrast(outcome, pair), outcome)
                for outcome in outcomes
            ]
        described = (f"{name} has {arm.description}" for name, arm in config.interventions.items())
        yield Analysis(
            f"{self.model}: interventions",
            f"These arms are not reward-only. In training, {'; '.join(described)}. The held-out "
            "tests are free of that, so they show what each policy has learnt.",
            findings,
            [curves.plot(outcome) for outcome in (curves.score, *outcomes)],
        )

    def _behaviour(self) -> Iterator[Analysis]:
        config, curves, behaviours = self.config, self._curves, _behaviours(self.labelled)
        seen = [name for name in behaviours if self._traces[f"count_{name}"].astype(float).sum()]
        columns = [f"{kind}_{name}" for name in seen for kind in ("count", "rate")]
        outcomes = list(map(self._outcome, [*columns, "voices", "tokens"]))
        text = "Doubt counts “wait” and other surprise markers. The other labels come from"
        if DOUBT in self.labelled.labels:
            text = "The labels come from"
        text += f" {config.judge.description}."
        if config.rl.plugins:
            text += (
                f" The reward came from {' and '.join(config.rl.plugins)}, which may favour them."
            )
        else:
            text += " None of them entered the reward."
        if never := [spoken(name).lower() for name in behaviours if name not in seen]:
            text += f" Never seen: {', '.join(never)}."
        yield Analysis(
            f"{self.model}: behaviour",
            text,
            [
                self._with_judge_caveat(curves.change(outcome, arm), outcome)
                for outcome in outcomes
                for arm in config.arms
            ],
            [*map(curves.plot, outcomes), self._verdicts.grid],
            self._verdicts.warnings(self._traces),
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
        table = self._rows(self.plan.table("activity"))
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
        traces, arm, last = self._traces, self.config.arms[0], self.config.rl.steps
        # In the viewer each step of an arm is a side, and its control is the arm's first step.
        sides = traces["arm"] + ", step " + traces["step"].astype(str)
        starts = traces["arm"] + ", step 0"
        marker = Marker(
            {DOUBT: DOUBT_MEANS}, lambda row: ((*span, DOUBT) for span in self._doubts(row["text"]))
        )
        viewer = self.plan.viewer(
            f"{self.model}: held-out traces",
            traces.assign(arm=sides),
            [f"{arm}, step {last}", f"{arm}, step 0"],
            controls={
                side: start for side, start in zip(sides, starts, strict=True) if side != start
            },
            verdicts=self._verdicts,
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
            for run, steps in self._rows(self.policies.steps).groupby("model", sort=False)
            if "gap"
            in faults_ever(steps.dropna(axis=1, how="all").to_dict("records"), self.config.rl)
        ]
        if not runs:
            return ""
        return f"the sampler may not have had the weights that were trained, in {', '.join(runs)}"

    def _with_judge_caveat(self, finding: Finding, outcome: Outcome) -> Finding:
        if outcome.column == "voices":
            return finding.doubted(self._verdicts.persona_caveat)
        return finding.doubted(self._verdicts.caveat) if outcome.judged else finding

    def _outcome(self, name: str) -> Outcome:
        """The outcome of a column of the traces, or of `accuracy`."""
        voices = "Personas" if self.config.judge.model else "Speakers marked by tags or names"
        fixed = [ACCURACY, REWARD, _LENGTH, Outcome("voices", voices, None)]
        by_name = {outcome.column: outcome for outcome in fixed} | {"accuracy": ACCURACY}
        for label in _behaviours(self.labelled):
            is_judged, count, rate = (
                label in self.labelled.labels,
                f"count_{label}",
                f"rate_{label}",
            )
            by_name[count] = Outcome(count, f"{spoken(label)} per trace", None, is_judged, rate)
            by_name[rate] = Outcome(rate, f"{spoken(label)} per 1,000 words", None, is_judged)
        return by_name.get(name) or Outcome.of(self._traces, name)

    @cached_property
    def _asked(self) -> list[Outcome]:
        """The outcomes that the experiment asks about. Empty if it leaves them to the study."""
        return list(dict.fromkeys(map(self._outcome, self.plan.outcomes)))

    @cached_property
    def _curves(self) -> Curves:
        rl, behaviours = self.config.rl, _behaviours(self.labelled)
        measured = ["correct", "reward", *self.plan.metric_names]
        judged = [f"{kind}_{name}" for name in behaviours for kind in ("count", "rate")]
        steps, rollouts = self._rows(self.policies.steps), rl.problems_per_step * rl.rollouts
        means = points(
            self._traces, steps, rollouts, measured, [*judged, "tokens", "words", "voices"]
        )
        return Curves(self.model, self.config.arms, means, self._traces)

    @cached_property
    def _traces(self) -> pd.DataFrame:
        traces = self._rows(self.labelled).copy()
        is_judged = traces["words"].notna()
        if DOUBT not in self.labelled.labels:
            traces["count_doubt"] = traces.loc[is_judged, "text"].map(self._doubts).map(len)
            words = traces["words"].astype(float).replace(0, np.nan)
            traces["rate_doubt"] = per_1000_words(traces["count_doubt"].astype(float), words)
        traces["unjudged"] = traces["failures"].fillna("[]") != "[]"
        traces["voices"] = traces["voices"].astype(float)
        if not self.config.judge.model:  # To the cues judge, an unmarked text has no count.
            traces.loc[is_judged, "voices"] = traces.loc[is_judged, "voices"].fillna(1.0)
        return traces

    @property
    def _verdicts(self) -> Verdicts:
        assert self.labelled.verdicts
        return self.labelled.verdicts

    def _doubts(self, text: str) -> list[Span]:
        return doubts_in(text, anywhere=self.config.is_organism)

    def _rows(self, table: Table) -> pd.DataFrame:
        rows = table.read()
        return rows[rows["base"] == self.model]
