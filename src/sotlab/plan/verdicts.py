"""What a judge said of a table, and what its controls and any audit say of the judge."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import pandas as pd

from sotlab.errors import UserError
from sotlab.judging import speaker_check
from sotlab.judging.codebook import Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.controls import COLUMNS, Control, check_controls
from sotlab.judging.judgement import Judgement
from sotlab.judging.personality import DIVERSITIES
from sotlab.plan.config import AuditConfig
from sotlab.plan.labels import answered, from_row, with_measures
from sotlab.plan.stored_table import StoredTable
from sotlab.report.views import Grid
from sotlab.stats.audit import AUDITED
from sotlab.stats.contrasts import Arms

_MOST_FAILED = 0.05
_FAILED_CONTROLS = "its judge failed the controls"


@dataclass(frozen=True)
class Audit:
    """The better labeller's verdicts on a sample of a table."""

    config: AuditConfig
    codebook: Codebook
    table: StoredTable
    labels: StoredTable

    @cached_property
    def rows(self) -> pd.DataFrame:
        """A row for each audited trace and labeller."""
        return self.labels.read()

    def joined(self, traces: pd.DataFrame, judge: JudgeConfig) -> pd.DataFrame:
        """That judge's traces, with an `audited_` column beside each measure."""
        self._check_independent_of(judge)
        keys = list(self.table.keys)
        measures = _pooled(self.rows, keys, self.codebook).add_prefix(AUDITED)
        return traces.merge(measures.reset_index(), on=keys, how="left")

    @cached_property
    def caveat(self) -> str:
        """The caveat on every finding that it corrects. Empty if its traces are a random sample."""
        doubts = []
        # The sample is the head of a seeded order, so its places should have next to no gaps.
        if self.rows["place"].max() + 1 > 1.1 * self.rows["place"].nunique():
            doubts.append("the audited traces are not the sample that `sotlab judge sample` draws")
        if (failed := self.rows["failures"].ne("[]").mean()) > _MOST_FAILED:
            doubts.append(f"the audit's judge failed on {failed:.0%} of its traces")
        return "; ".join(doubts)

    @property
    def warnings(self) -> list[str]:
        """What a report should say of the audit's own failures."""
        warnings = []
        if failed := int(self.rows["failures"].ne("[]").sum()):
            warnings.append(f"The audit's judge failed on {failed:,} of {len(self.rows):,} traces.")
        if self.caveat:
            warnings.append(f"No corrected finding is clear, since {self.caveat}.")
        return warnings

    def _check_independent_of(self, judge: JudgeConfig) -> None:
        """A judge errs least on what it learned from, so an audit of that would hide its errors."""
        if not judge.trained:
            return
        from sotlab.judging.trained.card import Card

        learned = set(Card.read(judge.trained).learned_texts)
        share = self.rows["digest"].isin(learned).mean()
        by_chance = len(learned) / len(answered(self.table))
        if share > 2 * by_chance + 0.1:
            raise UserError(
                f"{judge.trained} was trained on {share:.0%} of the audited traces, so the audit "
                "would hide its errors. Draw a fresh sample with `sotlab judge sample RUN`."
            )


def _pooled(rows: pd.DataFrame, keys: list[str], codebook: Codebook) -> pd.DataFrame:
    """Each trace's measures, as means over the labellers who looked for the label.

    Their spans are joined, and `span_labeller` numbers the labeller of each.
    """
    measured = "^(?:count|has|rate)_|^voices$|^diversity_"
    by_labeller = with_measures(rows, codebook).set_index(keys)
    numbers = by_labeller.filter(regex=f"{measured}|^words$").astype(float)
    means = numbers.groupby(keys, dropna=False).mean()
    # Different people may have looked for the labels of one group.
    of_mean_counts = with_measures(means.filter(regex="^count_|^words$"), codebook)
    spans = by_labeller.groupby(keys, dropna=False).agg(
        span_label=("span_label", lambda lists: list(chain(*lists))),
        span_word=("span_word", lambda lists: list(chain(*lists))),
        span_labeller=(
            "span_word",
            lambda lists: [labeller for labeller, words in enumerate(lists) for _ in words],
        ),
    )
    return means.fillna(of_mean_counts).filter(regex=measured).join(spans)


