"""Which tokens are steered, as an experiment file says it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, Self

from pydantic import Field, NonNegativeInt, model_validator

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate
from sotlab.engines.interventions.gates import Ends, Gate, SteeredTokens, Window
from sotlab.engines.interventions.intervention import Steerings, listed
from sotlab.engines.model import Model
from sotlab.engines.steering import Chance, Probe, Steering
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError
from sotlab.features.doses import ConditionalGate
from sotlab.plan.directions import ProbeConfig
from sotlab.runs.settings import Settings

OnlyAt = Ends | tuple[NonNegativeInt | str, ...] | None
_PARTS = {"generated": "the reply", "all": "the prompt and reply"}


class WhenConfig(ProbeConfig):
    """What must hold at a token for it to be steered: a probe that fires, or a lucky draw."""

    SOURCES: ClassVar[tuple[str, ...]] = (*ProbeConfig.SOURCES, "chance")

    layer: NonNegativeInt | None = None
    """The layer at which a file's probe reads, which is the steered one or an earlier one. By
    default it is the best layer of a file from `sotlab probe`."""
    above: float = 0
    """Open where the probe reads above this. A probe file's bias is part of the reading."""
    chance: float | None = Field(None, gt=0, le=1)
    """In place of a probe, open at random at this share of the tokens. It is a probe's control."""
    seed: NonNegativeInt = 0
    """The seed of the draws of `chance`."""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if (self.chance and (self.above or self.alone)) or (self.seed and not self.chance):
            raise ValueError("`above` and `alone` go with a probe, and `seed` with `chance`")
        return self

    @property
    def name(self) -> str:
        """The condition in words, which follow a gate's name."""
        if self.chance:
            return f"with a chance of {self.chance:g}" + (
                f" (seed {self.seed})" if self.seed else ""
            )
        if self.vector:
            probe = " ".join(filter(None, [self.vector.name, self.key]))
            probe += "" if self.layer is None else f" at layer {self.layer}"
        else:
            probe = (
                f"the choice of {self.run}" if self.feature is None else f"feature {self.feature}"
            )
        return f"when {probe} reads above {self.above:g}"

    def resolve(self) -> Probe | Chance:
        """What `Steering` takes as `when`."""
        if self.chance:
            return Chance(self.chance, self.seed)
        vectors = self.vectors() if self.vector and self.layer is None else None
        if vectors and len(vectors) > 1 and vectors.about.best_layer is None:
            raise UserError(
                f"when: {self.vector} has layers {min(vectors)} to {max(vectors)}. Give the one "
                "that the gate reads."
            )
        return firing_above(self.probes()[0], self.above)


def firing_above(probe: Probe, level: float) -> Probe:
    """The probe that fires where this one reads above the level."""
    if probe.threshold is None:
        return replace(probe, bias=probe.bias - level)
    if level < 0:
        raise UserError(f"A feature never reads below 0, so it is always above {level:g}.")
    return replace(probe, threshold=max(probe.threshold, level))


class GateConfig(Settings):
    """The tokens to steer. A token is steered only if every setting selects it."""

    tokens: SteeredTokens = "generated"
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`."""
    only_at: OnlyAt = None
    """Among those tokens, steer only at `sentence_ends`, at `paragraph_ends`, or at a list of
    one-token words and token ids."""
    window: Window | None = None
    """Among those tokens, steer only the positions in the slice `[start, stop]`."""
    when: WhenConfig | None = None
    """Among those tokens, steer only where this probe or feature fires."""

    @model_validator(mode="after")
    def _is_a_gate(self) -> Self:
        # Words become ids only with a model, so any id stands in for them here.
        only_at = [0 for _ in self.only_at] if isinstance(self.only_at, tuple) else self.only_at
        try:
            Gate.checked(self.tokens or "generated", only_at, self.window)
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return self

    @property
    def name(self) -> str:
        """The gate in words, which complete "steered at"."""
        if self.only_at is None:
            places = "every token"
        elif isinstance(self.only_at, str):
            places = self.only_at.replace("_", " ")
        else:
            places = " and ".join(
                f"“{word}”" if isinstance(word, str) else f"token {word}" for word in self.only_at
            )
        name = f"{places} of {_PARTS.get(self.tokens, f'the {self.tokens}')}"
        if self.window:
            name += f", positions {self.window[0]}:{self.window[1] or ''}"
        return f"{name}, {self.when.name}" if self.when else name

    def for_model(self, model: Model | ModelConfig | None) -> Gate:
        """The gate, with its words as that model's tokens. Without words it needs no model."""
        name = model.name if model else "the model"
        return self.for_tokenizer(cache(partial(_tokenizer_of, model)), name)

    def for_tokenizer(self, load: Callable[[], Any], model_name: str) -> Gate:
        """The same, from a function that gives the tokenizer. It is called only for words."""
        only_at: Any = self.only_at
        if isinstance(only_at, tuple):
            only_at = [token for word in only_at for token in _token_ids(word, load, model_name)]
        gate = Gate.checked(self.tokens, only_at, self.window)
        return ConditionalGate(**vars(gate), when=self.when.resolve()) if self.when else gate


def _tokenizer_of(model: Model | ModelConfig | None) -> Any:
    if isinstance(model, Model):
        return model.reader.chat.tokenizer
    if model is None or model.name == model.url:
        raise UserError(
            "only_at: words need the model's tokenizer. Give token ids, or name the model by its "
            "hub id or folder, with any server in engine.url."
        )
    return load_tokenizer(locate(model))


def _token_ids(word: str | int, load: Callable[[], Any], model_name: str) -> list[int]:
    """A word's token at the start of a line, and its token after a space."""
    if isinstance(word, int):
        return [word]
    encode = load().encode
    forms = (encode(form, add_special_tokens=False) for form in (word, f" {word}"))
    if word and (token_ids := [form[0] for form in forms if len(form) == 1]):
        return token_ids
    raise UserError(
        f"only_at: {word!r} is not one token of {model_name}. Give a token's id, sentence_ends or "
        "paragraph_ends."
    )


def probe_gated(steering: Steerings) -> list[Steering]:
    """The steerings, if they all share one gate that a probe opens. Otherwise none."""
    steerings = listed(steering, Steering)
    shares_one = len({steering.gate for steering in steerings}) == 1
    return steerings if shares_one and isinstance(steerings[0].when, Probe) else []


def behind_random_gate(steerings: Sequence[Steering], rate: float, seed: int) -> list[Steering]:
    """The same steerings, with a chance in place of their probe. They still open together."""
    return [replace(steering, when=Chance(rate, abs(seed))) for steering in steerings]
