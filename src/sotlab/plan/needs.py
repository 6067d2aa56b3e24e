"""Earlier runs that an experiment reads, and how they are built when they are missing."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.plan.config import StudyConfig
from sotlab.runs.config import Tree, merge, validate
from sotlab.runs.folder import Run
from sotlab.runs.settings import Role, keys_with_roles

_SMOKE = "-smoke"


def unbuilt(config: StudyConfig, out: Path) -> Iterator[tuple[Path, Tree]]:
    """The folder and experiment of each needed run that is unfinished.

    A finished run is taken as it is, however it was made.
    """
    for name, tree in config.needs.items():
        earlier = Run(Path(name))
        if earlier.path.resolve() == out.resolve():
            raise UserError(f"needs: {name} is this run's own folder. Choose another --out.")
        if not earlier.summary_path.exists():
            yield earlier.path, merge({"checkpoints": str(config.checkpoints)}, tree)
        elif earlier.manifest().fixed.get("smoke") and not config.smoke:
            raise UserError(f"needs: {name} is a smoke run. Move it away, and it will be built.")


def check_resumable(run: Run, config: StudyConfig) -> None:
    """Refuse to resume a needed run under other settings than those of whoever began it."""
    if not (run.config_path.exists() and run.results.table_names()):
        return
    stored = validate(type(config), run.stored_settings(), str(run.config_path))
    then, now = (
        {key: value for key, role, value in keys_with_roles(version) if role is not Role.EXECUTION}
        for version in (stored, config)
    )
    for key in then | now:
        if then.get(key) != now.get(key):
            raise UserError(
                f"needs: {run.path} is unfinished, and was begun with another {key}. Finish it "
                f"with `sotlab run {run.config_path}`, or move it away."
            )


def on_smoke_runs(tree: Tree, names: Iterable[str]) -> Tree:
    """A smoke run builds small inputs beside the real ones, and reads those in their place."""
    moved = {Path(name): str(Path(name)).removesuffix(_SMOKE) + _SMOKE for name in names}
    redirected = _redirected(tree, moved)
    needs = {moved[Path(name)]: needed for name, needed in redirected.get("needs", {}).items()}
    return redirected | {"needs": needs}


def _redirected(tree: Tree, moved: Mapping[Path, str]) -> Tree:
    def redirected(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(redirected, value))
        return _redirected(value, moved) if isinstance(value, dict) else value

    changed = {key: redirected(value) for key, value in tree.items()}
    if isinstance(folder := tree.get("run"), str) and Path(folder) in moved:
        changed["run"] = moved[Path(folder)]
        # Such a run keeps only its last checkpoint, and has only the first seed.
        changed |= {"step": None} if tree.get("step") else {}
        changed |= {"seed": 0} if tree.get("seed") else {}
    return changed
