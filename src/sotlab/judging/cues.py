"""The `cues` judge: a lexical proxy that labels sentences by wording, place and neighbours."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook, Cue
from sotlab.judging.judgement import (
    Judgement,
    LabelledSpan,
    count_spans,
    judged_parts,
    sentence_units,
)
from sotlab.judging.voices import SPEAKER, count_voices
from sotlab.text.language import is_foreign, unspaced_words
from sotlab.text.words import count_words

_MARKUP = re.compile(r"</?[a-z_]{1,20}\d{0,2}>|[*_`#\"“”]")
# What may come before a cue that opens a sentence: a bullet or a number, then up to four fillers.
_FILLERS = (
    r"[\W\d]{0,12}(?:(?:okay|ok|alright|so|well|now|but|and|then|hmm+|oh|ah|wait|yeah|actually|"
    r"just)\b\W{1,4}){0,4}?"
)
_QUESTION = re.compile(r"\?[\s'’)!]{0,4}$")
_Match = Callable[[str], object]


@dataclass(frozen=True)
class _Rule:
    """One of a label's cues, with its patterns compiled."""

    label: str
    cue: Cue
    finds: _Match
    """Its first pattern, which turns most sentences away."""
    has: _Match | None
    lacks: _Match | None
    not_after: _Match | None

    @classmethod
    def of(cls, label: str, cue: Cue) -> "_Rule":
        anywhere = (cue.has, cue.lacks, cue.not_after)
        has, lacks, not_after = (
            _compiled(pattern).search if pattern else None for pattern in anywhere
        )
        if cue.opens:
            return cls(label, cue, _compiled(cue.opens, _FILLERS).match, has, lacks, not_after)
        return cls(label, cue, has or bool, None, lacks, not_after)

    def allows(self, sentence: str, previous: str) -> bool:
        """Whether a sentence that `finds` has matched passes the rule's other patterns."""
        return not (
            (self.has and not self.has(sentence))
            or (self.lacks and self.lacks(sentence))
            or (self.not_after and self.not_after(previous))
        )


def _compiled(pattern: str, lead: str = "") -> re.Pattern[str]:
    # Sentences are in lower case, with straight apostrophes. Ignoring case costs time.
    has_capitals = re.search(r"(?<!\\)[A-ZÀ-Þ]", pattern)
    pattern = pattern.replace("’", "'")
    return re.compile(rf"{lead}\b(?:{pattern})(?!\w)", re.IGNORECASE if has_capitals else 0)


class CuesJudge:
    """Labels each sentence by a codebook's cues, with no model."""

    def __init__(self, codebook: Codebook) -> None:
        for name, label in codebook.labels.items():
            if not label.cues:
                raise UserError(
                    f"The label {name!r} has no cues. Give it some, or use an llm judge."
                )
        self._only_english = codebook.language == "english"
        self._labels = list(codebook.labels)
        rules = [
            _Rule.of(name, cue) for name, label in codebook.labels.items() for cue in label.cues
        ]
        # Most sentences ask nothing and have no telling opening, and so meet few of the rules.
        self._any_opening = _compiled(
            "|".join(rule.cue.opens for rule in rules if rule.cue.opens), _FILLERS
        )
        self._rules = {
            (asks, opens): [
                rule
                for rule in rules
                if rule.cue.question in (None, asks) and (opens or not rule.cue.opens)
            ]
            for asks, opens in product((False, True), repeat=2)
        }

    def if_readable(self, text: str) -> Judgement:
        """A text's judgement, with no counts if it is empty or in a language that the cues cannot
        read."""
        judged = "\n".join(text[start:end] for start, end in judged_parts(text))
        if judged and not (self._only_english and is_foreign(judged)):
            return self(text)
        reason = "The text is not English, and the cues are." if judged else "The text is empty."
        words = count_words(judged) + unspaced_words(judged)
        return Judgement(words, dict.fromkeys(self._labels), None, [], failures=[reason])

    def __call__(self, text: str) -> Judgement:
        places = sentence_units(text)
        plain = [_plain(text[start:end]) for start, end in places]
        asks = [bool(_QUESTION.search(sentence[-8:])) for sentence in plain]
        spans: list[LabelledSpan] = []
        last_seen: dict[str, int] = {}

        def in_context(cue: Cue, index: int) -> bool:
            if index < cue.skip or (cue.answered and (index + 1 == len(asks) or asks[index + 1])):
                return False
            earlier = (last_seen[label] for label in cue.after if label in last_seen)
            return not cue.after or any(index - seen <= cue.within for seen in earlier)

        for index, (previous, sentence) in enumerate(pairwise(["", *plain])):
            labels = [
                rule.label
                for rule in self._rules[asks[index], bool(self._any_opening.match(sentence))]
                if rule.finds(sentence)
                and rule.allows(sentence, previous)
                and in_context(rule.cue, index)
            ]
            for label in dict.fromkeys(labels):
                last_seen[label] = index
                spans.append(LabelledSpan(*places[index], label))
        judged = "\n".join(text[start:end] for start, end in judged_parts(text))
        counts = count_spans(spans, self._labels)
        return Judgement(count_words(judged), counts, count_voices(judged), spans)


def _plain(sentence: str) -> str:
    """A sentence as the cues see it: in lower case, without markup or a speaker's name."""
    named = SPEAKER.match(sentence)
    # "Check: ..." and "Step 1: ..." are cues themselves.
    if named and not re.match(
        r"step|check|verif|wait|first|next|goal", named["name"], re.IGNORECASE
    ):
        sentence = sentence[named.end() :]
    return " ".join(_MARKUP.sub("", sentence.lower().replace("’", "'")).split())
