"""`datasets`, with its errors made plain."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from sotlab.errors import UserError

_HUB_FIX = (
    "Check the name and the network, or give a local file. For a gated dataset such "
    "as GPQA, accept its terms on the hub and run `hf auth login`."
)


def load_dataset(label: str, path: str, **options: Any) -> Any:
    """A dataset from the hub or from files. `label` names it in an error."""
    import datasets

    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # Or reading a local file would call home.
    if revision := options.get("revision"):
        # Offline, `datasets` takes the newest copy in its cache folder, whatever the revision.
        folder = Path(datasets.config.HF_DATASETS_CACHE) / "revisions" / quote(revision, safe="")
        options["cache_dir"] = str(folder)
    try:
        return datasets.load_dataset(path, **options)
    except Exception as error:  # From the hub, its HTTP client, pyarrow or pandas.
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        fix = "Check the file." if "data_files" in options else _HUB_FIX
        raise UserError(f"The dataset {label} does not load ({cause:.300}). {fix}") from None
