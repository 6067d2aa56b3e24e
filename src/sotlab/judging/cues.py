"""The `cues` judge: a lexical proxy that labels sentences by wording, place and neighbours."""

import re
from dataclasses import dataclass
from itertools import pairwise

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook, Cue
from sotlab.judging.judgement import Judgement, LabelledSpan, count_spans, judged_parts
from sotlab.judging.voices import SPEAKER, count_voices
from sotlab.text.sentences import sentences

_MARKUP = re.compile(r"</?[a-z_]{1,20}\d{0,2}>|[*_`#\"“”]")
_FILLERS = (
    r"[\W\d]{0,12}(?:(?:okay|ok|alright|so|well|now|but|and|then|hmm+|oh|ah|wait|yeah|actually|"
    r"just)\b\W{1,4}){0,4}?"
)
_QUESTION = re.compile(r"\?[\s'’)!]{0,4}$")


@dataclass(frozen=True)
class _Rule:
    cue: Cue
    opens: re.Pattern[str] | None
    has: re.Pattern[str] | None
    lacks: re.Pattern[str] | None
    not_after: re.Pattern[str] | None

    @classmethod
    def of(cls, cue: Cue) -> "_Rule":
        def compiled(lead: str, pattern: str | None) -> re.Pattern[str] | None:
            return re.compile(rf"{lead}\b(?:{pattern})(?!\w)") if pattern else None

        anywhere = (compiled("", pattern) for pattern in (cue.has, cue.lacks, cue.not_after))
        return cls(cue, compiled(_FILLERS, cue.opens), *anywhere)

    def fits(self, sentence: str, previous: str) -> bool:
        return not (
            (self.opens and not self.opens.match(sentence))
            or (self.has and not self.has.search(sentence))
            or (self.lacks and self.lacks.search(sentence))
            or (self.not_after and self.not_after.search(previous))
        )


class CuesJudge:
    def __init__(self, codebook: Codebook) -> None:
        for name in (name for name, label in codebook.labels.items() if not label.cues):
            raise UserError(f"The label {name!r} has no cues. Give it some, or use an llm judge.")
        self._rules = {
            name: [_Rule.of(cue) for cue in label.cues] for name, label in codebook.labels.items()
        }

    def __call__(self, text: str) -> Judgement:
        parts = judged_parts(text)
        places = [place for part in parts for place in sentences(text, part)]
        plain = [_plain(text[start:end]) for start, end in places]
        asks = [bool(_QUESTION.search(sentence[-8:])) for sentence in plain]
        spans: list[LabelledSpan] = []
        last_seen: dict[str, int] = {}

        def in_context(cue: Cue, index: int) -> bool:
            if index < cue.skip or cue.question not in (None, asks[index]):
                return False
            if cue.answered and (index + 1 == len(asks) or asks[index + 1]):
                return False
            earlier = (last_seen[label] for label in cue.after if label in last_seen)
            return not cue.after or any(index - seen <= cue.within for seen in earlier)

        for index, (previous, sentence) in enumerate(pairwise(["", *plain])):
            found = [
                label
                for label, rules in self._rules.items()
                if any(
                    in_context(rule.cue, index) and rule.fits(sentence, previous) for rule in rules
                )
            ]
            for label in found:
                last_seen[label] = index
                spans.append(LabelledSpan(*places[index], label))
        judged = "\n".join(text[start:end] for start, end in parts)
        counts = count_spans(spans, self._rules)
        return Judgement(len(judged.split()), counts, count_voices(judged), spans)


def _plain(sentence: str) -> str:
    named = SPEAKER.match(sentence)
    # "Check: ..." and "Step 1: ..." are cues themselves.
    if named and not re.match(
        r"step|check|verif|wait|first|next|goal", named["name"], re.IGNORECASE
    ):
        sentence = sentence[named.end() :]
    return " ".join(_MARKUP.sub("", sentence.lower().replace("’", "'")).split())
