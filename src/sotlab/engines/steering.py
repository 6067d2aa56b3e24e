"""A change to the residual stream, and a reading of it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.interventions.gates import (
    ChanceGate,
    Ends,
    Gate,
    ProbeGate,
    SteeredTokens,
    Window,
)
from sotlab.errors import UserError, suggest
from sotlab.runs.hashing import digest, digest_bytes

Mode = Literal["add", "ablate", "cap", "clamp"]
_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
_LARGEST_NORM = 1e18  # Its square, which the next RMS norm takes, must fit in float32.


@dataclass(frozen=True, eq=False)
class _AtLayer:
    """A vector at a layer: what steerings and probes share."""

    layer: int
    vector: NDArray[np.float32]
    source: str = field(default="", kw_only=True)
    """The vector's file, for messages alone."""

    def __post_init__(self) -> None:
        numbers: Any = self.vector
        try:
            if hasattr(numbers, "detach"):  # A torch tensor, on any device and of any type.
                numbers = numbers.detach().float().cpu().numpy()
            vector = np.array(numbers, dtype="<f4")
        except (TypeError, ValueError, OverflowError):
            raise UserError(f"{type(self).__name__} needs a vector of numbers.") from None
        vector.flags.writeable = False  # Its digest is cached.
        self._set(vector=vector)
        if isinstance(self.layer, np.integer):
            self._set(layer=int(self.layer))
        if type(self.layer) is not int or self.layer < 0:
            raise UserError(f"The layer is {self.layer!r:.40}. Give a whole number from 0.")
        if vector.ndim != 1 or not 0 < self._norm < _LARGEST_NORM:
            raise UserError(f"{self._label} must be one row of finite numbers, not all zero.")

    def _set(self, **values: Any) -> None:
        vars(self).update(values)  # The dataclass is frozen.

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
        """The fields that decide what it does."""
        return [declared.name for declared in fields(cls) if declared.name != "source"]

    def _settings(self) -> dict[str, Any]:
        """Those fields' values. One that is None is left out, so a new field moves no key."""
        values = {name: getattr(self, name) for name in self.field_names()}
        return {name: value for name, value in values.items() if value is not None}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What stands for it in a journal key."""
        settings = {
            name: getattr(value, "identity", value) for name, value in self._settings().items()
        }
        return settings | {"vector": digest_bytes(self.vector.tobytes())}

    def to_fields(self, binary: bool = False) -> dict[str, Any]:
        """Its fields as JSON, with the vector in base64, or with its bytes as they are."""
        settings = {
            name: value.to_fields(binary) if isinstance(value, Probe | Chance) else value
            for name, value in self._settings().items()
        }
        raw = self.vector.tobytes()
        return settings | {"vector": raw if binary else base64.b64encode(raw).decode()}

    @classmethod
    def from_fields(cls, sent: Any) -> Self:
        """The inverse of `to_fields`. A vector may also be a list of numbers."""
        kind = cls.__name__.lower()
        if not isinstance(sent, dict) or not {"layer", "vector"} <= sent.keys():
            raise UserError(f"Each {kind} needs both a layer and a vector.")
        _refuse_unknown(sent, kind, cls.field_names())
        if isinstance(raw := sent["vector"], str | bytes):
            try:
                raw = raw if isinstance(raw, bytes) else base64.b64decode(raw, validate=True)
                sent = sent | {"vector": np.frombuffer(raw, dtype="<f4")}
            except ValueError:
                raise UserError("A vector is not base64 of little-endian float32.") from None
        if sent.get("encoder") is not None:
            sent = sent | {"encoder": Probe.from_fields(sent["encoder"])}
        if sent.get("when") is not None:
            sent = sent | {"when": _condition_from(sent["when"])}
        return cls(**sent)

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
    """Reads the stream that leaves `layer`: its dot product with `vector`, plus `bias`.

    An SAE's feature also has a `threshold`, at or below which it reads 0. Among a speaker's
    `probes` it is read after any steering at its layer, and as a steering's `when`, before.
    """

    bias: float = 0.0
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_number("bias")
        if self.threshold is not None:
            self._set_number("threshold")

    def check_fits(self, layers: int, width: int) -> None:
        """Raise `UserError` unless a model of this shape has its layer and its width."""
        self._check_shape("probe", layers, width)


@dataclass(frozen=True)
class Chance:
    """As a steering's `when`, opens at random: the control of a gate that a probe opens.

    The draws follow from `seed`, the prompt's tokens and the position, so they are the same on
    every engine, in any batch, and when a `Reader` or a trainer reads the reply again.
    """

    rate: float
    """The share of tokens at which it opens, of those that the steering's other gates select."""
    seed: int = 0

    def __post_init__(self) -> None:
        rate: Any = self.rate
        seed: Any = self.seed
        if not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
            raise UserError(f"The chance's rate is {rate!r:.40}. Give a number from 0 to 1.")
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise UserError(f"The chance's seed is {seed!r:.40}. Give a whole number from 0.")
        vars(self).update(rate=float(rate), seed=int(seed))

    @property
    def identity(self) -> dict[str, Any]:
        return {"rate": self.rate, "seed": self.seed}

    def to_fields(self, binary: bool = False) -> dict[str, Any]:
        return self.identity


def _condition_from(sent: Any) -> Probe | Chance:
    """A steering's `when`, from its JSON."""
    if not isinstance(sent, dict) or "rate" not in sent:
        return Probe.from_fields(sent)
    _refuse_unknown(sent, "chance", ["rate", "seed"])
    return Chance(**sent)


