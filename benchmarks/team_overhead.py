"""The lab's own cost: a whole interaction-tax run on an engine that answers at once.

The manual's figures are from one run on one core, in which 100,000 episodes made 475,000 distinct
calls. The peak memory includes the analysis, which holds every proposal's text, so longer replies
need more.
"""

import argparse
import json
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from sotlab import Model, Reply
from sotlab.engines.calls import Request
from sotlab.plan import experiment
from sotlab.plan.analysis import Report

NODES = 12
TARGETS = {"calls_per_second": 2000, "peak_gb": 2}


async def instant(_model: Model, request: Request) -> Reply:
    text = json.dumps({"partition": [request.seed >> node & 1 for node in range(NODES)]})
    return Reply(text, "stop", 200, 40, [7] * 40, None, False, "instant")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    episodes = parser.parse_args().episodes
    Model.generate = instant
    with TemporaryDirectory() as scratch:
        for name in "abc":
            (Path(scratch) / name).mkdir()
            (Path(scratch) / name / "config.json").write_text(json.dumps({"name": name}))
        tree = {
            "study": "interaction-tax",
            "speakers": {name: {"model": f"{scratch}/{name}"} for name in "abc"},
            "arms": [
                "exchange",
                "moa",
            ],  # With their twins, in four teams: 16 episodes an instance.
            "tasks": {f"maxcut-g{NODES}": {"count": episodes // 16}},
        }
        study = experiment.Experiment(tree, "benchmark", [], Path(scratch) / "run")
        study.run_until("instances")
        counts, started = study.run.journal.counts.copy(), time.perf_counter()
        study.run_one("episodes", None)
        seconds, made = time.perf_counter() - started, (study.run.journal.counts - counts)["made"]
        with study.run.opened(study.config):
            for report in (step for step in study.plans[0].steps if isinstance(step, Report)):
                list(report.analyse())
        result = {
            "episodes": len(study.run.table("episodes")),
            "engine_calls": made,
            "calls_per_second": round(made / seconds),
            "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
        }
    print(json.dumps(result | {"targets": TARGETS}))


if __name__ == "__main__":
    main()
