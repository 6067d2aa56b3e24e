"""What plug-ins read for a stored result, kept beside it.

A key cannot hold this, since a file that is opened only in a call is not known beforehand. So
results with one key come in editions, and the one to use is the one whose record still holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from sotlab.errors import UserError
from sotlab.runs.atomic import write_text
from sotlab.runs.plugins import edited_meanwhile, reads_of
from sotlab.runs.reads import Reads, digest_now


@dataclass(frozen=True)
class ReadRecord:
    """A `Reads` in a file. A missing file stands for a record of nothing."""

    path: Path

    def stored(self) -> Reads:
        try:
            return Reads.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return Reads()
        except ValidationError:
            raise UserError(f"{self.path} is damaged. Restore it, or delete its folder.") from None

    def holds(self, references: Sequence[str]) -> bool:
        """Whether those plug-ins would read the same now."""
        now = reads_of(references)
        stored = self.stored().merged(Reads(written=now.written))
        if stored.merged(reads_of(references, at_load=True)).files.keys() != stored.files.keys():
            return False
        return all(
            (now.files.get(name) or digest_now(name)) == then for name, then in stored.files.items()
        )

    def begin(self) -> None:
        if not self.path.exists():
            self._save(Reads())

    def add(self, reads: Reads) -> None:
        """Record more reads. Call it before anything that rests on them is stored."""
        stored = self.stored()
        if differing := stored.differences(reads):
            raise edited_meanwhile(differing[0])
        if (merged := stored.merged(reads)) != stored:
            self._save(merged)

    def _save(self, reads: Reads) -> None:
        write_text(self.path, reads.model_dump_json(indent=2) + "\n")
