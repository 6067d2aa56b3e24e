"""Steerings and probes as rows of one kind of operation, which `hook.operate` carries out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.interventions.gates import Gate
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import UserError

MOST_AT_A_LAYER, MOST_IN_ALL = 8, 96
_SAME_DIRECTION = 1e-5  # Nearer than this to the span of the others, a vector adds only rounding.


class _Operation(NamedTuple):
    read: NDArray[Any]
    write: NDArray[Any]
    condition: tuple[int, int] = (0, 1)
    """It acts where, of the gates in the first byte, just those in the second are open."""
    bias: float = 0.0
    threshold: float = -inf
    add: float = 0.0
    remove: float = 0.0
    ceiling: float = inf
    ablates: bool = False


@dataclass(frozen=True)
class Operations:
    """Those of one request at one layer, in the order in which they act. Probes come last."""

    reads: NDArray[np.float32]
    writes: NDArray[np.float32]
    """[operations, width], both."""
    numbers: NDArray[np.float32]
    """[operations, 5]: bias, threshold, add, remove and ceiling."""
    overlaps: NDArray[np.float32]
    """[operations, MOST_AT_A_LAYER]: how far a unit of each moves the readings of later ones."""
    conditions: NDArray[np.int64]
    """[operations, 2]"""

    def __len__(self) -> int:
        return len(self.reads)


def operations_at(
    layer: int, steerings: Sequence[Steering], probes: Sequence[Probe], gates: Sequence[Gate]
) -> Operations:
    own = [steering for steering in steerings if steering.layer == layer]
    ablations = [steering for steering in own if steering.mode == "ablate"]
    found: list[_Operation] = []
    for steering in own:
        if steering.mode != "ablate":
            found.append(_single(steering, 1 << gates.index(steering.gate)))
        elif not any(operation.ablates for operation in found):
            found += _ablations(ablations, gates)
    found += [_reading(probe) for probe in probes if probe.layer == layer]
    if len(found) > MOST_AT_A_LAYER:
        mixed = len({steering.gate for steering in ablations}) > 1
        raise UserError(
            f"Layer {layer} has {len(found)} steerings and probes, and the limit is "
            f"{MOST_AT_A_LAYER}."
            + " Ablations count again for each mix of their gates: give them one gate."
            * mixed
        )
    return _stacked(found)


def neutral(width: int) -> Operations:
    """One that changes nothing, for plain requests and padding."""
    return _stacked([_Operation(np.zeros(width), np.zeros(width))])


def joined(parts: Sequence[Operations]) -> Operations:
    return Operations(
        **{name: np.concatenate([vars(own)[name] for own in parts]) for name in vars(parts[0])}
    )


def _stacked(found: Sequence[_Operation]) -> Operations:
    reads = np.array([own.read for own in found], np.float32)
    writes = np.array([own.write for own in found], np.float32)
    overlaps = np.zeros((len(found), MOST_AT_A_LAYER), np.float32)
    for earlier, later in combinations(range(len(found)), 2):
        if not (found[earlier].ablates and found[later].ablates):  # These act at once.
            overlaps[earlier, later] = writes[earlier] @ reads[later]
    numbers = [(own.bias, own.threshold, own.add, own.remove, own.ceiling) for own in found]
    conditions = np.array([own.condition for own in found], np.int64)
    return Operations(reads, writes, np.array(numbers, np.float32), overlaps, conditions)


def _reading(probe: Probe) -> _Operation:
    threshold = -inf if probe.threshold is None else probe.threshold
    return _Operation(probe.vector, 0 * probe.vector, bias=probe.bias, threshold=threshold)


def _single(steering: Steering, bit: int) -> _Operation:
    unit = steering.direction
    along = _Operation(unit, unit, (bit, bit))
    if steering.mode == "add":
        return along._replace(add=steering.amounts[0])
    if steering.mode == "cap":
        return along._replace(ceiling=steering.scale)
    if steering.encoder:
        along = _reading(steering.encoder)._replace(write=steering.vector, condition=(bit, bit))
    return along._replace(add=steering.scale, remove=1.0)


def _ablations(steerings: Sequence[Steering], gates: Sequence[Gate]) -> Iterator[_Operation]:
    """For each set of their gates that can be open together, the removal of those vectors' span."""
    bits = {steering.gate: 1 << gates.index(steering.gate) for steering in steerings}
    for size in range(1, len(bits) + 1):
        for opened in combinations(bits, size):
            if not set.intersection(*(gate.parts for gate in opened)):
                continue
            acting = [steering for steering in steerings if steering.gate in opened]
            condition = sum(bits.values()), sum(bits[gate] for gate in opened)
            if len(acting) == 1:
                unit = acting[0].direction
                yield _Operation(unit, unit, condition, remove=acting[0].scale, ablates=True)
                continue
            units = np.array([steering.direction for steering in acting], np.float64)
            left, sizes, basis = np.linalg.svd(units, full_matrices=False)
            kept = sizes > _SAME_DIRECTION
            mixing, basis = left[:, kept] * sizes[kept], basis[kept]  # units = mixing @ basis
            # Within the span, this takes from the component along each vector its own share.
            shares = np.linalg.pinv(mixing) @ np.diag([own.scale for own in acting]) @ mixing
            for read, write in zip(basis, shares.T @ basis, strict=True):
                yield _Operation(read, write, condition, remove=1.0, ablates=True)
