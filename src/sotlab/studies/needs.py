"""Earlier runs that an experiment reads, and how they are built when they are missing."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.config import Tree, merge
from sotlab.runs.folder import Run
from sotlab.studies.study import StudyConfig

_SMOKE = "-smoke"


def unbuilt(config: StudyConfig, out: Path) -> Iterator[tuple[Path, Tree]]:
    """The folder and experiment of each. A finished run is taken as it is, however it was made."""
    for name, tree in config.needs.items():
        earlier = Run(Path(name))
        if earlier.path.resolve() == out.resolve():
            raise UserError(f"needs: {name} is this run's own folder. Choose another --out.")
        if not earlier.summary_path.exists():
            yield earlier.path, merge({"checkpoints": str(config.checkpoints)}, tree)
        elif earlier.manifest().fixed.get("smoke") and not config.smoke:
            raise UserError(f"needs: {name} is a smoke run. Move it away, and it will be built.")


def on_smoke_runs(tree: Tree) -> Tree:
    """A smoke run builds small inputs beside the real ones, and reads those in their place."""
    needs = tree.get("needs") or {}
    moved = {Path(name): str(Path(name)).removesuffix(_SMOKE) + _SMOKE for name in needs}
    own = _redirected({key: value for key, value in tree.items() if key != "needs"}, moved)
    return own | {"needs": {moved[Path(name)]: needed for name, needed in needs.items()}}


def _redirected(tree: Tree, moved: Mapping[Path, str]) -> Tree:
    changed: dict[str, Any] = {
        key: _redirected(value, moved) if isinstance(value, dict) else value
        for key, value in tree.items()
    }
    if isinstance(folder := tree.get("run"), str) and Path(folder) in moved:
        changed["run"] = moved[Path(folder)]
        # Such a run keeps only its last checkpoint, and has only the first seed.
        changed |= {"step": None} if tree.get("step") else {}
        changed |= {"seed": 0} if tree.get("seed") else {}
    return changed
