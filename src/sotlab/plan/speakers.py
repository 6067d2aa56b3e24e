"""A speaker as an experiment file describes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter, ValidatorFunctionWrapHandler, WrapValidator

from sotlab.engines.calls import Prompt, Reply, user_turn
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.interventions.intervention import Steerings, listed
from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.errors import suggest
from sotlab.plan.checkpoints import TrainedConfig
from sotlab.plan.directions import ProbeConfig
from sotlab.plan.interventions import SteeringConfig
from sotlab.runs.journal import Journal
from sotlab.runs.settings import Settings

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]*$")]
"""A name that is fit for a table's file name and a dotted override."""


@dataclass(frozen=True)
class _InCharacter(Speaker):
    """A speaker whose persona comes before every prompt."""

    persona: str = ""

    async def reply(self, prompt: Prompt, **options: Any) -> Reply:
        if isinstance(prompt, str):
            return await super().reply(f"{self.persona}\n\n{prompt}", **options)
        # Many templates take one system message only.
        systems = [message["content"] for message in prompt[:1] if message["role"] == "system"]
        system = {"role": "system", "content": "\n\n".join([self.persona, *systems])}
        return await super().reply([system, *prompt[len(systems) :]], **options)


def _one_or_many(settings: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Validate only the form that was written. A union would report a mistake once for each."""
    if isinstance(settings, list | tuple):
        return _MANY.validate_python(settings)
    return None if settings is None else SteeringConfig.model_validate(settings)


_MANY = TypeAdapter(tuple[SteeringConfig, ...])
SteeringConfigs = Annotated[
    SteeringConfig | tuple[SteeringConfig, ...] | None, WrapValidator(_one_or_many)
]
"""One steering, a list, or none. It stays as it was written, so `steering.dose` can be swept."""


class SpeakerConfig(Settings):
    """A model, with any sampling, steering and persona of its own."""

    model: ModelConfig
    """The model that speaks."""
    sampling: Sampling | None = None
    """Sampling for this speaker alone, which replaces the study's as a whole."""
    instruction: str = ""
    """Text put after every question. Studies that write their own prompts refuse it."""
    steering: SteeringConfigs = None
    """An intervention on the residual stream during every reply, or a list of them."""
    probes: tuple[ProbeConfig, ...] = ()
    """Directions of the residual stream to read at each generated token."""
    trained: TrainedConfig | None = None
    """Use a checkpoint from an RL run of the model."""
    persona: str = ""
    """A system prompt, which is put before any that the study gives."""

    def named_model(self) -> ModelConfig:
        """The model that speaks, which is any checkpoint that `trained` names."""
        return self.trained.resolve(self.model) if self.trained else self.model

    def seat(
        self,
        model: Model,
        journal: Journal,
        sampling: Sampling,
        seed: int = 0,
        is_awaited: Callable[[Path], bool] = lambda _: False,
    ) -> Speaker:
        """The `Speaker` that this describes. A dry run leaves out what needs an awaited run."""

        def is_ready(config: ProbeConfig) -> bool:
            return not any(map(is_awaited, config.runs))

        steerings = [
            steering
            for config in filter(is_ready, listed(self.steering, SteeringConfig))
            for steering in config.resolve(model=model.config)
        ]
        probes = [
            probe
            for config in filter(is_ready, self.probes)
            for probe in config.probes(model.config)
        ]
        parts = (model, journal, self.sampling or sampling, steerings, seed)
        if self.persona:
            return _InCharacter(*parts, self.persona, probes=probes)
        return Speaker(*parts, probes=probes)

    def prompt(self, question: str) -> Prompt:
        """The question as a user's turn, followed by the instruction."""
        return user_turn(f"{question}\n\n{self.instruction}" if self.instruction else question)


def _without_instructions(speakers: dict[str, SpeakerConfig]) -> dict[str, SpeakerConfig]:
    for name, speaker in speakers.items():
        if speaker.instruction:
            raise ValueError(
                f"{name}: this study writes its own prompts, and takes no `instruction`"
            )
    return speakers


Speakers = Annotated[dict[Name, SpeakerConfig], AfterValidator(_without_instructions)]
"""Speakers who talk to each other."""


def named_sections(sections: Any, presets: Mapping[str, Mapping[str, Any]]) -> Any:
    """Sections by name, or a list of presets' names. A preset's name brings its settings."""
    if isinstance(sections, list | tuple) and all(isinstance(name, str) for name in sections):
        if unknown := [name for name in sections if name not in presets]:
            raise ValueError(f"unknown {unknown[0]!r}. {suggest(unknown[0], presets)}")
        sections = dict.fromkeys(sections)
    if not isinstance(sections, dict):
        return sections
    # What is no section is left for pydantic to refuse.
    return sections | {
        name: {**presets.get(name, {}), **(section or {})}
        for name, section in sections.items()
        if isinstance(section, dict | None)
    }


@dataclass(frozen=True)
class Steered:
    """A speaker whose steering is worked out for each problem, once its stage runs."""

    base: Speaker
    steering: Callable[[str], Steerings]
    """Gives the steering for a problem's id."""

    def on(self, problem: str) -> Speaker:
        """The speaker as it is steered on that problem."""
        return replace(self.base, steering=self.steering(problem))
