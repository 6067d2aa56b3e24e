"""The small text that Git leaves in place of a large file that it has not fetched."""

from pathlib import Path

from sotlab.errors import UserError

_POINTER = b"version https://git-lfs.github.com/spec/"


def refuse_lfs_pointer(path: Path) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        if file.read(len(_POINTER)) == _POINTER:
            raise UserError(
                f"{path} is a Git LFS pointer, and not the file itself. Run `git lfs pull` in its "
                "repository."
            )
