"""The option that a reply settles on in conversation, without calling it the answer."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_ADVERBS = (
    r"(?:(?:\w+ly|just|still|now|then|also|rather|therefore|thus|indeed|most|almost|have to"
    r"|going to|gonna|want to|like to"
    r"|end(?:ed)? up|go ahead and|be|inclined to|got to|must|maybe|perhaps),? )*"
)
_PICKS = (
    r"(?:go(?:ing)? (?:with|for)|choos(?:e|ing)|pick(?:ing)?|select(?:ing)?|opt(?:ing)? for"
    r"|vot(?:e|ing)(?: for)?|settl(?:e|ed|ing) (?:on|for)|stick(?:ing)? (?:with|to)"
    r"|lean(?:ing)?(?: towards?| to)?|bet(?:ting)?(?: on)?|switch(?:ing)? to|land(?:ed)? on"
    r"|decided? (?:on|for)|put my money on|suggest|lock(?:ing)? in"
    r"|side with|prefer|favou?r|recommend|answer|say|guess|take|mark|put)"
)
_IT_IS = rf"(?:(?:it|that)(?:'s| is| (?:must|has to|would|should) be) {_ADVERBS})"
# Leads in the first person: "I'll go with", "let's settle on", "my pick is".
_FIRM = re.compile(
    rf"\b(?:I(?:'d|'ll|'m|'ve| would| will| am| shall)? {_ADVERBS}{_PICKS}(?: that)?,? {_IT_IS}?"
    rf"|let(?:'s| us| me) {_ADVERBS}(?:go with|go for|settle on) "
    r"|my (?:(?:final|best) )?(?:choice|pick|guess|vote|bet|selection|money)(?: here)?"
    rf"(?:'s| is| would be| will be| goes|:) {_ADVERBS}(?:on |to |for )?"
    r"|final (?:choice|pick|decision|selection)(?: is|:) )",
    re.IGNORECASE,
)
# Weaker leads, which also occur in the working: "must be", "that leaves", "so".
_LOOSE = re.compile(
    rf"\b(?:(?:I|we)(?:'d|'ll| would| will| should| can)? {_ADVERBS}"
    rf"(?:think|believe|reckon|suspect|conclude|chose|picked|went with|{_PICKS})(?: that)? "
    r"|go(?:ing)? (?:with|for) |(?:choose|pick|select) "
    r"|(?:must|has to|should|would|(?:seems?|appears?|looks?|got|likely) to|gotta|can only) be "
    r"|(?:it|that|this|which|answer|choice|option|one|pick|fit|match|winner)"
    r"(?: here| left| remaining| that \w+)?(?:'s| is|:) "
    r"|(?:leaves|leaving|gives)(?: us| me)?(?: with)? |(?:points?|corresponds?|leads?(?: us)?) to "
    r"|(?:matches|matching|(?:looks|sounds|seems) like|so|therefore|thus|hence|definitely|probably"
    r"|in my (?:opinion|view)|overall|all things considered|on balance),? "
    rf"){_ADVERBS}",
    re.IGNORECASE,
)
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
# An option by its letter or its place. A bare "I" or small letter counts only at the end.
_OPTION = re.compile(
    r"(?:(?i:(?:the )?(?:option|choice|letter|answer)) )?[\"'“‘]?"
    r"(?:[(\[](?P<bracketed>[A-Za-hj-z])[)\]]"
    r"|(?P<bare>I(?=[.!]?$)|[A-HJ-Z](?![\w'-]|\.\w)|[a-z](?=[.!)]?$))\)?)[\"'”’]?"
    rf"|the (?P<ordinal>{'|'.join(_ORDINALS)}) (?:option|choice|answer|one)"
)
_PRAISE = (
    rf" (?:it is|(?:is|seems|looks|sounds|appears|would be|must be|has to be)"
    rf"(?: to be| like)? {_ADVERBS}"
    r"(?:(?:the|my|our) )?(?:only |final |most )?"
    r"(?:answer|right|correct|best|closest|choice|pick|one"
    r"|winner|way to go|likely|likeliest|plausible|reasonable|accurate|appropriate|better)"
    r"(?: (?:one|answer|option|choice|fit|match))?(?: that \w+| left)?"
    r"|fits(?: best)?|makes (?:the )?most sense)"
)
_MAKES = re.compile(r"\bmak(?:es|ing) ((?:option )?\(?[A-Z]\)?) ")
_IS_PRAISED = re.compile(_PRAISE)
# What may follow a chosen option. With anything else, as in "C is larger", it is only mentioned.
_ENDS_THE_CHOICE = re.compile(
    rf"(?:{_PRAISE})?(?: (?:here|then|instead|too|overall|now|(?:to|for) me"
    r"|(?:for|on|in) th\w+(?: one| question| case)?))?"
    r"(?:[^\w=+<>/-]*$|[.,;:!)]| ?[(–—]| - "
    r"| (?:because|since|as|given|over|rather than|after all|based on|(?:al|even )?though)\b)"
)
_ALTERNATIVE = re.compile(rf"(?:/|,? (?:or|and) {_ADVERBS}|, )")
# Words before an option that make it someone else's choice, or a rejected one.
_DISOWNED = re.compile(
    r"n't\b|\b(?:not|never|cannot|doubt|wrong|incorrect|unlikely|tempt\w+|whether|initially"
    r"|at first|might|could|some|many|people|students|suppos\w+|assum\w+|rul\w+ out|eliminat\w+)\b",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:if|unless|otherwise|were|had)\b", re.IGNORECASE)
_CLAUSE_START = re.compile(r"[;:–—]|, (?!\Z)|\b(?:so|but|therefore|thus|hence)\b", re.IGNORECASE)
_TAKEN_BACK = re.compile(
    r"(?:,? but (?:it|that|this)(?:'s| is| would be)|[.:] ?|, which is) ?"
    r"(?:wrong|incorrect|false|not (?:right|correct))",
    re.IGNORECASE,
)
# The stop in "C. elegans" or "3.5" ends no sentence.
_SENTENCE = re.compile(r"\S(?:[^\n.!?]|[.!?](?=\S)|(?<=\b[A-Z])\.(?= [a-z]))*[.!?]?")
_MOST_SENTENCES, _LONGEST_SENTENCE = 200, 600

ByText = Callable[[str], str]
"""From an option's text to its letter, or to nothing."""


