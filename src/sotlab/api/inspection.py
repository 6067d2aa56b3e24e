"""Looking at a finished run's features: a page for any of them, and one prompt at several doses."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sotlab.engines.calls import Prompt
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.features.doses import Direction
from sotlab.plan.config import StudyConfig
from sotlab.plan.core import Shared
from sotlab.plan.directions import Record, known_features
from sotlab.plan.experiment import Experiment
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.features.finding import FeatureSearch
from sotlab.plan.interventions import SteeringConfig
from sotlab.plan.plan import Plan
from sotlab.plan.tables import Table
from sotlab.report.html import render
from sotlab.report.views import Page
from sotlab.runs.atomic import write_text
from sotlab.runs.config import Tree, apply_overrides, validate
from sotlab.runs.folder import Run
from sotlab.studies.demo.study import Config as DemoConfig
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.search_report import selection_curves

if TYPE_CHECKING:
    from sotlab.features.workbench import Workbench

_CONFIGS = {"demo": DemoConfig, "steering": SteeringStudyConfig}
_OF_A_SEARCH = FeatureStudyConfig.model_fields.keys() - StudyConfig.model_fields.keys()


class Inspection:
    """A run of any study that calls `Plan.find_feature`, opened with some settings changed."""

    def __init__(self, folder: Path, overrides: Sequence[str] = ()) -> None:
        self.run = run = Run(folder)
        run.manifest()  # It refuses a folder that is no run.
        self.config = _settings(run, overrides)
        stored = {name: Table(name, run, "") for name in run.results.table_names()}
        self._search = FeatureSearch(Plan(self.config, Shared(run, tables=stored)), self.config)
        self._model = self._search.model
        self._chosen = run.table("feature").iloc[0] if run.table_path("feature").exists() else {}

    @property
    def usual_doses(self) -> list[float]:
        """Doses up to the run's own, in the unit `residual`. None unless it chose `only_at`."""
        if not json.loads(self._chosen.get("gate", "{}")).get("only_at"):
            return []
        direction = Direction.of(self._chosen)
        raw = direction.raw(self._chosen["dose"], self.config.selection.unit)
        return [
            float(f"{share * direction.units(raw)['dose_residual']:.3g}") for share in (0, 0.5, 1)
        ]

    def feature(self, index: int | None, sae: str | None) -> Record:
        """The row of an SAE's feature, by default of the one that the run found."""
        known = known_features(self.run)
        sae = sae or (known[0]["sae"] if known else next(iter(self.config.saes())))
        for row in known:
            if row["sae"] == sae and index in (None, row["feature"]):
                return row
        if self.config.direction:
            raise UserError(f"{self.run.path} steered a vector, and has no SAE.")
        if index is None:
            raise UserError(
                f"{self.run.path} has found no feature in {sae!r}. Name one by its index."
            )
        from sotlab.features.search import promoted_tokens
        from sotlab.plan.features.records import Records

        with self._search.using(sae) as bench:
            return Records(sae, bench).whole(index) | {"promoted": promoted_tokens(bench, index)}

    def scanned(self, sae: str) -> "Workbench":
        """The very SAE and scan that the run's tables describe. Nothing is trained in its place."""
        if not self.run.table_path("features").exists():
            raise UserError(f"{self.run.path} has not scanned its SAE. Run `sotlab features scan`.")
        features = self.run.table("features")
        peaks = features.loc[features["sae"] == sae, "max_activation"].tolist()
        for bench in self._search.bench(sae).already_scanned():
            if bench.scan("selection").peaks[0].tolist() == peaks:
                return bench
        raise UserError(
            f"The SAE and scan of {self.run.path} are not in {self.config.checkpoints.absolute()}. "
            "Start in the folder where the run was made, or give checkpoints=FOLDER."
        )

    def write_page(self, row: Record) -> Path:
        """Write a page about a feature into the run's folder, and return its path."""
        if self.config.direction:
            raise UserError(f"{self.run.path} steered a vector, and has no SAE.")
        curves = selection_curves(self.config, self._search, row) if len(self._chosen) else []
        page = Page(title=self._model.name, sections=[self._search.page(row, curves).section()])
        path = self.run.path / "features" / f"{row['sae']}-{row['feature']}.html"
        write_text(path, render(self.run, page, []))
        return path

    def speaker(self, row: Record, dose: float, settings: dict[str, Any]) -> tuple[str, Speaker]:
        """A title for a reply, and a speaker that the feature steers as `settings` say."""
        config, title = self.config, f"{dose:g}"
        tree = {"run": self.run.path, "dose": dose} | settings
        [steering] = validate(SteeringConfig, tree, "steer").resolve(row, model=self._model.config)
        if steering.mode == "add":
            title += f" (adds {abs(steering.amounts[0]):.3g})"
        # To cap or clamp at 0 is to steer. Any other dose of 0 is the plain model.
        applied = steering if dose or steering.mode in ("cap", "clamp") else None
        return title, Speaker(self._model, self.run.journal, config.sampling, applied, config.seed)

    def prompt(self, question: str) -> Prompt:
        """The question after the run's system prompt, or for the organism as raw text."""
        return self.config.as_prompt(question)


def _settings(run: Run, overrides: Sequence[str]) -> SteeringStudyConfig:
    """The run's settings. A user's study is read as `steering`, so that none of its code runs."""
    tree: Tree = run.stored_settings()
    study = tree.get("study")
    if tree.get("sweep") and tree.keys() >= {"sae", "search"}:
        raise UserError(f"{run.path} is a sweep. Run the point that you want by itself.")
    if study not in _CONFIGS:
        if not tree.keys() >= _OF_A_SEARCH:
            raise UserError(f"{run.path} is a run of {study!r}, which has no SAE.")
        tree = {key: tree[key] for key in ("study", "seed", "smoke", "checkpoints", *_OF_A_SEARCH)}
    kind = _CONFIGS.get(str(study), SteeringStudyConfig)
    return validate(kind, apply_overrides(tree, overrides), str(run.config_path))


def scan_shard(experiment: Experiment, shard: int) -> list[Path]:
    """Store one part of each scan and nothing else, so that shards may run at the same time."""
    config: Any = experiment.config
    if shard >= config.scan.shards:
        raise UserError(f"--shard counts from 0, and scan.shards is {config.scan.shards}.")
    with experiment.run.opened(config, shared=True):
        return FeatureSearch(experiment.plans[0], config).scan([shard])
