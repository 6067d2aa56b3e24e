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

from sotlab.engines.interventions.gates import MOST_GATES, Gatekeeper, lucky, within
from sotlab.engines.interventions.marks import TokenMarks

_UNDECIDED = -1


class StepGates:
    """The gates of every slot, and the buffer from which the first hooked layer takes them."""

    def __init__(self, marks: TokenMarks, slots: int, length: int, device: torch.device) -> None:
        self.tokens = torch.zeros(length, 2, dtype=torch.long, device=device)
        """The slot and the open gates of each token."""
        self._device = device
        self._written = np.zeros((0, 2), np.int64)  # What the host last sent to `tokens`.
        self._bounds = np.zeros((slots, MOST_GATES, 2), np.int64)
        self._has_chance = np.zeros(slots, bool)
        self._chance_keys = np.zeros((slots, MOST_GATES), np.uint64)
        self._chance_rates = np.ones((slots, MOST_GATES))
        self._reads_tokens = np.zeros(slots, bool)
        self._known: dict[int, NDArray[np.uint8]] = {}  # The open gates of the tokens it came with.
        self._known_length, self._next_position = np.zeros((2, slots), np.int64)
        # The automaton of `TokenMarks` on the device, and the state that each slot has reached.
        self._kinds, self._following = send(marks.kinds, device), send(marks.following, device)
        self._states = torch.zeros(slots, dtype=torch.long, device=device)
        # For each slot, the gates that a state allows, and those that a token id allows.
        self._by_state = torch.zeros(slots, len(marks.following), dtype=torch.uint8, device=device)
        self._by_token = torch.zeros(slots, len(marks.kinds), dtype=torch.uint8, device=device)

    def place(
        self, slots: NDArray[Any], keepers: Sequence[tuple[Gatekeeper, Sequence[int]]]
    ) -> None:
        """Seat requests. Each keeper comes with the tokens that its request has written so far."""
        token_readers = {}
        for slot, (keeper, written) in zip(slots.tolist(), keepers, strict=True):
            self._bounds[slot], self._reads_tokens[slot] = keeper.bounds, keeper.reads_tokens
            self._has_chance[slot] = keeper.chances is not None
            if keeper.chances:
                self._chance_keys[slot], self._chance_rates[slot] = keeper.chances
            if keeper.reads_tokens:
                self._known[slot] = np.concatenate([keeper.in_prompt, keeper.follow(written)])
                self._known_length[slot] = self._next_position[slot] = len(self._known[slot])
                token_readers[slot] = keeper
        if token_readers:
            self._upload(token_readers)

    def _upload(self, keepers: dict[int, Gatekeeper]) -> None:
        """Send the device what it needs to go on from each keeper's last token."""
        rows = np.array([(slot, keeper.state, keeper.unlisted) for slot, keeper in keepers.items()])
        slots, states, unlisted = send(rows.T, self._device)
        self._states[slots], self._by_token[slots] = states, unlisted[:, None].byte()
        by_state = np.array([keeper.by_state for keeper in keepers.values()])
        self._by_state[slots] = send(by_state, self._device)
        listed = [
            (slot, token, gates)
            for slot, keeper in keepers.items()
            for token, gates in keeper.listed.items()
        ]
        if listed:
            slots, ids, opened = send(np.array(listed).T, self._device)
            self._by_token[slots, ids] = opened.byte()

    def fill(self, slots: NDArray[Any], positions: NDArray[Any], input_ids: Tensor) -> bool:
        """Fill `tokens` from each one's slot and position. Returns whether any gate may be open."""
        opened = within(self._bounds[slots], positions).astype(np.int64)
        if (by_chance := self._has_chance[slots]).any():
            drawing = slots[by_chance]
            keys, rates = self._chance_keys[drawing], self._chance_rates[drawing]
            opened[by_chance] &= lucky(keys, rates, positions[by_chance])
        reads_tokens = self._reads_tokens[slots]
        is_known = reads_tokens & (positions < self._known_length[slots])
        for slot in np.unique(slots[is_known]).tolist():
            of_slot = is_known & (slots == slot)
            opened[of_slot] = self._known[slot][positions[of_slot]]
        # The rest were just sampled. The automaton takes one step for each, so none may be missed.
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
            # Rows that the last step used and this one does not go back to slot 0.
            padded = np.zeros((max(len(wanted), len(self._written)), 2), np.int64)
            padded[: len(wanted)] = self._written = wanted
            self.tokens[: len(padded)].copy_(send(padded, self._device))

    def _decide(self, undecided: Tensor, input_ids: Tensor) -> None:
        """Step the automaton on the tokens just sampled, and write their gates."""
        rows, slots, by_position = undecided
        ids = input_ids[rows].long()
        states = self._following[self._states[slots], self._kinds[ids]]
        self._states.index_copy_(0, slots, states)
        opened = by_position & self._by_state[slots, states] & self._by_token[slots, ids]
        self.tokens[:, 1].index_copy_(0, rows, opened)


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """The array on the device. From pinned memory, the host does not wait for the running step."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
