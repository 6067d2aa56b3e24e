"""The `cues` judge for messages: rules about the wording of a line, and whom it names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sotlab.errors import UserError
from sotlab.judging.chat.message import Found, flagged, said
from sotlab.judging.chat.names import MARKS, Names
from sotlab.judging.codebook import ChatCodebook, Rule
from sotlab.judging.judgement import Judgement, LabelledSpan, Scene, count_words
from sotlab.text.reasoning import Span

_LINE = re.compile(r"\S(?:[^\n]*\S)?")


@dataclass(frozen=True)
class _Compiled:
    """One of a flag's rules, with its patterns compiled."""

    flag: str
    rule: Rule
    has: re.Pattern[str]
    lacks: re.Pattern[str] | None

    def evidence(self, lines: Sequence[tuple[Span, str]]) -> Iterator[Found]:
        """The line in which the rule comes to hold, if any."""
        seen: set[str] = set()
        for place, line in lines:
            matches = {match[0] for match in self.has.finditer(line)}
            if matches and not (self.lacks and self.lacks.search(line)):
                seen |= matches
                if len(seen) >= self.rule.distinct:
                    yield LabelledSpan(*place, self.flag), self.rule.level
                    return


class ChatCuesJudge:
    """Flags a message by a codebook's rules, with no model."""

    def __init__(self, codebook: ChatCodebook) -> None:
        for name, flag in codebook.labels.items():
            if not flag.rules:
                raise UserError(
                    f"The flag {name!r} has no rules. Give it some, or use an llm judge."
                )

        def compiled(pattern: str) -> re.Pattern[str]:
            # A match starts at a word's edge. It ends at one too, unless it ends in a sign.
            return re.compile(rf"(?<!\w)(?:{codebook.expanded(pattern, MARKS)})(?:(?!\w)|(?<!\w))")

        self._codebook = codebook
        self._rules = [
            _Compiled(
                name, rule, compiled(rule.has or ""), compiled(rule.lacks) if rule.lacks else None
            )
            for name, flag in codebook.labels.items()
            for rule in flag.rules
        ]

    async def __call__(self, text: str, scene: Scene | None = None) -> Judgement:
        names = Names(self._codebook, scene or Scene())
        parts = said(text)
        lines = [
            (line.span(), names.marked(line[0]))
            for part in parts
            for line in _LINE.finditer(text, *part)
        ]
        words = count_words(text, parts)
        evidence: list[Found] = []
        for compiled in self._rules:
            if compiled.rule.under_words is None or words < compiled.rule.under_words:
                evidence.extend(compiled.evidence(lines))
        return flagged(text, self._codebook, evidence)
