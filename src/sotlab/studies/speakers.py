"""A speaker as an experiment file describes it."""

from typing import Annotated

from pydantic import Field

from sotlab.engines.calls import Prompt
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.runs.folder import Run
from sotlab.runs.settings import Settings
from sotlab.studies.answering import user_turn
from sotlab.studies.interventions import SteeringConfig

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]*$")]
"""Fit for a table's file name and a dotted override."""


class SpeakerConfig(Settings):
    model: ModelConfig
    """It takes the keys of any model."""
    sampling: Sampling | None = None
    """In place of the study's own, as a whole."""
    instruction: str = ""
    """Put after every question."""
    steering: SteeringConfig | None = None
    """An intervention on every reply."""

    def speaker(
        self, run: Run, sampling: Sampling, seed: int, model: Model | None = None
    ) -> Speaker:
        """Give `model` to share one that other speakers use."""
        model, steering = (
            model or Model(self.model, _run=run),
            self.steering.resolve() if self.steering else None,
        )
        return Speaker(model, run.journal, self.sampling or sampling, steering, seed)

    def prompt(self, question: str) -> Prompt:
        return user_turn(f"{question}\n\n{self.instruction}" if self.instruction else question)
