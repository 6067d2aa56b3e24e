"""What did RL change in the organism?

The organism and a policy that was trained from it read the policy's replies to held-out puzzles.
Nothing tells the diff which token to look at.
"""

from sotlab import DiffConfig, Hardware, ModelConfig, Plan, RlConfig, StudyConfig


class Config(DiffConfig, StudyConfig):
    policy: ModelConfig | None = None
    """The folder of a policy of this seed's organism. By default one is trained."""
    puzzles: int = 768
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
    organism, puzzles = plan.organism(config.puzzles)
    if config.policy:
        trained = config.policy.model_copy(update={"engine": organism.engine})
    else:
        training, watched = plan.organism_puzzles(640, held_out=False), plan.organism_puzzles(1)
        hardware = Hardware(rollouts="transformers")
        trained = plan.train(
            "train", organism, training, watched, config.rl, hardware=hardware, raw=True
        )
    plan.diff(organism, trained, puzzles, config)
