"""A gate as an experiment file describes it, and where it is open in a reply."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, model_validator

from sotlab.engines.calls import Prompt, Request
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.gates import Ends, Gate, Gatekeeper, SteeredTokens, Window
from sotlab.engines.model import Model
from sotlab.errors import UserError
from sotlab.runs.settings import ADDED, Settings

if TYPE_CHECKING:
    from sotlab.engines.chat import Chat

OnlyAt = Ends | tuple[NonNegativeInt | str, ...] | None


class GateConfig(Settings):
    tokens: SteeredTokens = "generated"
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`."""
    only_at: Annotated[OnlyAt, ADDED] = None
    """Among those tokens, steer only at `sentence_ends`, at `paragraph_ends`, or at a list of
    one-token words and token ids."""
    window: Annotated[Window | None, ADDED] = None
    """Among those tokens, steer only the positions in the slice `[start, stop]`."""

    @model_validator(mode="after")
    def _is_a_gate(self) -> Self:
        ids = [0] * len(self.only_at) if isinstance(self.only_at, tuple) else self.only_at
        try:
            Gate.checked(self.tokens, ids, self.window)
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return self

    @property
    def name(self) -> str:
        """Completes "steered at"."""
        part = {"generated": "the reply", "all": "the prompt and reply"}.get(self.tokens)
        places = "every token" if self.only_at is None else str(self.only_at).replace("_", " ")
        if isinstance(self.only_at, tuple):
            words = (f"“{own}”" if isinstance(own, str) else f"token {own}" for own in self.only_at)
            places = " and ".join(words)
        window = f", positions {self.window[0]}:{self.window[1] or ''}" if self.window else ""
        return f"{places} of {part or f'the {self.tokens}'}{window}"

    def for_model(self, model: Model) -> Gate:
        """With its words as that model's tokens."""
        return self.for_tokenizer(lambda: model.reader.chat.tokenizer, model.name)

    def for_tokenizer(self, load: Callable[[], Any], name: str) -> Gate:
        """`load` is called only for a gate that names words."""
        if not isinstance(self.only_at, tuple):
            return Gate.checked(self.tokens, self.only_at, self.window)
        ids = [token for own in self.only_at for token in _tokens_of(own, load, name)]
        return Gate.checked(self.tokens, ids, self.window)


def _tokens_of(word: str | int, load: Callable[[], Any], name: str) -> list[int]:
    """At the start of a line, and after a space."""
    if isinstance(word, int):
        return [word]
    encode = load().encode
    forms = (encode(form, add_special_tokens=False) for form in (word, f" {word}"))
    if found := [ids[0] for ids in forms if len(ids) == 1]:
        return found
    raise UserError(f"only_at: {word!r} is not one token of {name}. Give a token's id.")


def is_ungated(gate: Gate) -> bool:
    return gate in (Gate("generated"), Gate("all"))


def at_pauses(gate: Gate) -> Gate:
    """Where a marker could follow: the gate's own tokens, or else the sentence ends within it."""
    return gate if gate.only_at else replace(gate, only_at="sentence_ends")


def open_in_reply(
    gates: Sequence[Gate], chat: "Chat", prompt: Prompt, ids: Sequence[int]
) -> NDArray[np.bool_]:
    """For each token of the reply, whether any of the gates is open at it."""
    rendered = chat.render(Request(prompt, Sampling()), None)
    keepers = (Gatekeeper([own], chat.marks, rendered.ids, rendered.in_reasoning) for own in gates)
    return np.any([keeper.follow(ids) for keeper in keepers], axis=0)
