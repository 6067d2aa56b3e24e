"""The requests that `sotlab doctor --steering` makes, each with the fault that it looks for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sotlab.engines.calls import Engine, Reply, Request
from sotlab.engines.chat import Chat
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.intervention import Steerings
from sotlab.engines.steering import Probe, Steering
from sotlab.runs.concurrency import together

SLOTS, CHUNK = 8, 96
TEXT = "Pears.\n\nThe cook counted 7.5 pears, then nine plums. What did the two baskets weigh? "


@dataclass(frozen=True)
class Trial:
    request: Request
    reply: Reply
    fault: Steerings
    """What the reply would follow if the engine had the fault that is being looked for."""


class Scenarios:
    def __init__(self, engine: Engine, chat: Chat, streams: dict[int, Any]) -> None:
        """`streams` is [tokens, width] at each layer, from which telling vectors are made."""
        self._engine, self._chat, self._streams = engine, chat, streams
        self._random = np.random.default_rng(0)
        self._layer = max(streams)
        self._probes = [Probe(layer, self._push(layer=layer).direction) for layer in streams]

    async def run(self) -> dict[str, list[Trial]]:
        push, short, long = self._push, self._text(20), self._text(3 * CHUNK)
        mixed = self._operations() | self._gates()
        opened = {"the reasoning": f"{short}\n<think>"}
        batch = await together(self._try(opened.get(n, short), *mixed[n]) for n in mixed)
        trials = {name: [trial] for name, trial in zip(mixed, batch, strict=True)}

        everywhere, late, ends = push(tokens="all"), push(), self._at_ids(tokens="all")
        # One at a time, so that each finds the blocks of the one before in the prefix cache.
        trials["chunked prefill, all tokens"] = [await self._try(long, everywhere, None)]
        trials["plain after steered (prefix cache)"] = [await self._try(long, None, everywhere)]
        trials["chunked prefill, generated tokens"] = [
            await self._try(long, late, replace(late, tokens="all"))
        ]
        gated = [ends, push(tokens="all", only_at="sentence_ends")]
        trials["gates under chunked prefill and prefix hits"] = [
            await self._try(long, gated, [replace(own, tokens="generated") for own in gated])
            for _ in range(2)
        ]
        # Recomputation must not take the reply so far for prompt, and leave it unsteered.
        pushes = [
            [self._at_ids(), push(window=(40, 70))] if n % 2 else push() for n in range(SLOTS)
        ]
        trials["preemption"] = await together(self._try(short, own, None, 100) for own in pushes)
        trials["more vectors than slots"] = await together(
            self._try(short, push(), push()) for _ in range(3 * SLOTS)
        )
        return trials

    async def plain(self, count: int) -> list[Trial]:
        """For an engine with no hook."""
        self._probes = []
        return await together(self._try(self._text(20), None, None) for _ in range(count))

    def _operations(self) -> dict[str, tuple[Steerings, Steerings]]:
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

    def _gates(self) -> dict[str, tuple[Steerings, Steerings]]:
        push = self._push
        gated = {
            "the prompt": push(tokens="prompt"),
            "a window": push(window=(4, 14)),
            "chosen token ids": self._at_ids(),
            "sentence ends": push(tokens="all", only_at="sentence_ends"),
            "paragraph ends": push(tokens="all", only_at="paragraph_ends"),
        }
        found: dict[str, tuple[Steerings, Steerings]] = {
            name: (own, replace(own, tokens="all", only_at=None, window=None))
            for name, own in gated.items()
        }
        both = [push(tokens="reasoning"), push(tokens="answer")]
        return found | {"the reasoning": (both, None), "the answer": (both, None)}

    def _at_ids(self, **options: Any) -> Steering:
        return self._push(only_at=range(0, self._chat.vocab_size, 2), **options)

    def _push(self, **options: Any) -> Steering:
        layer = options.pop("layer", self._layer)
        stream = self._streams[layer]
        vector = self._random.normal(size=stream.shape[1])
        length = np.median(np.linalg.norm(stream, axis=1))
        return Steering(layer, vector * length / np.linalg.norm(vector), 0.7, **options)

    def _text(self, tokens: int) -> str:
        tokenizer = self._chat.tokenizer
        return tokenizer.decode(tokenizer.encode(TEXT * 40, add_special_tokens=False)[:tokens])

    async def _try(
        self, prompt: str, steering: Steerings, fault: Steerings, length: int = 24
    ) -> Trial:
        sampling = Sampling(temperature=1, max_tokens=length, ignore_eos=True)
        seed = int(self._random.integers(2**31))
        request = Request(prompt, sampling, seed, steering, logprobs=True, probes=self._probes)
        return Trial(request, await self._engine.generate(request), fault)
