"""The frozen speakers that a policy trains beside: their settings, their keys and their seats."""

import asyncio
from dataclasses import dataclass
from typing import Any

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.identity import model_options
from sotlab.engines.interventions.intervention import listed
from sotlab.engines.model import Model, started_engine
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.plan.core import PlanCore
from sotlab.plan.interventions import SteeringConfig
from sotlab.plan.speakers import SpeakerConfig
from sotlab.plan.training_arms import steering_identity
from sotlab.runs.config import validate
from sotlab.runs.journal import Journal
from sotlab.runs.plugins import plugin_digest, without_folder
from sotlab.training.config import RlConfig
from sotlab.training.jobs import Partner


@dataclass(frozen=True)
class PartnerSpeaker:
    """One of `rl.partners`."""

    config: SpeakerConfig
    model: Model
    """Its model as the run knows it. Each training process loads the weights for itself."""
    is_awaited: bool
    """Whether it needs an earlier run that has yet to be built."""

    def identity(self) -> dict[str, Any]:
        """All that decides its replies and is known before any download, for a policy's key."""
        model = self.model.config
        settings = self.config.model_dump(
            mode="json", include={"sampling", "persona"}, exclude_defaults=True
        )
        settings["model"] = [without_folder(model.name), model.revision, model_options(model)]
        if model.script:
            settings["script"] = plugin_digest(model.script, "script")
        if self.is_awaited:
            return settings
        if self.config.steering:
            settings["steering"] = steering_identity(self.config.steering, model)
        if probes := [probe for config in self.config.probes for probe in config.probes(model)]:
            settings["probes"] = [probe.identity for probe in probes]
        return settings

    def weights(self) -> str:
        """Which weights it runs. A server is asked, unless the run knows already."""

        async def ask() -> str:
            async with self.model:
                return str((await self.model.identity())["weights"])

        return asyncio.run(ask())

    @property
    def plugins(self) -> list[str]:
        """The user's code that answers in its place, if any does."""
        return [self.model.config.script] if self.model.config.script else []

    def for_job(self) -> Partner:
        """What a training process needs to seat it."""
        model = self.model
        if model.config.url:
            asyncio.run(self._reach_server())
        config = model.config
        if not (config.url or config.script):
            model.files.with_weights()  # Once, and not by every process.
            if not (commit := model.files.fingerprint).startswith("sha256:"):
                config = config.model_copy(update={"revision": commit})
        speaker = self.config.model_copy(update={"model": config, "trained": None})
        settings = {"speaker": speaker.model_dump(mode="json")}
        seater = f"{__name__}:{seat.__name__}"
        return Partner(seater=seater, settings=settings, plugins=tuple(self.plugins))

    async def _reach_server(self) -> None:
        """Check that it runs the weights in the policy's key. A Slurm job starts it now."""
        async with self.model:
            await self.model.identity()
            await started_engine(self.model)


def partners_of(plan: PlanCore, rl: RlConfig) -> dict[str, PartnerSpeaker]:
    """Each of `rl.partners`, checked as a speaker."""
    return {name: _partner(plan, rl, name) for name in rl.partners}


def seat(journal: Journal, sampling: Sampling, speaker: dict[str, Any]) -> Speaker:
    """A partner in a training process, which loads this by name. `sampling` is the policy's."""
    config = SpeakerConfig.model_validate(speaker)
    return config.seat(Model(config.model), journal, sampling)


def _partner(plan: PlanCore, rl: RlConfig, name: str) -> PartnerSpeaker:
    key, settings = f"rl.partners.{name}", rl.partners[name]
    if isinstance(settings, SpeakerConfig):
        config = settings
    else:
        tree = settings if isinstance(settings, dict) else {"model": settings}
        config = validate(SpeakerConfig, tree, key)
    if config.instruction:
        raise UserError(f"{key}: the protocol writes the prompts. Give a `persona` instead.")
    if plan.config.smoke:  # It then samples as the policy does, for a few tokens.
        config = config.model_copy(update={"sampling": None})
    sources = [*listed(config.steering, SteeringConfig), *config.probes]
    is_awaited = any(plan.awaits(run) for source in sources for run in source.runs)
    # Seating it here shows a bad file or run in a dry run, and a script in the report.
    weights = plan.speaker(config).model.config
    plan.to_check.append(config)
    # Not the plan's model, which only the stage's own process may call.
    return PartnerSpeaker(config, Model(_beside_a_trainer(weights, key), _run=plan.run), is_awaited)


def _beside_a_trainer(model: ModelConfig, key: str) -> ModelConfig:
    """The model on an engine that leaves the GPU to the trainer, unless it is given a share."""
    if model.url or model.script or "gpu_memory" in model.engine.model_fields_set:
        return model
    if model.engine.kind == "vllm" or model.variant:
        raise UserError(
            f"{key} shares each trainer's GPU. Give vLLM's share of it in model.engine.gpu_memory, "
            "or put the model behind a server."
        )
    engine = model.engine.model_copy(update={"kind": "transformers"})
    return model.model_copy(update={"engine": engine})