def _refuse_unknown(sent: dict[str, Any], kind: str, names: list[str]) -> None:
    if unknown := sorted(sent.keys() - names):
        raise UserError(f"Unknown {kind} field {unknown[0]!r}. {suggest(unknown[0], names)}")


@dataclass(frozen=True, eq=False)
class Steering(_AtLayer):
    """Changes the stream that leaves `layer`: transformer-lens's `blocks.N.hook_resid_post`.

    `add` adds `scale * vector`. `ablate` removes the share `scale` of the stream's component
    along `vector`, `cap` holds that component at or below `scale`, and `clamp` sets it to
    `scale`. A token is steered if `tokens`, `only_at`, `window` and `when` all select it. With
    `tokens="generated"` the prompt is read unsteered, so the first token of the reply is too.

    The steerings of one layer act in order, except that ablations act together in the place of the
    first, and remove the subspace that their vectors span. A request can have 8 steerings and
    probes at a layer, 96 in all, and 8 different gates.

    `window` counts from the start of the reply. With `tokens` as `prompt` or `all` it counts from
    the start of the prompt, or from its end if negative. A prefill is part of the prompt. A
    sentence ends at `.`, `!`, `?` and the like, or at a line break, but not at a bare `.` after a
    digit. A paragraph ends at the token that completes a blank line.
    """

    scale: float = 1.0
    mode: Mode = "add"
    tokens: SteeredTokens = "generated"
    only_at: Sequence[int] | Ends | None = None
    window: Window | None = None
    """A slice of positions: of the reply, or from the prompt's start if `tokens` includes it."""
    encoder: Probe | None = None
    """For `clamp`: reads an SAE's feature, whose decoder row `vector` is."""
    when: Probe | Chance | None = None
    """A probe that must read above 0 at the token, or a chance. The probe's layer is this one or
    an earlier one, and it is read before any steering at that layer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_number("scale")
        if self.mode not in (modes := get_args(Mode)):
            raise UserError(
                f"Steering's mode is {self.mode!r:.40}. {suggest(str(self.mode), modes)}"
            )
        self._check_when()
        self._set(only_at=self.gate.only_at, window=self.gate.window)
        if (encoder := self.encoder) is not None:
            is_probe = isinstance(encoder, Probe)
            fits = is_probe and (encoder.layer, len(encoder.vector)) == (
                self.layer,
                len(self.vector),
            )
            if self.mode != "clamp" or not fits:
                raise UserError("An encoder goes with clamp, as a Probe of its layer and width.")

    def _check_when(self) -> None:
        if not isinstance(self.when, Probe | Chance | None):
            raise UserError(f"Give a Probe or a Chance as `when`, not {type(self.when).__name__}.")
        if not isinstance(probe := self.when, Probe):
            return
        if probe.layer > self.layer:
            raise UserError(
                f"The probe of `when` reads layer {probe.layer}, which comes after the steering "
                f"at layer {self.layer}. Give a probe at that layer or before it."
            )
        if len(probe.vector) != len(self.vector):
            raise UserError(
                f"The probe of `when` has {len(probe.vector)} numbers, and the steering's vector "
                f"has {len(self.vector)}. Were they made for one model?"
            )

    @cached_property
    def gate(self) -> Gate:
        """All that chooses its tokens. Steerings with equal gates act at the same tokens."""
        gate = Gate.checked(self.tokens, self.only_at, self.window)
        if isinstance(self.when, Chance):
            return ChanceGate(**vars(gate), rate=self.when.rate, seed=self.when.seed)
        if isinstance(self.when, Probe):
            probe_digest = digest(self.when.identity)
            return ProbeGate(**vars(gate), layer=self.when.layer, probe_digest=probe_digest)
        return gate

    @property
    def layers(self) -> set[int]:
        """The layers that an engine must hook for it: its own, and its probe's."""
        return {self.layer, self.when.layer} if isinstance(self.when, Probe) else {self.layer}

    @property
    def is_plain(self) -> bool:
        """Whether it adds or ablates on all tokens, or on all generated ones."""
        ungated = self.gate in (Gate("generated"), Gate("all"))
        return ungated and self.mode in ("add", "ablate")

    @property
    def direction(self) -> NDArray[np.float32]:
        """The vector at length 1."""
        return self.vector / np.float32(self._norm)

    @property
    def amounts(self) -> tuple[float, float]:
        """The length to add along `direction`, and the share of that component to remove."""
        return (self.scale * self._norm, 0.0) if self.mode == "add" else (0.0, self.scale)

    def cache_salt(self, prompt: Any) -> str:
        """Keeps this request's prefix-cache blocks from any request that is steered otherwise.

        Where steering starts depends on the prompt: a later turn that quotes this reply reads
        it unsteered, and must not reuse its blocks.
        """
        return digest([self.identity, None if self.gate.ignores_prompt_end else prompt])

    def check_fits(self, layers: int, width: int, *, float16: bool = False) -> None:
        """Raise `UserError` unless a model of this shape and type can be steered by it."""
        self._check_shape("steer", layers, width)
        if float16 and self.mode != "ablate":
            along = self.vector if self.mode == "add" or self.encoder else self.direction
            # A cap moves the stream only as far as its level, and a positive level is no push.
            size = max(0, -self.scale) if self.mode == "cap" else abs(self.scale)
            if (largest := size * float(np.abs(along).max())) > _LARGEST_FLOAT16:
                raise UserError(
                    f"Steering adds {largest:.3g} to an element, and float16 ends at "
                    f"{_LARGEST_FLOAT16:,.0f}. Lower the dose, or set dtype to bfloat16."
                )
