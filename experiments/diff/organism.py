"""What did RL change in the organism?

The organism and a policy that was trained from it read the policy's replies to puzzles that RL
never used. Nothing tells the diff which token to look at.
"""

from sotlab import DiffConfig, Hardware, Items, Plan, RlConfig, StudyConfig

_ALL = 10_000  # More puzzles than there are.


class Config(DiffConfig, StudyConfig):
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
    training = plan.organism_puzzles(640, held_out=False)
    hardware = Hardware(rollouts="transformers")
    policy = plan.train(
        "train", organism, training, watched, config.rl, hardware=hardware, raw=True
    )
    used = {puzzle.id for puzzle in training.load()}
    familiar = plan.organism_puzzles(_ALL, held_out=False).load()
    unused = [puzzle for puzzle in familiar if puzzle.id not in used][: config.puzzles]
    plan.diff(organism, policy, Items(lambda: unused, len(unused)), config)
