"""IFEval's 25 checkable instructions (Zhou et al., arXiv 2311.07911) under its ids, and two more.

A rule is a function of the answer and its own arguments. No verdict involves chance.
"""

import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationError, validate_call

from sotlab.errors import suggest
from sotlab.tasks.grade import Grade, no_answer
from sotlab.text.reasoning import split_reasoning
from sotlab.text.sentences import prose_sentence_count

Relation = Literal["less than", "at least"]
Text = Annotated[str, Field(min_length=1)]
Rule = Callable[[str], bool]

_RULES: dict[str, Callable[..., bool]] = {}
_VERDICTS = ("My answer is yes.", "My answer is no.", "My answer is maybe.")


def rule(name: str, arguments: Mapping[str, Any]) -> Rule:
    """A rule as a check of an answer. An unknown one, or arguments that do not fit, raise
    ValueError."""
    if name not in _RULES:
        raise ValueError(f"unknown rule {name!r}. {suggest(name, _RULES)}")
    # The hub's copy gives every rule every argument, with null for those that it does not take.
    kwargs = {key: value for key, value in arguments.items() if value is not None}
    check = _RULES[name]
    try:
        check("", **kwargs)
    except ValidationError as error:
        problem, takes = error.errors()[0], list(inspect.signature(check).parameters)[1:]
        raise ValueError(
            f"{name} takes {', '.join(takes) or 'no kwargs'}. {problem['loc'][0]}: {problem['msg']}"
        ) from None
    return lambda answer: check(answer, **kwargs)


def grade(rules: Sequence[tuple[str, Mapping[str, Any]]], response: str) -> Grade:
    """1 if the answer keeps all of the rules. An empty answer keeps none."""
    checks = [(name, rule(name, arguments)) for name, arguments in rules]
    split = split_reasoning(response)
    if not split.answer:
        return no_answer(split, "no text")
    broken = [name for name, check in checks if not check(split.answer)]
    return Grade(True, int(not broken), f"breaks {', '.join(broken)}" if broken else "correct")


def _named(name: str) -> Callable[[Callable[..., bool]], None]:
    """A decorator that registers a check under its id, with its arguments validated."""
    return lambda check: _RULES.update({name: validate_call(check)})


def _holds(count: int, relation: Relation, limit: int) -> bool:
    return count < limit if relation == "less than" else count >= limit


def _occurrences(word: str, text: str) -> int:
    return text.lower().count(word.strip().lower())


@cache
def _languages() -> Any:
    import langdetect

    factory = langdetect.DetectorFactory()
    # In a fixed order, where langdetect's own loader takes the file system's.
    profiles = sorted(Path(langdetect.PROFILES_DIRECTORY).glob("[a-z]*"))
    factory.load_json_profile([path.read_text(encoding="utf-8") for path in profiles])
    factory.set_seed(0)
    return factory


def _in_language(text: str, language: str) -> bool:
    """Whether the text is in a language. As in the reference checker, one with no letters
    passes."""
    from langdetect import LangDetectException

    detector = _languages().create()
    detector.append(text)
    try:
        return language in (detected := detector.detect(), detected.partition("-")[0])
    except LangDetectException:
        return True


def _parts(text: str, divider: str) -> list[str]:
    """The pieces between dividers. There are none if two dividers enclose nothing."""
    pieces = [piece.strip() for piece in text.split(divider)]
    return [piece for piece in pieces if piece] if all(pieces[1:-1]) else []


@_named("keywords:existence")
def _(text: str, keywords: list[Text]) -> bool:
    return all(_occurrences(word, text) for word in keywords)


@_named("keywords:frequency")
def _(text: str, keyword: Text, relation: Relation, frequency: int) -> bool:
    return _holds(_occurrences(keyword, text), relation, frequency)


@_named("keywords:forbidden_words")
def _(text: str, forbidden_words: list[Text]) -> bool:
    patterns = (rf"(?<!\w){re.escape(word)}(?!\w)" for word in forbidden_words)
    return not any(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)


@_named("keywords:letter_frequency")
def _(text: str, letter: Text, let_relation: Relation, let_frequency: int) -> bool:
    return _holds(_occurrences(letter, text), let_relation, let_frequency)


@_named("language:response_language")
def _(text: str, language: Text) -> bool:
    return _in_language(text, language)


