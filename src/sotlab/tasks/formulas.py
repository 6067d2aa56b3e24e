"""An equation or expression that a reply states in prose, with no box around it."""

import re
from dataclasses import dataclass

# A formula between LaTeX's delimiters, or else anything between spaces.
_TOKEN = re.compile(r"\$\$?(?=\S)[^$]*(?<=\S)\$\$?(?!\d)|\\\(.*?\\\)|\\\[.*?\\\]|\S+")
_DELIMITERS = re.compile(r"^(?:\$+|\\[(\[])(.*?)(?:\$+|\\[)\]])$")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n")
# Letters that are mathematics although they spell a word: commands and functions.
_NAMED = re.compile(r"\\text\{[^{}]*\}|\\[a-zA-Z]+|(?<![a-z])(?:sin|cos|tan|log|ln|exp)(?![a-wyz])")
# What shows a token to be prose: three letters, a short word, or a number with its unit.
_WORD = re.compile(
    r"(?!(?<=\d)[abcxyz]{3}\b)[a-zA-Z]{3}|[a-zA-Z]['’][a-z]|\b[a-zA-Z]\.[a-zA-Z]\b"
    r"|\d(?:st|nd|rd|th|[ap]m|[ckm]m|[km]g|ml|lb|oz|ft|hr)\b"
    r"|\b(?:a[mnst]|b[ey]|do|[hmw]e|i[fnst]|my|no|o[fnr]|[st]o|u[ps]|[ckm]m|kg|ft)\b(?<!\dby)",
    re.IGNORECASE,
)
_OPERATORS = tuple("+-*/^=<>×·≤≥")
# A number with a unit, or a letter with its value, which math-verify reads rightly by itself.
_QUANTITY = re.compile(r"[-$\d.,]+ ?[mgshklLMKCF](?:/[sh])?(?:\^\d)?|[a-zA-Z] ?= ?[-$\d.,/%]+")
# The words before a conclusion, such as "so", "gives" or "simplifies to".
_LEADS_IN = re.compile(
    r"(?:\b(?:is|are|be|becomes?|gets?|gives?|yields?|obtain|equals?|have|find|as|so|thus|hence"
    r"|therefore|leaves?|given by|up with|left with"
    r"|(?:equal|simplif\w+|reduc\w+|expands?|leads?|evaluates) to"
    r"|(?:has|with|gives?|get) (?:the |an )?(?:equation|expression|formula|form))"
    r"(?: (?:us|that|then|just|simply|exactly))?,?|:)\s*$",
    re.IGNORECASE,
)
_IS_SUBJECT = re.compile(r",? is (?:the|our|my|its|what)\b")
# The words before a condition or a given, as in "at x = 4".
_SETS_ASIDE = re.compile(
    r"(?:\b(?:at|when|where|for|if|not|than|of|through|since|because)|n['’]t)"
    r"(?: (?:be|all|the \w+))?\s*$",
    re.IGNORECASE,
)
# The start of a clause that only adds to the conclusion before it.
_AFTERTHOUGHT = re.compile(
    r"\b(?:whose|where|when|since|because|as long as|with)\b|, as\b"
    r"|\bwhich (?!\w+ to\b|gives|equals)"
)
# The start of a sentence that checks an answer, and gives none.
_CHECKS = re.compile(
    r"(?i:\W*(?:to |as a |you can |we can )?(?:check|verif|indeed|note))"
    r"|(?:It|This) [a-z ]*passes through"
)
_SUM_DONE = re.compile(r"[^a-zA-Z]*= ?[-$\d.,]+[a-zA-Z]{0,2}")
_IS_A_RANGE = re.compile(r"[<>≤≥]|\\[lg]eq?\b")
_RESUMES = re.compile(r"\b(?:so|thus|hence|therefore|means)\b")
_JOINED = re.compile(r",? (?:or|and) |, ")
# A letter that is no part of a word, nor one of the constants e and i.
_VARIABLE = re.compile(r"(?<![a-zA-Z])(?![ei](?![a-zA-Z]))[a-zA-Z]")
_ASSIGNMENT = re.compile(r"([a-zA-Z])(?:_\w)? ?=(.*)")
_RETRACTS = re.compile(
    r"\b(?:wrong|incorrect|mistake|error|wait|actually|instead|rather|correction|sorry|oops"
    r"|not (?:right|correct|it)|cannot be|can['’]t be)\b|\bno[,.]",
    re.IGNORECASE,
)
# The words before a number that takes the formula's place, as in "which simplifies to 5".
_REPLACES = re.compile(
    r"(?:\b(?:it|this|that|which|(?:the|our|my) (?:final )?(?:answer|result|expression|solution))"
    r"(?:['’]s| is| equals| becomes| gives| leaves)|\b(?:simplif|reduc|cancel)\w*(?: to| gives)?"
    r"|\b(?:line|equation|curve|function|formula) (?:is|becomes)"
    r"|^\W*(?:so|thus|hence|therefore)?)(?: just| simply| only)?[\s,:]*$",
    re.IGNORECASE,
)
_OF_ITS_PROPERTY = re.compile(r"\b(?:its|has|whose)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Run:
    """Mathematics in a sentence, from `start` to `end`."""

    start: int
    end: int
    latex: str


def stated_formula(text: str) -> str | None:
    """What the text's last sentence with mathematics concludes. None if it has only numbers.

    Several conclusions in a row are one answer of several parts.
    """
    for sentence in reversed(_SENTENCE_END.split(text)):
        runs = _runs(sentence)
        if runs and not _CHECKS.match(sentence):
            has_formula = any(_is_formula(run.latex) for run in runs)
            if not has_formula or _SUM_DONE.fullmatch(sentence, runs[-1].start, runs[-1].end):
                return None
            return ", ".join(run.latex for run in _concluded(sentence, runs)) or None
    return None


def formula_before_remarks(text: str, variable: str | None = None) -> str | None:
    """The last formula with a variable, if numbers follow it that only describe it.

    That is the line in "y = 2x - 7. Its slope is 2." With a `variable`, it is the last equation
    that gives its value, as in "y = 3. Its slope is 0."
    """

    def is_wanted(run: _Run) -> bool:
        assignment = _ASSIGNMENT.fullmatch(run.latex)
        if variable:
            return assignment is not None and assignment[1] == variable
        return bool(_VARIABLE.search(_NAMED.sub(" ", assignment[2] if assignment else run.latex)))

    has_remarks = False
    for sentence in reversed(_SENTENCE_END.split(text.replace("**", ""))):
        if _CHECKS.match(sentence):
            continue
        runs = _runs(sentence)
        wanted = [run for run in runs if is_wanted(run)]
        remarks_start = wanted[-1].end if wanted else 0
        if _RETRACTS.search(sentence, remarks_start):
            return None
        remarks = [run for run in runs if run.start >= remarks_start]
        if remarks:
            has_remarks, lead = True, sentence[remarks_start : remarks[0].start]
            if not _only_describes(lead, is_value_wanted=bool(variable)):
                return None
        if wanted:
            formula = ", ".join(run.latex for run in _concluded(sentence, wanted))
            return formula if formula and has_remarks else None
    return None


def _only_describes(lead: str, is_value_wanted: bool) -> bool:
    """Whether the words before a number make it a remark on the answer, and no new answer."""
    if is_value_wanted:  # Any bare number might be that value.
        return bool(_OF_ITS_PROPERTY.search(lead))
    return not _REPLACES.search(lead)


def _concluded(sentence: str, runs: list[_Run]) -> list[_Run]:
    """The runs that a sentence concludes with: the last that is led up to, and any joined to it."""
    chosen: list[_Run] = []
    last_end, in_afterthought = 0, False
    for run in runs:
        before = sentence[last_end : run.start]
        in_afterthought |= bool(chosen and _AFTERTHOUGHT.search(before))
        in_afterthought &= not _RESUMES.search(before)
        is_led = _LEADS_IN.search(before) or _IS_SUBJECT.match(sentence, run.end)
        if chosen and chosen[-1].end == last_end and _JOINED.fullmatch(before):
            chosen.append(run)
        elif is_led and not in_afterthought and not _SETS_ASIDE.search(before):
            chosen = [run]
        last_end = run.end
    if chosen:
        return chosen
    if len(runs) == 1 and _IS_A_RANGE.search(runs[0].latex):  # As in "It holds when x > 3."
        return runs
    free = [run for run in runs if not _SETS_ASIDE.search(sentence[: run.start])]
    if len(free) == 1:
        return free
    return free[-1:] if free[-1:] == runs[-1:] and _is_formula(runs[-1].latex) else []


def _runs(sentence: str) -> list[_Run]:
    """Each stretch of mathematics that is more than a lone letter or a unit."""
    spans: list[tuple[int, int]] = []
    for token in _TOKEN.finditer(sentence):
        follows = bool(spans) and not sentence[spans[-1][1] : token.start()].strip()
        so_far = sentence[slice(*spans[-1])] if follows else ""
        is_word = not _DELIMITERS.match(token[0]) and _WORD.search(_NAMED.sub(" ", token[0]))
        is_product = so_far.endswith(("+", "=")) and len(token[0].rstrip(".,")) == 2  # u + at
        if is_word and not is_product:
            continue
        if so_far and _continues(so_far, token[0]):
            spans[-1] = (spans[-1][0], token.end())
        else:
            spans.append(token.span())
    runs: list[_Run] = []
    for start, end in spans:
        written = sentence[start:end].rstrip(".,;:!?\"'”-= ")
        latex = _DELIMITERS.sub(r"\1", written).strip('"“` ').removeprefix("- ").removeprefix("= ")
        is_unit = (
            bool(runs) and runs[-1].end + 1 == start and latex[:1].isalpha() and "=" not in latex
        )
        if re.search(r"[\d=+\\]|\w ?[-*/^] ?\w", latex) and not is_unit:
            runs.append(_Run(start, start + len(written), _respaced(_last_step(latex))))
    return runs


def _continues(so_far: str, token: str) -> bool:
    """Whether a token belongs to the mathematics before it."""
    is_open = sum(map(so_far.count, "([{")) > sum(map(so_far.count, ")]}"))
    if is_open or so_far.endswith(_OPERATORS):
        return True
    if so_far.endswith(tuple(".,;:")) or _DELIMITERS.match(token):
        return False
    takes_argument = _NAMED.fullmatch(so_far.split()[-1].lstrip("-0123456789"))
    are_factors = (so_far.endswith(")") and token.startswith("(")) or (
        re.match(r"[a-z] ?=.*[\d)}]$", so_far) and re.fullmatch(r"[xyz](?:\^\d)?[.,]?", token)
    )
    return token.startswith(_OPERATORS) or bool(
        _NAMED.match(token) or takes_argument or are_factors
    )


def _last_step(latex: str) -> str:
    """A chain of equalities as its two ends. A derivative's name, which cannot be parsed, goes."""
    first, *others = re.split(r"(?<![<>!])=", latex)
    if not others or "," in latex:
        return latex
    if re.search(r"['’′]|\bd\w?/d\w", first):
        return others[-1].strip()
    return f"{first}={others[-1]}"


def _respaced(latex: str) -> str:
    """math-verify reads `1/2 x` as 1/(2x), and the c of `b + c` as a unit."""
    latex = re.sub(r"(\d+)/(\d+) (?=[a-z])", r"\\frac{\1}{\2}", latex)
    return re.sub(r"([-+=]) ", r"\1", latex)


def _is_formula(latex: str) -> bool:
    """Whether reading one number from this LaTeX would lose the rest."""
    bare = re.sub(
        r"\\text\{[^{}]*\}|\\(?:times|cdot|div|approx)\b|(?<=\d)x(?=\d)", " ", latex
    ).strip()
    return bool(re.search(r"[a-zA-Z^]", bare)) and not _QUANTITY.fullmatch(bare)
