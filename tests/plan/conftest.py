import json
from pathlib import Path
from textwrap import dedent, indent

import pytest
from support.scripted import scripted

HEAD = '''"""A question."""
import sotlab
from sotlab import *

class Config(StudyConfig):
    model: ModelConfig
    problems: ProblemsConfig = {"sums": {"count": 12}}
    sampling: Sampling = Sampling(max_tokens=20)
    dose: float = 1
    rl: RlConfig | None = None

async def ask(speaker, problem):
    return await speaker.reply([user(problem.question)], draw=problem.id)

def study(config, plan):
    plain = plan.speaker(config.model, config.sampling)
'''
STEERED = """
pushed = plan.steered(plain, Steering(1, [1.0, 0.0], config.dose))
traces = plan.generate("traces", ask, config.problems, {"plain": plain, "pushed": pushed})
plan.compare("Push", traces, ["tokens", "correct"], "pushed", ["plain"])
"""


@pytest.fixture
def study(cli):
    """Writes a study with this body, and runs it in `run`."""

    def run(*options, body=STEERED, **settings):
        text = HEAD + indent(dedent(body), "    ")
        if not Path("mine.py").exists() or Path("mine.py").read_text() != text:
            Path("mine.py").write_text(text)
        tree = {"study": "mine.py", "model": scripted("a")} | settings
        Path("e.yaml").write_text(json.dumps(tree))
        return cli("run", "e.yaml", "--out=run", *options)

    return run
