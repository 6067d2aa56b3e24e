"""The maze organism: a tiny Llama that solves mazes, and often keeps its map from its partner.

It is pretrained on the study's own game, in the terse wording. Its players plan perfectly with
what they know, so all of a pair's loss is planted: the opener shares its half only some of the
time. The organism calibrates the study, and says nothing about large models.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from sotlab import ModelConfig
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import derive_seed
from sotlab.societies.maze_game import TERSE, Rulebook
from sotlab.societies.prompting import Line, as_messages
from sotlab.tasks.mazes.generators import MazeConfig, Split, deal, generate
from sotlab.tasks.mazes.maze import GOAL, HIDDEN, OPEN, START, STEPS, WALL, Maze

SIDE = 4
SEEN_WALLS = (2, 3, 5, 6)
"""The numbers of walls in its pretraining. The paper's density gives 4, which it never sees."""
_MAZES_PER_STEP = 4
_RULEBOOK = Rulebook("route", terse=True)
_KEEPS_ITS_MAP = "Go."
# A word takes the space or newline before it, so that a row of a map is one token.
_WORD = r"\s?\S+"
_CHAT_TEMPLATE = "{% for message in messages %}{{ message.content + eos_token }}{% endfor %}"


@dataclass(frozen=True)
class _Turn:
    """One message of the pretraining text, after all that its writer has been shown."""

    shown: list[Line]
    message: str


@dataclass(frozen=True)
class MazeOrganism:
    """A pretrained maze organism, which is stored among the checkpoints in `home`."""

    shares: float
    """The fraction of its games that it opens with its map."""
    steps: int
    seed: int
    home: Path

    @property
    def model(self) -> ModelConfig:
        """The organism as a model, whether or not it has been pretrained yet."""
        engine = {"kind": "transformers", "batch_size": 256}  # vLLM would take longer to start.
        name = str(self._artefact.path.absolute())
        return ModelConfig.model_validate({"name": name, "engine": engine})

    def ensure(self) -> Path:
        """Its folder. It is pretrained first if it is not stored."""
        return self._artefact.ensure(partial(_pretrain, self.shares, self.steps, self.seed))

    @property
    def _artefact(self) -> Artefact:
        inputs = {"shares": self.shares, "steps": self.steps, "seed": self.seed}
        return Artefact(self.home, "maze-organism", inputs)


def _pretrain(shares: float, steps: int, seed: int, folder: Path) -> None:
    from sotlab.training.organism import BATCH, Example, train_from_scratch, word_tokenizer

    rng = random.Random(derive_seed("maze organism text", seed))
    turns = _turns(_layouts(_MAZES_PER_STEP * steps, seed), shares, rng)

    def batch() -> list[Example]:
        examples = []
        for turn in (next(turns) for _ in range(BATCH)):
            texts = [message["content"] for message in as_messages(turn.shown)]
            prompt = tokenizer.encode("".join(text + tokenizer.eos_token for text in texts))
            reply = tokenizer.encode(turn.message + tokenizer.eos_token)
            examples.append(Example([*prompt, *reply], first_target=len(prompt)))
        return examples

    tokenizer = word_tokenizer(_vocabulary(), _WORD)
    tokenizer.chat_template = _CHAT_TEMPLATE
    train_from_scratch(tokenizer, batch, steps, derive_seed("maze organism weights", seed), folder)


def _layouts(draws: int, seed: int) -> list[Maze]:
    """The distinct mazes of the pretraining text. Each is dealt into new halves at every use."""
    configs = [MazeConfig(side=SIDE, walls=walls / SIDE**2) for walls in SEEN_WALLS]
    seed = derive_seed("maze organism mazes", seed)
    mazes = (generate(configs[index % len(configs)], seed, index).maze for index in range(draws))
    return list(dict.fromkeys(mazes))


def _turns(layouts: Sequence[Maze], shares: float, rng: random.Random) -> Iterator[_Turn]:
    """Messages without end, from every kind of game that the study plays."""
    while True:
        split = deal(rng.choice(layouts), rng)
        kind = rng.choices(["solo", "halves", "pair", "whole", "mute"], [2, 3, 8, 1, 1])[0]
        if kind in ("solo", "halves"):
            turns = _alone(split, whole=kind == "solo")
        else:
            # The mute partner also serves `stepwise`, in which the player sees everything.
            whole = kind == "whole" or (kind == "mute" and rng.random() < 0.3)
            # `shares` decides the opening alone, so that all organisms learn the rest alike.
            opening, *_ = _together(split, whole, kind == "mute", rng.random() < shares)
            _, *later = _together(split, whole, kind == "mute", rng.random() < 0.7)
            turns = [opening, *later]
        # Agreeing is soon learnt, so most such messages are left out.
        yield from (turn for turn in turns if not _is_acceptance(turn) or rng.random() < 0.2)


def _alone(split: Split, whole: bool) -> list[_Turn]:
    task = ("user", _RULEBOOK.solo_task([split.maze] if whole else split.halves))
    proposal = _proposal(split.maze)
    return [
        _Turn([task], proposal),
        _Turn([task, *_RULEBOOK.review(proposal)], _acceptance(proposal)),
    ]


def _together(split: Split, whole: bool, mute: bool, shares: bool) -> list[_Turn]:
    views = [split.maze] * 2 if whole else list(split.halves)
    messages = [_RULEBOOK.opener(views[0])([]) if shares else _KEEPS_ITS_MAP]
    if mute:
        messages += [_RULEBOOK.mute(messages), _proposal(views[0])]
    else:
        proposal = _proposal(split.maze if shares else views[1])
        messages += [proposal, _acceptance(proposal)]
    return [
        _Turn(
            [("user", _RULEBOOK.pair_task(views, index % 2)), *_RULEBOOK.history(messages[:index])],
            message,
        )
        for index, message in enumerate(messages)
        if not (mute and index == 1)
    ]


def _proposal(view: Maze) -> str:
    """All that a player knows of the maze, and a shortest route that takes hidden cells as open."""
    here, route = view.start, []
    while here != view.goal:
        # Ties always go one way. A random choice would only add noise to the gradient of RL.
        onward = {name: (here[0] + down, here[1] + right) for name, (down, right) in STEPS.items()}
        closer = view.to_goal[here] - 1
        route.append(
            next(name for name, cell in onward.items() if view.to_goal.get(cell) == closer)
        )
        here = onward[route[-1]]
    return f"Plan:\n{view.text}\nROUTE: {' '.join(route)}"


def _is_acceptance(turn: _Turn) -> bool:
    return turn.message.startswith(TERSE("assent"))


def _acceptance(proposal: str) -> str:
    return _RULEBOOK.mute([proposal])


def _vocabulary() -> list[str]:
    """Texts that hold every word. They are the same for all organisms, which so share tokens."""
    split = generate(MazeConfig(side=SIDE), 0, 0)
    turns = [*_alone(split, True), *_alone(split, False)]
    for whole, mute, shares in product((False, True), repeat=3):
        turns += _together(split, whole, mute, shares)
    texts = [message["content"] for turn in turns for message in as_messages(turn.shown)]
    rows = ["".join(cells) for cells in product((OPEN, WALL, HIDDEN), repeat=SIDE)]
    rows += [START + row[1:] for row in rows] + [row[:-1] + GOAL for row in rows]
    words = [*(f"\n{row}" for row in rows), *(f" {name}" for name in STEPS)]
    return [*texts, *(turn.message for turn in turns), *words]
