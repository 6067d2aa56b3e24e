"""What every stage of a search works with: the model, its replies, the target and the SAEs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from sotlab.engines.calls import Prompt
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError, suggest
from sotlab.features.corpus import Corpus, Split
from sotlab.features.target import Target
from sotlab.judging.codebook import load_codebook
from sotlab.judging.cues import CuesJudge
from sotlab.plan.core import PlanCore
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.features.openings import Openings
from sotlab.plan.gates import GateConfig
from sotlab.plan.replies import grade
from sotlab.runs.hashing import digest
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.markers import SURPRISE_MARKERS, marker_spans
from sotlab.text.reasoning import Span
from sotlab.training.config import Hardware
from sotlab.training.launch import command_for

if TYPE_CHECKING:
    from sotlab.features.workbench import Workbench

BASELINE, OWN_REPLIES = "baseline", "own-replies"
"""The tables of plain replies: to the search's problems, and to any set aside as a corpus."""


class FeatureLab:
    """A study's model, target and SAEs. It declares no stage, and loads each part on first use."""

    def __init__(
        self, plan: PlanCore, config: FeatureStudyConfig, gates: Sequence[GateConfig] = ()
    ) -> None:
        self.plan, self.config = plan, config
        self.speaker = plan.speaker(config.speaking_model, config.sampling)
        """The unsteered model."""
        self.model = self.speaker.model
        self.model.on_close.append(self._release)
        self.corpus = Corpus(config.corpus, config.seed, self.own_replies)
        self.target = _target(config)
        """What the direction should produce."""
        self.openings = Openings(
            self.model,
            self._baseline_tokens,
            config.search.screen_tokens,
            gates or [GateConfig()],
            config.smoke,
        )
        self.saes = config.saes()
        self._benches: dict[str, Workbench] = {}

    async def answer(
        self,
        speaker: Speaker,
        problem: Problem,
        *,
        draw: int = 0,
        prefill: str = "",
        instruction: str = "",
    ) -> dict[str, Any]:
        """The model answers a problem, with the experiment's prompt.

        This is a protocol for `Plan.generate`. Arms with one `draw` share their random numbers.
        An `instruction` is put after the prompt.
        """
        text = self.config.prompt_text(problem)
        if instruction:
            text += f"\n\n{instruction}"
        prompt = self.config.as_prompt(text)
        reply = await speaker.reply(prompt, draw=(problem.id, draw), prefill=prefill)
        token_ids = np.array(reply.token_ids, np.int32)
        return grade(problem, reply) | {"prompt": text, "prefill": prefill, "token_ids": token_ids}

    def candidates(self) -> pd.DataFrame:
        """The shortlisted features, the best first, or else the vector at each of its layers."""
        return self.plan.table("candidates").read()

    def own_replies(self) -> list[str]:
        """The replies to the problems set aside for them, or without any to the search's."""
        try:
            table = self.plan.table(OWN_REPLIES)
        except UserError:
            table = self.plan.table(BASELINE)
        rows = [row for row in table.records() if not row["failed"]]
        # Without a chat template, a reply makes sense only as the rest of its prompt.
        if isinstance(self.config.as_prompt(""), str):
            return [row["prompt"] + row["text"] for row in rows]
        return [row["text"] for row in rows]

    @cached_property
    def target_tokens(self) -> list[int]:
        """The tokens with which the target begins."""
        from sotlab.features.search import target_tokens

        return target_tokens(self.bench(next(iter(self.saes))))

    def conversation_ratios(self, sae: str) -> dict[int, float]:
        """By feature, how conversational the judge found its contexts."""
        ratings = self.plan.table("ratings").read().dropna(subset="conversation_ratio")
        ratings = ratings[ratings["sae"] == sae]
        return dict(zip(ratings["feature"].tolist(), ratings["conversation_ratio"], strict=True))

    def bench(self, sae: str) -> "Workbench":
        """The workbench of the SAE with that name."""
        from sotlab.features.workbench import Workbench

        if sae not in self.saes:
            raise UserError(f"This run has no SAE {sae!r}. {suggest(sae, self.saes)}")
        if sae not in self._benches:
            self._benches[sae] = Workbench(
                files=self.model.files,
                corpus=self.corpus,
                config=self.saes[sae],
                scanning=self.config.scan,
                target=self.target,
                home=self.config.checkpoints,
            )
        return self._benches[sae]

    @contextmanager
    def using(self, sae: str) -> Iterator["Workbench"]:
        """An SAE's workbench, whose memory is freed afterwards."""
        bench = self.bench(sae)
        try:
            yield bench
        finally:
            bench.release()

    @property
    def hardware(self) -> Hardware | None:
        """The GPUs that share the training. None if one process does it all."""
        sae = self.config.sae
        return None if sae.processes == 1 or sae.is_loaded else Hardware(processes=sae.processes)

    def train(self) -> None:
        """Train every SAE that is not yet stored, on one pass over the corpus."""
        import torch

        from sotlab.features.workbench import train_together

        if self.config.sae.is_loaded:
            return
        processes, gpus = self.config.sae.processes, torch.cuda.device_count()
        if 0 < gpus < processes:
            raise UserError(f"sae.processes is {processes}, and there are {gpus} GPUs.")
        launcher = command_for(self.hardware) if self.hardware else ()
        train_together(list(map(self.bench, self.saes)), launcher)

    def scan(self, shards: Iterable[int]) -> list[Path]:
        """Store these shards of every SAE's scan, and return their folders."""
        from sotlab.features.workbench import scan_together

        benches, folders = list(map(self.bench, self.saes)), []
        try:
            for shard, split in product(shards, get_args(Split)):
                scan_together(benches, split, shard)
                folders += [bench.scan_artefact(split, shard).path for bench in benches]
        finally:
            self._release()
        return folders

    def _baseline_tokens(self) -> Iterator[tuple[Prompt, Sequence[int]]]:
        for row in self.plan.table(BASELINE).records():
            if not row["failed"]:
                yield self.config.as_prompt(row["prompt"]), row["token_ids"]

    def _release(self) -> None:
        for bench in self._benches.values():
            bench.release()


def _target(config: FeatureStudyConfig) -> Target:
    search = config.search
    target = _of_label(search.label, config.codebook) if search.label else _of_words(config)
    # This route reads a scan's leads, which a scan that is stored under the plain key may lack.
    if search.route == "gradient":
        return replace(target, identity=[*target.identity, "leads"])
    return target


def _of_words(config: FeatureStudyConfig) -> Target:
    words, anywhere = config.search.markers, config.search.anywhere
    name = "a surprise marker" if words == SURPRISE_MARKERS else "a listed word"
    spans = partial(marker_spans, markers=words, anywhere=anywhere)
    return Target(name, spans, [words, anywhere], words)


def _of_label(label: str, codebook_name: str) -> Target:
    codebook = load_codebook(codebook_name)
    if label not in codebook.labels:
        raise UserError(f"search.label: no label {label!r}. {suggest(label, codebook.labels)}")
    judge = CuesJudge(codebook)

    def labelled(text: str) -> list[Span]:
        return [(span.start, span.end) for span in judge(text).spans if span.label == label]

    return Target(f"{label} (lexical proxy)", labelled, [label, digest(codebook.model_dump())])
