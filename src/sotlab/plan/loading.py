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
from sotlab.runs.config import Tree, apply_overrides, merge, validate
from sotlab.runs.plugins import load_module, plugin_file

STUDIES = (
    *("demo", "traces", "steering", "emergence"),
    *("interaction-tax", "collaboration-gap", "norms", "war-room", "bridges"),
)
"""Each is the file `study.py` in its package under `studies`."""


@dataclass(frozen=True)
class Study:
    """What a study's file holds."""

    title: str
    config: type[StudyConfig]
    declare: Callable[[Any, Plan], None]
    smoke: Callable[[Any], Mapping[str, Any]]
    """The sizes of a smoke run that do not follow from the config's types."""

    def configured(
        self, tree: Tree, overrides: Sequence[str], source: str, smoke: bool
    ) -> StudyConfig:
        """The overrides go over the sizes of a smoke run too."""
        tree = apply_overrides(tree, overrides)
        config = validate(self.config, tree, source)
        if not smoke:
            return config
        sizes = merge(smoke_sizes(config), self.smoke(config))
        tree = merge(merge(_default_sections(config, tree), tree), sizes | {"smoke": True})
        tree = apply_overrides(tree, overrides)
        tree = merge(tree, smoke_budgets(tree, sizes))
        needs = validate(self.config, tree, source).needs
        return validate(self.config, on_smoke_runs(tree, needs), source)


def load_study(name: Any, source: str) -> Study:
    """A built-in name, `file.py`, or `file.py:function` for a function not called `study`."""
    function = "study"
    if isinstance(name, str) and (file := plugin_file(name)):
        module = load_module(str(file), "study")
        function = name.rpartition(".py")[2].removeprefix(":") or function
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
    title = (module.__doc__ or name).strip().partition("\n")[0]
    return Study(title, config, declare, getattr(module, "smoke", lambda _: {}))


def _default_sections(config: StudyConfig, tree: Tree) -> Tree:
    """Sections by name that are left at their defaults, which a size alone would replace."""
    return {
        key: config.model_dump(include={key}, exclude_unset=False, mode="json")[key]
        for key, value in config
        if key not in tree and isinstance(value, dict) and smoke_sizes(value)
    }
