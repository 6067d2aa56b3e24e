"""An intervention on the residual stream, and the form in which a request carries it."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from sotlab.errors import UserError, suggest
from sotlab.runs.hashing import digest, digest_bytes

SteeredTokens = Literal["generated", "all"]

_WIRE_PREFIX = "steer_"
WIRE_KEYS = [_WIRE_PREFIX + name for name in ("layer", "vector", "scale", "mode", "tokens")]
PROMPT_LENGTH_KEY = _WIRE_PREFIX + "prompt_length"
"""Where the reply began, in a request whose prompt holds the first part of that reply."""
_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
_LARGEST_NORM = 1e18  # Its square, which the next RMS norm takes, must fit in float32.


@dataclass(frozen=True, eq=False)
class Steering:
    """Changes the stream that leaves `layer`: transformer-lens's `blocks.N.hook_resid_post`.

    `add` adds `scale * vector`. `ablate` removes the share `scale` of the stream's component
    along `vector`. With `tokens="generated"` the prompt is read unsteered, so the first token
    of the reply is too.
    """

    layer: int
    vector: NDArray[np.float32]
    scale: float = 1.0
    mode: Literal["add", "ablate"] = "add"
    tokens: SteeredTokens = "generated"

    def __post_init__(self) -> None:
        given: Any = self.vector
        try:
            given = given.detach().float().cpu().numpy() if hasattr(given, "detach") else given
            vector, scale = np.array(given, dtype="<f4"), float(self.scale)
        except (TypeError, ValueError, OverflowError):
            raise UserError("Steering needs a vector of numbers and a number as scale.") from None
        vector.flags.writeable = False
        object.__setattr__(self, "vector", vector)
        object.__setattr__(self, "scale", scale)
        if type(self.layer) is not int or self.layer < 0:
            raise UserError(f"The steered layer is {self.layer!r}. Give a whole number from 0.")
        if vector.ndim != 1 or not 0 < self._norm < math.inf:
            raise UserError("A steering vector must be one row of finite numbers, not all zero.")
        if not abs(scale) * self._norm < _LARGEST_NORM:
            raise UserError(f"The steering scale {scale} is not finite, or is far too large.")
        if self.mode not in ("add", "ablate") or self.tokens not in ("generated", "all"):
            raise UserError("Steering's mode is add or ablate, and its tokens generated or all.")

    @cached_property
    def _norm(self) -> float:
        return float(np.sqrt(np.square(self.vector, dtype=np.float64).sum()))

    @property
    def direction(self) -> NDArray[np.float32]:
        return self.vector / np.float32(self._norm)

    @property
    def amounts(self) -> tuple[float, float]:
        """The length to add along `direction`, and the share of that component to remove."""
        return (self.scale * self._norm, 0.0) if self.mode == "add" else (0.0, self.scale)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "layer": self.layer,
            "vector": digest_bytes(self.vector.tobytes()),
            "scale": self.scale,
            "mode": self.mode,
            "tokens": self.tokens,
        }

    def first_position(self, prompt_length: int) -> int:
        return prompt_length if self.tokens == "generated" else 0

    def cache_salt(self, prompt: Any) -> str:
        """Keeps this request's prefix-cache blocks from any request that is steered otherwise.

        Where steering starts depends on the prompt: a later turn that quotes this reply reads
        it unsteered, and must not reuse its blocks.
        """
        return digest([self.identity, prompt if self.tokens == "generated" else None])

    def check_fits(self, layers: int, width: int, *, float16: bool = False) -> None:
        if self.layer >= layers:
            raise UserError(f"Cannot steer layer {self.layer}: the model has 0 to {layers - 1}.")
        if len(self.vector) != width:
            raise UserError(
                f"The steering vector has {len(self.vector)} numbers, and the model's stream has "
                f"{width}. Was it made for another model?"
            )
        if float16 and self.mode == "add":
            largest = abs(self.scale) * float(np.abs(self.vector).max())
            if largest > _LARGEST_FLOAT16:
                raise UserError(
                    f"Steering adds {largest:.3g} to an element, and float16 ends at "
                    f"{_LARGEST_FLOAT16:,.0f}. Lower the dose, or set dtype to bfloat16."
                )

    def to_wire(self) -> dict[str, Any]:
        """For `SamplingParams.extra_args` in process, and `vllm_xargs` over HTTP."""
        fields = self.identity | {"vector": base64.b64encode(self.vector.tobytes()).decode()}
        return {_WIRE_PREFIX + name: value for name, value in fields.items()}

    @classmethod
    def from_wire(cls, arguments: Mapping[str, Any] | None) -> Self | None:
        given = {k: v for k, v in (arguments or {}).items() if k.startswith(_WIRE_PREFIX)}
        if not given:
            return None
        given.pop(PROMPT_LENGTH_KEY, None)
        for key in sorted(given.keys() - WIRE_KEYS):
            raise UserError(f"Unknown steering key {key!r}. {suggest(key, WIRE_KEYS)}")
        fields = {key.removeprefix(_WIRE_PREFIX): value for key, value in given.items()}
        if not {"layer", "vector"} <= fields.keys():
            raise UserError("Steering needs both steer_layer and steer_vector.")
        if isinstance(fields["vector"], str):
            try:
                raw = base64.b64decode(fields["vector"], validate=True)
                fields["vector"] = np.frombuffer(raw, dtype="<f4")
            except ValueError:
                raise UserError("steer_vector is not base64 of little-endian float32.") from None
        return cls(**fields)


def continued_from(arguments: Mapping[str, Any] | None) -> int | None:
    """The length of the first prompt, if a request's wire form says that it continues a reply."""
    length = (arguments or {}).get(PROMPT_LENGTH_KEY)
    if length is not None and (type(length) is not int or not 0 < length < 2**31):
        raise UserError(f"{PROMPT_LENGTH_KEY} is {length!r:.40}. Give a number of tokens.")
    return length
