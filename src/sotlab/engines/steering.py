"""A change to the residual stream, and a reading of it."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.interventions.gates import Ends, Gate, SteeredTokens, Window
from sotlab.errors import UserError, suggest
from sotlab.runs.hashing import digest, digest_bytes

Mode = Literal["add", "ablate", "cap", "clamp"]
WIRE_PREFIX = "steer_"
_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
_LARGEST_NORM = 1e18  # Its square, which the next RMS norm takes, must fit in float32.


@dataclass(frozen=True, eq=False)
class _AtLayer:
    layer: int
    vector: NDArray[np.float32]
    source: str = field(default="", kw_only=True)
    """The vector's file, for messages alone."""

    def __post_init__(self) -> None:
        given: Any = self.vector
        try:
            given = given.detach().float().cpu().numpy() if hasattr(given, "detach") else given
            vector = np.array(given, dtype="<f4")
        except (TypeError, ValueError, OverflowError):
            raise UserError(f"{type(self).__name__} needs a vector of numbers.") from None
        vector.flags.writeable = False
        self._set(vector=vector)
        if isinstance(self.layer, np.integer):
            self._set(layer=int(self.layer))
        if type(self.layer) is not int or self.layer < 0:
            raise UserError(f"The layer is {self.layer!r:.40}. Give a whole number from 0.")
        if vector.ndim != 1 or not 0 < self._norm < _LARGEST_NORM:
            raise UserError(f"{self._label} must be one row of finite numbers, not all zero.")

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _set_number(self, name: str) -> None:
        try:
            value = float(getattr(self, name))
        except (TypeError, ValueError, OverflowError):
            raise UserError(f"{type(self).__name__} needs a number as {name}.") from None
        if not abs(value) * max(self._norm, 1e-18) < _LARGEST_NORM:
            raise UserError(f"The {self._name} {name} {value} is not finite, or is far too large.")
        self._set(**{name: value})

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    @property
    def _label(self) -> str:
        where = f" for layer {self.layer} in {self.source}" if self.source else ""
        return f"The {self._name} vector{where}"

    @cached_property
    def _norm(self) -> float:
        return float(np.sqrt(np.square(self.vector.astype(np.float64)).sum()))

    @classmethod
    def field_names(cls) -> list[str]:
        return [own.name for own in fields(cls) if own.name != "source"]

    def _given(self) -> dict[str, Any]:
        """Fields that are None are left out, so that adding one keeps old journals valid."""
        given = {name: getattr(self, name) for name in self.field_names()}
        return {name: value for name, value in given.items() if value is not None}

    @cached_property
    def identity(self) -> dict[str, Any]:
        given = {k: getattr(value, "identity", value) for k, value in self._given().items()}
        return given | {"vector": digest_bytes(self.vector.tobytes())}

    def to_fields(self, binary: bool = False) -> dict[str, Any]:
        """As JSON, with the vector in base64, or with its bytes as they are."""
        given, raw = self._given(), self.vector.tobytes()
        given |= {k: own.to_fields(binary) for k, own in given.items() if isinstance(own, Probe)}
        return given | {"vector": raw if binary else base64.b64encode(raw).decode()}

    @classmethod
    def from_fields(cls, given: Any) -> Self:
        kind, names = cls.__name__.lower(), cls.field_names()
        if not isinstance(given, dict) or not {"layer", "vector"} <= given.keys():
            raise UserError(f"Each {kind} needs both a layer and a vector.")
        for name in sorted(given.keys() - names):
            raise UserError(f"Unknown {kind} field {name!r}. {suggest(name, names)}")
        if isinstance(raw := given["vector"], str | bytes):
            try:
                raw = raw if isinstance(raw, bytes) else base64.b64decode(raw, validate=True)
                given = given | {"vector": np.frombuffer(raw, dtype="<f4")}
            except ValueError:
                raise UserError("A vector is not base64 of little-endian float32.") from None
        if given.get("encoder") is not None:
            given = given | {"encoder": Probe.from_fields(given["encoder"])}
        return cls(**given)

    def _check_shape(self, verb: str, layers: int, width: int) -> None:
        if self.layer >= layers:
            raise UserError(f"Cannot {verb} layer {self.layer}: the model has 0 to {layers - 1}.")
        self.check_width(width)

    def check_width(self, width: int) -> None:
        if len(self.vector) != width:
            raise UserError(
                f"{self._label} has {len(self.vector)} numbers, and the model's stream has "
                f"{width}. Was it made for another model?"
            )


