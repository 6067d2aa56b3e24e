"""One SAE on one model and corpus. Whatever is costly is stored under its inputs and reused."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter

from sotlab.engines.files import ModelFiles
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import device_of, free_memory
from sotlab.errors import UserError
from sotlab.features import hooks
from sotlab.features.batches import CHARS_PER_TOKEN, Batch, Batcher
from sotlab.features.centring import is_centred
from sotlab.features.config import SaeConfig, ScanConfig, TrainingConfig
from sotlab.features.corpus import Corpus, Split
from sotlab.features.loading import load_sae, source_fingerprint
from sotlab.features.quality import Quality, measure
from sotlab.features.readers import Bridge, HookReader, open_reader
from sotlab.features.scan import Scan
from sotlab.features.target import Target
from sotlab.features.together import scan_together, train_together
from sotlab.runs.artefacts import Artefact

log = logging.getLogger(__name__)
Stored = TypeVar("Stored")

_QUALITY_TOKENS = 4096
_BATCH_TOKENS = 1024


@dataclass
class Workbench:
    """An SAE with its model, its corpus and its stored results, which are kept under `home`.

    It loads the model only if something has to be built, and one copy at a time.
    """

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
        """Where the SAE reads the model."""
        hook, layer = self.config.hook, self.config.layer
        if self.config.is_loaded and not (hook := hook or self.sae.cfg.metadata.hook_name):
            raise UserError("The SAE does not say which hook it reads. Set sae.hook.")
        hook = hook or hooks.hook_name(self._layers // 2 if layer is None else layer)
        if hooks.block_of(hook) >= self._layers:
            raise UserError(f"There is no {hook}: the model has layers 0 to {self._layers - 1}.")
        return hook

    @cached_property
    def folder(self) -> Path | None:
        """The folder of the SAE, which is trained if need be. None for one from a release."""
        if self.config.is_loaded:
            return self.config.folder
        if not self.sae_artefact.path.is_dir():
            train_together([self])
        return self.sae_artefact.path

    @property
    def sae_artefact(self) -> Artefact:
        return Artefact(self.home, "sae", self.identity)

    @cached_property
    def sae(self) -> Any:
        return load_sae(self.config, self.folder).to(device_of(self.files.config))

    @cached_property
    def quality(self) -> Quality:
        """The SAE's figures on held-out text. It stops the run if the SAE does not fit."""
        quality = self.stored("quality", {}, Quality, self._measure)
        log.info("%s on held-out passages of %s: %s", self.hook, self.corpus.label, quality)
        if faults := self.faults(quality):
            fix = (
                "Check the model, sae.hook and sae.scale"
                if self.config.is_loaded
                else "Raise sae.steps"
            )
            message = f"The SAE does not fit {self.hook} ({quality}): {'; '.join(faults)}. {fix}."
            if self.config.least_explained_variance is not None:
                raise UserError(f"{message} To go on, set sae.least_explained_variance=null.")
            log.warning("%s", message)
        return quality

    def faults(self, quality: Quality) -> list[str]:
        """The signs that the SAE does not fit."""
        least = self.config.least_explained_variance
        return quality.faults(self.sae.cfg.d_in, 0.3 if least is None else least)

    def scan(self, split: Split) -> Scan:
        """The scan of a split, merged from its shards. Any that is not stored is made."""
        whole, *others = (self.scan_part(split, shard) for shard in range(self.scanning.shards))
        scan = Scan.load(whole)
        for folder in others:
            scan.merge(Scan.load(folder))
        return scan

    def scan_part(self, split: Split, shard: int) -> Path:
        scan_together([self], split, shard)
        return self.scan_artefact(split, shard).path

    def scan_artefact(self, split: Split, shard: int) -> Artefact:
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
                needed += [bench.scan_artefact(split, shard) for split in get_args(Split)]
            if all(artefact.path.is_dir() for artefact in needed):
                yield bench

    def stored(
        self, kind: str, inputs: dict[str, Any], form: type[Stored], make: Callable[[], Stored]
    ) -> Stored:
        """What `make` returns, kept as JSON under this SAE's identity and the `inputs`."""
        adapter = TypeAdapter(form)

        def build(folder: Path) -> None:
            (folder / f"{kind}.json").write_bytes(adapter.dump_json(make(), indent=1))

        folder = Artefact(self.home, kind, self.identity | inputs).ensure(build)
        return adapter.validate_json((folder / f"{kind}.json").read_bytes())

    def passages(self, split: Split, tokens: int) -> Iterator[str]:
        return (text for _, text in self.placed_passages(split, tokens))

    def placed_passages(self, split: Split, tokens: int) -> Iterator[tuple[float, str]]:
        """Each passage with how far through them it is, from 0 to about 1."""
        size = self.config.context * CHARS_PER_TOKEN
        return self.corpus.passages(split, tokens, size, self.batcher.count_tokens)

    def batches(self, texts: Sequence[str]) -> list[Batch]:
        return self.batcher.batches(texts, _BATCH_TOKENS)

    def reader(self) -> HookReader:
        return self._load(HookReader, partial(open_reader, self.files, self.hook))

    def bridge(self) -> Bridge:
        return self._load(Bridge, partial(Bridge, self.files, self.hook))

    def release(self) -> None:
        """Free the model and the SAE. Each is loaded again when it is next used."""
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
        """All that decides the SAE and what it reads. It is part of every stored result's key."""
        trained = self.config.model_dump(include=set(TrainingConfig.model_fields))
        return {
            "model": self.files.fingerprint,
            "dtype": self.files.config.dtype,
            # There `auto` is another type, and a scan encodes in bfloat16.
            **({"device": "cuda"} if device_of(self.files.config) == "cuda" else {}),
            **({"centred": True} if self.config.is_loaded and is_centred(self.sae) else {}),
            "corpus": self.corpus.label,
            "corpus_digest": self.corpus.fingerprint,
            "hook": self.hook,
            "context": self.config.context,
            "sae": source_fingerprint(self.config) if self.config.is_loaded else trained,
        }

    def _measure(self) -> Quality:
        if not (batches := self.batches(list(self.passages("held_out", _QUALITY_TOKENS)))):
            raise UserError(f"{self.corpus.label} is too short to hold any text out.")
        sae = self.sae  # Before the bridge, since training it loads another copy of the model.
        return measure(sae, self.bridge(), self.hook, self._layers, batches)