@dataclass(frozen=True)
class Commitment:
    """The option that a reply settles on, and where."""

    letters: str
    """The option's letter, or two if the reply hedges."""
    end: int
    """Where its sentence ends in the reply."""


def firm_commitment(answer: str, by_text: ByText) -> Commitment | None:
    """The last commitment in the first person and under no condition, as in "I'll go with C"."""
    for sentence, end in reversed(_sentences(answer)):
        for start, letters in reversed(list(_after(_FIRM, sentence, by_text))):
            if not _CONDITION.search(sentence[:start]):
                return Commitment(letters, end)
    return None


def loose_commitment(answer: str, letters: str, by_text: ByText) -> str:
    """The letters in a conclusion such as "so it must be C", if the reply ends on it or favours no
    other."""
    favoured: list[str] = []
    closing = ""
    for sentence, _ in _sentences(answer):
        led = [*_after(_FIRM, sentence, by_text), *_after(_LOOSE, sentence, by_text)]
        mentions = sorted([*led, *_praised(sentence)])
        concluded = [chosen for _, chosen in mentions if chosen and chosen[0] in letters]
        # A small letter at the start, as in "(b)", numbers a part of the working.
        opens_with_option = _OPTION.match(sentence) and not sentence[:2].islower()
        opening = _chosen(sentence, by_text) if opens_with_option else ""
        favoured += concluded or ([opening] if opening and opening[0] in letters else [])
        closing = concluded[-1] if concluded and not _CONDITION.search(sentence) else ""
    return closing or (favoured[0] if len(set(favoured)) == 1 else "")


def _sentences(answer: str) -> list[tuple[str, int]]:
    """The statements without markup, each with its end. A question commits to nothing."""
    statements = [match for match in _SENTENCE.finditer(answer) if not match[0].endswith("?")]
    plain = (re.sub(r"[*`$]|\\[()]", "", match[0][-_LONGEST_SENTENCE:]) for match in statements)
    sentences = [
        (" ".join(text.replace("’", "'").split()), match.end())
        for text, match in zip(plain, statements, strict=True)
        if not _TAKEN_BACK.match(answer, match.end() - 1)
    ]
    return sentences[-_MOST_SENTENCES:]


def _after(lead: re.Pattern[str], sentence: str, by_text: ByText) -> Iterator[tuple[int, str]]:
    """The place of each such lead to an option, with its letters."""
    for match in lead.finditer(sentence):
        chosen = _chosen(sentence[match.end() :], by_text)
        if chosen and not _is_disowned(sentence[: match.end()]):
            yield match.start(), chosen


def _praised(sentence: str) -> Iterator[tuple[int, str]]:
    """The place and letter of each option that is spoken well of, as in "C seems right"."""
    sentence = _MAKES.sub(r"so \1 is ", sentence)
    for option in _OPTION.finditer(sentence):
        before = sentence[: option.start()]
        is_alone = not re.search(r"(?:\w|\b(?:or|nor|and|neither|[Vv]itamin) |/)$", before)
        if is_alone and _IS_PRAISED.match(sentence, option.end()) and not _is_disowned(before):
            yield option.start(), _chosen(sentence[option.start() :], lambda _: "")


def _is_disowned(before: str) -> bool:
    return bool(_DISOWNED.search(_CLAUSE_START.split(before)[-1]))


def _chosen(words: str, by_text: ByText) -> str:
    """The letters of the option that the words start with, if they say nothing else of it."""
    clause = re.split(r"[,;] | (?:because|since|over) ", words)[0]
    if len(clause.strip(".!")) > 1 and (
        named := by_text(clause) or by_text(clause.removeprefix("the "))
    ):
        return named
    if not (first := _OPTION.match(words)):
        return ""
    letter, rest = _letter(first), words[first.end() :]
    between = _ALTERNATIVE.match(rest)
    second = between and _OPTION.match(rest, between.end())
    if second and _ENDS_THE_CHOICE.match(rest, second.end()):
        return "".join(dict.fromkeys(letter + _letter(second)))
    is_echoed = by_text(re.split(r"[,;] | because ", rest)[0]) == letter
    is_ended = is_echoed or _ENDS_THE_CHOICE.match(rest)
    return letter if is_ended and not _TAKEN_BACK.match(rest) else ""


def _letter(option: re.Match[str]) -> str:
    if option["ordinal"]:
        return chr(ord("A") + _ORDINALS.index(option["ordinal"]))
    return (option["bracketed"] or option["bare"]).upper()
