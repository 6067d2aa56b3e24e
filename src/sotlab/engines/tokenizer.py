"""Loading a tokenizer that is shown to give back the text that it was given."""

from importlib import resources
from pathlib import Path
from typing import Any

from sotlab.engines.files import ModelFiles
from sotlab.errors import UserError
from sotlab.text.limits import TEMPLATE_CHARS

_ROUND_TRIP = "Ciao! Come stai oggi?\n\nWait, 12 × (3 + 4) = 84 . It isn't  naïve."


def load_tokenizer(files: ModelFiles) -> Any:
    """The model's tokenizer, with the chat template that its settings choose."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    # AutoTokenizer rebuilds the pipeline from the class name, and gets it wrong for the R1
    # distills of Llama: spaces vanish. tokenizer.json is what the model was trained with.
    as_saved = (files.folder / "tokenizer.json").exists()
    try:
        tokenizer = (PreTrainedTokenizerFast if as_saved else AutoTokenizer).from_pretrained(
            files.folder,
            trust_remote_code=files.config.trust_remote_code,
            clean_up_tokenization_spaces=False,
        )
    except (OSError, ValueError) as error:
        raise UserError(f"The tokenizer of {files.config.name} does not load: {error}") from None
    # DeepSeek asks for BOS only in this file, and transformers 5 no longer reads it there.
    wants_bos = (
        files.read_json("tokenizer_config.json").get("add_bos_token") and tokenizer.bos_token
    )
    if wants_bos and tokenizer.encode("a")[0] != tokenizer.bos_token_id:
        tokenizer.add_bos_token = True
    check_round_trip(tokenizer, files.config.name)
    if template := custom_template(files.config.chat_template):
        tokenizer.chat_template = template
    return tokenizer


def check_round_trip(tokenizer: Any, model: str) -> None:
    """Refuse a tokenizer that does not decode a sample text to what it was."""
    back = tokenizer.decode(tokenizer.encode(_ROUND_TRIP, add_special_tokens=False))
    if back.strip() != _ROUND_TRIP:
        raise UserError(
            f"The tokenizer of {model} damages text: {_ROUND_TRIP!r} came back as {back!r}. "
            "Restore the model's original tokenizer.json."
        )


def custom_template(setting: str | None) -> str | None:
    """The text of the template that a model's `chat_template` setting names."""
    if setting is None:
        return None
    path = resources.files(__package__) / "plain.jinja" if setting == "plain" else Path(setting)
    try:
        with path.open(encoding="utf-8") as file:
            template = file.read(TEMPLATE_CHARS + 1)
    except (OSError, UnicodeError):
        raise UserError(f"chat_template: cannot read {setting}. Give a file, or `plain`.") from None
    if len(template) > TEMPLATE_CHARS:
        raise UserError(
            f"chat_template: {setting} is longer than {TEMPLATE_CHARS:,} characters. "
            "Is it the right file?"
        )
    return template
