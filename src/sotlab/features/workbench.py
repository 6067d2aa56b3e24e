"""One SAE on one model and corpus. Whatever is costly is stored under its inputs and reused.

The SAEs of a search are trained, and then scanned, on the same forward passes.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar, get_args

import psutil
import torch
from pydantic import TypeAdapter

from sotlab.engines.files import ModelFiles
from sotlab.engines.memory import weight_bytes
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.loading import device_of, free_memory
from sotlab.errors import UserError
from sotlab.features import hooks, worker
from sotlab.features.batches import CHARS_PER_TOKEN, Batch, Batcher
from sotlab.features.buffers import Process
from sotlab.features.centring import is_centred
from sotlab.features.config import SaeConfig, ScanConfig, TrainingConfig
from sotlab.features.corpus import Corpus, Split
from sotlab.features.jobs import SaeJob, WantedSae, buffer_count, carry_out
from sotlab.features.loading import load_sae, source_fingerprint
from sotlab.features.quality import Quality, measure
from sotlab.features.readers import Bridge, HookReader, open_reader
from sotlab.features.scan import Scan
from sotlab.features.scanning import HookedSae, scan_passages
from sotlab.features.target import Target
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import progress

log = logging.getLogger(__name__)
Stored = TypeVar("Stored")

_QUALITY_TOKENS = 4096
_BATCH_TOKENS = 1024
_HELD_OUT_SHARE = 4
_USABLE_MEMORY = 0.7  # The rest is for one step's gradients and for the forward pass.
_BYTES_PER_WEIGHT = 12  # In float32, with Adam's two moments.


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


def train_together(benches: Sequence[Workbench], launcher: Sequence[str] = ()) -> None:
    """Train the SAEs that are not yet stored. They differ only in their layer and size.

    `launcher` is the command that starts a module in `sae.processes` processes. Without one, this
    process does the work.
    """
    missing = []
    for bench in benches:
        if bench.sae_artefact.path.is_dir():
            log.info("Reusing %s", bench.sae_artefact.path)
        else:
            missing.append(bench)
    for group in _groups_that_fit(missing, shared=bool(launcher)):
        first = group[0]
        for bench in group:
            log.info("Training an SAE of %s in %s", bench.hook, bench.sae_artefact.path)
        job = SaeJob(
            saes=tuple(map(_wanted, group)),
            model=first.files.config,
            model_folder=first.files.with_weights(),
            fingerprint=first.files.fingerprint,
            corpus_label=first.corpus.label,
            context=first.config.context,
            seed=derive_seed("sae", first.corpus.seed),
        )
        if launcher:
            worker.train_apart(job, _texts_by_buffer(first), launcher)
        else:
            carry_out(job, _texts_by_buffer(first), first.reader(), Process())
            if len(benches) > 1:
                first.release()


def scan_together(benches: Sequence[Workbench], split: Split, shard: int) -> None:
    """Store this part of the scan of every SAE that lacks it."""
    missing = [bench for bench in benches if not bench.scan_artefact(split, shard).path.is_dir()]
    for group in _groups_that_fit(missing, shared=False):
        saes = [_hooked(bench, release=len(benches) > 1) for bench in group]
        first, config = group[0], group[0].scanning
        tokens = config.tokens // (_HELD_OUT_SHARE if split == "held_out" else 1)
        with progress(f"scanning {split} text", tokens // config.shards) as advance:
            texts = first.passages(split, tokens)
            scans = scan_passages(
                texts, first.batcher, first.reader(), saes, config, shard, advance
            )
        for bench, scan in zip(group, scans, strict=True):
            bench.scan_artefact(split, shard).ensure(scan.save)
        if len(group) < len(missing):  # The next group loads the model for itself.
            first.release()


def _wanted(bench: Workbench) -> WantedSae:
    config = TrainingConfig(**bench.config.model_dump(include=set(TrainingConfig.model_fields)))
    return WantedSae(hook=bench.hook, config=config, artefact=bench.sae_artefact)


def _hooked(bench: Workbench, release: bool) -> HookedSae:
    sink_norm, sae = hooks.sink_norm(bench.quality.median_norm), bench.sae
    if device_of(bench.files.config) == "cuda":
        sae = load_sae(bench.config, bench.folder).to("cuda", torch.bfloat16)
    if release:  # Measuring its quality may have loaded a copy of the model.
        bench.release()
    return HookedSae(sae, bench.hook, sink_norm)


def _texts_by_buffer(bench: Workbench) -> Iterator[list[str]]:
    """The passages for each filling of the buffer. If they run out, the last are used again."""
    count = buffer_count(bench.config)
    placed = bench.placed_passages("selection", bench.config.tokens)
    parts = groupby(placed, key=lambda pair: min(int(pair[0] * count), count - 1))
    texts: list[str] = []
    for _ in range(count):
        if part := next(parts, None):
            texts = [text for _, text in part[1]]
        yield texts


def _groups_that_fit(benches: Sequence[Workbench], shared: bool) -> list[Sequence[Workbench]]:
    """The SAEs in groups that fit in memory with their buffers, beside the model."""
    if len(benches) < 2:
        return [benches] if benches else []
    files, config = benches[0].files, benches[0].config
    processes = config.processes if shared else 1
    if on_gpu := device_of(files.config) == "cuda":
        memory = torch.cuda.mem_get_info()[0]
    else:
        memory = psutil.virtual_memory().available // processes
    room = _USABLE_MEMORY * (memory - weight_bytes(files, on_gpu))
    largest = max(bench.config.features for bench in benches)
    weights = 2 * files.width * largest  # Those of the encoder and the decoder.
    buffer = files.width * min(config.buffer, config.tokens) * (2 if on_gpu else 4)  # In bytes.
    size = processes * max(1, int(room // (_BYTES_PER_WEIGHT * weights + buffer)))
    return [benches[start : start + size] for start in range(0, len(benches), size)]
