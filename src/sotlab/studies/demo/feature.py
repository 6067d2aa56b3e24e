"""An SAE is trained, and a surprise-marker feature is found in it."""

from dataclasses import asdict

from sotlab.engines.model import Model
from sotlab.errors import UserError
from sotlab.features.corpus import Corpus
from sotlab.report.views import Grid
from sotlab.runs.folder import Run
from sotlab.runs.stages import Rows, Stage
from sotlab.studies.demo.config import DemoConfig
from sotlab.studies.demo.conversation import PLAIN
from sotlab.studies.study import Analysis, Part

_TOKENS_PER_REPLY = 40  # A low guess, so that there is enough text.
_SHOWN_CANDIDATES = 6


def part(config: DemoConfig, run: Run, model: Model) -> Part:
    corpus = Corpus(config.corpus, config.seed)
    next(corpus.documents())  # A bad file fails now, and not after the first stage.
    if config.model.name == config.model.url:
        raise UserError(
            "The SAE needs the model's weights. Put its hub id or folder in model.name, and the "
            "URL in model.engine.url."
        )

    def find() -> Rows:
        from sotlab.engines.transformers_engine.loading import free_memory
        from sotlab.features.discovery import Discovery

        traces = run.table("traces")
        replies = traces.loc[(traces["arm"] == PLAIN) & ~traces["failed"], "text"].tolist()
        questions = [puzzle.question for puzzle in config.puzzle_splits()[0]]
        most = config.search.screen_tokens // _TOKENS_PER_REPLY
        # The questions fill up the screen where the replies are short.
        texts = [*replies[:most], *questions[:most]]
        discovery = Discovery(model.files, corpus, config.sae, config.search, config.seed)
        found = asdict(discovery.find(config.checkpoints, texts))
        del discovery
        free_memory()
        candidates, quality = found.pop("candidates"), found.pop("quality")
        return {"feature": [candidates[0] | quality | found], "candidates": candidates}

    stage = Stage(
        "feature",
        f"sae-lens trains an SAE on {corpus.label}, and a surprise-marker feature is sought",
        find,
        inputs=("traces",),
        outputs=("feature", "candidates"),
        models=(model,),
    )
    return Part([stage], lambda: [_analyse(config, run)])


def _analyse(config: DemoConfig, run: Run) -> Analysis:
    chosen, candidates = run.table("feature").iloc[0], run.table("candidates")
    shortlist = Grid(
        title="The best candidates, by the causal screen",
        columns=[
            "Feature",
            "Marker chance, steered",
            "Contrast (SD)",
            "Active on",
            "Fires most on",
        ],
        rows=[
            [
                str(row.feature),
                f"{row.marker_probability:.2%}",
                f"{row.contrast:.1f}",
                f"{row.density:.2%}",
                "  |  ".join(row.contexts[:2]),
            ]
            for row in candidates.head(_SHOWN_CANDIDATES).itertuples()
        ],
    )
    return Analysis(
        title="A surprise-marker feature",
        text=(
            f"A TopK SAE with {config.sae.features:,} features reads layer {chosen.layer} on "
            f"{chosen.calibrated_on}. On held-out rows of that text it explains "
            f"{chosen.explained_variance:.0%} of the variance with {chosen.l0:.0f} active "
            f"features, and the model's loss is {chosen.spliced_loss:.2f} through it, against "
            f"{chosen.loss:.2f}. The {len(candidates)} features most tied to markers were each "
            f"added to the stream of fixed text. Feature {chosen.feature} did most: the chance "
            f"that a sentence opens with a marker went from {chosen.plain_marker_probability:.2%} "
            f"to {chosen.marker_probability:.2%}. It was chosen for that figure, so the test is "
            "the steering on new puzzles."
        ),
        views=[shortlist],
    )
