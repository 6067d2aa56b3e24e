"""Models on the Hugging Face hub or a mirror of it: which commit a name means, and its files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sotlab.errors import UserError

_CONFIG = "config.json"
# Mistral ships the same weights again under the name `consolidated`.
_WEIGHTS = re.compile(r"(?!consolidated)[^/]+\.safetensors")


def is_hub_id(name: str) -> bool:
    """Whether the name has the form of a hub id, and is no folder here."""
    return not Path(name).is_dir() and bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name))


def resolve_commit(name: str, revision: str | None) -> str:
    """The commit that the model's config comes from. With no network, the one in the cache.

    A mirror's own record of a model can name a commit whose files it does not hold.
    """
    from huggingface_hub import hf_hub_download

    with _asking_for(name, revision):
        return Path(hf_hub_download(name, _CONFIG, revision=revision)).parent.name


def file_names(name: str, commit: str) -> list[str]:
    """The paths of all the files in a commit."""
    from huggingface_hub import HfApi

    with _asking_for(name, commit):
        return HfApi().list_repo_files(name, revision=commit)


def has_file(name: str, commit: str, path: str) -> bool:
    """Whether the commit has this small file. The cache keeps either answer, for use offline."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if (known := try_to_load_from_cache(name, path, revision=commit)) is not None:
        return isinstance(known, str)  # Anything else marks a file known not to exist.
    with _asking_for(name, commit):
        try:
            return bool(hf_hub_download(name, path, revision=commit))
        except errors.EntryNotFoundError:
            return False


def size_text(name: str, revision: str | None) -> str:
    """How large its weights are and whether it is gated, as far as the hub says."""
    from huggingface_hub import HfApi

    try:
        with _asking_for(name, revision):
            about = HfApi().model_info(name, revision=revision, files_metadata=True, timeout=10)
    except UserError:
        return "size unknown"
    weights = [file for file in about.siblings or () if _WEIGHTS.fullmatch(file.rfilename)]
    size = sum(file.size or 0 for file in weights)
    return (f"{size / 1e9:,.1f} GB" if size else "size unknown") + (
        ", gated" if about.gated else ""
    )


def download(name: str, commit: str, patterns: Sequence[str]) -> Path:
    """The commit's folder in the cache, with the top-level files that match."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Shows nothing for files that are already in the cache."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"delay": 2})

    with _asking_for(name, commit):
        folder = Path(
            snapshot_download(
                name,
                revision=commit,
                allow_patterns=list(patterns),
                ignore_patterns=["*/*", "consolidated*"],
                tqdm_class=LateBar,
            )
        )
    if all(path.name == _CONFIG for pattern in patterns for path in folder.glob(pattern)):
        file_names(name, commit)  # If the listing failed, the cache stood in. This says why.
    return folder


def cached_folder(name: str, revision: str | None) -> Path | None:
    """Where the model is, in whole or in part, if it has been downloaded. Asks nobody."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, _CONFIG, revision=revision) if is_hub_id(name) else None
    return Path(config).parent if isinstance(config, str) else None


@contextmanager
def _asking_for(name: str, revision: str | None) -> Iterator[None]:
    """Turn any failure of a request to the hub into a `UserError` that names its cause."""
    if not is_hub_id(name):
        raise UserError(f"The model {name!r} is neither a folder nor a hub id. Check the name.")
    try:
        yield
    except Exception as error:  # The hub's HTTP library, and so its errors, vary by release.
        raise UserError(f"The model {name!r} {_why_not(error, revision)}") from None


def _why_not(error: Exception, revision: str | None) -> str:
    """Why the hub gave no model, as the rest of a sentence that begins with its name."""
    from huggingface_hub import constants, errors

    answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    response = answer.response if isinstance(answer, errors.HfHubHTTPError) else None
    if isinstance(error, errors.HFValidationError):
        return "is neither a folder nor a hub id. Check the name."
    if constants.HF_HUB_OFFLINE:
        return "is not downloaded, and HF_HUB_OFFLINE is set. Download it online."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"has no revision {revision!r} on the hub."
    if response is not None and response.status_code in (401, 403):
        return (
            f"is not a folder, and the hub answered {response.status_code}. Check the name. "
            "If it is gated, accept its terms and run `hf auth login`."
        )
    if response is not None and response.status_code == 404:
        return (
            f"is not a folder, and the hub has no {response.url.path}. "
            "Check the name, and any mirror in HF_ENDPOINT."
        )
    cause = str(error.__cause__ or error).strip().partition("\n")[0]
    return (
        f"is not downloaded, and the hub did not supply it ({type(error).__name__}: {cause}). "
        "Check the network and the disk, or download it where there is a network."
    )
