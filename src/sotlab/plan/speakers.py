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
from sotlab.plan.interventions import ProbeConfig, SteeringConfig
from sotlab.runs.journal import Journal
from sotlab.runs.settings import ADDED, Settings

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


def _one_or_many(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Tried as a union, a mistake would be reported once for each form."""
    if isinstance(given, list | tuple):
        return _MANY.validate_python(given)
    return None if given is None else SteeringConfig.model_validate(given)


_MANY = TypeAdapter(tuple[SteeringConfig, ...])
_Steerings = Annotated[
    SteeringConfig | tuple[SteeringConfig, ...] | None, WrapValidator(_one_or_many)
]


class SpeakerConfig(Settings):
    """A model, with any sampling, steering and persona of its own."""

    model: ModelConfig
    """The model that speaks."""
    sampling: Sampling | None = None
    """Sampling settings for this speaker alone. They replace the study's settings as a whole."""
    instruction: str = ""
    """Text that is put after every question. Studies that write their own prompts refuse it."""
    steering: Annotated[_Steerings, ADDED] = None
    """An intervention on the residual stream during every reply, or a list of them."""
    probes: Annotated[tuple[ProbeConfig, ...], ADDED] = ()
    """Directions of the residual stream to read at each token of every reply."""
    trained: Annotated[TrainedConfig | None, ADDED] = None
    """Use a checkpoint from an RL run of the model, in place of the model itself."""
    persona: Annotated[str, ADDED] = ""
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
        """A dry run leaves out what comes from a run that `is_awaited`."""

        def known(configs: Any) -> list[Any]:
            return [
                own for own in listed(configs, ProbeConfig) if not (own.run and is_awaited(own.run))
            ]

        steerings = [
            each for given in known(self.steering) for each in given.resolve(model=model.config)
        ]
        probes = [each for given in known(self.probes) for each in given.probes(model.config)]
        steering = steerings[0] if len(steerings) == 1 else steerings or None
        parts = (model, journal, self.sampling or sampling, steering, seed)
        if self.persona:
            return _InCharacter(*parts, self.persona, probes=probes)
        return Speaker(*parts, probes=probes)

    def prompt(self, question: str) -> Prompt:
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


def named_sections(given: Any, presets: Mapping[str, Mapping[str, Any]]) -> Any:
    """Sections by name, or a list of presets' names. A preset's name brings its settings."""
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        for name in given:
            if name not in presets:
                raise ValueError(f"unknown {name!r}. {suggest(name, presets)}")
        given = dict.fromkeys(given)
    if not isinstance(given, dict):
        return given
    return {
        name: {**presets.get(name, {}), **(own or {})} if isinstance(own, dict | None) else own
        for name, own in given.items()
    }


@dataclass(frozen=True)
class Steered:
    """A speaker whose steering is worked out for each problem, once its stage runs."""

    base: Speaker
    steering: Callable[[str], Steerings]
    """From a problem's id."""

    def on(self, problem: str) -> Speaker:
        return replace(self.base, steering=self.steering(problem))
