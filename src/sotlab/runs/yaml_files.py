"""YAML that says what it means, within limits of size and nesting."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sotlab.errors import UserError
from sotlab.text.limits import DEPTH, YAML_BYTES, YAML_VALUES

TOO_DEEP = f"nested more than {DEPTH} deep. Flatten it"
_TOO_MANY = (
    f"more than {YAML_VALUES:,} values, counting each use of an alias or of `from`. Make it smaller"
)


class PastLimit(yaml.MarkedYAMLError):
    """Valid YAML that is too large or too deep."""


@dataclass
class Tally:
    """How many files and values one config has read."""

    files: int = 0
    values: int = 0


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str | bytes, tally: Tally) -> None:
        super().__init__(text)
        self._tally, self._depth, self._deepest = tally, 0, 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # Values and levels.

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """An alias counts as all that it stands for, since every later reader unfolds it."""
        event: Any = self.peek_event()
        counted, deepest = self._tally.values, self._deepest
        if self.check_event(yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._extents:
                raise PastLimit(problem="an alias is inside itself", problem_mark=event.start_mark)
            self._count(*self._extents[node], event)
            return node
        levels = int(isinstance(event, yaml.CollectionStartEvent))
        self._deepest = self._depth
        self._count(1, levels, event)
        self._depth += levels
        node = super().compose_node(parent, index)
        self._depth -= levels
        self._extents[node] = self._tally.values - counted, self._deepest - self._depth
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, values: int, levels: int, event: Any) -> None:
        self._tally.values += values
        self._deepest = max(self._deepest, self._depth + levels)
        if self._deepest > DEPTH or self._tally.values > YAML_VALUES:
            problem = TOO_DEEP if self._deepest > DEPTH else _TOO_MANY
            raise PastLimit(problem=problem, problem_mark=event.start_mark)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, OverflowError):  # Such as 2024-13-01.
            problem = f"{node.value!r:.40} is no {node.tag.rpartition(':')[2]}. Put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Refuses a repeated key, of which PyYAML would keep the last in silence."""
        if not isinstance(node, yaml.MappingNode):
            return super().construct_mapping(node, deep)  # It names the mistake.
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key {key.value!r:.60} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-6 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str | bytes, tally: Tally) -> Any:
    return _Loader(text, tally).get_single_data()


def read_yaml(path: Path, tally: Tally | None = None) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(YAML_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(text) > YAML_BYTES:
        raise UserError(f"{path}: larger than {YAML_BYTES:,} bytes. Is it the right file?")
    try:
        tree = parse_yaml(text, tally or Tally())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        kind = "" if isinstance(error, PastLimit) else "not valid YAML: "
        raise UserError(f"{path}, line {line}: {kind}{error.problem}.{_hint(text, line)}") from None
    except yaml.YAMLError:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path}: expected `key: value` lines.")
    return tree


def _hint(text: bytes, line: int) -> str:
    """A sentence about a character that editors do not show, if one is near the line."""
    # PyYAML may stumble only on the line after it.
    near = b"\n".join(text.splitlines()[max(0, line - 2) : line])
    unseen = {"a tab": b"\t", "a no-break space": "\xa0".encode()}
    culprit = next((name for name, mark in unseen.items() if mark in near), None)
    return f" There is {culprit} here or on the line before. Use plain spaces." if culprit else ""
