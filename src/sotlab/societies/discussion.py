"""A discussion staged inside one model."""

from importlib.resources import files


def as_discussion(question: str) -> str:
    """Ask for the answer to be worked out by named voices who dispute and then settle it."""
    return (
        files(__package__).joinpath("discussion.txt").read_text().strip().format(question=question)
    )
