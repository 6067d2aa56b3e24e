"""Where a gate is open in a reply."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.calls import Prompt, Request
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.gates import Gate, Gatekeeper

if TYPE_CHECKING:
    from sotlab.engines.chat import Chat


def is_ungated(gate: Gate) -> bool:
    """Whether the gate lets every token of a reply be steered."""
    return gate in (Gate("generated"), Gate("all"))


def at_pauses(gate: Gate) -> Gate:
    """Where a marker could follow: the gate's own tokens, or else the sentence ends within it."""
    return gate if gate.only_at else replace(gate, only_at="sentence_ends")


def open_in_reply(
    gates: Sequence[Gate], chat: "Chat", prompt: Prompt, ids: Sequence[int]
) -> NDArray[np.bool_]:
    """For each token of the reply, whether any of the gates is open at it."""
    rendered = chat.render(Request(prompt, Sampling()), None)
    keepers = (
        Gatekeeper([gate], chat.marks, rendered.ids, rendered.in_reasoning) for gate in gates
    )
    return np.any([keeper.follow(ids) for keeper in keepers], axis=0)
