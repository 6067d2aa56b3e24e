"""Names that tell things apart."""

from collections import Counter


class Numbering:
    """Gives each name back, with a number after it if it was given before: "a", "a (2)"."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def unique(self, name: str) -> str:
        numbered = name
        while self._uses[numbered]:
            self._uses[name] += 1
            numbered = f"{name} ({self._uses[name]})"
        self._uses[numbered] += 1
        return numbered
