"""An SAE from a sae-lens release or a folder, ready to read the model's own activations."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from sotlab.engines.files import file_digest
from sotlab.errors import UserError, suggest
from sotlab.features import sparsify
from sotlab.features.config import SaeConfig
from sotlab.runs.hashing import digest

_FORCED, _WAIVED = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


def load_sae(config: SaeConfig, folder: Path | None) -> Any:
    """In float32. The model that its config names is ignored: the paper's names the wrong one."""
    from sae_lens import SAE

    name = folder or f"{config.release}/{config.id}"
    try:
        with warnings.catch_warnings(), tensors_only():
            warnings.filterwarnings("ignore", "norm_scaling_factor not found")
            if folder and _is_sparsify(folder):
                sae = sparsify.load_sparsify(folder)
            elif folder:
                sae = SAE.load_from_disk(folder, dtype="float32")
            else:
                _check_release(config)
                sae = SAE.from_pretrained(config.release, config.id)
    except UserError:
        raise
    except Exception as error:  # From the hub, safetensors, or any of sae-lens's many loaders.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The SAE {name} does not load ({type(error).__name__}: {cause})."
        ) from None
    unfolded = sae.cfg.normalize_activations in ("expected_average_only_in", "covariance_whitening")
    if unfolded != bool(config.scale):
        raise UserError(
            f"The SAE {name} was trained on input scaled by an unknown amount. Set sae.scale."
            if unfolded
            else f"The SAE {name} has its scale in its weights already. Remove sae.scale."
        )
    if config.scale:
        sae.fold_activation_norm_scaling_factor(config.scale)
    if getattr(sae.cfg, "rescale_acts_by_decoder_norm", False):
        # Otherwise a row of W_dec is not what one unit of its feature adds.
        sae.fold_W_dec_norm()
    sae.turn_off_forward_pass_hook_z_reshaping()
    return sae.requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def tensors_only() -> Iterator[None]:
    """Some releases exist only as torch's pickles. No setting may let one of those run code."""
    before = {name: os.environ.pop(name) for name in (_FORCED, _WAIVED) if name in os.environ}
    os.environ[_FORCED] = "1"
    try:
        yield
    finally:
        del os.environ[_FORCED]
        os.environ.update(before)


def source_fingerprint(config: SaeConfig) -> str:
    """Of an SAE that is loaded."""
    if config.folder is None:
        return digest([config.release, config.id, config.scale])
    weights = sparsify.WEIGHTS if _is_sparsify(config.folder) else "sae_weights.safetensors"
    files = [config.folder / "cfg.json", config.folder / weights]
    for file in (file for file in files if not file.is_file()):
        raise UserError(
            f"sae.folder: {config.folder} has no {file.name}. Give one of sae-lens or sparsify."
        )
    return digest([*map(file_digest, files), config.scale])


def _is_sparsify(folder: Path) -> bool:
    return (Path(folder) / sparsify.WEIGHTS).is_file()


def neuronpedia_address(config: SaeConfig) -> str | None:
    """A feature's page is this, a slash and its index."""
    release = _releases().get(config.release) if config.release else None
    name = release and release.neuronpedia_id.get(config.id)
    return f"https://www.neuronpedia.org/{name}" if name else None


def _releases() -> dict[str | None, Any]:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return get_pretrained_saes_directory()


def _check_release(config: SaeConfig) -> None:
    releases, name, wanted = _releases(), config.release or "", config.id or ""
    if name not in releases and "/" not in name:
        raise UserError(f"sae.release: unknown {name!r}. {suggest(name, map(str, releases))[:300]}")
    if name in releases and wanted not in (known := releases[name].saes_map):
        raise UserError(f"sae.id: {name} has no {wanted!r}. {suggest(wanted, known)[:300]}")
