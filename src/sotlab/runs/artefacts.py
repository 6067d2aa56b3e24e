"""Costly artefacts, stored under a hash of their inputs and built once."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sotlab.runs.atomic import replacing
from sotlab.runs.hashing import digest

log = logging.getLogger(__name__)


def stored(home: Path, kind: str, inputs: Mapping[str, Any], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills from `inputs`. It exists only once it is complete."""
    folder = home / f"{kind}-{digest(inputs)[:16]}"
    if folder.is_dir():
        log.info("Reusing %s", folder)
        return folder
    with replacing(folder) as scratch:
        scratch.mkdir()
        build(scratch)
        (scratch / "inputs.json").write_text(json.dumps(inputs, indent=2))
    return folder
