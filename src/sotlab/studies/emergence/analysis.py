"""What the held-out traces of one model show, as sections of the report."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from sotlab.judging.codebook import Codebook
from sotlab.plan.analysis import Analysis
from sotlab.plan.controls import controls_caveat
from sotlab.plan.judging import Verdicts
from sotlab.plan.penalties import DOUBT, doubts_in
from sotlab.plan.replies import ACCURACY, reply_warnings
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import Marker, transcripts
from sotlab.stats.contrasts import Outcome
from sotlab.studies.emergence import records
from sotlab.studies.emergence.curves import REWARD, Curves, behaviours, compare, intervene, points
from sotlab.studies.emergence.trials import Trials
from sotlab.text.reasoning import Span

_LENGTH = Outcome("tokens", "Tokens per trace", None)
_ORGANISM_WARNING = (
    "The organism calibrates the instrument. It is no evidence about large models, and its "
    "language is not one that a judge was made for."
)


@dataclass(frozen=True)
class Sections:
    trials: Trials
    labelled: Table
    model: str

    @property
    def verdicts(self) -> Verdicts:
        assert self.labelled.verdicts
        return self.labelled.verdicts

    @property
    def codebook(self) -> Codebook:
        return self.verdicts.codebook

    def __iter__(self) -> Iterator[Analysis]:
        caveat = records.sampler_caveat(self.trials.config, self._table("steps"))
        for section in self._sections():
            yield replace(section, findings=[found.doubted(caveat) for found in section.findings])

    def _sections(self) -> Iterator[Analysis]:
        yield self._learning()
        yield from compare(self._curves, self.trials.config)
        yield from self._interventions()
        yield from self._behaviour()
        yield from self._feature()
        yield self._examples()
        yield records.training(self.trials, self.model, self._table("steps"))
        yield from records.rollouts(self.trials, self.model)

    def _interventions(self) -> Iterator[Analysis]:
        config, named = self.trials.config, behaviours(self.codebook)
        if config.interventions:
            penalised = dict.fromkeys([DOUBT, *(a.penalise for a in config.interventions.values())])
            outcomes = [
                Outcome(f"count_{name}", f"{named[name]} per trace", None, name != DOUBT)
                for name in penalised
                if name in named
            ]
            yield intervene(self._curves, config, outcomes)

    def _learning(self) -> Analysis:
        config, curves = self.trials.config, self._curves
        outcomes = list(dict.fromkeys([curves.score, *([REWARD] if config.rl.own_rewards else [])]))
        outcomes = [outcome for outcome in outcomes if outcome.column in curves.points]
        return Analysis(
            f"{self.model}: held-out {'accuracy' if curves.score is ACCURACY else 'reward'}",
            f"{config.rl.steps} steps of {config.rl.method} on {config.task.name}, "
            f"tested on {config.task.test:,} held-out problems at temperature "
            f"{config.evaluation.temperature:g}. Lines are means over {config.seeds} seeds, and "
            "bands their 95% t intervals.",
            [curves.change(outcome, arm) for outcome in outcomes for arm in config.arms],
            [*map(curves.plot, outcomes), curves.plot(curves.score, "spent")],
            [
                *([_ORGANISM_WARNING] if config.is_organism else []),
                *(["One seed gives no interval. Raise `seeds`."] if config.seeds == 1 else []),
                *self._guessing(),
                *reply_warnings(self._traces),
                *records.faults(config, self._table("steps")),
            ],
        )

    def _guessing(self) -> list[str]:
        test = self.trials.problems["test"]
        if any(problem.grader != "choice" for problem in test):
            return []
        answers = Counter(json.loads(problem.instance)["answer"] for problem in test)
        ((letter, count),) = answers.most_common(1)
        return [
            f"Always answering ({letter}) scores {count / len(test):.0%}, and RL can learn that."
        ]

    def _behaviour(self) -> Iterator[Analysis]:
        config, curves = self.trials.config, self._curves
        named = behaviours(self.codebook)
        seen = [name for name in named if self._traces[f"count_{name}"].astype(float).sum() > 0]
        voices = "Personas" if config.judge.model else "Speakers marked by tags or names"
        outcomes = []
        for name in seen:
            judged, rate = name in self.codebook.labels, f"rate_{name}"
            outcomes.append(
                Outcome(f"count_{name}", f"{named[name]} per trace", None, judged, rate)
            )
            outcomes.append(Outcome(rate, f"{named[name]} per 1,000 words", None, judged))
        outcomes += [Outcome("voices", voices, None), _LENGTH]
        controls = self.verdicts.controls
        caveats = {o.column: controls_caveat(controls) for o in outcomes if o.judged}
        caveats["voices"] = controls_caveat(controls, of_personas=True)
        sources = "Doubt counts “wait” and other surprise markers. The other labels come from"
        sources = "The labels come from" if "doubt" in self.codebook.labels else sources
        rewarded = "None of them entered the reward."
        if own := config.rl.own_rewards:
            rewarded = f"The reward had {' and '.join(own)}, which may favour them."
        never = ", ".join(named[name].lower() for name in named if name not in seen)
        yield Analysis(
            f"{self.model}: behaviour",
            f"{sources} {config.judge.description}. {rewarded}"
            + (f" Never seen: {never}." if never else ""),
            [
                curves.change(outcome, arm).doubted(caveats.get(outcome.column, ""))
                for outcome in outcomes
                for arm in config.arms
            ],
            [*map(curves.plot, outcomes), self.verdicts.grid],
            self.verdicts.warnings(self._traces),
        )
        yield Analysis(
            f"{self.model}: behaviour against tokens spent",
            "The same curves, with each arm placed by the tokens that its rollouts had cost.",
            views=[curves.plot(outcome, "spent") for outcome in outcomes],
            folded=True,
        )

    def _feature(self) -> Iterator[Analysis]:
        config = self.trials.config
        if not config.feature or config.feature.model != self.model:
            return
        table = self._table("activity")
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
        traces, config = self._traces, self.trials.config
        first, last = traces["step"].min(), traces["step"].max()
        names = traces["arm"] + ", step " + traces["step"].astype(str)
        starts = traces["arm"] + f", step {first}"
        arm = next(iter(config.arms))
        marker = Marker(
            {DOUBT: records.DOUBT_MEANS},
            lambda row: ((*own, DOUBT) for own in self._doubts(row["text"])),
        )
        viewer = transcripts(
            f"{self.model}: held-out traces",
            traces.assign(arm=names),
            self.trials.plan.run.path,
            [f"{arm}, step {last}", f"{arm}, step {first}"],
            controls={name: own for name, own in zip(names, starts, strict=True) if name != own},
            verdicts=self.verdicts,
            marker=None if DOUBT in self.codebook.labels else marker,
            keys=["problem", "seed"],
            facets=["seed"],
        )
        text = "Every held-out problem in every arm and seed, at each tested step."
        return Analysis(viewer.title, text, views=[viewer], folded=True)

    @cached_property
    def _curves(self) -> Curves:
        config = self.trials.config
        batch = config.rl.problems_per_step * config.rl.rollouts
        found = points(self._traces, self._table("steps"), batch, list(behaviours(self.codebook)))
        return Curves(self.model, config.arms, found, self._traces)

    @cached_property
    def _traces(self) -> pd.DataFrame:
        traces = self.labelled.read()
        traces = traces[traces["base"] == self.model].copy()
        judged = traces["words"].notna()
        if "doubt" not in self.codebook.labels:
            traces["count_doubt"] = traces.loc[judged, "text"].map(self._doubts).map(len)
        traces["unjudged"] = traces["failures"].fillna("[]") != "[]"
        traces["voices"] = traces["voices"].astype(float)
        if not self.trials.config.judge.model:  # To the cues judge, an unmarked text has no count.
            traces.loc[judged, "voices"] = traces.loc[judged, "voices"].fillna(1.0)
        return traces

    def _doubts(self, text: str) -> list[Span]:
        return doubts_in(text, anywhere=self.trials.config.is_organism)

    def _table(self, name: str) -> pd.DataFrame:
        table = self.trials.plan.read(name)
        return table[table["base"] == self.model]
