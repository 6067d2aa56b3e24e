"""Typed defaults, then a YAML file, then dotted overrides."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from sotlab.errors import UserError, suggest
from sotlab.runs import upgrade
from sotlab.runs.references import Reference, as_section, folded, is_plugin
from sotlab.runs.sources import note_source
from sotlab.runs.yaml_files import TOO_DEEP, PastLimit, Tally, parse_yaml
from sotlab.runs.yaml_files import read_yaml as read_yaml
from sotlab.text.limits import DEPTH, INCLUDED_FILES, YAML_BYTES
from sotlab.text.secrets import redact

Config = TypeVar("Config", bound=BaseModel)
Tree = dict[str, Any]


def read_config(path: Path) -> Tree:
    """A config file, in which any section may start from another file with `from: PATH`."""
    return _include(path, (), Tally(), 0)


def _include(path: Path, parents: tuple[Path, ...], tally: Tally, depth: int) -> Tree:
    tally.files += 1
    if len(parents) > DEPTH or tally.files > INCLUDED_FILES:
        raise UserError(
            f"{path}: `from` leads through more than {DEPTH} files in a row, or is used more than "
            f"{INCLUDED_FILES:,} times. Put more in one file."
        )
    tree = read_yaml(path, tally)
    note_source(path)
    if path.name == "config.yaml" and upgrade.is_outdated(path.parent):
        tree = upgrade.settings(tree)
    if path.resolve() in parents:
        raise UserError(f"{path}: includes itself through `from`.")
    return _expand(tree, path.parent, (*parents, path.resolve()), tally, depth)


def _expand(
    tree: Tree,
    folder: Path,
    parents: tuple[Path, ...],
    tally: Tally,
    depth: int,
    in_sweep: bool = False,
) -> Tree:
    if depth >= DEPTH:
        raise UserError(f"{parents[-1] if parents else 'An override'}: {TOO_DEEP}.")

    def expanded(value: Any, in_sweep: bool) -> Any:
        if isinstance(value, list):  # Only a sweep lists whole sections.
            return [
                expanded(item, in_sweep) if in_sweep else _located(item, folder) for item in value
            ]
        if isinstance(value, dict):
            return _expand(value, folder, parents, tally, depth + 1, in_sweep)
        return _located(value, folder)

    section = {
        key: expanded(value, in_sweep or key == "sweep")
        for key, value in tree.items()
        if key != "from"
    }
    if "from" not in tree:
        return section
    return merge(_include(folder / str(tree["from"]), parents, tally, depth), section)


def _located(value: Any, folder: Path) -> Any:
    """A Python file that is not in the working folder is looked for beside the config's file."""
    plugin = Reference.parsed(value) if isinstance(value, str) else None
    if plugin and plugin.is_file and not os.path.exists(plugin.source):  # noqa: PTH110
        beside = str(folder / plugin.source)
        if os.path.isfile(beside):  # noqa: PTH113
            return str(replace(plugin, source=beside))
    return value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    """`changes` over `base`, section by section. Text in place of a section is its `name`."""
    merged = dict(base)
    for key, new in changes.items():
        old = merged.get(key)
        if isinstance(old, str) and isinstance(new, dict):
            is_call = "args" in new or "function" in new
            old = as_section(old) if is_call and is_plugin(old) else {"name": old}
        if isinstance(new, str) and isinstance(old, dict) and "name" in old:
            new = {"name": new}
        merged[key] = merge(old, new) if isinstance(old, dict) and isinstance(new, dict) else new
    return merged


def apply_overrides(tree: Tree, overrides: Sequence[str]) -> Tree:
    """`tree` with each `dotted.key=value` merged over it."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not all(key.split(".")):
            raise UserError(f"{override!r} is not an override. Write key=value, as in seed=1.")
        if len(override) > YAML_BYTES:
            raise UserError(f"{key:.60}: longer than {YAML_BYTES:,} characters. Shorten it.")
        try:
            value = parse_yaml(text, tally := Tally())
        except PastLimit as error:
            raise UserError(f"{key}: {error.problem}.") from None
        except yaml.YAMLError:
            raise UserError(
                f"{key}: {redact(text)!r:.200} is not a YAML value. Put it in quotes."
            ) from None
        for name in reversed(key.split(".")):
            value = {name: value}
        tree = merge(tree, _expand(value, Path(), (), tally, 0))
    return tree


def validate(kind: type[Config], tree: Tree, source: str) -> Config:
    """`tree` over the defaults of `kind`. A section that sets one key keeps its other defaults."""
    defaults = {
        name: field.default.model_dump(exclude_unset=True)
        for name, field in kind.model_fields.items()
        if isinstance(field.default, BaseModel)
    }
    settings = merge(defaults, tree)
    with suppress(ValidationError):  # A user's Config may have a section with a `function` itself.
        return kind.model_validate(settings)
    try:
        return kind.model_validate(folded(settings))
    except ValidationError as error:
        problems = (_explain(kind, problem, tree.get("study")) for problem in error.errors())
        raise UserError("\n".join(f"{source}: {problem}" for problem in problems)) from None


def _explain(kind: type[BaseModel], problem: Mapping[str, Any], study: Any) -> str:
    """One of pydantic's errors in the words of a config file."""
    *parents, last = problem["loc"] or ("",)
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        if (renamed := upgrade.new_name(study, key)) != key:
            return f"the key {key!r} is now called {renamed!r}."
        return f"unknown key {key!r}. {suggest(str(last), _keys_at(kind, parents))}"
    if problem["type"] == "missing":
        return f"the key {key!r} is required."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    # What is wrongly given for a key's variable is often the key.
    hidden = isinstance(problem["input"], dict) or last == "api_key_env"
    given = "" if hidden else f" (given: {redact(repr(problem['input'])):.60})"
    text = f"{key}: {message}{given}" if key else message
    return text if text.endswith("?") else f"{text}."


def _keys_at(kind: Any, path: Sequence[str | int]) -> list[str]:
    """The keys that the section at `path` takes."""
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    if not path:
        return list(getattr(kind, "model_fields", ()))
    if container := get_origin(kind):
        return _keys_at(get_args(kind)[1 if container is dict else 0], path[1:])
    return _keys_at(kind.model_fields[path[0]].annotation, path[1:])
