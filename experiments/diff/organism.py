"""What did RL change in the organism?

The organism and a policy that was trained from it read the policy's replies to held-out puzzles.
Nothing tells the diff which token to look at.
"""

from sotlab import DiffConfig, ModelConfig, Plan, StudyConfig


class Config(DiffConfig, StudyConfig):
    policy: ModelConfig
    """The policy's folder, with its checkpoints. `seed` must be its organism's."""
    puzzles: int = 768


def study(config: Config, plan: Plan) -> None:
    organism, puzzles = plan.organism(config.puzzles)
    trained = config.policy.model_copy(update={"engine": organism.engine})
    plan.diff(organism, trained, puzzles, config)
