"""What decides a model's words, beside its weights, and how a server declares it."""

from typing import Any

from pydantic import BaseModel

from sotlab.engines.config import PROMPT_DATE, ModelConfig
from sotlab.engines.tokenizer import custom_template
from sotlab.runs.hashing import digest

SERVER_HEADER = "x-sotlab"
STEERED_HEADER = "x-sotlab-steered"
STEERING_FIELD = "steering"
"""The field of a response's body with the steered spans, and the probes' readings."""


def model_options(config: ModelConfig) -> dict[str, Any]:
    """The settings beside the weights that go into a model's journal key.

    Only those that are set appear, so a new option moves no stored call.
    """
    template = custom_template(config.chat_template)
    options = {
        "dtype": None if config.dtype == "auto" else config.dtype,
        "chat_template": template and digest(template),
        "template_args": config.template_args,
        "date": None if config.date == PROMPT_DATE else config.date.isoformat(),
        "variant": config.variant,
        "label": config.label,
        "extra_body": config.engine.extra_body,
        "reasons": None if config.reasons is None else str(config.reasons),
    }
    return {name: value for name, value in options.items() if value}


class Served(BaseModel):
    """What `sotlab serve` says of itself, in a header of every successful response."""

    weights: str
    options: dict[str, Any]
    steer_layers: list[int]
    width: int
    template_variables: list[str]
    is_float16: bool
