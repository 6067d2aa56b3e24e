"""What sets an arm apart from plain RL: priming, shuffling, a penalty, a ban, steering."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from sotlab.engines.config import ModelConfig
from sotlab.engines.interventions.intervention import listed
from sotlab.engines.model import Model
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import UserError, suggest
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.doubts import DOUBT
from sotlab.judging.panel import seat
from sotlab.plan import penalties
from sotlab.plan.directions import ProbeConfig
from sotlab.plan.interventions import SteeringConfig, at_random
from sotlab.plan.speakers import SteeringConfigs
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import input_digests
from sotlab.runs.journal import Journal
from sotlab.runs.settings import Settings
from sotlab.training.jobs import Penalty, ProbeReward

Example = tuple[str, str]
"""A question, and the reply to learn."""
Examples = Sequence[Example] | Callable[[str], Sequence[Example]]


class RlProbeConfig(ProbeConfig):
    """A probe that reads every reply of the policy, in the policy and in the model before RL."""

    weight: float = 0.0
    """Its reading times this is added to the reward in every arm. With 0 it is only reported."""
    reads: Literal["policy", "frozen"] = "frozen"
    """Which reading enters a reward or a penalty: that in the `policy` as it trains, or that in
    the `frozen` model from before RL, which reads the same tokens."""
    over: Literal["mean", "max", "last"] = "mean"
    """How the readings at the tokens of a rollout become one number."""

    def probe(self, name: str, model: ModelConfig) -> Probe:
        """The one probe that it describes. `name` is for a message."""
        if len(probes := self.probes(model)) > 1:
            raise UserError(f"probes.{name} has {len(probes)} layers. Give one `layer`.")
        return probes[0]


class InterventionConfig(Settings):
    """What is done to a policy while it trains. Its held-out tests are free of it."""

    penalise: str | None = None
    """What to penalise: `doubt` for surprise markers such as "wait", any label of the `judge`, or
    one of the `probes`."""
    weight: float = Field(0.5, gt=0)
    """How much each instance of that behaviour, or each unit of that reading, takes from the
    reward."""
    ban: tuple[NonNegativeInt | str, ...] = ()
    """One-token words and token ids that no rollout may contain."""
    steering: SteeringConfigs = None
    """What a speaker's `steering` takes. The arm is then also tested steered, and has a control,
    `NAME-random`, which is steered as hard in a random direction."""

    @property
    def description(self) -> str:
        """What it does, in words. Empty if it does nothing."""
        parts = []
        if self.penalise:
            parts.append(f"a penalty of {self.weight:g} on {self.penalise.replace('_', ' ')}")
        if self.ban:
            parts.append(f"a ban on {', '.join(f'“{word}”' for word in self.ban)}")
        for steering in listed(self.steering, SteeringConfig):
            source = steering.vector or steering.run or f"feature {steering.feature}"
            parts.append(f"steering by {source} ({steering.mode}, dose {steering.dose:g})")
        return " and ".join(parts)

    @property
    def needs_control(self) -> bool:
        """Whether it steers in some direction that is not itself a control."""
        return any(not steering.instead for steering in listed(self.steering, SteeringConfig))


class TrainingArm(InterventionConfig):
    """One way to train a model with `Plan.train`. With no settings it is plain RL."""

    shuffled: bool = False
    """The control: each step's rewards are dealt out at random among its rollouts."""
    random: bool = False
    """The control of a steering: each vector is replaced by a random one of its length, which is
    new for each seed."""
    examples: Examples = ()
    """Questions with replies, on which the model is fine-tuned before RL. Where an earlier stage
    makes them, give a function from the model's name to them."""
    validation: Examples = ()
    """Further examples, on which the loss of the fine-tuned model is reported."""

    def examples_for(self, model: str) -> tuple[list[Example], list[Example]]:
        """The examples to train that model on, and those to validate on."""
        train, validation = (
            list(source(model) if callable(source) else source)
            for source in (self.examples, self.validation)
        )
        return train, validation


def with_controls(arms: Mapping[str, TrainingArm]) -> dict[str, TrainingArm]:
    """The arms, with each steered one followed by its control."""
    every_arm = {}
    for name, arm in arms.items():
        every_arm[name] = arm
        if arm.needs_control and not arm.random:
            if (control := f"{name}-random") in arms:
                raise UserError(f"The arm {name} gets a control called {control}. Rename yours.")
            every_arm[control] = arm.model_copy(update={"random": True})
    return every_arm


def steering_identity(steering: SteeringConfigs, model: ModelConfig) -> list[str]:
    """What the steerings do, wherever their files are, for a policy's key."""
    identities = []
    for config in listed(steering, SteeringConfig):
        # Words become tokens only with the model's files, so the gate is keyed as it was written.
        gate = config.gate()
        everywhere = {"tokens": "all", "only_at": None, "window": None, "when": gate.when}
        pushes = config.model_copy(update=everywhere).resolve(model=model)
        places = gate.model_dump(mode="json", include={"tokens", "only_at", "window"})
        identities.append(digest([places, [push.identity for push in pushes]]))
    return identities


