"""What is known of a set of vectors."""

from typing import Literal

from pydantic import BaseModel, PositiveFloat

ABOUT_KEY = "sotlab.about"


class About(BaseModel):
    """Stored with the vectors, as JSON."""

    model: str = ""
    method: str = ""
    separation: dict[int, dict[str, float]] = {}
    """By layer, on examples that the vector was not fitted to."""
    residual_norms: dict[int, PositiveFloat] = {}
    """The median by layer, without attention sinks."""
    calibrated_on: str = ""
    mode: Literal["add", "ablate"] = "add"
    """What the vectors are for: to be added, or to be projected out."""

    def as_json(self) -> str:
        return self.model_dump_json(exclude={"mode"} if self.mode == "add" else None)
