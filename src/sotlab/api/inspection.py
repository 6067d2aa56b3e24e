"""Looking at a finished run's features: a page for any of them, and one prompt at several doses."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sotlab.engines.calls import Prompt
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.features.doses import Direction
from sotlab.plan.experiment import Experiment
from sotlab.plan.features.pages import feature_page
from sotlab.plan.interventions import SteeringConfig, known_features
from sotlab.plan.plan import Plan, Shared
from sotlab.plan.tables import Table
from sotlab.report.html import render
from sotlab.report.views import Page
from sotlab.runs.atomic import write_text
from sotlab.runs.config import apply_overrides, read_config, validate
from sotlab.runs.folder import Run
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.steering.choice_report import selection_curves
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.setting import Setting

if TYPE_CHECKING:
    from sotlab.features.workbench import Workbench

_CONFIGS: dict[str, Any] = {"demo": DemoConfig, "steering": SteeringStudyConfig}


class Inspection:
    def __init__(self, folder: Path, overrides: Sequence[str] = ()) -> None:
        self.run = run = Run(folder)
        run.manifest()
        tree = apply_overrides(read_config(run.config_path), overrides)
        if tree.get("study") not in _CONFIGS:
            raise UserError(f"{folder} is a run of {tree.get('study')!r}, which has no SAE.")
        if tree.get("sweep"):
            raise UserError(f"{folder} is a sweep. Run the point that you want by itself.")
        config = validate(_CONFIGS[tree["study"]], tree, str(run.config_path))
        self.config = config.for_steering() if isinstance(config, DemoConfig) else config
        stored = {name: Table(name, run, "") for name in run.results.table_names()}
        self._plan = Plan(self.config, Shared(run, tables=stored))
        self._model = self._plan.model(self.config.speaking_model)
        self._chosen = run.table("feature").iloc[0] if run.table_path("feature").exists() else {}

    @property
    def usual_doses(self) -> list[float]:
        """For a run that chose a gate, up to its own dose, in the unit `residual`. Else none."""
        if not json.loads(self._chosen.get("gate", "{}")).get("only_at"):
            return []
        direction = Direction.of(self._chosen)
        raw = direction.raw(self._chosen["dose"], self.config.selection.unit)
        return [
            float(f"{share * direction.units(raw)['dose_residual']:.3g}") for share in (0, 0.5, 1)
        ]

    def feature(self, index: int | None, sae: str | None) -> dict[str, Any]:
        """By default, the one that the run found."""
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

        with self._setting().lab.using(sae) as bench:
            return Records(sae, bench).whole(index) | {"promoted": promoted_tokens(bench, index)}

    def scanned(self, sae: str) -> "Workbench":
        """The very SAE and scan that the run's tables describe. Nothing is trained in its place."""
        if not self.run.table_path("features").exists():
            raise UserError(f"{self.run.path} has not scanned its SAE. Run `sotlab features scan`.")
        features = self.run.table("features")
        peaks = features.loc[features["sae"] == sae, "max_activation"].tolist()
        for bench in self._setting().lab.bench(sae).already_scanned():
            if bench.scan("selection").peaks[0].tolist() == peaks:
                return bench
        raise UserError(
            f"The SAE and scan of {self.run.path} are not in {self.config.checkpoints.absolute()}. "
            "Start in the folder where the run was made, or give checkpoints=FOLDER."
        )

    def write_page(self, row: dict[str, Any]) -> Path:
        if self.config.direction:
            raise UserError(f"{self.run.path} steered a vector, and has no SAE.")
        curves = selection_curves(self._setting(), row) if len(self._chosen) else []
        page = Page(title=self._model.name, sections=[feature_page(row, curves).section()])
        path = self.run.path / "features" / f"{row['sae']}-{row['feature']}.html"
        write_text(path, render(self.run, page, []))
        return path

    def speaker(
        self, row: dict[str, Any], dose: float, settings: dict[str, Any]
    ) -> tuple[str, Speaker]:
        """One that is steered by the feature as `settings` say, and a title for its reply."""
        config, title = self.config, f"{dose:g}"
        given = {"run": self.run.path, "dose": dose} | settings
        [steering] = validate(SteeringConfig, given, "steer").resolve(row)
        if steering.mode == "add":
            title += f" (adds {abs(steering.amounts[0]):.3g})"
        own = steering if dose or steering.mode in ("cap", "clamp") else None
        return title, Speaker(self._model, self.run.journal, config.sampling, own, config.seed)

    def prompt(self, question: str) -> Prompt:
        """With the run's system prompt, or for the organism as raw text."""
        return self.config.as_prompt(question)

    def _setting(self) -> Setting:
        return Setting(self.config, self._plan)


def scan_shard(experiment: Experiment, shard: int) -> list[Path]:
    """Only stores its part of each scan, so that shards may run at the same time."""
    config: Any = experiment.config
    if shard >= config.scan.shards:
        raise UserError(f"--shard counts from 0, and scan.shards is {config.scan.shards}.")
    steering = config.for_steering() if isinstance(config, DemoConfig) else config
    lab = Setting(steering, experiment.plans[0]).lab
    with experiment.run.opened(config, shared=True):
        return lab.scan([shard])
