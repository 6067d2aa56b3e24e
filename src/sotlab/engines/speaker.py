"""A model, its sampling settings and, optionally, an intervention."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from sotlab.engines.calls import Prompt, Reply, Request, checked_prompt
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.intervention import Intervention, Steerings, listed
from sotlab.engines.model import Model
from sotlab.engines.schemas import check_schema
from sotlab.engines.servers import BY_NAME, first_urls
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import CallFailed, UserError
from sotlab.runs.hashing import derive_seed
from sotlab.runs.journal import Journal
from sotlab.text.think_marks import own_marks
from sotlab.text.unknown_marks import unknown_mark_notice

log = logging.getLogger(__name__)

Draw = str | int | Sequence[str | int]
_STORED_IF_SET = ("readings", "steered_spans")
# Counted by model and gate, since a study makes a new speaker for each problem and dose.
_UNSTEERED_CALLS: WeakKeyDictionary[Model, Counter[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Episode:
    """One pass through a protocol, with the calls that any speaker made in it."""

    sample: int
    """A protocol names the same draws each time, so each sample has a seed of its own."""
    calls: list[tuple[Prompt, Reply]] = field(default_factory=list)


EPISODE: ContextVar[Episode | None] = ContextVar("episode", default=None)


@dataclass(frozen=True)
class Speaker:
    """A model with its sampling settings and any steering. Its replies go through the journal."""

    model: Model
    journal: Journal
    sampling: Sampling = field(default_factory=Sampling)
    steering: Steerings = ()
    """One steering, several or None. It is kept as a tuple."""
    seed: int = 0
    probes: Sequence[Probe] = field(default=(), kw_only=True)
    """The probes that are read in every reply that names no others."""
    _on_reply: Callable[[Reply], None] | None = field(default=None, kw_only=True, repr=False)
    _on_reading: Callable[[list[float]], None] | None = field(
        default=None, kw_only=True, repr=False
    )
    _on_tokens: Callable[[list[int], list[bool]], None] | None = field(
        default=None, kw_only=True, repr=False
    )
    _warns_of_shut_gates: bool = field(default=True, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "steering", tuple(listed(self.steering, Steering)))
        if self._intervention:
            for layer in self._intervention.layers:
                self.model.expect_steering(layer)

    async def reply(
        self,
        prompt: Prompt,
        *,
        draw: Draw,
        prefill: str = "",
        stop: Sequence[str] = (),
        schema: Mapping[str, Any] | None = None,
        logprobs: bool = False,
        on_text: Callable[[str], None] | None = None,
        probes: Sequence[Probe] | None = None,
        on_new: Callable[[Reply], None] | None = None,
    ) -> Reply:
        """One reply, from the journal if it is there. Raises `CallFailed` if there is none.

        `draw` names the sample, as in `(problem, seat, round)`: the same draw gives the same
        reply, and another draw a fresh one. `on_text` receives the reply piece by piece.
        `on_new` receives it whole, and only if it was not in the journal.
        """
        prompt = checked_prompt(prompt)
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        if not all(stops):
            raise UserError("A stop string is empty.")
        if schema is not None and (prefill or stops):
            raise UserError("A JSON schema cannot be combined with a prefill or stop strings.")
        intervention = (
            self._intervention if probes is None else Intervention.of(self.steering, probes)
        )
        probes = intervention.probes if intervention else ()
        steerings = intervention.steerings if intervention else ()
        for probe in probes:
            self.model.expect_steering(probe.layer)
        identity = await self.model.identity()
        # Outside a run, nothing else tells apart two servers that use one name.
        is_by_name = str(identity.get("weights")).startswith(BY_NAME) and not self.model.is_in_run
        urls = first_urls(self.journal) if is_by_name else None
        episode = EPISODE.get()
        seed = derive_seed(self.seed, episode.sample) if episode and episode.sample else self.seed
        sample = {
            "model": urls.told_apart(identity, self.model.config) if urls else identity,
            "prompt": prompt,
            "seed": seed,
            "draw": _checked_draw(draw),
        }
        follows_tags = self.sampling.thinking_budget or any(
            steering.gate.follows_tags for steering in steerings
        )
        marks = own_marks() if follows_tags else ()
        options = {
            "steering": intervention.steering_identity if intervention else None,
            "probes": [probe.identity for probe in probes],
            "think_marks": [[mark.open, mark.close] for mark in marks],
            "prefill": prefill,
            "stop": stops,
            # As text, because the order of its properties is the order of generation.
            "schema": None if schema is None else check_schema(schema),
            "logprobs": logprobs,
            "edition": self.model.edition(self.journal.folder),
        }
        # An option that is not used stays out of the key, so a new one moves no stored call.
        used = {name: value for name, value in options.items() if value}
        call = sample | {"sampling": self._sampling} | used
        stream = _Stream(on_text, prefill, stops) if on_text else None

        async def make() -> dict[str, Any]:
            request = Request(
                prompt,
                self.sampling,
                # The seed ignores steering, so arms of one draw share their random numbers.
                seed=derive_seed(sample),
                # A scripted model is handed this, and reads a single one as `call.steering.scale`.
                steering=steerings[0] if len(steerings) == 1 else steerings or None,
                prefill=prefill,
                stop=stops,
                schema=schema,
                logprobs=logprobs,
                on_progress=stream,
                probes=probes,
                on_reading=self._on_reading,
                on_tokens=self._on_tokens,
            )
            made = await self.model.generate(request)
            if on_new:
                on_new(made)
            parts = {part.name: getattr(made, part.name) for part in fields(made)}
            return {
                name: value
                for name, value in parts.items()
                if value is not None or name not in _STORED_IF_SET
            }

        stored = await self.journal.once(call, make, unparsed="token_ids")
        if urls:
            urls.save()
        if intervention and steerings and intervention.goes_by_position:  # These are not stored.
            lengths = stored["prompt_tokens"], stored["completion_tokens"]
            stored = stored | {"steered_spans": intervention.spans_by_position(*lengths)}
        reply = Reply(**stored)
        # It stays in the journal, from which it is read once the mark is known.
        if schema is None and (notice := unknown_mark_notice(reply.text, reply.opened_think)):
            raise CallFailed(notice)
        if reply.steered_spans == [] and self._warns_of_shut_gates:
            self._warn_of_unsteered()
        if stream:
            stream.show(reply.text)
        if self._on_reply:
            self._on_reply(reply)
        if episode:
            episode.calls.append((prompt, reply))
        return reply

    def _warn_of_unsteered(self) -> None:
        """Warn at the first call that steers no token, the tenth, the hundredth and so on."""
        distinct = dict.fromkeys(str(steering.gate) for steering in listed(self.steering, Steering))
        gates = " or ".join(distinct)
        counts = _UNSTEERED_CALLS.setdefault(self.model, Counter())
        counts[gates] += 1
        if str(count := counts[gates]).rstrip("0") == "1":
            log.warning(
                "%s of this speaker steered no token: none before the reply's last fits %s.",
                "A call" if count == 1 else f"{count:,} calls",
                gates,
            )

    @cached_property
    def _intervention(self) -> Intervention | None:
        return Intervention.of(self.steering, self.probes)

    @cached_property
    def _sampling(self) -> dict[str, Any]:
        """The sampling settings as a journal key has them."""
        always = self.sampling.model_dump(include={"temperature", "max_tokens"})
        return always | self.sampling.model_dump(exclude_defaults=True)


class _Stream:
    """Turns the text so far into new pieces, holding back what may yet be taken away."""

    def __init__(self, on_text: Callable[[str], None], prefill: str, stops: Sequence[str]) -> None:
        self._on_text, self._prefill = on_text, prefill
        # The end of the text may be the start of a stop string, which the reply will not have.
        self._held = max(map(len, stops), default=0)
        self._shown = ""

    def __call__(self, generated: str) -> None:
        settled = generated.rstrip("\ufffd")  # A character whose last bytes are still to come.
        self.show(self._prefill + settled[: max(0, len(settled) - self._held)])

    def show(self, text: str) -> None:
        if len(text) > len(self._shown) and text.startswith(self._shown):
            piece, self._shown = text[len(self._shown) :], text
            self._on_text(piece)


def _checked_draw(draw: Any) -> list[str | int]:
    parts = list(draw) if isinstance(draw, list | tuple) else [draw]
    if not all(isinstance(part, str | int) for part in parts):
        raise UserError(f"The draw {draw!r} must be a str, an int, or a tuple of them.")
    return parts
