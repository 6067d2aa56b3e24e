"""What a chat template is given beside the messages: its arguments, and the date."""

from collections.abc import Callable, Collection
from typing import Any

from jinja2 import TemplateError, meta

from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError, suggest

_ALWAYS_GIVEN = {"messages", "add_generation_prompt", "bos_token", "eos_token"}


def clock(config: ModelConfig) -> dict[str, Callable[[str], str]]:
    """A template's `strftime_now`, fixed on the model's date, so prompts do not change daily."""
    return {"strftime_now": config.date.strftime}


def template_variables(tokenizer: Any, model: str) -> set[str]:
    """The names that the template reads from outside."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    if not tokenizer.chat_template:
        return set()
    try:
        text = tokenizer.get_chat_template()
        # transformers' environment knows the tags that it adds, such as `generation`.
        syntax = _compile_jinja_template(text).environment.parse(text)
    except (TemplateError, ValueError) as error:
        raise UserError(f"The chat template of {model} failed: {error}") from None
    return meta.find_undeclared_variables(syntax)


def check_arguments(config: ModelConfig, variables: Collection[str]) -> None:
    """Refuse an argument that the template never reads, or two arms would be the same."""
    for name in config.template_args:
        if name not in variables:
            known = set(variables) - _ALWAYS_GIVEN
            advice = suggest(name, known) if known else "It takes none, so remove it."
            raise UserError(
                f"template_args.{name}: the chat template of {config.name} never reads it. {advice}"
            )
