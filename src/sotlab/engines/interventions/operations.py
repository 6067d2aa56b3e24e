"""Steerings and probes as rows of one kind of operation, which `hook.operate` carries out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.interventions.gates import Gate, ProbeGate
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import UserError

MOST_AT_A_LAYER, MOST_IN_ALL = 8, 96
_SAME_DIRECTION = 1e-5  # Nearer than this to the span of the others, a vector adds only rounding.


class _Operation(NamedTuple):
    """Reads `value = stream · read + bias`, which is 0 unless it is above `threshold`.

    It then adds `min(add - remove * value, ceiling - value)` times `write` to the stream.
    """

    read: NDArray[Any]
    write: NDArray[Any]
    condition: tuple[int, int] = (0, 1)
    """It acts where, of the gates in the first byte, just those in the second are open. The
    default never holds."""
    guarded: int = 0
    """The gates that it shuts wherever its reading is not above the threshold."""
    bias: float = 0.0
    threshold: float = -inf
    add: float = 0.0
    remove: float = 0.0
    ceiling: float = inf
    ablates: bool = False


@dataclass(frozen=True)
class Operations:
    """The operations of one request at one layer, in the order in which they act.

    Probes that guard gates come first, then steerings, then the probes that are only read.
    """

    reads: NDArray[np.float32]
    writes: NDArray[np.float32]
    """[operations, width], both."""
    numbers: NDArray[np.float32]
    """[operations, 5]: bias, threshold, add, remove and ceiling."""
    overlaps: NDArray[np.float32]
    """[operations, MOST_AT_A_LAYER]: how far a unit of each moves the readings of later ones."""
    conditions: NDArray[np.int64]
    """[operations, 3]: the two bytes of the condition, and the guarded gates."""

    def __len__(self) -> int:
        return len(self.reads)


def operations_at(
    layer: int, steerings: Sequence[Steering], probes: Sequence[Probe], gates: Sequence[Gate]
) -> Operations:
    """What a request does at one layer. A gate's place in `gates` is its bit."""
    at_layer = [steering for steering in steerings if steering.layer == layer]
    ablations = [steering for steering in at_layer if steering.mode == "ablate"]
    operations = _guards(layer, steerings, gates)
    for steering in at_layer:
        if steering.mode != "ablate":
            operations.append(_single(steering, 1 << gates.index(steering.gate)))
        elif not any(operation.ablates for operation in operations):
            operations += _ablations(ablations, gates)  # All act at the place of the first.
    operations += [_reading(probe) for probe in probes if probe.layer == layer]
    if len(operations) > MOST_AT_A_LAYER:
        message = (
            f"Layer {layer} has {len(operations)} steerings and probes, and the limit is "
            f"{MOST_AT_A_LAYER}."
        )
        if len({steering.gate for steering in ablations}) > 1:
            message += " Ablations count again for each mix of their gates: give them one gate."
        raise UserError(message)
    return _stacked(operations)


def neutral(width: int) -> Operations:
    """One operation that changes nothing, for plain requests and padding."""
    return _stacked([_Operation(np.zeros(width), np.zeros(width))])


def joined(parts: Sequence[Operations]) -> Operations:
    """The rows of several requests or layers, one after another, for a single upload."""
    return Operations(
        **{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}
    )


def _stacked(operations: Sequence[_Operation]) -> Operations:
    reads = np.array([operation.read for operation in operations], np.float32)
    writes = np.array([operation.write for operation in operations], np.float32)
    overlaps = np.zeros((len(operations), MOST_AT_A_LAYER), np.float32)
    for earlier, later in combinations(range(len(operations)), 2):
        if not (operations[earlier].ablates and operations[later].ablates):  # These act at once.
            overlaps[earlier, later] = writes[earlier] @ reads[later]
    numbers = [(op.bias, op.threshold, op.add, op.remove, op.ceiling) for op in operations]
    conditions = np.array([(*op.condition, op.guarded) for op in operations], np.int64)
    return Operations(reads, writes, np.array(numbers, np.float32), overlaps, conditions)


def _reading(probe: Probe) -> _Operation:
    threshold = -inf if probe.threshold is None else probe.threshold
    return _Operation(probe.vector, 0 * probe.vector, bias=probe.bias, threshold=threshold)


def _guards(layer: int, steerings: Sequence[Steering], gates: Sequence[Gate]) -> list[_Operation]:
    """One operation for each distinct probe at this layer that opens gates, here or later."""
    guards: dict[str, _Operation] = {}
    for steering in steerings:
        gate, probe = steering.gate, steering.when
        if isinstance(gate, ProbeGate) and isinstance(probe, Probe) and probe.layer == layer:
            guard = guards.get(gate.probe_digest) or _reading(probe)
            guards[gate.probe_digest] = guard._replace(
                guarded=guard.guarded | 1 << gates.index(gate),
                threshold=max(guard.threshold, 0.0),  # A probe fires where it reads above 0.
            )
    return list(guards.values())


def _single(steering: Steering, mask: int) -> _Operation:
    """A steering other than an ablation, which acts where the gate of `mask` is open."""
    unit = steering.direction
    along = _Operation(unit, unit, (mask, mask))
    if steering.mode == "add":
        return along._replace(add=steering.amounts[0])
    if steering.mode == "cap":
        return along._replace(ceiling=steering.scale)
    if steering.encoder:
        along = _reading(steering.encoder)._replace(write=steering.vector, condition=(mask, mask))
    return along._replace(add=steering.scale, remove=1.0)


def _ablations(steerings: Sequence[Steering], gates: Sequence[Gate]) -> Iterator[_Operation]:
    """For each set of their gates that can be open together, the removal of those vectors' span."""
    masks = {steering.gate: 1 << gates.index(steering.gate) for steering in steerings}
    for size in range(1, len(masks) + 1):
        for opened in combinations(masks, size):
            if not set.intersection(*(gate.parts for gate in opened)):
                continue
            acting = [steering for steering in steerings if steering.gate in opened]
            condition = sum(masks.values()), sum(masks[gate] for gate in opened)
            if len(acting) == 1:
                unit = acting[0].direction
                yield _Operation(unit, unit, condition, remove=acting[0].scale, ablates=True)
                continue
            units = np.array([steering.direction for steering in acting], np.float64)
            left, sizes, basis = np.linalg.svd(units, full_matrices=False)
            kept = sizes > _SAME_DIRECTION
            mixing, basis = left[:, kept] * sizes[kept], basis[kept]  # units = mixing @ basis
            # Within the span, this takes from the component along each vector that vector's share.
            scales = np.diag([steering.scale for steering in acting])
            shares = np.linalg.pinv(mixing) @ scales @ mixing
            for read, write in zip(basis, shares.T @ basis, strict=True):
                yield _Operation(read, write, condition, remove=1.0, ablates=True)
