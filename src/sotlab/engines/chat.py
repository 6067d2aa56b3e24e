"""The one place where a prompt becomes tokens, and generated tokens become a reply.

BOS is added to raw text if only tokenizer_config.json asks for it, and never after a template has
written it. A reply stops at any EOS id of the config, the generation config or the tokenizer. If
the template opens a think block, the reply starts as reasoning, and for JSON output the block is
closed first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import TemplateError

from sotlab.engines.calls import Reply, Request
from sotlab.engines.files import ModelFiles
from sotlab.engines.interventions.gates import spans_of
from sotlab.engines.interventions.marks import TokenMarks
from sotlab.engines.template import check_arguments, clock, template_variables
from sotlab.engines.thinking import check_room_to_answer, is_thinking
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import CallFailed, ContextOverflow, UserError
from sotlab.text.reasoning import open_mark, opens_reasoning

_DECODE_CONTEXT = 4  # Tokens of the prompt that are decoded with a reply.


@dataclass(frozen=True)
class Rendered:
    """A prompt as tokens, with any prefill."""

    ids: list[int]
    opened_think: bool
    """The prompt, without the prefill, leaves a think block open."""
    in_reasoning: bool = False
    """The first generated token is in a think block, opened by the prompt or the prefill."""


def finish_prompt(text: str, request: Request) -> tuple[str, bool]:
    """Add the prefill to a rendered prompt, and say whether the reply starts as reasoning."""
    opened = opens_reasoning(text, raw=isinstance(request.prompt, str))
    if opened and request.schema is not None:
        # The schema binds the first token, so the JSON would land inside the think block.
        text, opened = text + open_mark(text).closing.lstrip("\n"), False
    return text + request.prefill, opened


class Chat:
    """A model's tokenizer and chat template."""

    def __init__(self, files: ModelFiles) -> None:
        self.tokenizer = load_tokenizer(files)
        self._config = files.config
        self.template_variables = template_variables(self.tokenizer, files.config.name)
        check_arguments(files.config, self.template_variables)
        self.vocab_size: int = files.shape("vocab_size") or len(self.tokenizer)
        self._marks: TokenMarks | None = None
        # A chat model often ends its turn with a token that only one of these names.
        self.eos_ids = _ids(
            files.read_json("generation_config.json").get("eos_token_id"),
            files.shape("eos_token_id"),
            self.tokenizer.eos_token_id,
        )

    def marks(self) -> TokenMarks:
        """The automaton that gates read tokens with. It is built at its first use."""
        self._marks = self._marks or TokenMarks(self.tokenizer, self.vocab_size)
        return self._marks

    def render(self, request: Request, context: int | None) -> Rendered:
        """The request's prompt as tokens. It is refused, and never cut, if `context` is short."""
        prompt = request.prompt
        text = prompt if isinstance(prompt, str) else self._apply_template(prompt)
        text, opened = finish_prompt(text, request)
        # A template writes its own BOS. A second one costs points on benchmarks.
        bos = self.tokenizer.bos_token
        add_bos = isinstance(prompt, str) and not (bos and text.startswith(bos))
        ids = self.tokenizer.encode(text, add_special_tokens=add_bos)
        if not ids:
            raise CallFailed("The prompt is empty.")
        if context is not None and request.sampling.max_tokens >= context:
            raise UserError(
                f"max_tokens is {request.sampling.max_tokens}, and the context of "
                f"{self._config.name} is {context}. Lower it, or raise engine.max_context."
            )
        if context is not None and len(ids) + request.sampling.max_tokens > context:
            raise ContextOverflow(
                f"The prompt ({len(ids)} tokens) and max_tokens ({request.sampling.max_tokens}) "
                f"exceed the context of {context}."
            )
        return Rendered(ids, opened, is_thinking(request.prefill, opened))

    def decode(self, rendered: Rendered, ids: Sequence[int]) -> str:
        """The text that the generated `ids` add to the prompt."""
        # Alone, SentencePiece would drop the first token's leading space. Special tokens are
        # kept, since think tags may be among them.
        context = rendered.ids[-_DECODE_CONTEXT:]
        return self.tokenizer.decode([*context, *ids])[len(self.tokenizer.decode(context)) :]

    def ended(self, request: Request, ids: Sequence[int]) -> bool:
        """Whether the last of these tokens ends the reply."""
        return ids[-1] in self.eos_ids and not request.sampling.ignore_eos

    def closing_ids(self, request: Request, rendered: Rendered, ids: Sequence[int]) -> list[int]:
        """The tokens to force on a reply at its thinking budget. Empty if it is not thinking."""
        if not is_thinking(request.prefill + self.decode(rendered, ids), rendered.opened_think):
            return []
        mark = open_mark(self.tokenizer.decode([*rendered.ids, *ids]))
        text = mark.closing + request.sampling.answer_lead
        closing = self.tokenizer.encode(text, add_special_tokens=False)
        check_room_to_answer(request.sampling, len(closing))
        return closing

    def reply(
        self,
        request: Request,
        rendered: Rendered,
        ids: list[int],
        logprobs: list[float] | None,
        engine: str,
        forced: bool = False,
        steered: Sequence[bool] = (),
    ) -> Reply:
        """The reply that the generated `ids` make.

        Where a probe opens a gate, `steered` must say of each position what the hooks did.
        """
        ended = self.ended(request, ids)
        text = self.decode(rendered, ids[:-1] if ended else ids)
        # The token that completes a stop string may run past it, so the text is cut, not the ids.
        cuts = [text.index(stop) for stop in request.stop if stop in text]
        spans, intervention = None, request.intervention
        if intervention and intervention.probe_gates:
            assert len(steered) == len(rendered.ids) + len(ids) - 1
            spans = spans_of(np.array(steered))
        elif intervention and not intervention.goes_by_position:
            spans = spans_of(
                intervention.open_gates(self.marks, rendered.ids, ids[:-1], rendered.in_reasoning)
            )
        return Reply(
            text=request.prefill + text[: min(cuts, default=None)],
            finish_reason="stop" if ended or cuts else "length",
            prompt_tokens=len(rendered.ids),
            completion_tokens=len(ids),
            token_ids=ids,
            logprobs=logprobs,
            opened_think=rendered.opened_think,
            engine=engine,
            forced=forced,
            steered_spans=spans,
        )

    def _apply_template(self, messages: Any) -> str:
        if not self.tokenizer.chat_template:
            raise UserError(
                f"{self._config.name} has no chat template. Send it raw text, or set its "
                "chat_template to `plain` or to a Jinja file."
            )
        arguments = clock(self._config) | self._config.template_args
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **arguments
            )
        except TemplateError as error:
            raise UserError(f"The chat template of {self._config.name} failed: {error}") from None


def _ids(*sources: int | list[int] | None) -> list[int]:
    """The distinct token ids in settings that may each hold one, several or none."""
    lists = [[source] if isinstance(source, int) else source or [] for source in sources]
    return sorted({token for ids in lists for token in ids})
