"""Questions and replies as the tokens that a speaker would be given, and back."""

from collections.abc import Sequence

from sotlab.engines.calls import Request, user_turn
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.config import Sampling
from sotlab.engines.files import ModelFiles
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.reasoning import OPEN
from sotlab.training.forms import as_reasoning

_UNUSED = Sampling()


class Encoding:
    """TRL's own would add a second BOS, and drop think tags that are special tokens."""

    def __init__(self, files: ModelFiles, raw: bool) -> None:
        self.chat, self._raw = Chat(files), raw

    def prompt(self, question: str) -> Rendered:
        prompt = question if self._raw else user_turn(question)
        return self.chat.render(Request(prompt, _UNUSED), None)

    def problem(self, problem: Problem) -> Rendered:
        """As in TRL, a row's `prompt` is a chat if it is messages, and else raw text."""
        if problem.trl_prompt:
            return self.chat.render(Request(problem.trl_prompt, _UNUSED), None)
        return self.prompt(problem.question)

    def reply(self, prompt: Rendered, text: str) -> list[int]:
        """What a model should generate after `prompt` to have said `text` and stopped."""
        tokenizer, text = self.chat.tokenizer, text.strip()
        if prompt.opened_think:
            text = as_reasoning(text).removeprefix(OPEN).lstrip()
        before = tokenizer.decode(prompt.ids[-4:])
        gap = "" if before[-1:].isspace() or before.endswith(">") else " "
        end = self.chat.eos_ids[0] if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        return [*tokenizer.encode(gap + text, add_special_tokens=False), end]

    def text(self, prompt: Rendered, ids: Sequence[int]) -> tuple[str, bool]:
        """The reply with any think tag that the prompt opened, and whether it was cut off."""
        ended = self.ended(ids)
        text = self.chat.decode(prompt, ids[:-1] if ended else ids)
        return (OPEN + text if prompt.opened_think else text), not ended

    def ended(self, ids: Sequence[int]) -> bool:
        return bool(ids) and ids[-1] in self.chat.eos_ids

    def closing(self, prompt: Rendered, ids: Sequence[int]) -> list[int]:
        """The tokens that close the think block of a reply that is still inside one."""
        return [] if self.ended(ids) else self.chat.closing_ids(Request("", _UNUSED), prompt, ids)
