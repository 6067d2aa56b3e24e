"""Checkpoints of other trainers that are not plain models: LoRA adapters, and verl's shards.

An adapter, alone or in verl's `lora_adapter/`, is merged once on the CPU. The result is kept in
`assets/sotlab/adapters` of the Hugging Face cache, which may be deleted.
"""

import json
import logging
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.engines import hub
from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError
from sotlab.runs.atomic import replacing
from sotlab.text.lfs import refuse_lfs_pointer

log = logging.getLogger(__name__)

_SETTINGS, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_BESIDE_THE_BASE = "lora_adapter"
_VERL_SHARDS = {"fsdp": "model_world_size_*_rank_*.pt", "megatron": "dist_ckpt"}


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter as peft saves it."""

    folder: Path
    base: ModelConfig | None
    """The model that it names. None where the checkpoint holds the base weights, as verl's does."""

    @property
    def files(self) -> list[Path]:
        return [self.folder / _SETTINGS, self.folder / _WEIGHTS]


def adapter_of(config: ModelConfig) -> Adapter | None:
    """The adapter in a model's folder, if it has one."""
    folder = Path(config.name)
    if _has_weights(folder):
        if (folder / _SETTINGS).exists():
            raise UserError(
                f"{folder} holds both a model and a LoRA adapter, which may or may not be merged "
                f"into it. If it is, remove the adapter_* files. If not, move them into "
                f"{folder / _BESIDE_THE_BASE}."
            )
        if not (folder / _BESIDE_THE_BASE).is_dir():
            return None
        _checked_settings(folder / _BESIDE_THE_BASE)
        return Adapter(folder / _BESIDE_THE_BASE, None)
    if not (folder / _SETTINGS).exists():
        return None
    settings = _checked_settings(folder)
    base = settings.get("base_model_name_or_path")
    if not base or not isinstance(base, str) or (Path(base) / _SETTINGS).exists():
        raise UserError(
            f"{folder / _SETTINGS}: set base_model_name_or_path to the plain model on which this "
            f"adapter was trained. It is {base!r}."
        )
    # The base takes this model's other settings, such as its dtype.
    named = {"name": base, "revision": settings.get("revision")}
    return Adapter(folder, config.model_copy(update=named))


def refuse_shards(folder: Path) -> None:
    """Refuse a checkpoint of verl's pickled shards, which only its merger can join."""
    if _has_weights(folder):
        return
    # verl keeps a config and a tokenizer in `huggingface`, beside the shards.
    for actor in (folder.parent if folder.name == "huggingface" else folder, folder / "actor"):
        for backend, pattern in _VERL_SHARDS.items():
            if any(actor.glob(pattern)):
                source, target = shlex.quote(str(actor)), shlex.quote(f"{actor}-merged")
                raise UserError(
                    f"{actor} holds verl's shards. Merge them, and give the new folder: python -m "
                    f"verl.model_merger merge --backend {backend} --local_dir {source} "
                    f"--target_dir {target}"
                )


def refuse_hub_adapter(name: str, commit: str) -> None:
    """Refuse a hub model with an adapter in a subfolder, as verl uploads it.

    Only top-level files are fetched, so the base weights would run without the adapter.
    """
    if hub.has_file(name, commit, f"{_BESIDE_THE_BASE}/{_SETTINGS}"):
        raise UserError(
            f"{name} holds base weights with a LoRA adapter beside them. Give its folder, and they "
            f"are merged: hf download {name} --local-dir FOLDER"
        )


def copy_files(files: Iterable[Path], folder: Path) -> None:
    """Make `folder` with a copy of each file, unless it is there already."""
    if not folder.is_dir():
        with replacing(folder) as scratch:
            scratch.mkdir()
            for file in files:
                shutil.copyfile(file, scratch / file.name)


def merge(adapter: Adapter, base: Path, config: ModelConfig, folder: Path) -> None:
    """Save the base weights with the adapter added, in `folder`.

    They are float32, since the changes that RL makes are often smaller than bfloat16 can hold.
    """
    from peft import PeftModel
    from safetensors import SafetensorError
    from transformers import AutoModelForCausalLM

    log.info("Merging the adapter in %s, once, into %s", adapter.folder, folder)
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            base,
            dtype="float32",
            use_safetensors=True,
            trust_remote_code=config.trust_remote_code,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"its base lacks {len(missing)} weights, such as {missing[0]}")
        adapted = PeftModel.from_pretrained(
            model, adapter.folder, torch_device="cpu", strict_adapter_check="error"
        )
        _untie_adapted_embeddings(adapted)
        merged = adapted.merge_and_unload(safe_merge=True)
    except (OSError, ValueError, RuntimeError, NotImplementedError, SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"The adapter in {adapter.folder} cannot be merged into {base}: {cause:.400}"
        ) from None
    merged.save_pretrained(folder)


def _untie_adapted_embeddings(model: Any) -> None:
    """Give the head its own weights, or merging into one tied layer would change both."""
    import torch

    layers = model.get_input_embeddings(), model.get_output_embeddings()
    if any(hasattr(layer, "base_layer") for layer in layers):  # peft has wrapped one of them.
        head = getattr(layers[1], "base_layer", layers[1])
        head.weight = torch.nn.Parameter(head.weight.detach().clone())


def _has_weights(folder: Path) -> bool:
    """Whether the folder holds a whole model, and not just an adapter."""
    is_model = (folder / "config.json").exists()
    return is_model and any(file.name != _WEIGHTS for file in folder.glob("*.safetensors"))


def _checked_settings(folder: Path) -> dict[str, Any]:
    """The settings of the adapter in `folder`, once it is known that it can be merged."""
    path = folder / _SETTINGS
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read: {error}.") from None
    if not isinstance(settings, dict) or settings.get("peft_type") != "LORA":
        raise UserError(f"{path} is not of a LoRA adapter. Merge it, and give the merged model.")
    if settings.get("lora_alpha") == 0:
        raise UserError(
            f"{path}: lora_alpha is 0, so the adapter would change nothing. verl's merger writes 0 "
            "when it does not know the value. Set the one that the run was trained with."
        )
    if not (folder / _WEIGHTS).exists():
        raise UserError(f"{folder} has no {_WEIGHTS}. No other weights are read.")
    refuse_lfs_pointer(folder / _WEIGHTS)
    return settings
