"""A full disk, reported alike whichever library met it."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NEARLY_NOTHING = 2**16


class DiskFull(OSError):
    def __init__(self, path: Path | str, code: int = errno.ENOSPC) -> None:
        super().__init__(code, os.strerror(code), str(path))

    def __str__(self) -> str:
        return (
            f"{self.filename} cannot be written: {self.strerror}. Make room, and run the same "
            "command again. Finished calls are kept."
        )


def lack_of_room(error: BaseException | None) -> int | None:
    """The errno behind an error that came of a full disk, or None."""
    # safetensors gives only the words, and torch raises another error on top.
    while error is not None:
        for code in _NO_ROOM:
            if getattr(error, "errno", None) == code or f"(os error {code})" in str(error):
                return code
        error = error.__context__
    return None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Raise `DiskFull` for any error within that came of a full disk."""
    try:
        yield
    except DiskFull:
        raise
    except Exception as error:
        if code := lack_of_room(error):
            raise DiskFull(path, code) from error
        # torch.save says only that its stream failed.
        if isinstance(error, RuntimeError) and _is_full(path.parent):
            raise DiskFull(path) from error
        raise


def _is_full(folder: Path) -> bool:
    return folder.is_dir() and shutil.disk_usage(folder).free < _NEARLY_NOTHING
