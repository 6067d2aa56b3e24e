"""The folders that ship with sotlab, in a checkout or in an installed wheel."""

from pathlib import Path

from sotlab.errors import UserError

FOLDERS = ("configs", "experiments", "slurm")
PACKAGE = Path(__file__).resolve().parents[1]


def bundled(name: str) -> Path:
    """The folder `configs`, `experiments` or `slurm`. They are siblings in either layout."""
    if name not in FOLDERS:
        raise ValueError(f"{name!r} is not one of the bundled folders {FOLDERS}")
    in_checkout = PACKAGE.parent.name == "src" and not (PACKAGE / "_bundled").is_dir()
    folder = (PACKAGE.parents[1] if in_checkout else PACKAGE / "_bundled") / name
    if not folder.is_dir():
        raise UserError(f"This install of sotlab lacks {folder}. Install sotlab again.")
    return folder
