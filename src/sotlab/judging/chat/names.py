"""A message as plain text, in which each name is a mark that says whose it is."""

import re
import unicodedata
from functools import lru_cache

from sotlab.judging.codebook import PEOPLE, ChatCodebook
from sotlab.judging.judgement import Scene

MARKS = dict(zip(PEOPLE, "PXI", strict=True))
"""The capital that stands for each kind of name, in text that is otherwise in lower case."""
_PLAIN = str.maketrans(
    dict.fromkeys("‐‑‒−﹣－⁃\xad", "-") | dict.fromkeys("’‘", "'") | dict.fromkeys("*`\u200b")
)
_ACCENT = re.compile("[\u0300-\u036f\ufe0f]")
_GAP = "[-–—_ ]"
# An @mention, but not a package such as @types/node.
_MENTION = r"(?<=@)[^\W\d](?:[\w-]{0,40}\w)?(?!/)"


def plain(text: str) -> str:
    """The text without accents, emphasis or odd hyphens and spaces."""
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text.translate(_PLAIN)))
    return " ".join(bare.split())


def _key(name: str) -> str:
    return re.sub(f"{_GAP}|@", "", name.lower())


def _spellings(name: str) -> str:
    """A pattern for the ways to write a name. One word keeps its capital, as "Echo" is also a
    word."""
    pieces = [re.escape(piece) for piece in re.split(f"{_GAP}+", name) if piece]
    if len(pieces) == 1 and name.isalpha():
        return f"{name}|{name.upper()}|{name.capitalize()}|(?<=@)(?i:{name})"
    if len(pieces) > 1 and len(pieces[-1]) == 1:
        # "Agent-A" is not in "un agent a dit".
        stem, last = f"{_GAP}?".join(pieces[:-1]), pieces[-1]
        return f"(?i:{stem}[-–—_]{last})|(?i:{stem}) ?{last.upper()}"
    return f"(?i:{f'{_GAP}?'.join(pieces)})"


class Names:
    """Finds the names of a scene's participants in a line."""

    def __init__(self, codebook: ChatCodebook, scene: Scene) -> None:
        self._everyone = re.compile(codebook.everyone, re.IGNORECASE)
        self._marks, self._pattern = _cast(codebook.names, scene)

    def marked(self, line: str) -> str:
        """The line, plain and in lower case, with a mark in place of each name."""
        line, pieces, end = plain(line), [], 0
        for name in self._pattern.finditer(line):
            pieces += [line[end : name.start()].lower(), self._mark(name[0])]
            end = name.end()
        return "".join([*pieces, line[end:].lower()])

    def _mark(self, name: str) -> str:
        if (key := _key(name)) in self._marks:
            return self._marks[key]
        return name.lower() if self._everyone.fullmatch(key) else MARKS["peer"]


@lru_cache(maxsize=256)
def _cast(usual: str, scene: Scene) -> tuple[dict[str, str], re.Pattern[str]]:
    """The mark of each name in a scene, and a pattern for all names, the `usual` ones included."""
    groups = {"peer": scene.peers, "absent": scene.absent, "author": (scene.author or "",)}
    full = {
        name: MARKS[role]
        for role, names in groups.items()
        for name in (plain(name).lstrip("@") for name in names)
        if _key(name)
    }
    short = _short_forms(full)
    # The longest names are tried first, so that "Qwen3 8B" is not taken for "Qwen3".
    first, last = (map(_spellings, sorted(names, key=len, reverse=True)) for names in (full, short))
    either = "|".join([*first, usual, *last, _MENTION])
    marks = {_key(name): mark for name, mark in (short | full).items()}
    return marks, re.compile(rf"(?<![\w@])@?(?:{either})(?!\w)")


def _short_forms(full: dict[str, str]) -> dict[str, str]:
    """The marks of models' names cut short, as to "Qwen3" or "Maverick". A shared form is left
    out."""
    owners: dict[str, list[str]] = {}
    for name in full:
        if not re.search(r"\d", name):  # Only a model's name has a version or a size.
            continue
        base = name.rpartition("/")[2]
        heads = [base[: gap.start()] for gap in re.finditer(rf"{_GAP}|(?<=[a-z]{{3}})\d|$", base)]
        last = [word for word in base.split()[1:][-1:] if word.isalpha()]
        for form in {*heads, *last}:
            owners.setdefault(form, []).append(name)
    return {
        form: full[names[0]]
        for form, names in owners.items()
        if len(names) == 1 and len(form) > 3 and form.lower() not in ("agent", "instruct", "chat")
    }
