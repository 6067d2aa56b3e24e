"""A user's judge: a function from a trace's sentences to the labels of each."""

import inspect
from collections.abc import Iterable

from sotlab.errors import CallFailed, UserError, suggest
from sotlab.judging.codebook import Codebook
from sotlab.judging.judgement import (
    Judgement,
    LabelledSpan,
    Scene,
    count_spans,
    count_words,
    judged_parts,
    sentence_units,
)
from sotlab.judging.voices import count_voices
from sotlab.runs.plugins import load_function


class FunctionJudge:
    """A judge made of a user's function, which gives each sentence a label, a list or None."""

    def __init__(self, reference: str, codebook: Codebook) -> None:
        self._reference, self._labels = reference, list(codebook.labels)
        self._function = load_function(reference, "judge")

    async def __call__(self, text: str, scene: Scene | None = None) -> Judgement:
        places, words = sentence_units(text), count_words(text, judged_parts(text))
        try:
            if not places:
                raise CallFailed("The text is empty.")
            returned = self._function([text[start:end] for start, end in places])
            returned = await returned if inspect.isawaitable(returned) else returned
        except CallFailed as error:
            return Judgement(words, dict.fromkeys(self._labels), None, [], failures=[str(error)])
        verdicts = (
            []
            if isinstance(returned, str) or not isinstance(returned, Iterable)
            else list(returned)
        )
        if len(verdicts) != len(places):
            raise UserError(
                f"The judge {self._reference} gave {returned!r:.40} for {len(places)} sentences. "
                "It must give a list with one entry for each."
            )
        spans = [
            LabelledSpan(start, end, label)
            for (start, end), verdict in zip(places, verdicts, strict=True)
            for label in self._checked(verdict)
        ]
        voices = count_voices("\n".join(text[start:end] for start, end in judged_parts(text)))
        return Judgement(words, count_spans(spans, self._labels), voices, spans)

    def _checked(self, verdict: object) -> list[str]:
        if verdict is None:
            return []
        labels = list(verdict) if isinstance(verdict, list | tuple | set) else [verdict]
        for label in labels:
            if label not in self._labels:
                raise UserError(
                    f"The judge {self._reference} gave {label!r:.40}, which is no label of the "
                    f"codebook. {suggest(str(label), self._labels)}"
                )
        return sorted(set(map(str, labels)))
