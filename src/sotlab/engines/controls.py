"""How often a probe opens its gate, which is what its random control must match."""

from collections.abc import Iterable
from dataclasses import replace

from sotlab.engines.calls import Prompt, Reply, Request, checked_prompt
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.gates import spans_of
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.model import Model
from sotlab.engines.steering import Steering
from sotlab.errors import UserError


def opening_rate(
    model: Model, steering: Steering, exchanges: Iterable[tuple[Prompt, Reply]]
) -> float:
    """The share of tokens at which `steering.when` opened, of those that its other gates select.

    It is the rate of the `Chance` that opens as often. `exchanges` are prompts with their replies,
    which were steered behind this gate and no other. No weights are loaded.
    """
    opened, selected = opening_counts(model, steering, exchanges)
    return opened / selected if selected else 0.0


def opening_counts(
    model: Model, steering: Steering, exchanges: Iterable[tuple[Prompt, Reply]]
) -> tuple[int, int]:
    """The two counts of `opening_rate`: the tokens that were steered, and those selected."""
    ungated = Intervention([replace(steering, when=None)])
    if not ungated.goes_by_position and model.config.url == model.name:
        raise UserError(
            "Counting this gate's tokens needs the model's tokenizer. Name the model by its hub id "
            "or folder, with the server in engine.url."
        )
    steered = selected = 0
    for prompt, reply in exchanges:
        if reply.steered_spans is None:
            raise UserError("A reply does not say which tokens were steered, so it gives no rate.")
        if ungated.goes_by_position:
            spans = ungated.spans_by_position(reply.prompt_tokens, reply.completion_tokens)
        else:
            chat = model.reader.chat
            rendered = chat.render(Request(checked_prompt(prompt), Sampling()), None)
            if len(rendered.ids) != reply.prompt_tokens or not reply.token_ids:
                raise UserError("A reply does not follow its prompt's tokens. Had it a prefill?")
            fed = reply.token_ids[:-1]  # The last token is never steered.
            spans = spans_of(
                ungated.open_gates(chat.marks, rendered.ids, fed, rendered.in_reasoning)
            )
        steered += _length(reply.steered_spans)
        selected += _length(spans)
    if steered > selected:
        raise UserError("The replies were also steered at tokens that this steering never selects.")
    return steered, selected


def _length(spans: list[list[int]]) -> int:
    return sum(last - first for first, last in spans)
