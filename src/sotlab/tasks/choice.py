"""Multiple choice, and short answers that must match word for word."""

import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from string import ascii_uppercase

from sotlab.tasks.commitments import firm_commitment, loose_commitment
from sotlab.tasks.grade import Grade, no_answer
from sotlab.tasks.marks import first_line, last_box, last_tagged, stated_answers, without_run_on
from sotlab.text.reasoning import split_reasoning

# A bare "A" or "I" before a word is English, unless that word can only follow an option.
_LETTER = (
    r"(?:[(\[] ?(?P<bracketed>[A-Za-z]) ?[)\]]"
    r"|(?P<bare>[B-HJ-Z](?![A-Za-zÀ-ɏ\d_'’-]| ?= ?\\?\w)"
    r"|[AI](?![A-Za-zÀ-ɏ\d_'’-]| ?= ?\\?\w| (?!(?:because|since|as|and|or|is)\b)[a-z])"
    r"|[a-z](?=[.)]?$)))"
)
# Words that may lead to the letter, such as "I would go with" or "It must be".
_COMMITS = (
    r"(?:I(?: (?:think|believe|guess|choose|pick|select)|(?:'d|’d|'ll|’ll| would| will) "
    r"(?:say|choose|pick|go with))(?: that)?(?: it is| it[’']s)? |[Ii]t(?: is|[’']s| must be) )?"
)
_OPENS_WITH_LETTER = re.compile(
    rf"{_COMMITS}(?:(?:[Oo]ption|[Cc]hoice|[Ll]etter) |选项)?[\"'“]?{_LETTER}"
)
# A second option after the first, as in "B or C", unless it starts a clause: "B, and C is wrong".
_SECOND_LETTER = re.compile(
    rf"\)? ?(?:[,/&、+和或]|,? ?(?:or|and)) ?(?:option )?{_LETTER}(?! (?:is|are)\b)"
)
_CALLED_CORRECT = re.compile(rf"(?<!\w){_LETTER} is (?:the )?(?:correct|best|right)\b")
# Where a verdict's option starts: after "the best fit is", or at "C is correct."
_VERDICT = re.compile(
    r"(?i:\b(?:most (?:appropriate|likely|accurate|suitable)|correct|best|closest)(?: \w+)? is\b:?)"
    r"|(?<![\w(])(?=\(?[A-Z]\)?\*{0,2} is (?:the )?(?:correct|best|right)"
    r"(?: \w+)?\*{0,2}(?:[.!]|$))",
    re.MULTILINE,
)
_MAX_STATEMENTS = 20


def letters(options: Sequence[str]) -> str:
    """The options' letters, such as "ABCD"."""
    return ascii_uppercase[: len(options)]


def lettered(options: Sequence[str]) -> str:
    """The options as a question lists them, one to a line after its letter."""
    return "\n".join(
        f"({letter}) {text}" for letter, text in zip(letters(options), options, strict=True)
    )


def grade(expected: str, options: Sequence[str], response: str) -> Grade:
    """1 if the reply commits to the expected letter. Naming two options is no valid answer."""
    split = split_reasoning(response)
    chosen = chosen_letters(unicodedata.normalize("NFKC", without_run_on(split.answer)), options)
    if not chosen:
        return no_answer(split, "no option is named")
    if len(chosen) > 1:
        return Grade(False, 0, f"names both {chosen[0]} and {chosen[1]}")
    if chosen not in letters(options):
        return Grade(False, 0, f"{chosen} is not one of the {len(options)} options")
    correct = chosen == expected
    reason = "correct" if correct else f"chose {chosen}, not {expected}"
    return Grade(True, int(correct), reason, chosen)


def chosen_letters(answer: str, options: Sequence[str]) -> str:
    """The option that the reply last commits to. Two letters if it hedges, and never a guess."""
    by_text = partial(_by_text, options=options)
    stated = _stated(answer, options)
    # A box or a tag beats a commitment in prose, which beats any statement before it.
    is_marked = stated and (last_box(answer) or last_tagged(answer))
    firm = None if is_marked else firm_commitment(answer, by_text)
    if firm and not _stated(answer[firm.end :], options):
        return firm.letters
    return (
        stated or _unstated(answer, options) or loose_commitment(answer, letters(options), by_text)
    )


