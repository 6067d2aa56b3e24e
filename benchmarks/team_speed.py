"""Free-running episodes on real vLLM, against one call at a time and against lock-step rounds.

With a GPU: Llama-8B shape with random weights. Without one: SmolLM2-135M on CPU vLLM.
Every side plays `exchange` on new instances, with the same uneven reply lengths.

The manual's figures are for eager mode, with 8 episodes of three agents and two rounds, and a
median reply of 24 tokens. One call at a time is timed on 2 episodes. On a CPU a step's time grows
with its batch, so lock-step wastes little while it waits for its longest reply.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import statistics
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from models import has_gpu
from steering_speed import model_config

from sotlab import Journal, Model, Reply, Sampling, Speaker
from sotlab.engines.calls import Request
from sotlab.runs.manifest import hardware, package_versions
from sotlab.societies.challenges import Optimisation
from sotlab.societies.protocols import exchange
from sotlab.societies.team import Team
from sotlab.tasks.optimisation.catalogue import load_task

SEATS, TURNS = 3, 9
GPU_TARGETS = {"one call at a time": 20.0, "lock-step": 1.2}


class Paced(Model):
    """Gives each call its length, and holds it back as the side under test would."""

    def prepare(self, side: str, episodes: int, median: int) -> None:
        rng = random.Random(0)
        drawn = (median * rng.lognormvariate(0, 0.8) for _ in range(episodes * TURNS))
        self.lengths = [min(8 * median, max(2, round(length))) for length in drawn]
        self._next, self._side = iter(self.lengths), side
        self._alone, self._round = asyncio.Lock(), asyncio.Barrier(episodes * SEATS)

    async def generate(self, request: Request) -> Reply:
        sampling = Sampling(max_tokens=next(self._next), ignore_eos=True)
        request = replace(request, sampling=sampling)
        if self._side == "one call at a time":
            async with self._alone:
                return await super().generate(request)
        reply = await super().generate(request)
        if self._side == "lock-step":
            await self._round.wait()
        return reply


async def measure(options: argparse.Namespace, folder: Path) -> None:
    on_gpu, seeds = has_gpu(), itertools.count()
    config = model_config(folder, options.batch, 256, on_gpu, context=8192 if on_gpu else 1024)
    with Journal(folder / "journal") as journal:
        async with Paced(config) as model:

            async def tokens_per_second(side: str, episodes: int) -> float:
                model.prepare(side, episodes, options.median_tokens)
                tasks = [load_task("knapsack-5", next(seeds)) for _ in range(episodes)]
                speakers = {"s": Speaker(model, journal)}
                teams = [Team(Optimisation(t, False), speakers, "s" * SEATS) for t in tasks]
                started = time.perf_counter()
                await asyncio.gather(*map(exchange, teams))
                seconds = time.perf_counter() - started
                assert not journal.counts["replayed"] + journal.counts["failed"]
                return sum(model.lengths) / seconds

            await tokens_per_second("free", 1)
            sizes = {"free": options.episodes, "lock-step": options.episodes}
            sizes["one call at a time"] = options.serial_episodes
            rounds = [
                {side: await tokens_per_second(side, size) for side, size in sizes.items()}
                for _ in range(options.rounds)
            ]
    for rival, target in GPU_TARGETS.items():
        ratios = [round(by_side["free"] / by_side[rival], 2) for by_side in rounds]
        speeds = [
            round(statistics.median(by_side[side] for by_side in rounds))
            for side in ("free", rival)
        ]
        result = {"ratio": statistics.median(ratios), "rounds": ratios, "tokens_per_second": speeds}
        print(json.dumps({"against": rival, **result, "gpu_target": target}))


def main() -> None:
    on_gpu = has_gpu()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=64 if on_gpu else 8)
    parser.add_argument(
        "--serial-episodes", type=int, default=2, help="Its speed needs only a few."
    )
    parser.add_argument("--median-tokens", type=int, default=128 if on_gpu else 24)
    parser.add_argument("--batch", type=int, default=256 if on_gpu else 32)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.setdefault("VLLM_CPU_NUM_OF_RESERVED_CPU", "0")
    print(json.dumps({"hardware": hardware(), "packages": package_versions(), **vars(options)}))
    with TemporaryDirectory() as folder:
        asyncio.run(measure(options, Path(folder)))


if __name__ == "__main__":
    main()
