"""A run's SAEs, each on its workbench."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from sotlab.errors import UserError, suggest
from sotlab.features.corpus import Corpus, Split
from sotlab.features.target import Target
from sotlab.judging.codebook import load_codebook
from sotlab.judging.cues import CuesJudge
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.plan import Plan
from sotlab.runs.hashing import digest
from sotlab.text.markers import SURPRISE_MARKERS, marker_spans
from sotlab.text.reasoning import Span
from sotlab.training.config import Hardware
from sotlab.training.launch import command_for

if TYPE_CHECKING:
    from sotlab.features.workbench import Workbench


class FeatureLab:
    """A study's SAEs, with their corpus and target. Each is loaded when it is first used."""

    def __init__(
        self,
        config: FeatureStudyConfig,
        plan: Plan,
        own_replies: Callable[[], Sequence[str]] | None = None,
    ) -> None:
        self.config, self.plan, self.model = config, plan, plan.model(config.model)
        self.model.on_close.append(self._release)
        self.corpus = Corpus(config.corpus, config.seed, own_replies)
        self.corpus.check()
        self.target = _target(config)
        if config.search.route == "gradient":  # It needs the leads, which older scans lack.
            self.target = replace(self.target, identity=[*self.target.identity, "leads"])
        self.saes = config.saes()
        self._benches: dict[str, Workbench] = {}

    def bench(self, name: str) -> "Workbench":
        from sotlab.features.workbench import Workbench

        if name not in self.saes:
            raise UserError(f"This run has no SAE {name!r}. {suggest(name, self.saes)}")
        if name not in self._benches:
            own = (self.saes[name], self.config.scan, self.target, self.config.checkpoints)
            self._benches[name] = Workbench(self.model.files, self.corpus, *own)
        return self._benches[name]

    def train(self) -> None:
        """Train every SAE that is not yet stored, on one pass over the corpus."""
        import torch

        from sotlab.features.together import train_together

        if self.config.sae.is_loaded:
            return
        processes, gpus = self.config.sae.processes, torch.cuda.device_count()
        if 0 < gpus < processes:
            raise UserError(f"sae.processes is {processes}, and there are {gpus} GPUs.")
        launcher = command_for(self.hardware) if self.hardware else ()
        train_together(list(map(self.bench, self.saes)), launcher)

    def scan(self, shards: Iterable[int]) -> list[Path]:
        """Store these shards of every SAE's scan, and return their folders."""
        from sotlab.features.together import scan_together

        benches, folders = list(map(self.bench, self.saes)), []
        try:
            for shard, split in product(shards, get_args(Split)):
                scan_together(benches, split, shard)
                folders += [bench.scan_artefact(split, shard).path for bench in benches]
        finally:
            self._release()
        return folders

    @property
    def hardware(self) -> Hardware | None:
        """The GPUs that share the training. None if one process does it all."""
        sae = self.config.sae
        return None if sae.processes == 1 or sae.is_loaded else Hardware(processes=sae.processes)

    @cached_property
    def target_tokens(self) -> list[int]:
        """Those with which the target begins."""
        from sotlab.features.search import target_tokens

        return target_tokens(self.bench(next(iter(self.saes))))

    @contextmanager
    def using(self, name: str) -> Iterator["Workbench"]:
        """Its memory is freed afterwards."""
        bench = self.bench(name)
        try:
            yield bench
        finally:
            bench.release()

    def _release(self) -> None:
        for bench in self._benches.values():
            bench.release()


def _target(config: FeatureStudyConfig) -> Target:
    search = config.search
    if (label := search.label) is None:
        name = "a surprise marker" if search.markers == SURPRISE_MARKERS else "a listed word"
        spans = partial(marker_spans, markers=search.markers, anywhere=search.anywhere)
        return Target(name, spans, [search.markers, search.anywhere], search.markers)
    codebook = load_codebook(config.codebook)
    if label not in codebook.labels:
        raise UserError(f"search.label: no label {label!r}. {suggest(label, codebook.labels)}")
    judge = CuesJudge(codebook)

    def labelled(text: str) -> list[Span]:
        return [(span.start, span.end) for span in judge(text).spans if span.label == label]

    return Target(f"{label} (lexical proxy)", labelled, [label, digest(codebook.model_dump())])
