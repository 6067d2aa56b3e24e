"""Asking a model for JSON until it gives what was asked for."""

from collections.abc import Mapping
from typing import Any

from sotlab.engines.calls import Prompt, Reply
from sotlab.engines.scripted import SCRIPTED
from sotlab.engines.server_engine.responses import SERVER, NullContent
from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import BadVerdict, checked_json

_ATTEMPTS = 3


async def ask_for_verdict(speaker: Speaker, prompt: Prompt, schema: Mapping[str, Any]) -> Any:
    """The first of the draws 0, 1, 2 and so on that fits the schema.

    Only new calls count as attempts, so a rerun goes past the bad replies in the journal.
    """
    made: list[Reply] = []
    draw = nulls = 0
    while True:
        try:
            reply = await speaker.reply(prompt, draw=draw, schema=schema, on_new=made.append)
            return checked_json(reply, schema)
        except NullContent:  # It is not in the journal, so the same draw is asked again.
            nulls += 1
            if len(made) + nulls >= _ATTEMPTS:
                raise
        except BadVerdict:
            # A local engine that decodes greedily would write the same again.
            may_differ = speaker.sampling.temperature > 0 or reply.engine in (SERVER, SCRIPTED)
            if len(made) + nulls >= _ATTEMPTS or not may_differ:
                raise
            draw += 1
