"""How a config names a user's Python: `file.py:name` or `module:name`, with any arguments.

A config gives arguments as `{function: file.py:name, args: {limit: 3}}`. Everywhere else that is
the text `file.py:name(limit=3)`, so the arguments are part of each key that holds the name.
"""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.errors import UserError

_IN_FILE = re.compile(r"([^\n]+?\.py)(?::(\w+)(\(.*\))?)?")
_IN_MODULE = re.compile(r"([^\W\d][\w.]*):(\w+)(\(.*\))?")


@dataclass(frozen=True)
class Reference:
    """The parts of `file.py:name(limit=3)`."""

    source: str
    """A file, or a module's name."""
    name: str
    """Empty where only a file is named."""
    call: str
    """The arguments in their brackets, or empty."""

    @classmethod
    def parsed(cls, text: str) -> "Reference | None":
        match = _IN_MODULE.fullmatch(text) or _IN_FILE.fullmatch(text)
        return cls(*match.groups("")) if match else None

    def __str__(self) -> str:
        return f"{self.source}:{self.name}{self.call}" if self.name else self.source

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    @property
    def arguments(self) -> dict[str, Any]:
        try:
            call = ast.parse(f"f{self.call or '()'}", mode="eval").body
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
                named = {word.arg: word.value for word in call.keywords if word.arg}
                if len(named) == len(call.keywords):
                    return {name: ast.literal_eval(value) for name, value in named.items()}
        except (SyntaxError, ValueError, TypeError):
            pass
        raise UserError(
            f"{self}: give each argument a name and a plain value, as in {self.name}(limit=3)."
        )


def plugin_file(reference: str) -> Path | None:
    """The file in `file.py` or `file.py:name`. None for any other text."""
    parts = Reference.parsed(reference)
    return Path(parts.source) if parts and parts.is_file else None


def is_plugin(reference: str) -> bool:
    return Reference.parsed(reference) is not None


def without_folder(reference: str) -> str:
    """A reference to a file, as it reads wherever that file is moved."""
    parts = Reference.parsed(reference)
    if not (parts and parts.is_file):
        return reference
    return Path(parts.source).name + reference.removeprefix(parts.source)


def as_section(reference: str) -> dict[str, Any]:
    """The reference as a config writes it, so that an override can set one argument."""
    parts = Reference.parsed(reference)
    if not (parts and parts.call):
        return {"function": reference}
    return {"function": reference.removesuffix(parts.call), "args": parts.arguments}


def folded(value: Any) -> Any:
    """Part of a config, with the `args` beside each `function` written into its text."""
    if isinstance(value, list):
        return list(map(folded, value))
    if not isinstance(value, dict):
        return value
    function = value.get("function")
    if not (isinstance(function, str) and is_plugin(function)):
        return {key: folded(item) for key, item in value.items()}
    text = _with_arguments(function, value.get("args"))
    others = {key: folded(item) for key, item in value.items() if key not in ("function", "args")}
    return others | {"function": text} if others else text


def _with_arguments(function: str, arguments: Any) -> str:
    arguments = {} if arguments is None else arguments
    if not (isinstance(arguments, Mapping) and all(str(key).isidentifier() for key in arguments)):
        raise UserError(f"{function}: `args` must give values by name, as in {{limit: 3}}.")
    try:
        json.dumps(arguments, allow_nan=False)
    except (TypeError, ValueError):
        raise UserError(
            f"{function}: `args` may hold text, finite numbers, bools, null, lists and mappings."
        ) from None
    section = as_section(function)
    merged = section.get("args", {}) | dict(arguments)
    if not merged:
        return function
    if section["function"].endswith(".py"):
        raise UserError(f"{function}: `args` need a function. Write {function}:function.")
    return f"{section['function']}({', '.join(f'{key}={merged[key]!r}' for key in sorted(merged))})"
