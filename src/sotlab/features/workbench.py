"""One SAE on one model and corpus. Whatever is costly is stored under its inputs and reused."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar, get_args

import torch
from pydantic import TypeAdapter
from torch import Tensor

from sotlab.engines.files import ModelFiles
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import device_of, free_memory
from sotlab.errors import UserError
from sotlab.features import hooks
from sotlab.features.batches import CHARS_PER_TOKEN, Batch, Batcher, in_groups
from sotlab.features.config import SaeConfig, ScanConfig, TrainingConfig
from sotlab.features.corpus import Corpus, Split
from sotlab.features.loading import load_sae, source_fingerprint
from sotlab.features.quality import Quality, measure
from sotlab.features.readers import Bridge, HookReader, open_reader
from sotlab.features.scan import Scan
from sotlab.features.scanning import scan_passages
from sotlab.features.target import Target
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import progress

log = logging.getLogger(__name__)
Stored = TypeVar("Stored")

_QUALITY_TOKENS = 4096
_BATCH_TOKENS = 1024
_TRAINING_BATCH_TOKENS = 2048
_HELD_OUT_SHARE = 4


@dataclass
class Workbench:
    """Loads the model only if something has to be built, and one copy at a time."""

    files: ModelFiles
    corpus: Corpus
    config: SaeConfig
    scanning: ScanConfig
    target: Target
    home: Path
    _loaded: tuple[type, Any] | None = None

    def __post_init__(self) -> None:
        model = self.files.config
        if model.engine.device == "mps":  # A scan sums in float64, which Apple's GPUs lack.
            on_cpu = {"engine": model.engine.model_copy(update={"device": "cpu"})}
            self.files = replace(self.files, config=model.model_copy(update=on_cpu))

    @cached_property
    def batcher(self) -> Batcher:
        return Batcher(load_tokenizer(self.files), self.config.context, self.target.spans)

    @cached_property
    def hook(self) -> str:
        hook, layer = self.config.hook, self.config.layer
        if self.config.is_loaded and not (hook := hook or self.sae.cfg.metadata.hook_name):
            raise UserError("The SAE does not say which hook it reads. Set sae.hook.")
        hook = hook or hooks.hook_name(self._layers // 2 if layer is None else layer)
        if hooks.block_of(hook) >= self._layers:
            raise UserError(f"There is no {hook}: the model has layers 0 to {self._layers - 1}.")
        return hook

    @cached_property
    def folder(self) -> Path | None:
        """Of the SAE, which is trained if need be. None for one from a release."""
        if self.config.is_loaded:
            return self.config.folder
        artefact = Artefact(self.home, "sae", self.identity)
        checkpoints = artefact.path.with_suffix(".training")
        artefact.ensure(partial(self._train, checkpoints=checkpoints))
        shutil.rmtree(checkpoints, ignore_errors=True)
        return artefact.path

    @cached_property
    def sae(self) -> Any:
        return load_sae(self.config, self.folder).to(device_of(self.files.config))

    @cached_property
    def quality(self) -> Quality:
        """On held-out text. It stops the run if the SAE does not fit."""
        found = self.stored("quality", {}, Quality, self._measure)
        log.info("%s on held-out passages of %s: %s", self.hook, self.corpus.label, found)
        if faults := self.faults(found):
            fix = (
                "Check the model, sae.hook and sae.scale"
                if self.config.is_loaded
                else "Raise sae.steps"
            )
            message = f"The SAE does not fit {self.hook} ({found}): {'; '.join(faults)}. {fix}."
            if self.config.least_explained_variance is not None:
                raise UserError(f"{message} To go on, set sae.least_explained_variance=null.")
            log.warning("%s", message)
        return found

    def faults(self, quality: Quality) -> list[str]:
        """The signs that the SAE does not fit."""
        least = self.config.least_explained_variance
        return quality.faults(self.sae.cfg.d_in, 0.3 if least is None else least)

    def scan(self, split: Split) -> Scan:
        whole, *others = (self.scan_part(split, shard) for shard in range(self.scanning.shards))
        scan = Scan.load(whole)
        for folder in others:
            scan.merge(Scan.load(folder))
        return scan

    def scan_part(self, split: Split, shard: int) -> Path:
        sink_norm, config = hooks.sink_norm(self.quality.median_norm), self.scanning
        tokens = config.tokens // (_HELD_OUT_SHARE if split == "held_out" else 1)

        def build(folder: Path) -> None:
            reader, sae = self.reader(), self.sae
            if reader.device.type == "cuda":
                sae = load_sae(self.config, self.folder).to(torch.bfloat16)
            with progress(f"scanning {split} text", tokens // config.shards) as advance:
                texts = self.passages(split, tokens)
                scan = scan_passages(
                    texts, self.batcher, reader, sae, config, sink_norm, shard, advance
                )
            scan.save(folder)

        return self._scan_artefact(split, shard).ensure(build)

    def _scan_artefact(self, split: Split, shard: int) -> Artefact:
        inputs = {"scan": self.scanning.model_dump(), "split": split, "shard": shard}
        inputs |= {"target": self.target.identity}
        return Artefact(self.home, "scan", self.identity | inputs)

    def already_scanned(self) -> Iterator["Workbench"]:
        """This workbench as a CPU and as a GPU left it, where nothing remains to be built."""
        on_cpu = {key: value for key, value in self.identity.items() if key != "device"}
        for identity in (on_cpu, on_cpu | {"device": "cuda"}):
            bench = replace(self)
            bench.identity = identity
            kinds = ["quality"] if self.config.is_loaded else ["quality", "sae"]
            needed = [Artefact(self.home, kind, identity) for kind in kinds]
            for shard in range(self.scanning.shards):
                needed += [bench._scan_artefact(split, shard) for split in get_args(Split)]
            if all(artefact.path.is_dir() for artefact in needed):
                yield bench

    def stored(
        self, kind: str, inputs: dict[str, Any], form: type[Stored], make: Callable[[], Stored]
    ) -> Stored:
        adapter = TypeAdapter(form)

        def build(folder: Path) -> None:
            (folder / f"{kind}.json").write_bytes(adapter.dump_json(make(), indent=1))

        folder = Artefact(self.home, kind, self.identity | inputs).ensure(build)
        return adapter.validate_json((folder / f"{kind}.json").read_bytes())

    def passages(self, split: Split, tokens: int) -> Iterator[str]:
        return (text for _, text in self._placed(split, tokens))

    def _placed(self, split: Split, tokens: int) -> Iterator[tuple[float, str]]:
        size = self.config.context * CHARS_PER_TOKEN
        return self.corpus.passages(split, tokens, size, self.batcher.count_tokens)

    def batches(self, texts: Sequence[str]) -> list[Batch]:
        return self.batcher.batches(texts, _BATCH_TOKENS)

    def reader(self) -> HookReader:
        return self._load(HookReader, partial(open_reader, self.files, self.hook))

    def bridge(self) -> Bridge:
        return self._load(Bridge, partial(Bridge, self.files, self.hook))

    def release(self) -> None:
        self._loaded = None
        self.__dict__.pop("sae", None)
        free_memory()

    def _load(self, kind: type, make: Callable[[], Any]) -> Any:
        if self._loaded is None or self._loaded[0] is not kind:
            self._loaded = None
            free_memory()
            self._loaded = (kind, make())
        return self._loaded[1]

    @property
    def _layers(self) -> int:
        return self.files.depth

    @cached_property
    def identity(self) -> dict[str, Any]:
        trained = self.config.model_dump(include=set(TrainingConfig.model_fields))
        return {
            "model": self.files.fingerprint,
            "dtype": self.files.config.dtype,
            # There `auto` is another type, and a scan encodes in bfloat16.
            **({"device": "cuda"} if device_of(self.files.config) == "cuda" else {}),
            "corpus": self.corpus.label,
            "corpus_digest": self.corpus.fingerprint,
            "hook": self.hook,
            "context": self.config.context,
            "sae": source_fingerprint(self.config) if self.config.is_loaded else trained,
        }

    def _measure(self) -> Quality:
        tokens = _QUALITY_TOKENS
        if not (batches := self.batches(list(self.passages("held_out", tokens)))):
            raise UserError(f"{self.corpus.label} is too short to hold any text out.")
        sae = self.sae
        return measure(sae, self.bridge(), self.hook, self._layers, batches)

    def _train(self, folder: Path, checkpoints: Path) -> None:
        from sotlab.features.training import train_sae

        config = self.config
        count = min(config.steps, -(-config.tokens // config.buffer))
        metadata = {
            "model_name": self.files.config.name,
            "hook_name": self.hook,
            "dataset_path": self.corpus.label,
            "context_size": config.context,
        }
        placed = self._placed("selection", config.tokens)
        parts = groupby(placed, key=lambda pair: min(int(pair[0] * count), count - 1))
        texts: list[str] = []

        def buffer(index: int) -> Tensor:
            """Indices only rise. If the corpus ends early, its last part is used again."""
            for number, part in parts:
                texts[:] = (text for _, text in part)
                if number >= index:
                    break
            return self._activations(texts, config.tokens // count)

        buffers = [partial(buffer, index) for index in range(count)]
        seed = derive_seed("sae", self.corpus.seed)
        train_sae(config, buffers, seed, metadata, folder, checkpoints)

    def _activations(self, texts: Sequence[str], expected: int) -> Tensor:
        batcher, reader, found = replace(self.batcher, find_target=lambda _: ()), self.reader(), []
        with progress("reading activations", expected) as advance:
            for group in in_groups(texts, 256):
                for batch in batcher.batches(group, _TRAINING_BATCH_TOKENS):
                    own = reader.read(batch.ids)[batch.real.to(reader.device)]
                    norms = own.norm(dim=1, dtype=torch.float32)
                    found.append(own[norms < hooks.sink_norm(float(norms.median()))].cpu())
                    advance(len(own))
        if sum(map(len, found)) < self.config.batch:
            raise UserError(
                f"{self.corpus.label} has under {self.config.batch} tokens to train on."
            )
        tokens = torch.cat(found)
        if len(tokens) < 0.5 * expected:
            log.warning("%s gave %d tokens, not %d.", self.corpus.label, len(tokens), expected)
        return tokens
