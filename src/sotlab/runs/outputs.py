"""A file that a command writes where the user says, and the rule for what it may replace.

A command replaces only what it wrote itself from the same inputs. A hidden receipt beside the
file says what that was.
"""

import filecmp
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sotlab.errors import UserError
from sotlab.runs import atomic
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import input_digests
from sotlab.runs.settings import Role, keys_with_roles


class _Receipt(BaseModel):
    inputs: str
    contents: list[str]
    """Digests of the file before and after it was last replaced, as a kill may come between."""


def _same_bytes(old: Path, new: Path) -> bool:
    return filecmp.cmp(old, new, shallow=False)


class Output:
    """A file, or a new folder, to be written.

    `inputs` are the command's name and all that decides the contents: JSON values, configs, and
    paths, which stand for what they hold. Without them, nothing is ever replaced. `option` is
    what the user changes to write elsewhere.
    """

    def __init__(self, path: Path, inputs: Any = None, option: str = "--out") -> None:
        self.path, self._option = path, option
        self._inputs = None if inputs is None else digest(_identity(inputs))
        self._receipt_path = path.parent / f".{path.name}.sotlab"

    def check(self) -> None:
        """Refuse, before any work, a place that holds something else."""
        self._check_parents()
        if obstacle := self.obstacle():
            raise self._refusal(obstacle)

    def has_receipt(self) -> bool:
        return self._receipt_path.exists()

    def obstacle(self) -> str | None:
        """Why what is there may not be replaced. None if it may, or if nothing is there."""
        if not os.path.lexists(self.path) or (self.path.is_dir() and not any(self.path.iterdir())):
            return None
        if self._inputs is None or not self.path.is_file():
            return "exists"
        try:
            receipt = _Receipt.model_validate_json(self._receipt_path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return "exists, and there is no record that this command wrote it"
        if _contents(self.path) not in receipt.contents:
            return "has been changed since sotlab wrote it"
        if receipt.inputs != self._inputs:
            return "was made from other inputs or settings"
        return None

    @contextmanager
    def replacing(self, keeps: Callable[[Path, Path], bool] = _same_bytes) -> Iterator[Path]:
        """Yield a scratch path, which takes the place of the output in one rename on success.

        Any file may give way to one that loses nothing of it, which `keeps(old, new)` decides.
        """
        self._check_parents()
        with atomic.replacing(self.path) as scratch:
            yield scratch
            obstacle = self.obstacle()
            if obstacle and not (self.path.is_file() and keeps(self.path, scratch)):
                raise self._refusal(obstacle)
            if self.path.is_dir():
                self.path.rmdir()
            if self._inputs is not None:
                files = [path for path in (self.path, scratch) if path.is_file()]
                receipt = _Receipt(inputs=self._inputs, contents=list(map(_contents, files)))
                atomic.write_text(self._receipt_path, receipt.model_dump_json())

    def write_text(self, text: str) -> None:
        with self.replacing() as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace")

    def remove(self) -> None:
        """Delete it, if it may be replaced."""
        if self.path.is_file() and not self.obstacle():
            self.path.unlink()
            self._receipt_path.unlink()

    def _check_parents(self) -> None:
        for parent in self.path.parents:
            if os.path.lexists(parent) and not parent.is_dir():
                raise UserError(f"{parent} is a file. Give {self._option} a folder.")

    def _refusal(self, obstacle: str) -> UserError:
        return UserError(f"{self.path} {obstacle}. Move it, or choose another {self._option}.")


def _identity(value: Any) -> Any:
    """The inputs as JSON. Where a model runs, and where a file lies, are no part of it."""
    if isinstance(value, Path):
        # What a pipe holds cannot be known beforehand, so it is like no earlier input.
        return input_digests([], [value]).get(str(value)) or os.urandom(16).hex()
    if isinstance(value, BaseModel):
        leaves = keys_with_roles(value)
        settings = {key: leaf for key, role, leaf in leaves if role is not Role.EXECUTION}
        return [settings, sorted(input_digests([value]).values())]
    if isinstance(value, Mapping):
        return {str(key): _identity(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    return value


def _contents(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
