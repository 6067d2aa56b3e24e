"""Questions and replies as the tokens that a speaker would be given, and back."""

from sotlab.engines.calls import Prompt, Reply, Request, user_turn
from sotlab.engines.chat import Chat, Rendered
from sotlab.engines.config import Sampling
from sotlab.engines.files import ModelFiles
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.reasoning import OPEN
from sotlab.training.forms import as_reasoning

_UNUSED = Sampling()


class Encoding:
    """A job's tokens. TRL would add a second BOS, and drop think tags that are special tokens."""

    def __init__(self, files: ModelFiles, raw: bool) -> None:
        self.files, self.chat, self._raw = files, Chat(files), raw

    def prompt(self, question: str) -> Rendered:
        """A question's tokens."""
        prompt = question if self._raw else user_turn(question)
        return self.chat.render(Request(prompt, _UNUSED), None)

    def asked(self, problem: Problem) -> Prompt:
        """A single turn's prompt. As in TRL, a row's `prompt` is raw text unless it is a chat."""
        if problem.trl_prompt:
            return problem.trl_prompt
        return problem.question if self._raw else user_turn(problem.question)

    def problem(self, problem: Problem) -> Rendered:
        """The tokens of a single turn's prompt."""
        return self.chat.render(Request(self.asked(problem), _UNUSED), None)

    def reply(self, prompt: Rendered, text: str) -> list[int]:
        """What a model should generate after `prompt` to have said `text` and stopped."""
        tokenizer, text = self.chat.tokenizer, text.strip()
        if prompt.opened_think:
            text = as_reasoning(text).removeprefix(OPEN).lstrip()
        before = tokenizer.decode(prompt.ids[-4:])
        gap = "" if before[-1:].isspace() or before.endswith(">") else " "
        end = self.chat.eos_ids[0] if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        return [*tokenizer.encode(gap + text, add_special_tokens=False), end]

    def is_whole(self, prompt: Rendered, reply: Reply) -> bool:
        """Whether the reply's text is just its tokens, with no prefill and no cut at a stop."""
        ids = reply.token_ids or []
        has_ended = ids[-1] in self.chat.eos_ids
        return reply.text == self.chat.decode(prompt, ids[:-1] if has_ended else ids)
