"""What the playground was opened on: a model, or a run with its SAEs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sotlab.api.inspection import Inspection
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.steering import Probe
from sotlab.errors import UserError
from sotlab.features.hooks import steered_layer
from sotlab.plan.gates import GateConfig
from sotlab.plan.speakers import SpeakerConfig
from sotlab.runs.folder import Run
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.vectors.about import About
from sotlab.vectors.layered import Vectors

if TYPE_CHECKING:
    from sotlab.features.workbench import Workbench

RUN_VECTOR, RUN_PROBE = "from-the-run", "gate-of-the-run"
_RUN_KEYS = ("model", "sampling", "system", "checkpoints")
_USUAL_SAMPLING = Sampling(max_tokens=128)


@dataclass(frozen=True)
class Subject:
    """A model, with any directions and run that come with it."""

    model: ModelConfig
    sampling: Sampling
    system: str = ""
    vectors: dict[str, Vectors] = field(default_factory=dict)
    """The vectors at hand, by name."""
    run: Run | None = None
    study: SteeringStudyConfig | None = None
    """The run's config."""
    benches: dict[str, "Workbench"] = field(default_factory=dict)
    """The run's SAEs, by name."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """The row of the direction that the run chose, if it came so far."""

    @property
    def has_problems(self) -> bool:
        """Whether the run has problems that a study can name. The demo poses its own."""
        return self.study is not None and self.study.study == "steering"

    def add_vectors(self, vectors: Vectors) -> None:
        """Offer the vectors under the name of their file."""
        vectors.check_meant_to_be_added("the playground")
        if (name := Path(vectors.source).stem) in self.vectors:
            raise UserError(f"Two vectors would be called {name!r}. Rename {vectors.source}.")
        self.vectors[name] = vectors


def of_speaker(speaker: SpeakerConfig, source: str) -> Subject:
    """A model to play with, and its speaker's sampling and persona."""
    if taken := [key for key in ("steering", "probes", "instruction") if getattr(speaker, key)]:
        raise UserError(f"{source}: `{taken[0]}` is set in the page. Give vectors with --vector.")
    return Subject(speaker.named_model(), speaker.sampling or _USUAL_SAMPLING, speaker.persona)


def of_run(folder: Path, overrides: Sequence[str]) -> Subject:
    """A run's model, with its SAEs or its vector."""
    for override in overrides:
        if (key := re.split("[.=]", override)[0]) not in _RUN_KEYS:
            raise UserError(f"{key} cannot be changed in play. These can: {', '.join(_RUN_KEYS)}.")
    study = Inspection(folder, overrides).config
    # The SAEs are stored under the run's own settings, whatever model is played with now.
    stored = Inspection(folder, [text for text in overrides if text.startswith("checkpoints=")])
    run, has_chosen = stored.run, stored.run.table_path("feature").exists()
    chosen = run.table("feature").to_dict("records")[0] if has_chosen else {}
    vectors = {RUN_VECTOR: _vectors_of(run, study)} if study.direction else {}
    when = GateConfig.model_validate(json.loads(chosen.get("gate", "{}"))).when
    if when and isinstance(probe := when.resolve(), Probe):
        vectors[RUN_PROBE] = Vectors.of_gate(probe, str(run.path))
    return Subject(
        model=_as_pinned(study.speaking_model, run),
        sampling=study.sampling,
        system=study.system,
        vectors=vectors,
        run=run,
        study=study,
        benches={} if study.direction else {name: stored.scanned(name) for name in study.saes()},
        chosen=chosen,
    )


def _as_pinned(model: ModelConfig, run: Run) -> ModelConfig:
    """A hub's model at the commit that the run used."""
    commit = run.pinned_model(f"{model.name}@{model.revision}" if model.revision else model.name)
    return at_commit(model, commit or "")


def at_commit(model: ModelConfig, fingerprint: str) -> ModelConfig:
    """The model, held to a hub commit. The fingerprint of a folder changes nothing."""
    is_commit = re.fullmatch("[0-9a-f]{40}", fingerprint)
    return model.model_copy(update={"revision": fingerprint}) if is_commit else model


def _vectors_of(run: Run, study: SteeringStudyConfig) -> Vectors:
    """The direction of a run that steered a vector, at each layer that it tried."""
    assert study.direction
    rows = {steered_layer(row["hook"]): row for row in run.table("candidates").to_dict("records")}
    about = About(
        method=study.direction.description,
        residual_norms={layer: row["median_norm"] for layer, row in rows.items()},
        calibrated_on=next(iter(rows.values()))["calibrated_on"],
    )
    return Vectors({layer: row["vector"] for layer, row in rows.items()}, about, str(run.path))