@_named("length_constraints:number_sentences")
def _(text: str, relation: Relation, num_sentences: int) -> bool:
    return _holds(prose_sentence_count(text), relation, num_sentences)


@_named("length_constraints:number_paragraphs")
def _(text: str, num_paragraphs: int) -> bool:
    return len(_parts(text, "***")) == num_paragraphs


@_named("length_constraints:number_words")
def _(text: str, relation: Relation, num_words: int) -> bool:
    return _holds(len(re.findall(r"\w+", text)), relation, num_words)


@_named("length_constraints:nth_paragraph_first_word")
def _(text: str, num_paragraphs: int, nth_paragraph: PositiveInt, first_word: Text) -> bool:
    paragraphs = [piece for piece in text.split("\n\n") if piece.strip()]
    if not nth_paragraph <= len(paragraphs) == num_paragraphs:
        return False
    word = paragraphs[nth_paragraph - 1].split()[0].lstrip("'\"")
    return re.split(r"[.,?!'\"]", word)[0].lower() == first_word.lower()


@_named("detectable_content:number_placeholders")
def _(text: str, num_placeholders: int) -> bool:
    return len(re.findall(r"\[[^\[\]\n]*\]", text)) >= num_placeholders


@_named("detectable_content:postscript")
def _(text: str, postscript_marker: Text) -> bool:
    spaced = re.sub(r"\\\.(?=.)", r"\\. ?", re.escape(postscript_marker))
    return bool(re.search(spaced, text, re.IGNORECASE))


@_named("detectable_format:number_bullet_lists")
def _(text: str, num_bullets: int) -> bool:
    return (
        sum(bool(re.match(r"\s*(?:-|\*(?!\*))", line)) for line in text.split("\n")) == num_bullets
    )


@_named("detectable_format:constrained_response")
def _(text: str) -> bool:
    return any(verdict in text for verdict in _VERDICTS)


@_named("detectable_format:number_highlighted_sections")
def _(text: str, num_highlights: int) -> bool:
    marked = [*re.findall(r"\*([^\n*]*)\*", text), *re.findall(r"\*\*([^\n*]*)\*\*", text)]
    return sum(bool(inside.strip()) for inside in marked) >= num_highlights


@_named("detectable_format:multiple_sections")
def _(text: str, section_spliter: Text, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter.strip())}\s?\d", text)) >= num_sections


@_named("detectable_format:json_format")
def _(text: str) -> bool:
    try:
        json.loads(re.sub(r"\A```(?:json)?|```\Z", "", text, flags=re.IGNORECASE))
    except (ValueError, RecursionError):
        return False
    return True


@_named("detectable_format:title")
def _(text: str) -> bool:
    insides = (line.partition("<<")[2].rpartition(">>")[0] for line in text.split("\n"))
    return any(inside.strip("<> \t") for inside in insides)


@_named("combination:two_responses")
def _(text: str) -> bool:
    responses = _parts(text, "******")
    return len(responses) == len(set(responses)) == 2


@_named("combination:repeat_prompt")
def _(text: str, prompt_to_repeat: Text) -> bool:
    return text.lower().startswith(prompt_to_repeat.strip().lower())


@_named("startend:end_checker")
def _(text: str, end_phrase: Text) -> bool:
    return text.strip('"').lower().endswith(end_phrase.strip().lower())


@_named("startend:quotation")
def _(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] == '"'


@_named("change_case:capital_word_frequency")
def _(text: str, capital_relation: Relation, capital_frequency: int) -> bool:
    words = re.findall(r"\w+(?:[-./]\w+)*", text)
    return _holds(sum(word.isupper() for word in words), capital_relation, capital_frequency)


@_named("change_case:english_capital")
def _(text: str) -> bool:
    return text.isupper() and _in_language(text, "en")


@_named("change_case:english_lowercase")
def _(text: str) -> bool:
    return text.islower() and _in_language(text, "en")


@_named("punctuation:no_comma")
def _(text: str) -> bool:
    return "," not in text


# Not IFEval's, whose two rules of case also ask a detector for English, and fail on short text.
@_named("change_case:no_capitals")
def _(text: str) -> bool:
    return text.islower()


@_named("change_case:only_capitals")
def _(text: str) -> bool:
    return text.isupper()
