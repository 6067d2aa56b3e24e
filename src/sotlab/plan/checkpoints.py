"""A speaker's RL checkpoint as an experiment file describes it."""

import json
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError
from sotlab.runs.folder import Run
from sotlab.runs.settings import Settings
from sotlab.training.policy import Policy

_PRIMED = ("dialogue", "monologue", "format", "matched")
_AS_TRAINED = ("revision", "chat_template", "template_args")


class TrainedConfig(Settings):
    """A checkpoint from a run of the study `emergence`."""

    run: Path
    """The run of `emergence` that trained this model."""
    arm: str = "none"
    """That run's arm. `none` is RL with no priming."""
    seed: NonNegativeInt = 0
    """The training seed within that run."""
    step: NonNegativeInt | None = None
    """The step of a kept checkpoint, by default the last. 0 is the model before RL."""

    def resolve(self, base: ModelConfig) -> ModelConfig:
        """`base` with the checkpoint's weights."""
        run = Run(self.run)
        run.manifest()
        trial = f"{self._name_in(run, base)}/{self.arm}/{self.seed}"
        policy = Policy(Path(self._row(run, "policies", trial)["folder"]))
        folder = policy.checkpoint(self.step or policy.complete_step)
        if self.step == 0:
            # Before RL, a primed arm has its fine-tuned model, and any other arm has `base`.
            if self.arm not in _PRIMED:
                return base
            folder = Path(self._row(run, "priming", trial)["folder"])
        elif (vectors := policy.vectors(self.step or policy.complete_step)).exists():
            gate = run.stored_settings()["rl"]["vectors"]
            steering = {"vector": str(vectors), "layer": "all", "dose": 1, "unit": "raw"}
            steering |= {key: gate[key] for key in ("tokens", "only_at") if gate[key]}
            raise UserError(
                f"{self.run} learnt vectors and no weights. In place of `trained`, write "
                f"steering: {json.dumps(steering)}"
            )
        if not folder.is_dir():
            kept = ", ".join(map(str, policy.checkpoints())) or "none"
            raise UserError(
                f"{self.run}: {folder} is not there. The steps kept of {trial} are: {kept}. "
                "Name one of those, and run from the folder in which it was trained."
            )
        return base.model_copy(update={"name": str(folder), "revision": None})

    def _name_in(self, run: Run, base: ModelConfig) -> str:
        """The short name under which the run trained that model."""
        if base.url:
            raise UserError(
                f"{base.url} would answer with its own weights, and not those of {self.run}. "
                "Serve the checkpoint's folder, and remove `trained`."
            )
        models = run.stored_settings().get("models") or {}
        namesakes = {name: model for name, model in models.items() if model["name"] == base.name}
        if not namesakes:
            trained = ", ".join(model["name"] for model in models.values()) or "no named model"
            raise UserError(f"{self.run} did not train {base.name}. It trained {trained}.")
        for name, model in namesakes.items():
            differing = [key for key in _AS_TRAINED if model[key] != getattr(base, key)]
            if not differing:
                return str(name)
        key = differing[0]
        raise UserError(f"{self.run} trained {base.name} with {key}: {model[key]}. Set the same.")

    def _row(self, run: Run, table: str, trial: str) -> Any:
        rows = run.table(table).set_index("model")
        if trial not in rows.index:
            raise UserError(f"{self.run} has no trial {trial}. It has: {', '.join(rows.index)}.")
        return rows.loc[trial]