@dataclass(frozen=True)
class Intervention:
    """An arm's intervention: its checks, its part of a policy's key, and its part of the job."""

    arm_name: str
    arm: TrainingArm
    judge: JudgeConfig
    codebook: str
    probes: Mapping[str, RlProbeConfig]

    def check(self, journal: Journal) -> None:
        """Refuse a penalty on a label that the judge cannot give beside a trainer."""
        if not (label := self._judged_label):
            return
        judge = self.judge.model_copy(update={"instruments": None})
        labels = seat(judge, load_codebook(self.codebook), journal).labels
        if label not in labels:
            raise UserError(
                f"{self._key}.penalise: the judge does not give {label!r}. "
                f"{suggest(label, [DOUBT, *self.probes, *labels])}"
            )
        if judge.model and not (judge.model.url or judge.model.script):
            raise UserError(
                f"{self._key}: a judge in the reward is called at every step, beside the "
                "trainer. Put it behind a server, or use a trained judge."
            )

    def identity(self, model: ModelConfig) -> dict[str, Any]:
        """The part of a policy's key that stands for it. Empty if the arm has no intervention."""
        settings = self.arm.model_dump(
            mode="json", include={"penalise", "weight", "ban"}, exclude_defaults=True
        )
        identity: dict[str, Any] = {"intervention": settings} if settings else {}
        if self.arm.steering:
            identity["steering"] = [steering_identity(self.arm.steering, model), self.arm.random]
        if self.probes:
            identity["probes"] = {
                name: [digest(config.probe(name, model).identity), config.weight, config.over]
                + ([config.reads] if self._weight(name) else [])
                for name, config in self.probes.items()
            }
        if self._judged_label:
            # Neither where the judge runs nor how it is checked changes a label.
            left_out: dict[str, Any] = {"model": {"engine"}, "known_speakers": True}
            identity["judge"] = [
                self.judge.model_dump(mode="json", exclude=left_out),
                load_codebook(self.codebook).model_dump(mode="json"),
                sorted(input_digests([self.judge]).values()),
            ]
        return identity

    @property
    def plugins(self) -> list[str]:
        """The user's code that its penalty runs."""
        if not self._judged_label:
            return []
        script = self.judge.model.script if self.judge.model else None
        return [plugin for plugin in (self.judge.function, script) if plugin]

    def job_settings(self, model: Model, folder: Path, raw: bool, seed: int) -> dict[str, Any]:
        """The fields of the `RlJob` that trains this arm of the model in that folder."""
        banned = {token for word in self.arm.ban for token in self._token_ids(word, model)}
        probes = {
            name: ProbeReward(
                probe=config.probe(name, model.config).to_fields(),
                reads=config.reads,
                weight=self._weight(name),
                over=config.over,
            )
            for name, config in self.probes.items()
        }
        return {
            "banned": sorted(banned),
            "penalty": self._penalty(folder, raw),
            "steering": [steering.to_fields() for steering in self._steerings(model.config, seed)],
            "probes": probes,
        }

    def _steerings(self, model: ModelConfig, seed: int) -> list[Steering]:
        configs = listed(self.arm.steering, SteeringConfig)
        steerings = [steering for config in configs for steering in config.resolve(model=model)]
        if not self.arm.random:
            return steerings
        return [at_random(steering, "rl", seed, place) for place, steering in enumerate(steerings)]

    def _weight(self, probe: str) -> float:
        """What that probe's reading is multiplied by in this arm's reward."""
        penalty = self.arm.weight if self.arm.penalise == probe else 0
        return self.probes[probe].weight - penalty

    @property
    def _key(self) -> str:
        return f"interventions.{self.arm_name}"

    @property
    def _judged_label(self) -> str | None:
        """The penalised label, if it takes a judge to count it."""
        return None if self.arm.penalise in (DOUBT, *self.probes) else self.arm.penalise

    def _penalty(self, folder: Path, raw: bool) -> Penalty | None:
        if not self.arm.penalise or self.arm.penalise in self.probes:
            return None
        settings: dict[str, Any]
        if self._judged_label:
            counter = penalties.count_label.__name__
            settings = {
                "label": self._judged_label,
                "judge": self.judge.model_dump(mode="json"),
                "codebook": self.codebook,
                "journal": str(folder / "journal"),
            }
        else:
            # The organism's "wait" stands in mid-line, where a marker in prose would not count.
            counter, settings = penalties.count_doubts.__name__, {"anywhere": raw}
        return Penalty(
            counter=f"{penalties.__name__}:{counter}",
            settings=settings,
            weight=self.arm.weight,
            plugins=tuple(self.plugins),
        )

    def _token_ids(self, word: str | int, model: Model) -> list[int]:
        """A word's tokens in either case, with and without a space before it."""
        tokenizer = model.reader.chat.tokenizer
        if isinstance(word, int):
            if word >= len(tokenizer):
                raise UserError(f"{self._key}.ban: {model.name} has no token {word}.")
            return [word]
        cases = (word, word.lower(), word.capitalize())
        spellings = {space + case for space in ("", " ") for case in cases}
        encoded = [tokenizer.encode(text, add_special_tokens=False) for text in spellings]
        token_ids = [ids[0] for ids in encoded if len(ids) == 1]
        if not token_ids:
            raise UserError(f"{self._key}.ban: {word!r} is not one token. Give a token's id.")
        return token_ids
