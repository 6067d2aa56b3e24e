"""What a study's report says: its sentences, its conclusion, its arms' names and its paper."""

from collections.abc import Mapping, Sequence
from typing import get_args

from sotlab.errors import UserError, suggest
from sotlab.plan.core import PlanCore
from sotlab.report.verdicts import Leaning
from sotlab.report.wording import FIELDS, Conclusion, Saying, fields_in

_VERDICTS: dict[str, tuple[Leaning, ...]] = {
    **{name: (name,) for name in get_args(Leaning)},
    "unclear": ("cannot tell", "higher in doubt", "lower in doubt"),
}
"""Each word that a conclusion may rest on, with the verdicts that it stands for."""


def say(
    plan: PlanCore,
    patterns: str | Sequence[str],
    *,
    what: str = "",
    unit: str = "",
    higher: str = "",
    lower: str = "",
    no_effect: str = "",
    cannot_tell: str = "",
    in_doubt: str | tuple[str, str] = "",
    comparable: bool = True,
    pictured: bool = True,
) -> None:
    """Give the answer's sentence for each verdict of the planned findings whose names fit.

    A sentence may have `{what}`, `{arm}`, `{control}`, `{level}`, `{control_level}`, `{levels}`,
    `{change}`, `{difference}`, its unsigned `{size}`, `{interval}` and `{direction}`. One that is
    left out is written for you. `in_doubt` may be a pair, for higher and for lower, and the caveat
    follows it. Findings with the same sentence share it, so a field may be a list or a range.
    `{what_levels}` lists each outcome with its levels.

    `unit` is "%" for a share, or the words after a figure. Without `comparable`, the answer does
    not hold a published figure against these findings, and without `pictured` its default picture
    leaves them out. The first call that fits a finding wins.
    """
    rising, falling = (in_doubt, in_doubt) if isinstance(in_doubt, str) else in_doubt
    sentences: dict[Leaning, str] = {
        "higher": higher,
        "lower": lower,
        "no effect": no_effect,
        "cannot tell": cannot_tell,
        "higher in doubt": rising,
        "lower in doubt": falling,
    }
    for sentence in sentences.values():
        _check_fields(sentence)
    saying = Saying(
        patterns=[patterns] if isinstance(patterns, str) else list(patterns),
        what=what,
        unit=unit,
        sentences={verdict: text for verdict, text in sentences.items() if text},
        comparable=comparable,
        pictured=pictured,
    )
    if saying not in plan.words.sayings:  # Each point of a sweep says it.
        plan.words.sayings.append(saying)


def conclude(plan: PlanCore, text: str, given: Mapping[str, str | Sequence[str]]) -> None:
    """Open the answer with the text, if the planned findings have the verdicts that are `given`.

    Each key is a pattern of names, and each value one or more of "higher", "lower", "no effect",
    "cannot tell", "higher in doubt" and "lower in doubt". "unclear" stands for the last three. The
    first conclusion that holds is shown.
    """
    if not given:
        raise UserError("conclude: `given` must name the findings on which the conclusion rests.")
    verdicts = {pattern: _verdicts_of(words) for pattern, words in given.items()}
    conclusion = Conclusion(text=text, given=verdicts)
    if conclusion not in plan.words.conclusions:
        plan.words.conclusions.append(conclusion)


def name_arms(plan: PlanCore, names: Mapping[str, str]) -> None:
    """Give arms names for people, by key. The experiment's `arm_names` overrule these."""
    plan.words.arm_names.update(names)


def cite(plan: PlanCore, paper: str) -> None:
    """Say this of the paper, in place of the file's `PAPER`."""
    plan.words.paper = paper


def _verdicts_of(words: str | Sequence[str]) -> list[Leaning]:
    verdicts: list[Leaning] = []
    for word in [words] if isinstance(words, str) else words:
        if word not in _VERDICTS:
            raise UserError(f"conclude: there is no verdict {word!r}. {suggest(word, _VERDICTS)}")
        verdicts += _VERDICTS[word]
    return verdicts


def _check_fields(sentence: str) -> None:
    try:
        if unknown := sorted(fields_in(sentence) - set(FIELDS)):
            raise UserError(f"say: there is no {{{unknown[0]}}}. {suggest(unknown[0], FIELDS)}")
        sentence.format_map(dict.fromkeys(FIELDS, ""))
    except (ValueError, LookupError, AttributeError):
        raise UserError(
            f"say: in {sentence!r}, put only a name between braces, such as {{level}}. For a brace "
            "itself, write two."
        ) from None
