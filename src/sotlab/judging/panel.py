"""Judges made from their settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sotlab.engines.config import ModelConfig
from sotlab.engines.embedder import Embedder
from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.judging.chat.cues import ChatCuesJudge
from sotlab.judging.chat.llm import ChatLlmJudge
from sotlab.judging.codebook import ChatCodebook, Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.cues import CuesJudge
from sotlab.judging.function_judge import FunctionJudge
from sotlab.judging.judgement import Judge, Judgement, Scene
from sotlab.judging.llm.judge import LlmJudge
from sotlab.runs.journal import Journal


@dataclass(frozen=True)
class Seated:
    """A judge that is ready to be called."""

    judge: Judge
    labels: tuple[str, ...]
    """The labels that it gives."""
    models: tuple[Model, ...] = ()
    """The models to close when it has finished."""

    def for_voices(self) -> "Seated":
        """The same judge, which spends no call on labels or on embedding."""
        if not isinstance(self.judge, LlmJudge):
            return self
        unlabelled = self.judge.codebook.only(())
        return replace(self, judge=replace(self.judge, codebook=unlabelled, embed=None))


def seat(
    config: JudgeConfig,
    codebook: Codebook,
    journal: Journal,
    seed: int = 0,
    model_of: Callable[[ModelConfig], Model] = Model,
) -> Seated:
    """Make any kind of judge but a vote. It loads no language model until it is called."""
    codebook = codebook.only(config.instruments)
    labels = tuple(codebook.labels)
    if isinstance(codebook, ChatCodebook) and (config.function or config.trained):
        raise UserError(
            f"{config.function or config.trained} labels sentences, and this codebook is of "
            "messages."
        )
    if config.function:
        return Seated(FunctionJudge(config.function, codebook), labels)
    if config.trained:
        from sotlab.judging.trained.judge import TrainedJudge

        trained = TrainedJudge.load(config.trained, codebook)
        return Seated(trained, trained.labels)
    if config.model is None:
        if isinstance(codebook, ChatCodebook):
            return Seated(ChatCuesJudge(codebook), labels)
        cues = CuesJudge(codebook)

        async def judge(text: str, scene: Scene | None = None) -> Judgement:
            return cues.if_readable(text)

        return Seated(judge, labels)
    model = model_of(config.model)
    speaker = Speaker(model, journal, config.sampling, seed=seed)
    if isinstance(codebook, ChatCodebook):
        return Seated(ChatLlmJudge(speaker, codebook, config), labels, (model,))
    embed = Embedder(model_of(ModelConfig(name=config.embedder))) if config.embedder else None
    return Seated(LlmJudge(speaker, codebook, config, embed), labels, (model,))