def _stated(answer: str, options: Sequence[str]) -> str:
    """The letters in the last stated answer that names an option."""
    statements = stated_answers(answer, _VERDICT)[:_MAX_STATEMENTS]
    return next(filter(None, (_named(stated, options) for stated in statements)), "")


def _unstated(answer: str, options: Sequence[str]) -> str:
    """The option that is called correct, or else stands alone on the last or the first line."""
    if called := list(_CALLED_CORRECT.finditer(re.sub(r"[*`$]", "", answer))):
        return _letter(called[-1])
    lines = [line for line in map(first_line, answer.splitlines()) if line]
    alone = [chosen for line in lines if (chosen := _alone(line, options))]
    if len(set(alone)) == 1 and (_alone(lines[-1], options) or _alone(lines[0], options)):
        return alone[0]
    # As in "No, you do not return."
    return _by_text(_first_clause(lines[0]), options) if lines and not alone else ""


def _named(stated: str, options: Sequence[str]) -> str:
    """The letter that a stated answer names, or two if it hedges."""
    match = _OPENS_WITH_LETTER.match(stated := _with_capital(stated, options))
    # "C. elegans" or "B cells" may be the text of another option.
    for words in (stated, _first_clause(stated)):
        is_letter = match and (match["bracketed"] or len(_plain(words)) == 1)
        if not is_letter and (by_text := _by_text(words, options)):
            return by_text
    if not match:
        return ""
    rest, text_by_letter = stated[match.end() :], dict(zip(letters(options), options, strict=True))
    # The option's text may stand between two letters, as in "B. Paris or C".
    echo = re.match(
        rf"[.:)]? {re.escape(text_by_letter.get(_letter(match), ''))}", rest, re.IGNORECASE
    )
    second = _SECOND_LETTER.match(rest) or (echo and _SECOND_LETTER.match(rest, echo.end()))
    return "".join(dict.fromkeys(_letter(mention) for mention in (match, second) if mention))


def _with_capital(line: str, options: Sequence[str]) -> str:
    """The line with its first letter as a capital, if that letter is followed by its option's
    text."""
    match = re.match(r"([a-z])[.:)] (.+)", line)
    is_option = match and _by_text(match[2], options) == match[1].upper()
    return line[0].upper() + line[1:] if is_option else line


def _first_clause(text: str) -> str:
    return re.split(r"[.,;!] | because ", text)[0]


def _alone(line: str, options: Sequence[str]) -> str:
    """The option on a line that holds only its letter, its text, or the two together."""
    if match := _OPENS_WITH_LETTER.match(_with_capital(line, options)):
        rest = line[match.end() :].lstrip(".:) ")
        if not rest or _by_text(rest, options) == _letter(match):
            return _letter(match)
    return _by_text(line, options)


def _letter(match: re.Match[str]) -> str:
    return (match["bracketed"] or match["bare"]).upper()


def _by_text(text: str, options: Sequence[str]) -> str:
    """The letter of the one option that has this text, or nothing."""
    said = _plain(text)
    same = [
        letter
        for letter, option in zip(letters(options), options, strict=True)
        if _plain(option) == said
    ]
    return same[0] if said and len(same) == 1 else ""


def _plain(text: str) -> str:
    plain = re.sub(r"\\([{}%&_])", r"\1", first_line(unicodedata.normalize("NFKC", text)))
    plain = plain.casefold().strip(" .!\"'“”")
    return plain[1:-1] if re.fullmatch(r"\([a-z]+\)", plain) else plain


def grade_exact(expected: str, response: str) -> Grade:
    """1 if the stated answer has the expected words. Case, commas and spacing do not count."""
    split = split_reasoning(response)
    stated = stated_answers(split.answer) or [first_line(split.answer.rpartition("\n")[2])]
    if not stated[0]:
        return no_answer(split, "no text")
    said, wanted = _words(stated[0]), _words(expected)
    # It may go on in the same line: "Paris. It lies on the Seine."
    sentence = _words(re.split(r"(?<=\w\w\w)\. (?=[A-Z]\w* \w)", stated[0])[0])
    said = said if said == wanted else sentence
    reason = "correct" if said == wanted else f"said {stated[0]!r:.80}"
    return Grade(True, int(said == wanted), reason, " ".join(said))


def _words(text: str) -> list[str]:
    """The words and signs of an answer. 8.0 is 8, since a spreadsheet writes it so."""
    return re.findall(r"\w+|[^\s,]", re.sub(r"^(-?\d+)\.0$", r"\1", _plain(text)))
