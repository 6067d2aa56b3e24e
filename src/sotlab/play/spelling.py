"""The text of each token of a reply, by the model's tokenizer or by its server's."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sotlab.engines.server_engine.tokenizing import ServerTokenizer
from sotlab.errors import CallFailed
from sotlab.runs.concurrency import together

_BROKEN = "\ufffd"


class Speller:
    """Spells tokens, each after an anchor, since alone SentencePiece would drop its space."""

    def __init__(self, decode: Callable[[list[int]], Awaitable[str]], anchor: list[int]) -> None:
        self._decode, self._anchor = decode, anchor
        self._known: dict[tuple[int, ...], str] = {}

    async def texts(self, ids: Sequence[int]) -> list[str]:
        """Each token's text. A character that takes several tokens goes to the last of them."""
        start = len(await self._after_anchor(()))
        await together(self._after_anchor((token,)) for token in set(ids))  # A server is far off.
        texts: list[str] = []
        pending: tuple[int, ...] = ()
        for place, token in enumerate(ids, 1):
            pending += (token,)
            text = (await self._after_anchor(pending))[start:]
            if text.endswith(_BROKEN) and place < len(ids):
                texts.append("")
            else:
                texts.append(text)
                pending = ()
        return texts

    async def _after_anchor(self, ids: tuple[int, ...]) -> str:
        if ids not in self._known:
            self._known[ids] = await self._decode([*self._anchor, *ids])
        return self._known[ids]


def local_speller(tokenizer: Any) -> Speller:
    async def decode(ids: list[int]) -> str:
        return tokenizer.decode(ids)

    return Speller(decode, tokenizer.encode("a", add_special_tokens=False))


async def server_speller(tokenizer: ServerTokenizer) -> Speller:
    async def decode(ids: list[int]) -> str:
        if (text := await tokenizer.decode(ids)) is None:
            raise CallFailed("The server would not turn its tokens into text.")
        return text

    return Speller(decode, await tokenizer.encode("a", add_special_tokens=False) or [])
