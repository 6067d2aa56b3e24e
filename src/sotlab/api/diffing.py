"""`sotlab diff`, from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sotlab.api.commands import run_command
from sotlab.api.experiments import RunResults, as_overrides, open_run

Place = str | os.PathLike[str]


def diff_models(
    base: Place,
    trained: Place,
    prompts: Place,
    out: Place,
    settings: Mapping[str, Any] | None = None,
) -> RunResults:
    """Run or resume a diff in the folder `out`, as `sotlab diff` does.

    `settings` are overrides by dotted key, such as `{"sampling.max_tokens": 64}`.
    """
    options = [f"--prompts={Path(prompts).expanduser()}", f"--out={Path(out).expanduser()}"]
    models = [os.path.expanduser(model) for model in (base, trained)]  # noqa: PTH111
    run_command(["diff", *options, "--", *models, *as_overrides(settings)])
    return open_run(out)
