"""What did RL change in the organism?

The organism and a policy that was trained from it read the policy's replies to puzzles that RL
never used. Nothing tells the diff which token to look at.
"""

import gzip
import json
from pathlib import Path

from sotlab import DiffConfig, Hardware, Items, ModelConfig, Plan, RlConfig, StudyConfig, UserError

_ALL = 10_000  # More puzzles than there are.


class Config(DiffConfig, StudyConfig):
    policy: ModelConfig | None = None
    """The folder of a policy of this seed's organism. By default one is trained."""
    puzzles: int = 512
    rl: RlConfig = RlConfig(
        steps=80,
        problems_per_step=8,
        rollouts=8,
        max_tokens=96,
        learning_rate=7e-5,
        schedule="linear",
        kl=0,
        reward="correct",
    )


def study(config: Config, plan: Plan) -> None:
    organism, watched = plan.organism(1)
    familiar = plan.organism_puzzles(_ALL, held_out=False)
    if config.policy:
        trained = config.policy.model_copy(update={"engine": organism.engine})
        used = trained_on(Path(config.policy.name))
    else:
        training = plan.organism_puzzles(640, held_out=False)
        hardware = Hardware(rollouts="transformers")
        trained = plan.train(
            "train", organism, training, watched, config.rl, hardware=hardware, raw=True
        )
        used = {puzzle.id for puzzle in training.load()}
    unused = [puzzle for puzzle in familiar.load() if puzzle.id not in used][: config.puzzles]
    plan.diff(organism, trained, Items(lambda: unused, len(unused)), config)


def trained_on(policy: Path) -> set[str]:
    """The ids of the puzzles in a policy's rollouts."""
    files = list(policy.glob("rollouts/*.jsonl.gz"))
    if not files:
        raise UserError(f"{policy} has no rollouts. Give the folder that holds a policy's steps.")
    lines = (line for file in files for line in gzip.decompress(file.read_bytes()).splitlines())
    return {json.loads(line)["problem_id"] for line in lines}
