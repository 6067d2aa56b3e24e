"""Kim et al.'s check of a persona judge: does it find the speakers of a chat that hides them?"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

from sotlab.judging.judgement import Judgement
from sotlab.judging.known_speakers import Chat
from sotlab.stats.bootstrap import Interval, cluster_mean

COLUMNS = ("Measure", "Judge", "Chance", "Chance is")
_FEWEST_CHATS = 10
_MOST_UNJUDGED = 0.1
_LEAST_RHO = 0.5
_SHIFTS = 20


@dataclass(frozen=True)
class Heard:
    """What a judge made of one chat, beside the truth. None where it gave no such verdict."""

    words: int
    speakers: int
    turns: int
    voices: int | None = None
    voice_turns: int | None = None
    attributed: float | None = None
    """The share of words given to their speaker, under the best matching of voices to speakers."""
    by_chance: float | None = None
    """That share with one voice for all, or with the judge's turns misplaced if that is higher."""


@dataclass(frozen=True)
class SpeakerCheck:
    """A judge's scores on some chats, each with what chance would reach."""

    chats: int
    unjudged: int
    """Chats with no count of voices. No other figure has them."""
    count_rho: Interval
    """Spearman's correlation between the numbers of voices and of speakers."""
    length_rho: Interval
    """The same for the number of words, which takes no judge."""
    turn_rho: Interval
    exact: Interval
    """The share of chats with just as many voices as speakers."""
    commonest: float
    """The share of chats that have the commonest number of speakers."""
    attributed: Interval
    by_chance: Interval
    gain: Interval
    """`attributed` less `by_chance`, paired by chat."""
    fault: str
    """Why it did not pass. Empty if it did."""

    @property
    def rows(self) -> list[list[str]]:
        """A table's cells, under `COLUMNS`."""
        return [
            ["Number of voices, rho", self.count_rho.text, "0.00", "no relation"],
            ["", "", self.length_rho.text, "counting words"],
            ["Exact number", self.exact.text, f"{self.commonest:.2f}", "the commonest number"],
            ["Number of turns, rho", self.turn_rho.text, "0.00", "no relation"],
            ["Who says what", self.attributed.text, self.by_chance.text, "one voice, or shifted"],
            ["Its gain on chance", self.gain.text, "0.00", ""],
        ]

    @property
    def verdict(self) -> str:
        result = f"Not passed: {self.fault}." if self.fault else "Passed."
        return f"{self.chats} chats, {self.unjudged} with no verdict. {result}"


def hear(chat: Chat, judgement: Judgement) -> Heard:
    """Hold a judgement of a chat's text against its true speakers."""
    starts = np.array([word.start() for word in re.finditer(r"\S+", chat.text)])
    truth = _owners(starts, [(start, speaker) for speaker, (start, _) in chat.turns])
    sizes = (len(starts), chat.speakers, len(chat.turns))
    largest_share = float(np.bincount(truth).max() / len(truth))
    if not judgement.personas:
        return Heard(*sizes, judgement.voices, by_chance=largest_share)
    turns = [
        (start, voice)
        for voice, persona in enumerate(judgement.personas)
        for start, _ in persona.spans
    ]
    voices = _owners(starts, sorted(turns))
    # The best matching flatters any division. Shifted turns keep that, and lose who said what.
    shifts = np.random.default_rng(0).integers(len(voices), size=_SHIFTS)
    shifted = fmean(_matched_share(truth, np.roll(voices, shift)) for shift in shifts)
    attributed = _matched_share(truth, voices)
    return Heard(*sizes, judgement.voices, len(turns), attributed, max(largest_share, shifted))


def score_speakers(chats: Sequence[Heard]) -> SpeakerCheck:
    """The scores over chats, with 95% intervals, and whether they pass."""
    words, speakers, turns, voices, voice_turns, attributed, by_chance = np.array(
        [list(vars(chat).values()) for chat in chats], dtype=float
    ).T
    is_judged, ids = ~np.isnan(voices), range(len(chats))
    # Chance is taken on the chats that the judge is scored on, or on all if there are none.
    shown = is_judged if is_judged.any() else ~is_judged
    count_rho = _spearman(speakers, voices)
    gain = cluster_mean(attributed - by_chance, ids, (-1, 1))
    faults = {
        "it gave no count of voices on over a tenth of the chats": (
            (~is_judged).mean() > _MOST_UNJUDGED
        ),
        f"the check needs {_FEWEST_CHATS} chats with a verdict": is_judged.sum() < _FEWEST_CHATS,
        "the chats must differ in their number of speakers": np.ptp(speakers) == 0,
        "its number of voices does not follow the number of speakers": not (
            (count_rho.low or 0) > 0 and (count_rho.estimate or 0) >= _LEAST_RHO
        ),
        "it does not tell who says what better than chance": (gain.low or 0) <= 0,
    }
    return SpeakerCheck(
        chats=len(chats),
        unjudged=int((~is_judged).sum()),
        count_rho=count_rho,
        length_rho=_spearman(speakers[shown], words[shown]),
        turn_rho=_spearman(turns, voice_turns),
        exact=cluster_mean(np.where(is_judged, voices == speakers, np.nan), ids, (0, 1)),
        commonest=max(Counter(speakers[shown]).values()) / int(shown.sum()),
        attributed=cluster_mean(attributed, ids, (0, 1)),
        by_chance=cluster_mean(np.where(shown, by_chance, np.nan), ids, (0, 1)),
        gain=gain,
        fault=next((fault for fault, applies in faults.items() if applies), ""),
    )


def _owners(word_starts: NDArray[np.int_], turns: Sequence[tuple[int, int]]) -> NDArray[np.int_]:
    """Whose each word is, from each turn's start and owner, in order."""
    starts, owners = np.array(turns).T
    return owners[np.maximum(np.searchsorted(starts, word_starts, side="right") - 1, 0)]


def _matched_share(truth: NDArray[np.int_], voices: NDArray[np.int_]) -> float:
    """The share of words that agree, once the Hungarian method pairs voices with speakers."""
    shared = np.zeros((truth.max() + 1, voices.max() + 1))
    np.add.at(shared, (truth, voices), 1)
    return float(shared[optimize.linear_sum_assignment(shared, maximize=True)].sum() / len(truth))


def _spearman(truth: NDArray[np.float64], judged: NDArray[np.float64]) -> Interval:
    """Spearman's rho with Bonett and Wright's interval. None if either side is constant."""
    truth, judged = truth[~np.isnan(judged)], judged[~np.isnan(judged)]
    n = len(truth)
    if n < 4 or np.ptp(truth) == 0 or np.ptp(judged) == 0:
        return Interval(None, None, None, n)
    rho = float(stats.spearmanr(truth, judged).statistic)
    margin = stats.norm.ppf(0.975) * np.sqrt((1 + rho**2 / 2) / (n - 3))
    centre = np.arctanh(np.clip(rho, -1 + 1e-12, 1 - 1e-12))
    low, high = np.tanh([centre - margin, centre + margin]).tolist()
    return Interval(rho, min(low, rho), max(high, rho), n)
