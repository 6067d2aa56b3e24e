"""The metric of smollm2.yaml."""


def ends(row: dict[str, object], _response: str) -> bool:
    """Whether the model ended its turn before the token limit."""
    return not row["truncated"]
