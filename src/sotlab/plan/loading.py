"""A study by name or by file, and its config from an experiment's settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.plan.config import StudyConfig
from sotlab.plan.needs import on_smoke_runs
from sotlab.plan.plan import Plan
from sotlab.plan.smoke import smoke_budgets, smoke_sizes
from sotlab.plan.sweep import Grid, Point, as_overrides, grid_of, points_of
from sotlab.runs.config import Tree, apply_overrides, merge, validate
from sotlab.runs.plugins import load_function, load_module
from sotlab.runs.references import Reference, folded

STUDIES = (
    *("demo", "traces", "steering", "emergence", "diff"),
    *("interaction-tax", "collaboration-gap", "norms", "war-room", "bridges"),
)
"""Each is the file `study.py` in its package under `studies`."""


@dataclass(frozen=True)
class Study:
    """What a study's file holds."""

    title: str
    method: str
    """The second paragraph of its docstring, as the title is the first line."""
    paper: str
    """The paper that it follows, and what may be compared with it."""
    config: type[StudyConfig]
    declare: Callable[[Any, Plan], None]
    smoke: Callable[[Any], Mapping[str, Any]]
    """The sizes of a smoke run that do not follow from the config's types."""

    def settled(
        self, tree: Tree, overrides: Sequence[str], source: str, smoke: bool, on_cluster: bool
    ) -> tuple[Tree, Grid]:
        """The settings before any point of a sweep, and its grid. Overrides go over smoke sizes."""
        tree = apply_overrides(tree, overrides)
        grid = grid_of(tree.get("sweep"), source, smoke)
        for override in overrides:
            if (key := override.partition("=")[0]) in grid:
                raise UserError(f"{key} is swept. Set sweep.{key} to a list, or to null.")
        tree = _without_sweep(tree)
        if not smoke:
            return tree, grid
        first = points_of(grid)[0]
        config = self.at(tree, first, source)
        sizes = self._sizes(config)
        if on_cluster:  # Its parallelism is what is likeliest to break.
            sizes.pop("hardware", None)
        tree = merge(_default_sections(config, apply_overrides(tree, as_overrides(first))), tree)
        for key, values in grid.items():
            if any(isinstance(value, dict) for value in values):  # Each has sizes of its own.
                grid[key] = [
                    merge(
                        value, _pop(self._sizes(self.at(tree, first | {key: value}, source)), key)
                    )
                    if isinstance(value, dict)
                    else value
                    for value in values
                ]
                _pop(sizes, key)
        tree = _without_sweep(apply_overrides(merge(tree, sizes | {"smoke": True}), overrides))
        tree = merge(tree, smoke_budgets(tree, sizes))
        return on_smoke_runs(tree, self.at(tree, points_of(grid)[0], source).needs), grid

    def at(self, tree: Tree, point: Point, source: str) -> StudyConfig:
        """The config at one point of a sweep."""
        return validate(self.config, apply_overrides(tree, as_overrides(point)), source)

    def _sizes(self, config: StudyConfig) -> Tree:
        return merge(smoke_sizes(config), self.smoke(config))


def load_study(name: Any, source: str) -> Study:
    """A built-in name, `file.py`, or `file.py:function` for a function not called `study`."""
    name, function = folded(name), "study"
    reference = Reference.parsed(name) if isinstance(name, str) else None
    if reference and reference.is_file:
        module = load_module(reference.source, "study")
        function = reference.name or function
    elif name in STUDIES:
        module = import_module(f"sotlab.studies.{name.replace('-', '_')}.study")
    else:
        problem = f"unknown study {name!r}" if name else "the key 'study' is required"
        raise UserError(f"{source}: {problem}. {suggest(str(name), STUDIES)} Your own is file.py.")
    config, declare = getattr(module, "Config", None), getattr(module, function, None)
    if not (isinstance(config, type) and issubclass(config, StudyConfig) and callable(declare)):
        raise UserError(
            f"{name} needs `class Config(StudyConfig)` and `def {function}(config, plan)`."
        )
    if reference and reference.call:
        declare = load_function(name, "study")
    title, _, rest = (module.__doc__ or name).strip().partition("\n")
    method = " ".join(rest.strip().partition("\n\n")[0].split())
    paper = str(getattr(module, "PAPER", ""))
    return Study(title, method, paper, config, declare, getattr(module, "smoke", lambda _: {}))


def _default_sections(config: StudyConfig, tree: Tree) -> Tree:
    """Sections by name that are left at their defaults, which a size alone would replace."""
    return {
        key: config.model_dump(include={key}, exclude_unset=False, mode="json")[key]
        for key, value in config
        if key not in tree and isinstance(value, dict) and smoke_sizes(value)
    }


def _without_sweep(tree: Tree) -> Tree:
    return {key: value for key, value in tree.items() if key != "sweep"}


def _pop(tree: Tree, dotted: str) -> Tree:
    """Remove the section at a dotted key, and return it."""
    key, _, rest = dotted.partition(".")
    if not isinstance(tree.get(key), dict):
        return {}
    return _pop(tree[key], rest) if rest else tree.pop(key)
