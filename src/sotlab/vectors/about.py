"""What is known of a set of vectors."""

from typing import Literal

from pydantic import BaseModel, FiniteFloat, PositiveFloat

ABOUT_KEY = "sotlab.about"


class About(BaseModel):
    """How a set of vectors was made and measured. It is stored in their file, as JSON."""

    model: str = ""
    method: str = ""
    separation: dict[int, dict[str, float]] = {}
    """Each layer's scores, such as `auc`, on examples that its vector was not fitted to."""
    residual_norms: dict[int, PositiveFloat] = {}
    """The median norm of the residual stream at each layer, without attention sinks."""
    calibrated_on: str = ""
    """The text on which those norms were measured."""
    mode: Literal["add", "ablate"] = "add"
    """What the vectors are for: to be added, or to be projected out."""
    biases: dict[int, FiniteFloat] = {}
    """A probe file's bias at each layer. The probe fires where `stream · vector + bias > 0`."""
    best_layer: int | None = None
    """The layer whose probe did best on the training problems. It is read unless one is named."""

    def as_json(self) -> str:
        unused = {"mode": self.mode == "add", "biases": not self.biases}
        unused["best_layer"] = self.best_layer is None
        return self.model_dump_json(exclude={name for name in unused if unused[name]})

    def shifted(self, by: int) -> "About":
        """What still holds once `by` is added to each layer's number.

        A bias moves with its vector. What was measured at a layer of the model does not.
        """
        if not by:
            return self
        biases = {layer + by: bias for layer, bias in self.biases.items()}
        return About(mode=self.mode, biases=biases)
