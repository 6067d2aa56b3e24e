"""`Plan.find_feature`: from a model and a few problems to the directions worth steering."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from sotlab.engines.steering import Probe, Steering
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError
from sotlab.features.doses import Direction, DoseUnit
from sotlab.judging.codebook import load_codebook
from sotlab.plan import generating
from sotlab.plan.analysis import Analysis
from sotlab.plan.core import PlanCore
from sotlab.plan.features import autointerp, pages, rereading, stages, vectors
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.features.lab import BASELINE, OWN_REPLIES, FeatureLab
from sotlab.plan.gates import GateConfig
from sotlab.plan.preflight import files_if_here
from sotlab.plan.problems import sample
from sotlab.plan.tables import Items, Table
from sotlab.plan.transcripts import Marker
from sotlab.report.views import View
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.text.damage import is_degenerate
from sotlab.text.words import count_words, per_1000_words

_EVERY_TOKEN = GateConfig()


class FeatureSearch(FeatureLab):
    """A search whose stages have been declared, and what a study does with its candidates."""

    # Each adds a stage, and has a module of its own.
    reread = rereading.reread
    explain = autointerp.add_explanations
    make_vectors = vectors.add_vectors

    def steering(
        self, dose: float, unit: DoseUnit, gate: GateConfig = _EVERY_TOKEN, rank: int = 0
    ) -> Callable[[str], Steering]:
        """The best candidate at a dose, or that of another `rank`, for `Plan.steered`."""
        self.check_gates([gate])

        @cache
        def resolved() -> Steering:
            direction = Direction.of(self._candidate(rank))
            return direction.steering(dose, unit, gate=gate.for_model(self.model))

        return lambda _problem: resolved()

    def marked(self, replies: Table) -> Table:
        """The table, with the columns of `with_markers`."""
        return replies.transformed(self.with_markers)

    @property
    def marker(self) -> Marker:
        """The target, for `Plan.compare` to highlight in the replies."""
        target = self.target
        if label := self.config.search.label:
            meaning = load_codebook(self.config.codebook).labels[label].definition
        else:
            meaning = f"What the search looks for: {', '.join(target.words)}."
        return Marker(
            {target.name: meaning},
            lambda row: ((start, end, target.name) for start, end in target.spans(row["text"])),
        )

    def summary(self) -> list[Analysis]:
        """A section on the SAEs and their shortlist, for `Plan.report`. A vector has none."""
        return [] if self.config.direction else [pages.search_summary(self)]

    def page(
        self, candidate: Any = None, views: Sequence[View] = (), folded: bool = False
    ) -> Analysis:
        """A section on the feature in a row of `candidates`, by default the best one."""
        if self.config.direction:
            raise UserError("`direction` takes the place of the SAE, so no feature has a page.")
        return pages.feature_page(candidate or self._candidate(0), views, folded)

    def check_gates(self, gates: Sequence[GateConfig]) -> None:
        """Have the gates checked before any work, against the model if it is here."""

        def check() -> None:
            if not (files := files_if_here(self.model.config)):
                return
            tokenizer = cache(partial(load_tokenizer, files))
            for gate in gates:
                # An SAE may need a download, and a run may not be built yet.
                when = gate.when if gate.when and gate.when.vector else None
                gate.model_copy(update={"when": None}).for_tokenizer(tokenizer, files.config.name)
                if when and isinstance(probe := when.resolve(), Probe):
                    probe.check_fits(files.depth, files.width)

        self.plan.check(check)

    def with_markers(self, replies: pd.DataFrame) -> pd.DataFrame:
        """The replies with `marker`, `marker_density`, `degenerate` and `fluent_marker`.

        A reply has a marker if it holds the target, and the density is per 1,000 words. It is
        degenerate if it is empty, loops, or was found garbled by `reread`.
        """
        counts = np.array([len(self.target.spans(text)) for text in replies["text"]])
        words = np.array([count_words(text) or np.nan for text in replies["text"]])
        degenerate = np.array(list(map(is_degenerate, replies["text"])), dtype=bool)
        if "garbled" in replies:
            degenerate |= replies["garbled"].eq(True).to_numpy()  # A failed call has no verdict.
        columns = {
            "marker": counts > 0,
            "marker_density": per_1000_words(counts, words),
            "degenerate": degenerate,
            "fluent_marker": (counts > 0) & ~degenerate,
        }
        if taken := [name for name in columns if name in replies]:
            raise UserError(f"The metric {taken[0]!r} has the name of a column. Give it another.")
        return replies.assign(**columns)

    def _candidate(self, rank: int) -> dict[str, Any]:
        candidates = self.candidates().to_dict("records")
        if not 0 <= rank < len(candidates):
            raise UserError(f"The search has {len(candidates)} candidates, so no rank {rank}.")
        return candidates[rank]


def find_feature(
    plan: PlanCore,
    config: FeatureStudyConfig,
    problems: Items | Mapping[BenchmarkName, Any],
    *,
    gates: Sequence[GateConfig] = (),
    own_problems: Items | None = None,
) -> FeatureSearch:
    """Add the stages that train or load SAEs, and shortlist the features that produce a target.

    The search reads the model's replies to `problems`, so test on others. `gates` are those at
    which the feature will be steered. The replies to `own_problems` serve as `corpus: own`.
    With `config.direction` there is no SAE, and the candidates are that vector at each layer.
    """
    if not isinstance(config, FeatureStudyConfig):
        raise UserError("find_feature: write the study's `class Config(FeatureStudyConfig)`.")
    problems = sample(plan, problems) if isinstance(problems, Mapping) else problems
    search = FeatureSearch(plan, config, gates)
    if search.corpus.has_own and not own_problems:
        raise UserError("corpus: `own` needs own_problems, for the model to answer.")
    search.corpus.check()
    search.check_gates(gates)
    if own_problems:
        _add_replies(search, OWN_REPLIES, own_problems, "text to learn from")
    # Before the baseline, so that `sotlab features train` and `scan` generate nothing.
    if not config.direction:
        stages.add_sae(search)
        stages.add_scan(search)
        autointerp.add_ratings(search)
    _add_replies(search, BASELINE, problems, "the search its text")
    if config.direction:
        vectors.add_candidates(search, config.direction)
    else:
        stages.add_screen(search)
    return search


def _add_replies(lab: FeatureLab, name: str, problems: Items, purpose: str) -> None:
    generating.generate(
        lab.plan,
        name,
        lab.answer,
        problems,
        {"unsteered": lab.speaker},
        metrics=name == BASELINE,
        about=f"the plain model answers {problems.most:,} problems, which gives {purpose}",
    )
