"""Which tokens are steered, as an experiment file says it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

from pydantic import NonNegativeInt, model_validator

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate
from sotlab.engines.interventions.gates import Ends, Gate, SteeredTokens, Window
from sotlab.engines.model import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError
from sotlab.runs.settings import Settings

OnlyAt = Ends | tuple[NonNegativeInt | str, ...] | None
_PARTS = {"generated": "the reply", "all": "the prompt and reply"}


class GateConfig(Settings):
    """The tokens to steer. A token is steered only if every setting selects it."""

    tokens: SteeredTokens = "generated"
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`."""
    only_at: OnlyAt = None
    """Among those tokens, steer only at `sentence_ends`, at `paragraph_ends`, or at a list of
    one-token words and token ids."""
    window: Window | None = None
    """Among those tokens, steer only the positions in the slice `[start, stop]`."""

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
        return name

    def for_model(self, model: Model | ModelConfig | None) -> Gate:
        """The gate, with its words as that model's tokens. Without words it needs no model."""
        name = model.name if model else "the model"
        return self.for_tokenizer(cache(partial(_tokenizer_of, model)), name)

    def for_tokenizer(self, load: Callable[[], Any], model_name: str) -> Gate:
        """The same, from a function that gives the tokenizer. It is called only for words."""
        if not isinstance(self.only_at, tuple):
            return Gate.checked(self.tokens, self.only_at, self.window)
        ids = [token for word in self.only_at for token in _token_ids(word, load, model_name)]
        return Gate.checked(self.tokens, ids, self.window)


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
