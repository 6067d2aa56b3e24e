"""How large and how deep any input may be. docs/reliability.md states the same figures."""

from typing import Any

YAML_BYTES = 2**20
YAML_VALUES = 50_000
"""In one config, counting each use of an alias and of a file that `from` names."""
INCLUDED_FILES = 1000
DEPTH = 64
"""Of nested lists and mappings, in YAML and in JSON."""
PATTERN_CHARS = 100_000
"""Of a codebook's pattern, with its terms written out."""
TEMPLATE_CHARS = 2**20
ROW_CHARS = 2**26
DOCUMENT_CHARS = 2**28
"""Of a JSON file that is one document, and so must be read whole."""
REPLY_CHARS = 2**22
REQUEST_BYTES = 2**26
VECTOR_NUMBERS = 2**24


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEPTH + 1):
        containers = [own for own in level if isinstance(own, dict | list | tuple)]
        if not containers:
            return False
        level = [c for own in containers for c in (own.values() if isinstance(own, dict) else own)]
    return True
