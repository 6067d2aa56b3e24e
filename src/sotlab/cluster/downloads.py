"""All that an experiment takes from the hub, as its stages declare it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sotlab.cluster.machines import is_called_by_url, is_loopback
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate
from sotlab.engines.hub import is_hub_id
from sotlab.engines.model import Model
from sotlab.errors import UserError
from sotlab.features import corpus
from sotlab.features.config import SaeConfig
from sotlab.judging.config import JudgeConfig
from sotlab.runs.folder import Run
from sotlab.runs.stages import Stage
from sotlab.studies.emergence.config import TaskConfig
from sotlab.studies.experiment import Experiment
from sotlab.studies.features.config import FeatureStudyConfig
from sotlab.tasks.benchmarks.formats import FORMATS, BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, every_problem
from sotlab.training.config import Hardware

# Held-out text adds a quarter, and a token is about 4 characters. A run that reads on past what
# is stored stops, and never makes do with less.
_CHARACTERS_PER_TOKEN = 12


@dataclass(frozen=True)
class Download:
    kind: str
    name: str
    fetch: Callable[[], object]
    """Loads it as a run would, so that it lands in the cache that a run reads."""
    variant: str = ""


def downloads_of(experiment: Experiment) -> list[Download]:
    """Also those of the earlier experiments that it needs. Local files are not among them."""
    found = [
        download
        for own in (*experiment.missing, experiment)
        for stage in own.stages.values()
        for download in _of_stage(stage, own.run)
    ]
    return list({(own.kind, own.name, own.variant): own for own in found}.values())


def _of_stage(stage: Stage, run: Run) -> Iterator[Download]:
    for model in (own for own in stage.models if isinstance(own, Model)):
        if not is_called_by_url(model, stage) or is_loopback(model.config.url or ""):
            yield from _model("model", model.config, run)
    for settings in stage.uses:
        yield from _of_settings(settings, run)


def _of_settings(settings: object, run: Run) -> Iterator[Download]:
    match settings:
        case JudgeConfig(model=model, embedder=embedder, personas=personas):
            if model and embedder and personas:
                yield from _model("embedder", ModelConfig(name=embedder), run)
        case SaeConfig(release=release):
            if release:
                yield Download("SAE", f"{release}/{settings.id}", partial(_fetch_sae, settings))
        case FeatureStudyConfig():
            yield from _of_settings(settings.sae, run)
            yield from _corpora(settings)
        case TaskConfig(name=name):
            if name != "organism":
                own = settings.model_dump(include={"source", "split", "revision"})
                yield from _problems(name, BenchmarkConfig(**own))
        case Mapping():
            for name, own in settings.items():
                yield from _problems(name, own)
        case Hardware():
            pass
        case _:
            raise TypeError(f"a stage uses a {type(settings).__name__}, which has no download rule")


def _model(kind: str, config: ModelConfig, run: Run) -> Iterator[Download]:
    """A path is left out even if it is not there, since an earlier stage may make it."""
    if config.script or not is_hub_id(config.name):
        return
    name, pinned = f"{config.name}@{config.revision}" if config.revision else config.name, None
    with suppress(UserError):  # There is no run yet.
        pinned = run.pinned_model(name)
    variant = f"{pinned} {config.trust_remote_code}"
    yield Download(kind, name, lambda: locate(config, pinned).with_weights(), variant)


def _problems(name: BenchmarkName, config: BenchmarkConfig) -> Iterator[Download]:
    if (source := config.source or FORMATS[name].hub) and not Path(source).exists():
        fetch = partial(every_problem, name, config, 0)
        yield Download("dataset", source, fetch, config.model_dump_json())


def _corpora(config: FeatureStudyConfig) -> Iterator[Download]:
    tokens = max(config.scan.tokens, 0 if config.sae.is_loaded else config.sae.tokens, 50_000)
    size = tokens * _CHARACTERS_PER_TOKEN // len(config.corpus)
    for source in config.corpus:
        if corpus.on_hub(source):
            fetch = partial(corpus.store_opening, source, size)
            yield Download("corpus", source.name, fetch, f"{source.model_dump_json()} {size}")


def _fetch_sae(config: SaeConfig) -> None:
    from sotlab.features.loading import load_sae

    load_sae(config, None)
