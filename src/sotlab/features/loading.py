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
from sotlab.features import centring, sparsify
from sotlab.features.config import SaeConfig
from sotlab.features.hooks import is_off_the_stream, stream_layer
from sotlab.runs.hashing import digest
from sotlab.text.lfs import refuse_lfs_pointer

_WEIGHTS = "sae_weights.safetensors"
_FORCED, _WAIVED = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


def load_sae(config: SaeConfig, folder: Path | None) -> Any:
    """The SAE as sae-lens's module, in float32.

    The model that its config names is ignored: that of the paper's SAE names the wrong one.
    """
    name = folder or f"{config.release}/{config.id}"
    try:
        with warnings.catch_warnings(), tensors_only():
            warnings.filterwarnings("ignore", "norm_scaling_factor not found")
            warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained")
            sae = _from_folder(Path(folder)) if folder else _from_hub(config)
    except UserError:
        raise
    except Exception as error:  # From the hub, safetensors, or any of sae-lens's many loaders.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The SAE {name} does not load ({type(error).__name__}: {cause})."
        ) from None
    _check_input(sae, config.hook, str(name))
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
    if centring.is_centred(sae):
        centring.centre_input(sae)
    sae.turn_off_forward_pass_hook_z_reshaping()
    return sae.requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")


def _from_folder(folder: Path) -> Any:
    from sae_lens import SAE

    if _is_sparsify(folder):
        return sparsify.load_sparsify(folder)
    refuse_lfs_pointer(folder / _WEIGHTS)
    return SAE.load_from_disk(folder, dtype="float32")


def _from_hub(config: SaeConfig) -> Any:
    from sae_lens import SAE

    assert config.release and config.id
    _check_release(config)
    releases = _releases()
    is_listed = config.release in releases
    if not is_listed and (folder := sparsify.download_sparsify(config.release, config.id)):
        return sparsify.load_sparsify(folder)
    sae = SAE.from_pretrained(config.release, config.id)
    # Named by its repository, an SAE lacks what only sae-lens's list says of its model.
    for release in releases.values():
        if release.repo_id == config.release and config.id in release.saes_map.values():
            listed = (release.config_overrides or {}).get("model_from_pretrained_kwargs", {})
            sae.cfg.metadata.model_from_pretrained_kwargs = centring.model_processing(sae) | listed
    return sae


def _check_input(sae: Any, hook: str | None, name: str) -> None:
    """Refuse to feed an SAE what it was not trained on."""
    trained_on = sae.cfg.metadata.hook_name or ""
    if hook and is_off_the_stream(trained_on) and stream_layer(hook) is not None:
        raise UserError(
            f"The SAE {name} reads {trained_on}, and only the residual stream between layers can "
            f"be steered. It was not trained on {hook}, so give no layer and no hook."
        )
    folds_values = centring.model_processing(sae).get("fold_value_biases")
    if folds_values and trained_on.endswith(("hook_z", "hook_v")):
        raise UserError(
            f"The SAE {name} was trained with fold_value_biases, which changes {trained_on}. "
            "sotlab reads a model as it is stored."
        )


@contextmanager
def tensors_only() -> Iterator[None]:
    """Let torch unpickle only tensors, whatever the settings. Some releases are only pickles."""
    before = {name: os.environ.pop(name) for name in (_FORCED, _WAIVED) if name in os.environ}
    os.environ[_FORCED] = "1"
    try:
        yield
    finally:
        del os.environ[_FORCED]
        os.environ.update(before)


def source_fingerprint(config: SaeConfig) -> str:
    """A digest of where a loaded SAE comes from: its release, or the files in its folder."""
    if config.folder is None:
        return digest([config.release, config.id, config.scale])
    weights = sparsify.WEIGHTS if _is_sparsify(config.folder) else _WEIGHTS
    files = [config.folder / "cfg.json", config.folder / weights]
    if missing := [file.name for file in files if not file.is_file()]:
        raise UserError(
            f"sae.folder: {config.folder} has no {missing[0]}. Give one of sae-lens or sparsify."
        )
    return digest([*map(file_digest, files), config.scale])


def _is_sparsify(folder: Path) -> bool:
    return (Path(folder) / sparsify.WEIGHTS).is_file()


def neuronpedia_address(config: SaeConfig) -> str | None:
    """The SAE's address on Neuronpedia, if any. A feature's page adds a slash and its index."""
    release = _releases().get(config.release) if config.release else None
    name = release.neuronpedia_id.get(config.id) if release else None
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
