"""How large and how deep any input may be. docs/runs.md states the same figures."""

from typing import Any

YAML_BYTES = 2**20
YAML_VALUES = 50_000
"""The values in one config, counting each use of an alias and of a file that `from` names."""
INCLUDED_FILES = 1000
DEPTH = 64
"""The levels of nested lists and mappings, in YAML and in JSON."""
PATTERN_CHARS = 100_000
"""The length of a codebook's pattern, with its terms written out."""
TEMPLATE_CHARS = 2**20
ROW_CHARS = 2**26
DOCUMENT_CHARS = 2**28
"""The length of a JSON file that is one document, and so must be read whole."""
REPLY_CHARS = 2**22
REQUEST_BYTES = 2**26
VECTOR_NUMBERS = 2**24


def too_deep(value: Any) -> bool:
    """Whether lists and mappings nest beyond `DEPTH`. It does not recurse, so it cannot
    overflow."""
    level = [value]
    for _ in range(DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return False
        level = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return True