@dataclass(frozen=True)
class Verdicts:
    """One judge's tables, and what its controls say of it."""

    config: JudgeConfig
    codebook: Codebook
    labels: StoredTable
    """A row for each reply that it read."""
    on_controls: StoredTable
    """A row for each text of known nature."""
    complexity: StoredTable
    """A row for each problem, with any rating of it."""
    finds_personas: bool
    audit: Audit | None = None
    on_chats: tuple[StoredTable | None, ...] = ()
    """For each judge or voter that finds personas, a row for each of its `known_speakers`."""

    @cached_property
    def controls(self) -> list[Control]:
        """Each check of the judge on the texts of known nature, with its verdict."""
        judgements = [from_row(row) for row in self.on_controls.records()]
        return check_controls(judgements, self.finds_personas)

    @property
    def caveat(self) -> str:
        """The caveat on every finding that rests on its labels. Empty if it passed its controls."""
        # A judge that fails on one label is not trusted on the rest, since few have a control.
        return _FAILED_CONTROLS if self._failed(of_personas=False) else ""

    @property
    def persona_caveat(self) -> str:
        """The same for findings on personas and their diversity, which have a second check."""
        failed = _FAILED_CONTROLS if self._failed(of_personas=True) else ""
        return "; ".join(filter(None, (failed, self._speaker_caveat)))

    @property
    def speaker_grids(self) -> list[Grid]:
        """Its results on chats with known speakers, for a report."""
        columns = list(speaker_check.COLUMNS)
        return [
            Grid(title=f"On known speakers: {check.verdict}", columns=columns, rows=check.rows)
            for check in self._speaker_checks
        ]

    @property
    def grid(self) -> Grid:
        """Its results on the controls, for a report."""
        rows = [control.cells for control in self.controls]
        return Grid(title="The judge on texts of known nature", columns=list(COLUMNS), rows=rows)

    def control_warnings(self, of_personas: bool) -> list[str]:
        """A warning if it failed its controls for personas, or those for labels."""
        return _distrusting(self._failed(of_personas))

    def judgements(self) -> list[Judgement]:
        """Its verdict on each reply, in the order of `labels`."""
        return [from_row(row) for row in self.labels.records()]

    def arms(self, rows: pd.DataFrame, by: str = "problem") -> Arms:
        """Its labelled rows, ready to be compared."""
        of_diversity = {f"diversity_{name}": self.persona_caveat for name in DIVERSITIES}
        arms = Arms(rows, by, by, self.caveat, column_caveats=of_diversity)
        if self.audit is None:
            return arms
        return replace(arms, audit_width=self.audit.config.width, audit_caveat=self.audit.caveat)

    def warnings(self, judged: pd.DataFrame) -> list[str]:
        """What a report should say of its controls, its audit and its failures on those rows."""
        warnings = _distrusting(self._failed(of_personas=False) + self._failed(of_personas=True))
        warnings += self.audit.warnings if self.audit else []
        if failed := int(judged["failures"].fillna("[]").ne("[]").sum()):
            warnings.append(f"The judge failed on {failed:,} traces, wholly or in part.")
        return warnings

    @cached_property
    def _speaker_checks(self) -> list[speaker_check.SpeakerCheck]:
        return [
            speaker_check.score_speakers([speaker_check.Heard(**row) for row in table.records()])
            for table in self.on_chats
            if table is not None
        ]

    @property
    def _speaker_caveat(self) -> str:
        """Empty if it finds no personas, or if it and each such voter passed on known speakers."""
        if not self.finds_personas:
            return ""
        if any(table is None for table in self.on_chats):
            return "its judge's personas are unchecked: give it `known_speakers`"
        if any(check.fault for check in self._speaker_checks):
            return "its judge did not pass on known speakers"
        return ""

    def _failed(self, of_personas: bool) -> list[str]:
        """The measures whose controls it failed: that of personas, or those of labels."""
        failed = (control.measure for control in self.controls if control.verdict == "FAILED")
        return [name for name in dict.fromkeys(failed) if (name == "personas") == of_personas]


def _distrusting(measures: list[str]) -> list[str]:
    if not measures:
        return []
    names = ", ".join(measures)
    return [f"This judge failed its controls for {names}. Do not trust those figures."]
