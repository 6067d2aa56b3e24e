"""The SAEs of a search are trained, and then scanned, on the same forward passes."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import psutil
import torch

from sotlab.engines.memory import weight_bytes
from sotlab.engines.transformers_engine.loading import device_of
from sotlab.features import hooks, worker
from sotlab.features.buffers import Process
from sotlab.features.config import TrainingConfig
from sotlab.features.corpus import Split
from sotlab.features.jobs import SaeJob, WantedSae, buffer_count, carry_out
from sotlab.features.loading import load_sae
from sotlab.features.scanning import HookedSae, scan_passages
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import progress

if TYPE_CHECKING:
    from sotlab.features.workbench import Workbench

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 4
_USABLE_MEMORY = 0.7  # The rest is for one step's gradients and for the forward pass.
_BYTES_PER_WEIGHT = 12  # In float32, with Adam's two moments.


def train_together(benches: Sequence["Workbench"], launcher: Sequence[str] = ()) -> None:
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


def scan_together(benches: Sequence["Workbench"], split: Split, shard: int) -> None:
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


def _wanted(bench: "Workbench") -> WantedSae:
    config = TrainingConfig(**bench.config.model_dump(include=set(TrainingConfig.model_fields)))
    return WantedSae(hook=bench.hook, config=config, artefact=bench.sae_artefact)


def _hooked(bench: "Workbench", release: bool) -> HookedSae:
    sink_norm, sae = hooks.sink_norm(bench.quality.median_norm), bench.sae
    if device_of(bench.files.config) == "cuda":
        sae = load_sae(bench.config, bench.folder).to("cuda", torch.bfloat16)
    if release:  # Measuring its quality may have loaded a copy of the model.
        bench.release()
    return HookedSae(sae, bench.hook, sink_norm)


def _texts_by_buffer(bench: "Workbench") -> Iterator[list[str]]:
    """The passages for each filling of the buffer. If they run out, the last are used again."""
    count = buffer_count(bench.config)
    placed = bench.placed_passages("selection", bench.config.tokens)
    parts = groupby(placed, key=lambda pair: min(int(pair[0] * count), count - 1))
    texts: list[str] = []
    for _ in range(count):
        if part := next(parts, None):
            texts = [text for _, text in part[1]]
        yield texts


def _groups_that_fit(benches: Sequence["Workbench"], shared: bool) -> list[Sequence["Workbench"]]:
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
