"""A speaker as an experiment file describes it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from sotlab.engines.calls import Prompt, user_turn
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.model import Model
from sotlab.engines.sharing import SharedModels
from sotlab.engines.speaker import Speaker
from sotlab.errors import suggest
from sotlab.runs.folder import Run
from sotlab.runs.settings import ADDED, Settings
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
    steering: Annotated[SteeringConfig | None, ADDED] = None
    """An intervention on every reply."""

    def speaker(
        self, run: Run, sampling: Sampling, seed: int, model: Model | None = None
    ) -> Speaker:
        """Give `model` to share one that other speakers use."""
        model = model or Model(self.model, _run=run)
        steering = self.steering.resolve() if self.steering else None
        return Speaker(model, run.journal, self.sampling or sampling, steering, seed)

    def prompt(self, question: str) -> Prompt:
        return user_turn(f"{question}\n\n{self.instruction}" if self.instruction else question)


def _without_instructions(speakers: dict[str, SpeakerConfig]) -> dict[str, SpeakerConfig]:
    for name in (name for name, own in speakers.items() if own.instruction):
        raise ValueError(f"{name}: this study writes its own prompts, and takes no `instruction`")
    return speakers


Speakers = Annotated[dict[Name, SpeakerConfig], AfterValidator(_without_instructions)]
"""Speakers who talk to each other."""


def seated(
    configs: Mapping[str, SpeakerConfig], run: Run, sampling: Sampling, seed: int
) -> tuple[dict[str, Speaker], tuple[Model, ...]]:
    """Speakers who are needed at the same time, and their distinct models."""
    shared = SharedModels(run)
    speakers = {
        name: own.speaker(run, sampling, seed, shared.model(own.model))
        for name, own in configs.items()
    }
    return speakers, tuple(shared.models)


def shortened(speakers: Mapping[str, SpeakerConfig]) -> dict[str, Any]:
    """The settings of a smoke run."""
    short = {"sampling": {"max_tokens": 8}}
    return short | {"speakers": {name: short for name, own in speakers.items() if own.sampling}}


def named_sections(given: Any, presets: Mapping[str, Mapping[str, Any]]) -> Any:
    """Sections by name, or a list of presets' names. A preset's name brings its settings."""
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        for name in (name for name in given if name not in presets):
            raise ValueError(f"unknown {name!r}. {suggest(name, presets)}")
        given = dict.fromkeys(given)
    if not isinstance(given, dict):
        return given
    return {
        name: {**presets.get(name, {}), **(own or {})} if isinstance(own, dict | None) else own
        for name, own in given.items()
    }
