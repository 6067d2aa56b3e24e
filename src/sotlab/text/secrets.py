"""Keys, taken out of any message before it is shown or stored."""

import json
import os
import re
from urllib.parse import quote

_SHORTEST = 8  # Anything shorter is a placeholder such as EMPTY, and may be an ordinary word.
_SHORTEST_IN_PROSE = 16  # A model may well write `password`.
_NAMES_A_SECRET = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$")
_URL_LOGIN = re.compile(r"(?<=://)[^\s/]*(?=@)")
_URL_QUERY = re.compile(r"(://[^\s?#]{0,500}[?#])[^\s'\")]+")
_HIDDEN = "[key]"
_in_use: set[str] = set()


def keep_secret(key: str) -> None:
    """For a key whose variable's name does not give it away."""
    _in_use.add(key)


def is_repeated(key: str, text: str) -> bool:
    """Whether a model's text gives a key away."""
    return len(key) >= _SHORTEST_IN_PROSE and key in text


def redact(text: str) -> str:
    """The text without any key in use or in the environment, or any URL's login or query."""
    named = (value for name, value in os.environ.items() if _NAMES_A_SECRET.search(name))
    # The longest go first, so that a key which holds another is hidden whole.
    for key in sorted({*_in_use, *map(str.strip, named)}, key=len, reverse=True):
        if len(key) >= _SHORTEST:
            quoted = quote(key, safe="", errors="replace")
            for form in (key, json.dumps(key)[1:-1], repr(key)[1:-1], quoted):
                text = text.replace(form, _HIDDEN)
    return _URL_QUERY.sub(rf"\1{_HIDDEN}", _URL_LOGIN.sub(_HIDDEN, text))
