"""What sets one arm of RL apart from plain RL: priming, shuffled rewards, a penalty or a ban."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt

from sotlab.engines.model import Model
from sotlab.errors import UserError, suggest
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.doubts import DOUBT
from sotlab.judging.panel import seat
from sotlab.plan import penalties
from sotlab.runs.inputs import input_digests
from sotlab.runs.journal import Journal
from sotlab.runs.settings import Settings
from sotlab.training.jobs import Penalty

Example = tuple[str, str]
"""A question, and the reply to learn."""
Examples = Sequence[Example] | Callable[[str], Sequence[Example]]


class InterventionConfig(Settings):
    """What is done to a policy while it trains. Its held-out tests are free of it."""

    penalise: str | None = None
    """A behaviour to penalise: `doubt` for surprise markers such as "wait", or any label of the
    `judge`."""
    weight: float = Field(0.5, gt=0)
    """How much each instance of that behaviour takes from the reward."""
    ban: tuple[NonNegativeInt | str, ...] = ()
    """One-token words and token ids that no rollout may contain."""

    @property
    def description(self) -> str:
        """What it does, in words. Empty if it does nothing."""
        parts = []
        if self.penalise:
            parts.append(f"a penalty of {self.weight:g} on each {self.penalise.replace('_', ' ')}")
        if self.ban:
            parts.append(f"a ban on {', '.join(f'“{word}”' for word in self.ban)}")
        return " and ".join(parts)


class TrainingArm(InterventionConfig):
    """One way to train a model with `Plan.train`. With no settings it is plain RL."""

    shuffled: bool = False
    """The control: each step's rewards are dealt out at random among its rollouts."""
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


@dataclass(frozen=True)
class Intervention:
    """An arm's intervention: its checks, its part of a policy's key, and its part of the job."""

    arm_name: str
    arm: TrainingArm
    judge: JudgeConfig
    codebook: str

    def check(self, journal: Journal) -> None:
        """Refuse a penalty on a label that the judge cannot give beside a trainer."""
        if not (label := self._judged_label):
            return
        judge = self.judge.model_copy(update={"instruments": None})
        labels = seat(judge, load_codebook(self.codebook), journal).labels
        if label not in labels:
            raise UserError(
                f"{self._key}.penalise: the judge does not give {label!r}. "
                f"{suggest(label, [DOUBT, *labels])}"
            )
        if judge.model and not (judge.model.url or judge.model.script):
            raise UserError(
                f"{self._key}: a judge in the reward is called at every step, beside the "
                "trainer. Put it behind a server, or use a trained judge."
            )

    def identity(self) -> dict[str, Any]:
        """The part of a policy's key that stands for it. Empty if the arm has no intervention."""
        settings = self.arm.model_dump(
            mode="json", include={"penalise", "weight", "ban"}, exclude_defaults=True
        )
        identity: dict[str, Any] = {"intervention": settings} if settings else {}
        if self._judged_label:
            identity["judge"] = [
                self.judge.model_dump(mode="json", exclude={"model": {"engine"}}),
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

    def job_settings(self, model: Model, folder: Path, raw: bool) -> dict[str, Any]:
        """The fields of the `RlJob` that trains this arm of the model in that folder."""
        banned = {token for word in self.arm.ban for token in self._token_ids(word, model)}
        return {"banned": sorted(banned), "penalty": self._penalty(folder, raw)}

    @property
    def _key(self) -> str:
        return f"interventions.{self.arm_name}"

    @property
    def _judged_label(self) -> str | None:
        """The penalised label, if it takes a judge to count it."""
        return None if self.arm.penalise == DOUBT else self.arm.penalise

    def _penalty(self, folder: Path, raw: bool) -> Penalty | None:
        if not self.arm.penalise:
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
