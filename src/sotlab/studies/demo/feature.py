"""An SAE is trained, and a surprise-marker feature is found in it."""

from sotlab.errors import UserError
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.demo.conversation import PLAIN
from sotlab.studies.features import pages, stages
from sotlab.studies.features.lab import FeatureLab
from sotlab.studies.study import Part


def part(config: DemoConfig, lab: FeatureLab) -> Part:
    if config.search.route == "paper":
        raise UserError("search.route: the demo searches by contrast. Use the study `steering`.")

    def texts() -> list[str]:
        traces = lab.run.table("traces")
        replies = traces.loc[(traces["arm"] == PLAIN) & ~traces["failed"], "text"].tolist()
        # The questions fill up the screen where the replies are short.
        return replies + [puzzle.question for puzzle in config.puzzle_splits()[0]]

    return Part(
        [stages.sae(lab), stages.scan(lab), stages.screen(lab, texts, ("traces",))],
        lambda: [
            pages.search_summary(lab),
            pages.feature_page(lab.run.table("candidates").iloc[0], folded=True),
        ],
    )
