"""Typed defaults, then a YAML file, then dotted overrides."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from sotlab.errors import UserError, suggest

Config = TypeVar("Config", bound=BaseModel)
Tree = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would keep the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key {key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-6 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> Tree:
    try:
        tree = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path}: expected `key: value` lines.")
    return tree


def read_config(path: Path, parents: tuple[Path, ...] = ()) -> Tree:
    """A config file, in which any section may start from another file with `from: PATH`."""
    if path.resolve() in parents:
        raise UserError(f"{path}: includes itself through `from`.")
    return _expand(read_yaml(path), path.parent, (*parents, path.resolve()))


def _expand(tree: Tree, folder: Path, parents: tuple[Path, ...]) -> Tree:
    own = {
        key: _expand(value, folder, parents) if isinstance(value, dict) else value
        for key, value in tree.items()
        if key != "from"
    }
    return merge(read_config(folder / str(tree["from"]), parents), own) if "from" in tree else own


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    """`changes` over `base`, section by section. Text in place of a section is its `name`."""
    merged = dict(base)
    for key, new in changes.items():
        old = merged.get(key)
        if isinstance(old, str) and isinstance(new, dict):
            old = {"name": old}
        if isinstance(new, str) and isinstance(old, dict) and "name" in old:
            new = {"name": new}
        merged[key] = merge(old, new) if isinstance(old, dict) and isinstance(new, dict) else new
    return merged


def apply_overrides(tree: Tree, overrides: Sequence[str]) -> Tree:
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not all(key.split(".")):
            raise UserError(f"{override!r} is not an override. Write key=value, as in seed=1.")
        try:
            value = yaml.load(text, _Loader)
        except yaml.YAMLError:
            raise UserError(f"{key}: {text!r} is not a YAML value. Put it in quotes.") from None
        for name in reversed(key.split(".")):
            value = {name: value}
        tree = merge(tree, _expand(value, Path(), ()))
    return tree


def validate(kind: type[Config], tree: Tree, source: str) -> Config:
    """`tree` over the defaults of `kind`. A section that sets one key keeps its other defaults."""
    defaults = {
        name: field.default.model_dump(exclude_unset=True)
        for name, field in kind.model_fields.items()
        if isinstance(field.default, BaseModel)
    }
    try:
        return kind.model_validate(merge(defaults, tree))
    except ValidationError as error:
        problems = "\n".join(f"{source}: {_explain(kind, item)}" for item in error.errors())
        raise UserError(problems) from None


def _explain(kind: type[BaseModel], problem: Mapping[str, Any]) -> str:
    *parents, last = problem["loc"] or ("",)
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}. {suggest(str(last), _keys_at(kind, parents))}"
    if problem["type"] == "missing":
        return f"the key {key!r} is required."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    given = "" if isinstance(problem["input"], dict) else f" (given: {problem['input']!r:.60})"
    text = f"{key}: {message}{given}" if key else message
    return text if text.endswith("?") else f"{text}."


def _keys_at(kind: Any, path: Sequence[str | int]) -> list[str]:
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    if not path:
        return list(getattr(kind, "model_fields", ()))
    if container := get_origin(kind):
        return _keys_at(get_args(kind)[1 if container is dict else 0], path[1:])
    return _keys_at(kind.model_fields[path[0]].annotation, path[1:])
