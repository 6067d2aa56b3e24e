"""Which tokens were steered in a reply that was stopped, and so has no account from its engine."""

from sotlab.engines.calls import Prompt, Request
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.steering import Steering
from sotlab.play.backend import Backend
from sotlab.play.settings import StoppedReply


def steered_tokens(
    stopped: StoppedReply, steering: Steering | None, prompt: Prompt, backend: Backend
) -> list[bool] | None:
    """A flag for each token. None if only the engine could have told.

    As in a finished reply, the last token is not steered, since nothing follows from it.
    """
    fed = list(stopped.ids[:-1])
    if steering is None or steering.tokens == "prompt":
        return [False] * len(stopped.ids)
    intervention = Intervention([steering])
    if intervention.probe_gates:
        return [*stopped.opened, False] if len(stopped.opened) == len(fed) else None
    if backend.reader:
        chat = backend.reader.chat
        rendered = chat.render(Request(prompt, Sampling()), None)
        opened = intervention.open_gates(chat.marks, rendered.ids, fed, rendered.in_reasoning)
        return [*(opened[len(rendered.ids) :] > 0).tolist(), False]
    # With no tokenizer here, the prompt's length is not known either.
    if not intervention.goes_by_position or (steering.tokens == "all" and steering.window):
        return None
    first, last = steering.gate.positions(0)
    return [*(first <= place < last for place in range(len(fed))), False]
