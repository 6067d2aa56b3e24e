"""A speaker as an experiment file describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from sotlab.engines.calls import Prompt, Reply, user_turn
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.model import Model
from sotlab.engines.sharing import SharedModels
from sotlab.engines.speaker import Speaker
from sotlab.errors import suggest
from sotlab.runs.folder import Run
from sotlab.runs.sections import awaits
from sotlab.runs.settings import ADDED, Settings
from sotlab.studies.checkpoints import TrainedConfig
from sotlab.studies.interventions import SteeringConfig

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]*$")]
"""Fit for a table's file name and a dotted override."""


@dataclass(frozen=True)
class _InCharacter(Speaker):
    persona: str = ""

    async def reply(self, prompt: Prompt, **options: Any) -> Reply:
        if isinstance(prompt, str):
            return await super().reply(f"{self.persona}\n\n{prompt}", **options)
        # Many templates take one system message only.
        given = [own["content"] for own in prompt[:1] if own["role"] == "system"]
        system = {"role": "system", "content": "\n\n".join([self.persona, *given])}
        return await super().reply([system, *prompt[len(given) :]], **options)


class SpeakerConfig(Settings):
    model: ModelConfig
    """It takes the keys of any model."""
    sampling: Sampling | None = None
    """In place of the study's own, as a whole."""
    instruction: str = ""
    """Put after every question."""
    steering: Annotated[SteeringConfig | None, ADDED] = None
    """An intervention on every reply."""
    trained: Annotated[TrainedConfig | None, ADDED] = None
    """An RL checkpoint of the model, in its place."""
    persona: Annotated[str, ADDED] = ""
    """A system prompt, before any that the study gives."""

    def model_in(self, run: Run) -> ModelConfig:
        if self.trained is None or awaits(run, self.trained.run):
            return self.model
        return self.trained.resolve(self.model)

    def speaker(
        self, run: Run, sampling: Sampling, seed: int, model: Model | None = None
    ) -> Speaker:
        """Give `model` to share one that other speakers use."""
        model = model or Model(self.model_in(run), _run=run)
        known = self.steering and not (self.steering.run and awaits(run, self.steering.run))
        steering = self.steering.resolve() if self.steering and known else None
        parts = (model, run.journal, self.sampling or sampling, steering, seed)
        return _InCharacter(*parts, self.persona) if self.persona else Speaker(*parts)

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
        name: own.speaker(run, sampling, seed, shared.model(own.model_in(run)))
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
