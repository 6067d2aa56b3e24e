"""One question to the judging model, and its answer as checked JSON."""

import json
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined
from jsonschema import Draft202012Validator

from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed, ContextOverflow
from sotlab.judging.llm.windows import SMALLEST, Window, halves

Result = TypeVar("Result")


class CutOff(CallFailed):
    """The verdict ran into `max_tokens`. One on less text may not."""


def object_of(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


async def ask(speaker: Speaker, template: str, schema: Mapping[str, Any], **values: Any) -> Any:
    prompt = _templates().get_template(f"{template}.jinja").render(values)
    reply = await speaker.reply([{"role": "user", "content": prompt}], draw=0, schema=schema)
    if reply.truncated:
        raise CutOff(f"The verdict was cut off at {reply.completion_tokens} tokens.")
    # A quote may hold a think tag, so JSON is not split as a reply would be.
    bare = reply.text.lstrip().startswith("{")
    try:
        verdict = json.loads(reply.text if bare else reply.answer, strict=False)
    except (ValueError, RecursionError):
        raise CallFailed(f"The verdict is not JSON: {reply.text!r:.80}") from None
    # Not every server enforces the schema that it accepts.
    for problem in Draft202012Validator(schema).iter_errors(verdict):
        raise CallFailed(f"The verdict breaks its schema: {problem.message:.120}")
    return verdict


async def over_window(
    text: str, window: Window, read: Callable[[Window], Awaitable[Result]], retry_cut: bool = True
) -> list[Result]:
    """`read` on the window, or on its halves in order if it is too much for one call.

    A cut-off verdict gets one halving, since a model that loops would loop at any size.
    """
    try:
        return [await read(window)]
    except (ContextOverflow, CutOff) as error:
        cut = isinstance(error, CutOff)
        if window.end - window.start <= SMALLEST or (cut and not retry_cut):
            raise
    again = retry_cut and not cut
    return [r for half in halves(text, window) for r in await over_window(text, half, read, again)]


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__, "prompts"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
