"""The requests that `sotlab doctor --steering` makes, each with the fault that it looks for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sotlab.engines.calls import Engine, Reply, Request
from sotlab.engines.chat import Chat
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.intervention import Steerings
from sotlab.engines.steering import Chance, Probe, Steering
from sotlab.runs.concurrency import together

SLOTS, CHUNK = 8, 96
TEXT = "Pears.\n\nThe cook counted 7.5 pears, then nine plums. What did the two baskets weigh? "
_SHORT = 20  # Tokens.
_Case = tuple[Steerings, Steerings]
"""A steering, and the fault that its check looks for."""


@dataclass(frozen=True)
class Attempt:
    """One request of the doctor's, with the engine's reply."""

    request: Request
    reply: Reply
    fault: Steerings
    """What the reply would follow if the engine had the fault that is being looked for."""


class Scenarios:
    """Makes the doctor's requests on one engine."""

    def __init__(self, engine: Engine, chat: Chat, streams: dict[int, Any]) -> None:
        """`streams` is [tokens, width] at each layer, from which telling vectors are made."""
        self._engine, self._chat, self._streams = engine, chat, streams
        self._random = np.random.default_rng(0)
        self._layer = max(streams)
        self._probes = [Probe(layer, self._push(layer=layer).direction) for layer in streams]

    async def run(self) -> dict[str, list[Attempt]]:
        """The attempts of every check, by its name."""
        attempts = await self._in_one_batch() | await self._long_prompts() | await self._preempted()
        attempts["more vectors than slots"] = await together(
            self._try(self._text(_SHORT), self._push(), self._push()) for _ in range(3 * SLOTS)
        )
        return attempts

    async def plain(self, count: int) -> list[Attempt]:
        """Unsteered attempts, for an engine with no hook."""
        self._probes = []
        return await together(self._try(self._text(_SHORT), None, None) for _ in range(count))

    async def _in_one_batch(self) -> dict[str, list[Attempt]]:
        cases, short = self._operations() | self._gates(), self._text(_SHORT)
        prompts = {"the reasoning": f"{short}\n<think>"}
        batch = await together(self._try(prompts.get(name, short), *cases[name]) for name in cases)
        return {name: [attempt] for name, attempt in zip(cases, batch, strict=True)}

    async def _long_prompts(self) -> dict[str, list[Attempt]]:
        push, long = self._push, self._text(3 * CHUNK)
        everywhere, late = push(tokens="all"), push()
        gated = [self._at_ids(tokens="all"), push(tokens="all", only_at="sentence_ends")]
        in_reply = [replace(steering, tokens="generated") for steering in gated]
        by_probe = push(tokens="all", when=self._trigger(min(self._streams)))
        by_other_probe = replace(by_probe, when=self._trigger(min(self._streams)))
        cases: dict[str, list[_Case]] = {
            "chunked prefill, all tokens": [(everywhere, None)],
            "plain after steered (prefix cache)": [(None, everywhere)],
            "chunked prefill, generated tokens": [(late, replace(late, tokens="all"))],
            "gates under chunked prefill and prefix hits": [(gated, in_reply), (gated, in_reply)],
            # The second finds the first's blocks, and must still say which tokens were steered.
            # The third differs only in its probe, and must not find them.
            "a probe's gate under chunked prefill and prefix hits": [
                (by_probe, _always(by_probe)),
                (by_probe, _always(by_probe)),
                (by_other_probe, by_probe),
            ],
        }
        # One at a time, so that each finds the blocks of the one before in the prefix cache.
        return {name: [await self._try(long, *case) for case in cases[name]] for name in cases}

    async def _preempted(self) -> dict[str, list[Attempt]]:
        """Recomputation must not take the reply so far for prompt, and leave it unsteered."""
        push, earlier = self._push, min(self._streams)
        cases: list[tuple[str, _Case]] = []
        # vLLM preempts the last half of these, so each half has one of every kind.
        for _ in range(SLOTS // 4):
            by_probe = push(when=self._trigger(earlier))
            cases += [
                ("preemption", (push(), None)),
                ("preemption", ([self._at_ids(), push(window=(40, 70))], None)),
                ("preemption", (push(when=Chance(0.5)), None)),
                ("a probe's gate under preemption", (by_probe, _always(by_probe))),
            ]
        batch = await together(self._try(self._text(_SHORT), *case, 100) for _, case in cases)
        attempts: dict[str, list[Attempt]] = {}
        for (name, _), attempt in zip(cases, batch, strict=True):
            attempts.setdefault(name, []).append(attempt)
        return attempts

    def _operations(self) -> dict[str, _Case]:
        push, layer, mean = self._push, self._layer, self._streams[self._layer].mean(0)
        length = float(np.median(np.linalg.norm(self._streams[layer], axis=1)))
        ablation, along = Steering(layer, mean, mode="ablate"), push().direction
        tilted = replace(ablation, vector=mean / np.linalg.norm(mean) + along / 2)
        feature = Probe(layer, along, bias=length / 2, threshold=length / 10)
        clamp = Steering(layer, push().direction, 1.2 * length, "clamp", encoder=feature)
        return {
            "add, generated tokens": (push(), None),
            "add, all tokens": (push(tokens="all"), None),
            "add at two layers": ([push(layer=min(self._streams)), late := push()], late),
            "ablate, generated tokens": (ablation, None),
            "ablate, all tokens": (replace(ablation, tokens="all"), None),
            "ablate a span": (
                [first := Steering(layer, along, length), ablation, tilted],
                [first, ablation],
            ),
            "cap": (Steering(layer, along, -0.7 * length, "cap"), None),
            "clamp a feature": (clamp, replace(clamp, encoder=None)),
            "dose 0 equals plain": (replace(push(), scale=0), push()),
            "unsteered batch-mate": (None, push()),
        }

    def _gates(self) -> dict[str, _Case]:
        push = self._push
        gated = {
            "the prompt": push(tokens="prompt"),
            "a window": push(window=(4, 14)),
            "chosen token ids": self._at_ids(),
            "sentence ends": push(tokens="all", only_at="sentence_ends"),
            "paragraph ends": push(tokens="all", only_at="paragraph_ends"),
        }
        cases: dict[str, _Case] = {
            name: (steering, replace(steering, tokens="all", only_at=None, window=None))
            for name, steering in gated.items()
        }
        both = [push(tokens="reasoning"), push(tokens="answer")]
        conditional = {
            "a probe's gate": push(when=self._trigger(self._layer)),
            "a probe's gate, from an earlier layer": push(when=self._trigger(min(self._streams))),
            "a random gate": push(when=Chance(0.5)),
        }
        cases |= {"the reasoning": (both, None), "the answer": (both, None)}
        return cases | {name: (push, _always(push)) for name, push in conditional.items()}

    def _at_ids(self, **options: Any) -> Steering:
        return self._push(only_at=range(0, self._chat.vocab_size, 2), **options)

    def _push(self, **options: Any) -> Steering:
        """A new random direction, at a dose that changes the reply and does not swamp it."""
        layer = options.pop("layer", self._layer)
        stream = self._streams[layer]
        vector = self._random.normal(size=stream.shape[1])
        length = np.median(np.linalg.norm(stream, axis=1))
        return Steering(layer, vector * length / np.linalg.norm(vector), 0.7, **options)

    def _trigger(self, layer: int) -> Probe:
        """A new probe of length 1 that fires at about half of the tokens."""
        mean, vector = self._streams[layer].mean(0), self._push(layer=layer).direction
        # Without the part along the mean, which all tokens share, it reads 0 on average.
        vector = vector - mean * (vector @ mean) / (mean @ mean)
        return Probe(layer, vector / np.linalg.norm(vector))

    def _text(self, tokens: int) -> str:
        tokenizer = self._chat.tokenizer
        return tokenizer.decode(tokenizer.encode(TEXT * 40, add_special_tokens=False)[:tokens])

    async def _try(
        self, prompt: str, steering: Steerings, fault: Steerings, length: int = 24
    ) -> Attempt:
        sampling = Sampling(temperature=1, max_tokens=length, ignore_eos=True)
        seed = int(self._random.integers(2**31))
        request = Request(prompt, sampling, seed, steering, logprobs=True, probes=self._probes)
        return Attempt(request, await self._engine.generate(request), fault)


def _always(steering: Steering) -> Steering:
    """What an engine would do if it ignored `when`."""
    return replace(steering, when=None)
