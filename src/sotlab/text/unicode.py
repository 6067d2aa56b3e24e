"""JSON can spell half of a surrogate pair, which no tokenizer, table or UTF-8 file will take."""

from typing import Any


def well_formed(value: Any) -> Any:
    """Text, or the text in a JSON value, with U+FFFD for each lone surrogate."""
    if isinstance(value, str):
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, list):
        return [well_formed(item) for item in value]
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item) for key, item in value.items()}
    return value
