"""The judges that a command line names, run over texts."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from sotlab.errors import UserError
from sotlab.judging.codebook import ChatCodebook, Codebook
from sotlab.judging.config import JudgeConfig, is_trained
from sotlab.judging.judgement import Judgement, Scene
from sotlab.judging.panel import Seated, seat
from sotlab.judging.vote import vote
from sotlab.runs.concurrency import together
from sotlab.runs.config import Tree, read_config, validate
from sotlab.runs.journal import Journal
from sotlab.runs.plugins import plugin_file
from sotlab.runs.progress import progress

Item = TypeVar("Item")
_BATCH = 512


def choose_judge(name: str, settings: Tree) -> JudgeConfig:
    """The judge that a name on the command line stands for. `settings` apply to llm judges."""
    if name == "cues":
        return JudgeConfig()
    if plugin_file(name):
        return validate(JudgeConfig, {"function": name}, name)
    if is_trained(name):
        return JudgeConfig(kind="trained", trained=Path(name))
    if name.endswith((".yaml", ".yml")):
        tree = read_config(Path(name))
    elif "/" in name or Path(name).is_dir():
        tree = {"model": name}
    else:
        raise UserError(
            f"Unknown judge {name!r}. Choose from: cues, a judge's YAML file, a trained "
            "judge's folder, file.py:name, or a model (a hub id, a folder or a server's URL)."
        )
    config = validate(JudgeConfig, tree | settings, name)
    if config.voters:
        raise UserError(f"{name}: on the command line, give --judge once for each voter.")
    return config


class Panel:
    """One judge, or several that vote."""

    def __init__(
        self, configs: Sequence[JudgeConfig], codebook: Codebook, journal: Journal
    ) -> None:
        self.configs, self.codebook = configs, codebook
        self.reads_chats = isinstance(codebook, ChatCodebook)
        self._seats = [seat(config, codebook, journal) for config in configs]
        books = [seated.labels for seated in self._seats]
        self.labels = [label for label in books[0] if all(label in book for book in books)]

    @property
    def description(self) -> str:
        names = [config.description for config in self.configs]
        return names[0] if len(names) == 1 else f"a vote of {'; '.join(names)}"

    @property
    def finds_personas(self) -> bool:
        """Whether most of the judges report personas."""
        able = sum(config.kind == "llm" and config.personas for config in self.configs)
        return not self.reads_chats and 2 * able > len(self.configs)

    def judge(
        self,
        items: Iterable[tuple[Item, str]],
        scene: Callable[[Item], Scene | None] = lambda _: None,
        only_voices: bool = False,
    ) -> Generator[tuple[Item, Judgement], None, None]:
        """Each item with its judgement, in order. One judge streams. Voters take turns over all
        texts, so that only one is loaded at a time."""
        seats = [seated.for_voices() if only_voices else seated for seated in self._seats]
        if len(seats) == 1:
            yield from _judge_all(seats[0], iter(items), scene)
            return
        items = list(items)
        verdicts = [
            [judgement for _, judgement in _judge_all(seated, iter(items), scene)]
            for seated in seats
        ]
        for (item, text), *ballots in zip(items, *verdicts, strict=True):
            yield item, vote(text, ballots)


def _judge_all(
    seated: Seated, items: Iterator[tuple[Item, str]], scene: Callable[[Item], Scene | None]
) -> Iterator[tuple[Item, Judgement]]:
    """One judge's verdict on each item. Its models are closed afterwards, whatever happens."""
    batches: list[asyncio.Task[Any] | None] = []

    async def judge_batch(texts: Sequence[tuple[Item, str]]) -> list[Judgement]:
        batches[:] = [asyncio.current_task()]
        with progress("judging", len(texts)) as advance:

            async def judge_item(item: Item, text: str) -> Judgement:
                judgement = await seated.judge(text, scene(item))
                advance()
                return judgement

            return await together(judge_item(*entry) for entry in texts)

    async def close() -> None:
        # After a signal the batch is still there, and its next call would load the model again.
        for task in (unfinished := asyncio.all_tasks() & set(batches)):
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        for model in seated.models:
            await model.close()

    with asyncio.Runner() as runner:
        try:
            # A judge with no model gains nothing from batches, so its verdicts come at once.
            if not seated.models:
                for item, text in items:
                    yield item, runner.run(seated.judge(text, scene(item)))
            while batch := list(islice(items, _BATCH)):
                judgements = runner.run(judge_batch(batch))
                yield from zip((item for item, _ in batch), judgements, strict=True)
        finally:
            runner.run(close())
