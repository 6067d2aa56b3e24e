"""Costly artefacts, stored under a hash of their inputs and built once."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.runs.atomic import replacing
from sotlab.runs.hashing import digest
from sotlab.runs.replaying import check_new_work

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Artefact:
    """A folder under `home`, such as an SAE's, that is named for what it was made from."""

    home: Path
    kind: str
    inputs: Mapping[str, Any]

    @property
    def path(self) -> Path:
        """The folder exists only once it is complete."""
        return self.home / f"{self.kind}-{digest(self.inputs)[:16]}"

    def ensure(self, build: Callable[[Path], None]) -> Path:
        """Its folder, which `build` fills if it is not there yet."""
        if self.path.is_dir():
            log.info("Reusing %s", self.path)
            return self.path
        check_new_work(str(self.path))
        with replacing(self.path) as scratch:
            scratch.mkdir()
            build(scratch)
            (scratch / "inputs.json").write_text(json.dumps(self.inputs, indent=2))
        return self.path