@dataclass(frozen=True, eq=False)
class Probe(_AtLayer):
    """Reads the stream that leaves `layer`, after any steering: its dot product with `vector`.

    An SAE's feature also has a `bias`, which is added, and reads 0 at or below its `threshold`.
    """

    bias: float = 0.0
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_number("bias")
        if self.threshold is not None:
            self._set_number("threshold")

    def check_fits(self, layers: int, width: int) -> None:
        self._check_shape("probe", layers, width)


@dataclass(frozen=True, eq=False)
class Steering(_AtLayer):
    """Changes the stream that leaves `layer`: transformer-lens's `blocks.N.hook_resid_post`.

    `add` adds `scale * vector`. `ablate` removes the share `scale` of the stream's component
    along `vector`, `cap` holds that component at or below `scale`, and `clamp` sets it to
    `scale`. A token is steered if `tokens`, `only_at` and `window` all select it. With
    `tokens="generated"` the prompt is read unsteered, so the first token of the reply is too.
    """

    scale: float = 1.0
    mode: Mode = "add"
    tokens: SteeredTokens = "generated"
    only_at: Sequence[int] | Ends | None = None
    window: Window | None = None
    """A slice of positions: of the reply, or from the prompt's start if `tokens` includes it."""
    encoder: Probe | None = None
    """For `clamp`: reads an SAE's feature, whose decoder row `vector` is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_number("scale")
        if self.mode not in (modes := get_args(Mode)):
            raise UserError(
                f"Steering's mode is {self.mode!r:.40}. {suggest(str(self.mode), modes)}"
            )
        self._set(only_at=self.gate.only_at, window=self.gate.window)
        if (encoder := self.encoder) is not None:
            place = isinstance(encoder, Probe) and (encoder.layer, len(encoder.vector))
            if self.mode != "clamp" or place != (self.layer, len(self.vector)):
                raise UserError("An encoder goes with clamp, as a Probe of its layer and width.")

    @cached_property
    def gate(self) -> Gate:
        return Gate.checked(self.tokens, self.only_at, self.window)

    @property
    def is_plain(self) -> bool:
        """It adds or ablates on all tokens or all generated ones, which every server takes."""
        ungated = self.gate in (Gate("generated"), Gate("all"))
        return ungated and self.mode in ("add", "ablate")

    @property
    def direction(self) -> NDArray[np.float32]:
        return self.vector / np.float32(self._norm)

    @property
    def amounts(self) -> tuple[float, float]:
        """The length to add along `direction`, and the share of that component to remove."""
        return (self.scale * self._norm, 0.0) if self.mode == "add" else (0.0, self.scale)

    def first_position(self, prompt_length: int) -> int:
        return max(0, self.gate.positions(prompt_length)[0])

    def cache_salt(self, prompt: Any) -> str:
        """Keeps this request's prefix-cache blocks from any request that is steered otherwise.

        Where steering starts depends on the prompt: a later turn that quotes this reply reads
        it unsteered, and must not reuse its blocks.
        """
        is_alike = self.tokens == "all" and not self.gate.counts_from_prompt_end
        return digest([self.identity, None if is_alike else prompt])

    def check_fits(self, layers: int, width: int, *, float16: bool = False) -> None:
        self._check_shape("steer", layers, width)
        if float16 and self.mode != "ablate":
            along = self.vector if self.mode == "add" or self.encoder else self.direction
            size = max(0, -self.scale) if self.mode == "cap" else abs(self.scale)
            if (largest := size * float(np.abs(along).max())) > _LARGEST_FLOAT16:
                raise UserError(
                    f"Steering adds {largest:.3g} to an element, and float16 ends at "
                    f"{_LARGEST_FLOAT16:,.0f}. Lower the dose, or set dtype to bfloat16."
                )

    def to_wire(self) -> dict[str, Any]:
        """For `SamplingParams.extra_args` in process, and `vllm_xargs` over HTTP."""
        return {WIRE_PREFIX + name: value for name, value in self.to_fields().items()}

    @classmethod
    def from_wire(cls, arguments: Mapping[str, Any] | None) -> Self | None:
        given = {k: v for k, v in (arguments or {}).items() if k.startswith(WIRE_PREFIX)}
        if not given:
            return None
        for key in sorted(given.keys() - WIRE_KEYS):
            raise UserError(f"Unknown steering key {key!r}. {suggest(key, WIRE_KEYS)}")
        if not {"steer_layer", "steer_vector"} <= given.keys():
            raise UserError("Steering needs both steer_layer and steer_vector.")
        return cls.from_fields({k.removeprefix(WIRE_PREFIX): value for k, value in given.items()})


WIRE_KEYS = [WIRE_PREFIX + name for name in Steering.field_names()]
