"""The vocabulary that vLLM's server needs for gpt-oss, which is not on the hub."""

import os
from importlib.util import find_spec
from pathlib import Path

from sotlab.engines.files import ModelFiles
from sotlab.errors import UserError

VARIABLES = ("TIKTOKEN_RS_CACHE_DIR", "TIKTOKEN_ENCODINGS_BASE")
"""With either, a user says where the vocabulary is."""


def needs_vocabulary(files: ModelFiles) -> bool:
    return files.shape("model_type") == "gpt_oss"


def is_stored() -> bool:
    return any(_folder().glob("*"))


def store_vocabulary() -> None:
    """Fetch it into the Hugging Face cache, which the nodes share. Without vLLM, do nothing."""
    if find_spec("openai_harmony") is None:
        return
    import openai_harmony

    _folder().mkdir(parents=True, exist_ok=True)
    use_stored_vocabulary()
    try:
        openai_harmony.load_harmony_encoding(openai_harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
    except openai_harmony.HarmonyError as error:
        raise UserError(f"The vocabulary of gpt-oss was not fetched: {error}") from None


def use_stored_vocabulary() -> None:
    """Left alone, the library looks in the temporary folder of each node."""
    if _folder().is_dir():
        os.environ.setdefault("TIKTOKEN_RS_CACHE_DIR", str(_folder()))


def _folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "openai_harmony"
