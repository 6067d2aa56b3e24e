"""A model that loads when a call needs it, and frees its memory when closed."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Coroutine
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sotlab.engines.calls import Engine, Reply, Request
from sotlab.engines.config import EFFORT_IS_FOR_HOSTED_MODELS, ModelConfig
from sotlab.engines.files import ModelFiles, cached_weight_bytes, locate
from sotlab.engines.identity import model_options
from sotlab.engines.scripted import SCRIPTED, ScriptedEngine, ScriptEdition
from sotlab.engines.servers import BY_NAME, refuse_namesakes
from sotlab.engines.startup_check import check_steering
from sotlab.errors import UserError
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.plugins import plugin_digest, without_folder

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader

log = logging.getLogger(__name__)


def engine_kind(config: ModelConfig) -> str:
    """The kind of engine that will run this model here, with `auto` resolved."""
    if config.script:
        return SCRIPTED
    if config.url:
        return "server"
    if config.engine.kind != "auto":
        return config.engine.kind
    if config.dtype == "int8" or config.engine.device in ("cpu", "mps") or not find_spec("vllm"):
        return "transformers"
    import torch

    return "vllm" if torch.cuda.is_available() else "transformers"


class Model:
    """A model that loads at its first call. Any number of speakers may share one.

    After `close`, the next call loads it again.
    """

    def __init__(self, config: ModelConfig | str, *, _run: Run | None = None) -> None:
        self.config = ModelConfig.model_validate(config)
        self._run = _run
        if _run and self.config.url:
            _run.served.append(self)
        self.before_loading: Callable[[], None] = lambda: None
        self.on_close: list[Callable[[], None]] = []
        """Functions that free what was loaded beside it, such as an SAE."""
        self._layers = set(self.config.engine.steer_layers)
        self._checked: set[int] = set()
        self._engine: Engine | None = None
        self._identity: dict[str, Any] | None = None
        self._editions: dict[Path, ScriptEdition] = {}
        # Its start, and the check of each layer, which all the calls that wait for them share.
        self._steps: dict[str | int, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def steered_layers(self) -> list[int]:
        return sorted(self._layers)

    @cached_property
    def files(self) -> ModelFiles:
        """The model's files, held to the commit with which the run began."""
        pinned = self._pinned()
        if self.config.url and pinned and pinned.startswith(BY_NAME):
            raise UserError(
                f"{self.config.url} does not say which weights it runs, and this stage needs them. "
                "Start the server with `sotlab serve`, and choose another --out."
            )
        files = locate(self.config, pinned)
        self._pin(files.fingerprint)
        return files

    @cached_property
    def reader(self) -> "Reader":
        """The same weights, to read given texts with. They are freed when the model is closed."""
        from sotlab.engines.reader import Reader

        reader = Reader(self.config, _files=self.files)
        self.on_close.append(reader.close)
        return reader

    def weight_bytes(self) -> int | None:
        """The size of the weights, if they are on this machine."""
        return cached_weight_bytes(self.config)

    def expect_steering(self, layer: int) -> None:
        """Name a layer to hook. vLLM compiles its hooks in, so it must know before it starts."""
        self._layers.add(layer)

    async def identity(self) -> dict[str, Any]:
        """What stands for this model in the journal. A replay needs no weights and no server."""
        if self._identity is None and self.config.script:
            script = plugin_digest(self.config.script, "script")
            name = without_folder(self.name)
            self._identity = {"weights": f"{SCRIPTED}:{name}", "script": script}
        if self._identity is None:
            weights = self._pinned() if self.config.url else self.files.fingerprint
            if weights is None:  # Only the server can say what it runs.
                await self._once("start", self._start)
                weights = self._served_weights
            if self._run and weights.startswith(BY_NAME):
                others = (model.config for model in self._run.served if model._pinned() == weights)
                refuse_namesakes(self.config, others)
            self._identity = {"weights": weights, **model_options(self.config)}
        return self._identity

    def edition(self, journal: Path) -> int:
        """A number that rises when a file that its script reads has changed. 0 with no script."""
        if not self.config.script:
            return 0
        if journal not in self._editions:
            self._editions[journal] = ScriptEdition(self.config.script, journal)
        return self._editions[journal].number

    @property
    def is_in_run(self) -> bool:
        return self._run is not None

    async def generate(self, request: Request) -> Reply:
        """One reply from the engine, which is started if need be. It bypasses the journal."""
        if request.sampling.reasoning_effort and not (self.config.url or self.config.script):
            raise UserError(f"{self.name}: {EFFORT_IS_FOR_HOSTED_MODELS}")
        engine = await started_engine(self)
        if request.intervention and engine.width:
            check = partial(check_steering, engine.generate, float16=engine.is_float16)
            # No steered call is made at a layer until steering has been seen to work there.
            layers = [layer for layer in request.intervention.layers if layer not in self._checked]
            await together(
                self._once(layer, partial(check, layer, engine.width)) for layer in layers
            )
            self._checked.update(layers)
        reply = await engine.generate(request)
        for edition in self._editions.values():
            edition.record_reads()
        return reply

    async def close(self) -> None:
        """Stop the engine, and free all that was loaded."""
        steps, self._steps = self._steps, {}
        self._checked = set()
        for step in steps.values():
            step.cancel()
        await asyncio.gather(*steps.values(), return_exceptions=True)
        for free in self.on_close:
            free()
        engine, self._engine = self._engine, None
        if engine is not None:
            await engine.close()

    async def _once(self, name: str | int, step: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `step` unless it has been begun. All callers share that one try, and its error."""
        if name not in self._steps:
            self._steps[name] = asyncio.create_task(step())
        await asyncio.shield(self._steps[name])  # One caller's cancellation spares the others.

    async def _start(self) -> None:
        self._steps["pulse"] = asyncio.create_task(_keep_loop_awake())
        self.before_loading()
        kind = engine_kind(self.config)
        log.info("Starting %s on %s", self.name, kind)
        if self.config.script:
            self._engine = ScriptedEngine(self.name, self.config.script)
        elif kind == "server":
            from sotlab.engines.server_engine.engine import ServerEngine

            self._engine = server = ServerEngine(self.config)
            self._served_weights = await server.connect(self._pinned())
            self._pin(self._served_weights)
            if self._run and self._identity and self._identity["weights"] != self._served_weights:
                raise UserError(
                    f"{self.config.url} serves other weights than when {self._run.path} last used "
                    "it. Restore them, or run the same command again to go on with the new ones."
                )
        elif kind == "vllm":
            from sotlab.engines.vllm_engine.engine import VllmEngine

            self._engine = VllmEngine(self.files, self.steered_layers)
        elif self.config.variant:
            raise UserError(f"{self.name}: `variant` needs vLLM, and the engine is transformers.")
        else:
            from sotlab.engines.transformers_engine.engine import TransformersEngine

            self._engine = TransformersEngine(self.files)

    def _pinned(self) -> str | None:
        """The fingerprint that the run recorded for this model when it first used it."""
        return self._run.pinned_model(self._pin_name) if self._run else None

    def _pin(self, fingerprint: str) -> None:
        if self._run:
            self._run.pin_model(self._pin_name, fingerprint)

    @property
    def _pin_name(self) -> str:
        return f"{self.name}@{self.config.revision}" if self.config.revision else self.name


async def started_engine(model: Model) -> Engine:
    """The model's engine, which is started now if no call has done so."""
    await model._once("start", model._start)
    assert model._engine is not None
    return model._engine


def awaits_server(model: Model) -> bool:
    """Whether the model's identity can be had only by asking its server."""
    return bool(model.config.url) and model._identity is None and model._pinned() is None


def note_training(model: Model) -> None:
    """Tell the model's run that a trained policy rests on the weights that it has pinned."""
    if model._run:
        model._run._note_training()


async def _keep_loop_awake() -> None:
    """Wake the loop often, since ipykernel acts on an interrupt only when it next wakes."""
    for _ in itertools.count():
        await asyncio.sleep(0.2)
