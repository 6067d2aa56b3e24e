"""Whether a text is in another language than English, on evidence that maths cannot give."""

import re

_LATEX = re.compile(r"\\[A-Za-z]+")
_WORD = re.compile(r"[^\W\d_]{2,}")
_OTHER_SCRIPT = re.compile(r"[^\W\d_A-Za-zÀ-ɏḀ-ỿ]")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_ENGLISH = "the of and to is that it we so for this be are with not but if then let have by can"
# The commonest words of other languages in Latin script, less those that English or maths has.
_OTHER = """le les des du une est et que qui pas je nous donc mais avec pour sont ce il la de
el los las una por para pero con es del se entonces não uma com são então mas isso
der das und ist nicht ich wir ein eine zu mit aber sind dass che di è sono della quindi gli
het een niet dat ik maar zijn nie się jest że och att är inte det ikke og jeg ei että
yang dan ini itu tidak adalah saya bir ve bu için değil của và là không có này și nu este"""
_ENGLISH_WORDS, _OTHER_WORDS = frozenset(_ENGLISH.split()), frozenset(_OTHER.split())
_SAMPLE_CHARS = 4000
_FEWEST = 3  # Distinct foreign words. Fewer may be names or variables.


def is_foreign(text: str) -> bool:
    """Whether a text is mostly not English. A long one is sampled at its start, middle and end."""
    step = max(_SAMPLE_CHARS, len(text) // 3)
    sample = " ".join(text[start : start + _SAMPLE_CHARS] for start in range(0, len(text), step))
    words = _WORD.findall(_LATEX.sub(" ", sample).lower())
    letters = "".join(words)
    # A character of Chinese says as much as three letters.
    other_script = len(_OTHER_SCRIPT.findall(letters)) + 2 * len(_UNSPACED.findall(letters))
    if other_script >= 2 * _FEWEST and other_script > len(_OTHER_SCRIPT.sub("", letters)):
        return True
    foreign = [word for word in words if word in _OTHER_WORDS]
    english = sum(word in _ENGLISH_WORDS for word in words)
    return len(set(foreign)) >= _FEWEST and len(foreign) > max(english, len(words) / 15)


def unspaced_words(text: str) -> int:
    """About how many words are written with no spaces between them: one for two characters."""
    return len(_UNSPACED.findall(text)) // 2
