"""The open gates of each token in a step.

The host knows every token but the one just sampled, and waiting for that one would stall the
pipeline. So for that token alone, the gates are worked out on the device.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.engines.interventions.gates import MOST_GATES, Gatekeeper, within
from sotlab.engines.interventions.marks import TokenMarks

_UNDECIDED = -1


class StepGates:
    def __init__(self, marks: TokenMarks, slots: int, length: int, device: torch.device) -> None:
        self.tokens = torch.zeros(length, 2, dtype=torch.long, device=device)
        """The slot and the open gates of each token."""
        self._device = device
        self._written = np.zeros((0, 2), np.int64)
        self._bounds = np.zeros((slots, MOST_GATES, 2), np.int64)
        self._reads_tokens = np.zeros(slots, bool)
        self._known: dict[int, NDArray[np.uint8]] = {}  # The open gates of the tokens it came with.
        self._known_length, self._next_position = np.zeros((2, slots), np.int64)
        self._kinds, self._following = send(marks.kinds, device), send(marks.following, device)
        self._states = torch.zeros(slots, dtype=torch.long, device=device)
        self._by_state, self._by_token = (
            torch.zeros(slots, len(each), dtype=torch.uint8, device=device)
            for each in (marks.following, marks.kinds)
        )

    def place(
        self, slots: NDArray[Any], keepers: Sequence[tuple[Gatekeeper, Sequence[int]]]
    ) -> None:
        """Each keeper comes with the tokens that its request has written so far."""
        reading = {}
        for slot, (keeper, written) in zip(slots.tolist(), keepers, strict=True):
            self._bounds[slot], self._reads_tokens[slot] = keeper.bounds, keeper.reads_tokens
            if keeper.reads_tokens:
                self._known[slot] = np.concatenate([keeper.in_prompt, keeper.follow(written)])
                self._known_length[slot] = self._next_position[slot] = len(self._known[slot])
                reading[slot] = keeper
        if reading:
            self._upload(reading)

    def _upload(self, keepers: dict[int, Gatekeeper]) -> None:
        rows = np.array([(slot, own.state, own.unlisted) for slot, own in keepers.items()])
        slots, states, unlisted = send(rows.T, self._device)
        self._states[slots], self._by_token[slots] = states, unlisted[:, None].byte()
        by_state = np.array([own.by_state for own in keepers.values()])
        self._by_state[slots] = send(by_state, self._device)
        listed = [(slot, *pair) for slot, own in keepers.items() for pair in own.listed.items()]
        if listed:
            slots, ids, opened = send(np.array(listed).T, self._device)
            self._by_token[slots, ids] = opened.byte()

    def fill(self, slots: NDArray[Any], positions: NDArray[Any], input_ids: Tensor) -> bool:
        """Takes each token's slot and position. Returns whether any gate may be open."""
        opened = within(self._bounds[slots], positions).astype(np.int64)
        reads_tokens = self._reads_tokens[slots]
        is_known = reads_tokens & (positions < self._known_length[slots])
        for slot in np.unique(slots[is_known]).tolist():
            own = is_known & (slots == slot)
            opened[own] = self._known[slot][positions[own]]
        fresh = np.flatnonzero(reads_tokens & ~is_known)
        if (positions[fresh] != self._next_position[slots[fresh]]).any():
            raise RuntimeError("vLLM skipped or repeated a token, so its gates are not known.")
        self._next_position[slots[fresh]] += 1
        may_be_open, undecided = bool(opened.any()), np.stack([fresh, slots[fresh], opened[fresh]])
        opened[fresh] = _UNDECIDED
        self._write(np.stack([slots, opened], axis=1))
        if len(fresh):
            self._decide(send(undecided, self._device), input_ids)
        return may_be_open

    def _write(self, wanted: NDArray[np.int64]) -> None:
        # In steady decoding nothing changes, and nothing is copied.
        if not np.array_equal(wanted, self._written):
            padded = np.zeros((max(len(wanted), len(self._written)), 2), np.int64)
            padded[: len(wanted)] = self._written = wanted
            self.tokens[: len(padded)].copy_(send(padded, self._device))

    def _decide(self, undecided: Tensor, input_ids: Tensor) -> None:
        rows, slots, by_position = undecided
        ids = input_ids[rows].long()
        states = self._following[self._states[slots], self._kinds[ids]]
        self._states.index_copy_(0, slots, states)
        opened = by_position & self._by_state[slots, states] & self._by_token[slots, ids]
        self.tokens[:, 1].index_copy_(0, rows, opened)


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """A copy from pinned memory does not make the host wait for the step still running."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
