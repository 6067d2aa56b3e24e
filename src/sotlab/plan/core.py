"""The part of `Plan` on which its other methods are built: models, stages and reports."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.interventions.intervention import Steerings, listed
from sotlab.engines.model import Model
from sotlab.engines.sharing import SharedModels
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.errors import UserError, suggest
from sotlab.judging.codebook import Codebook
from sotlab.plan.analysis import Analysis, Report, as_view
from sotlab.plan.config import StudyConfig
from sotlab.plan.directions import ProbeMetricConfig
from sotlab.plan.interventions import SteeringConfig, at_random
from sotlab.plan.metrics import Metric
from sotlab.plan.speakers import SpeakerConfig, Steered
from sotlab.plan.staging import Over, Staged, as_items, summary_of
from sotlab.plan.stored_table import REPLY_KEYS
from sotlab.plan.tables import Table
from sotlab.plan.verdicts import Audit
from sotlab.report.wording import Conclusion, Saying
from sotlab.runs.folder import Run
from sotlab.runs.plugins import load_function
from sotlab.runs.stages import Cost, Download, Stage
from sotlab.training.config import Hardware, RlConfig, SftConfig

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


@dataclass
class Words:
    """What a study has said for its report, beside what its file says."""

    question: str = ""
    method: str | None = None
    paper: str | None = None
    sayings: list[Saying] = field(default_factory=list)
    conclusions: list[Conclusion] = field(default_factory=list)
    arm_names: dict[str, str] = field(default_factory=dict)


@dataclass
class Shared:
    """What all the sections of a run have in common."""

    run: Run
    awaited: frozenset[Path] = frozenset()
    """Earlier runs that are yet to be built. While there are any, no stage is run."""
    models: list[Model] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    judges: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """Each judge in words, with the definitions of its labels."""
    running: tuple[str, SharedModels] | None = None
    """The stage at work, with its models."""
    words: Words = field(default_factory=Words)


class PlanCore:
    """A study's stages and analyses, in order. Declaring them loads no model and writes nothing."""

    def __init__(self, config: StudyConfig, shared: Shared, table_prefix: str = "") -> None:
        self.config, self.seed, self.run = config, config.seed, shared.run
        self.steps: list[Stage | Report] = []
        self.words = shared.words
        self.uses_metrics = False
        self.audits: dict[str, tuple[Table, Audit | None]] = {}
        """Each table that a judge has labelled, by name, with its audit."""
        self.to_check: list[SpeakerConfig] = []
        """Steerings with their models, to be checked against each other before any work."""
        self.checks: list[Callable[[], None]] = []
        """The study's further checks, which run then too."""
        self._shared, self._table_prefix, self._stage_prefix = shared, table_prefix, ""
        self._whole = self  # A section refers to the plan of the whole experiment.

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The outcomes that the experiment asks about. Empty if it leaves them to the study."""
        return tuple(dict.fromkeys(self._whole.config.of_the_report("outcomes")))

    @property
    def metric_names(self) -> list[str]:
        """The names of the experiment's metrics."""
        return list(self._whole.config.metrics)

    @property
    def probe_metrics(self) -> dict[str, ProbeMetricConfig]:
        """Those of the experiment's metrics that are probes."""
        metrics = self._whole.config.metrics.items()
        return {name: source for name, source in metrics if not isinstance(source, str)}

    @property
    def model_configs(self) -> list[ModelConfig]:
        """The models that the run has named so far."""
        return [model.config for model in self._shared.models]

    def model(self, config: ModelConfig | str) -> Model:
        """The run's one model of that config, held to the revision that the run began with."""
        config = ModelConfig.model_validate(config)
        for known in self._shared.models:
            if known.config == config:
                return known
        model = Model(config, _run=self.run)
        model.before_loading = partial(self._before_loading, model)
        self._shared.models.append(model)
        return model

    def speaker(
        self, model: SpeakerConfig | ModelConfig | str, sampling: Sampling | None = None
    ) -> Speaker:
        """A speaker whose calls go to the run's journal."""
        config = model if isinstance(model, SpeakerConfig) else SpeakerConfig(model=model)
        is_pending = config.trained and self.awaits(config.trained.run)
        weights = self.model(config.model if is_pending else config.named_model())
        return config.seat(
            weights, self.run.journal, sampling or Sampling(), self.seed, self.awaits
        )

    def steered(
        self,
        speaker: Speaker,
        steering: SteeringConfig | Steerings | Callable[[str], Steerings],
        *,
        random: bool = False,
    ) -> Steered:
        """The speaker with a steering, or with a function that gives one for a problem's id.

        With `random`, each vector is replaced by a random one of its length, new for each problem.
        """
        if speaker.steering:
            raise UserError("That speaker is steered already. Give all its steerings in one list.")
        model = speaker.model.config
        if isinstance(steering, SteeringConfig):
            resolved = cache(partial(steering.resolve, model=model))
            if not any(map(self.awaits, steering.runs)):
                steering.resolve(model=model)  # A bad file or run shows in a dry run.
                self.to_check.append(SpeakerConfig(model=model, steering=steering))

        def chosen_for(problem: str) -> Steerings:
            if isinstance(steering, SteeringConfig):
                return resolved()
            return steering(problem) if callable(steering) else steering

        def random_for(problem: str) -> Steerings:
            chosen = listed(chosen_for(problem), Steering)
            if len(chosen) == 1:
                return [at_random(chosen[0], self.seed, problem)]
            return [at_random(push, self.seed, problem, n) for n, push in enumerate(chosen)]

        return Steered(speaker, random_for if random else chosen_for)

    def stage(
        self,
        name: str,
        function: Callable[..., Any],
        over: Over | None = None,
        *,
        speakers: Iterable[Speaker | Steered] = (),
        calls: int = 1,
        rows: int | None = None,
        after: Sequence[Table] = (),
        tables: Sequence[str] = (),
        keys: Sequence[str] = REPLY_KEYS,
        metrics: bool = False,
        about: str = "",
        models: Iterable[Model] = (),
        partners: Iterable[Model] = (),
        reads_weights: bool = False,
        cost: Cost | None = None,
        downloads: Iterable[Download] = (),
        hardware: Hardware | None = None,
        training: RlConfig | SftConfig | None = None,
        stores_results: bool = False,
    ) -> Table:
        """Add any function as a stage, and return the first table that it writes.

        It is called once, or for each item of `over`. An async one runs on all items at once, and
        may make `calls` calls for each to the `speakers`. It returns rows, or with several
        `tables` a dict of rows by table. `rows` bounds their number, for a later stage's cost.
        `keys` name a row of the first table. With `metrics` its rows are replies, and each gets
        a column for each of the experiment's metrics.

        A stage that loads weights itself names its `models`, from `Plan.model`, and sets
        `reads_weights`. It then gets a GPU. One that trains gives its `hardware`, its `training`
        settings and any frozen `partners`. With `stores_results` each item's work is stored
        outside the tables, so shards can share the items out. `after` are tables that it waits
        for. `about`, `cost` and `downloads` serve the dry run and `sotlab download`.
        """
        items, speakers = None if over is None else as_items(over), list(speakers)
        bases = [speaker.base if isinstance(speaker, Steered) else speaker for speaker in speakers]
        loaded = tuple(dict.fromkeys([*(base.model for base in bases), *models]))
        longest = max((base.sampling.max_tokens for base in bases), default=0)
        most_items = items.most if items else 1
        most_calls = most_items * calls if bases else 0
        full_name = self._stage_prefix + name
        if any(isinstance(step, Stage) and step.name == full_name for step in self.steps):
            raise UserError(f"Two stages are called {full_name!r}. Give one another name.")
        written = {
            table: self._add_table(table, full_name, rows or most_items * calls, longest)
            for table in tables or [name]
        }
        stored_metrics = self._load_metrics() if metrics else None
        first = replace(next(iter(written.values())), keys=tuple(keys), metrics=stored_metrics)
        self._shared.tables[first.name] = first
        staged = Staged(
            name=full_name,
            function=function,
            items=items,
            tables={table: handle.name for table, handle in written.items()},
            metrics={} if stored_metrics is None else {first.name: stored_metrics},
            steered=[speaker for speaker in speakers if isinstance(speaker, Steered)],
            on_start=partial(setattr, self._shared, "running", (full_name, SharedModels(loaded))),
            stores_results=stores_results or hardware is not None,
        )
        stage = Stage(
            name=full_name,
            description=about or summary_of(function) or f"writes {', '.join(written)}",
            work=staged.work(),
            outputs=tuple(staged.tables.values()),
            inputs=tuple(table.name for table in (over, *after) if isinstance(table, Table)),
            models=loaded,
            partners=tuple(partners),
            cost=cost or Cost(most_calls, most_calls * longest),
            downloads=(*downloads, *(items.downloads if items else ())),
            hardware=hardware,
            training=training,
            reads_weights=reads_weights,
            kept_by=staged.kept_by(loaded),
        )
        self.steps.append(stage)
        if metrics:
            first = self._shared.tables[first.name] = self._with_probe_metrics(first, name)
        return first

    def check(self, function: Callable[[], None]) -> None:
        """Have the function called before any work, and in a dry run. It may raise `UserError`."""
        self.checks.append(function)

    def view(self, title: str, function: Callable[[], Any]) -> None:
        """Add a section to the report. The function returns a DataFrame, a `Curve` or text."""

        def section() -> list[Analysis]:
            shown = function()
            if isinstance(shown, str):
                return [Analysis(title, shown)]
            return [Analysis(title, summary_of(function), views=[as_view(title, shown)])]

        self.report(section)

    def report(
        self,
        analyse: Callable[[], Iterable[Analysis]],
        planned: Sequence[str] = (),
        outcomes: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """Add whole sections. `planned` are patterns for the findings that answer the question.

        `outcomes` has each name that an experiment may list under `outcomes`, with the patterns
        of the findings that are planned in place of those if it does.
        """
        self.steps.append(Report(analyse, planned, outcomes or {}))

    def ask(self, question: str, method: str = "") -> None:
        """Open the report with these, in place of the question, method and paper of the file.

        With an empty `question`, only the method is replaced.
        """
        self.words.question, self.words.method = question or self.words.question, method

    def name_judge(self, description: str, codebook: Codebook | None = None) -> None:
        """Have the report name a judge and define its labels. `judge` does this by itself."""
        labels = codebook.labels if codebook else {}
        definitions = {name: label.definition for name, label in labels.items()}
        self._shared.judges[description] = {
            **self._shared.judges.get(description, {}),
            **definitions,
        }

    def table(self, name: str) -> Table:
        """A table of a stage that has been declared."""
        tables, full_name = self._shared.tables, self._table_prefix + name
        if full_name not in tables:
            raise UserError(f"No stage writes the table {name!r}. {suggest(full_name, tables)}")
        return tables[full_name]

    def section(self, name: str, config: StudyConfig | None = None) -> Self:
        """A part of this plan, whose stages and tables have names that start with `name.`."""
        inner = type(self)(config or self.config, self._shared, f"{self._table_prefix}{name}.")
        inner.steps, inner._stage_prefix = self.steps, f"{self._stage_prefix}{name}."
        inner.checks, inner.to_check, inner.audits = self.checks, self.to_check, self.audits
        inner._whole = self._whole
        return inner

    def awaits(self, folder: Path) -> bool:
        """Whether that earlier run has yet to be built."""
        return folder.resolve() in self._shared.awaited

    def _load_metrics(self) -> dict[str, Metric]:
        self._whole.uses_metrics = True  # Metrics that no stage takes are refused.
        return {
            name: load_function(source, "metric")
            for name, source in self._whole.config.metrics.items()
            if isinstance(source, str)
        }

    def _with_probe_metrics(self, table: Table, stage: str) -> Table:
        """The table with the metrics that are probes. `Plan` has it, since it builds on `read`."""
        raise NotImplementedError

    def _add_table(self, name: str, stage: str, rows: int, tokens: int) -> Table:
        table = Table(self._table_prefix + name, self.run, stage, rows, tokens)
        if not _NAME.fullmatch(name):
            raise UserError(f"{name!r} names a file, so keep to letters, digits, `-`, `_` and `.`.")
        if self._shared.tables.setdefault(table.name, table) is not table:
            raise UserError(f"Two stages write the table {name!r}. Give one another name.")
        return table

    def _before_loading(self, model: Model) -> None:
        if self._shared.running is None:
            return
        stage, declared = self._shared.running
        if model not in declared.models:
            # It would work on a laptop, and have no GPU or server on a cluster.
            raise UserError(f"The stage {stage!r} calls {model.name}. Name it in its `speakers`.")
        if len(declared.models) > 1:
            declared.check()
