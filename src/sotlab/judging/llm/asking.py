"""One question to the judging model, and its answer as checked JSON."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from sotlab.engines.calls import user_turn
from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import CutOff
from sotlab.engines.verdicts import ask_for_verdict
from sotlab.errors import ContextOverflow
from sotlab.judging.llm.windows import SMALLEST, Window, halves

Result = TypeVar("Result")


async def ask(speaker: Speaker, template: str, schema: Mapping[str, Any], **values: Any) -> Any:
    """The model's verdict on the prompt that a template makes from `values`."""
    prompt = _templates().get_template(f"{template}.jinja").render(values)
    return await ask_for_verdict(speaker, user_turn(prompt), schema)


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
    return [
        result
        for half in halves(text, window)
        for result in await over_window(text, half, read, again)
    ]


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__, "prompts"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
