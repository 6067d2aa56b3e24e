"""The running model: what its engine can do, and a copy of its weights to read texts with."""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from sotlab.engines.calls import user_turn
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.model import Model, engine_kind, started_engine
from sotlab.engines.reader import Reader
from sotlab.engines.server_engine.engine import ServerEngine
from sotlab.errors import UserError
from sotlab.play.spelling import Speller, local_speller, server_speller

Result = TypeVar("Result")


class Backend:
    """The model's engine, and what it lets the page do."""

    def __init__(self, config: ModelConfig) -> None:
        self.model, self.engine_kind = Model(config), engine_kind(config)
        self.name, self.fingerprint = config.name, ""
        self.width: int | None = None
        self.layers: list[int] = []
        """The layers that can be steered and probed."""
        self.reader: Reader | None = None
        self.speller: Speller | None = None
        self.takes_raw_text = False
        """Whether the model has no chat template."""
        self.cannot_steer = self.cannot_read = ""
        """Why the engine cannot steer, or the weights cannot be read. Empty if they can."""
        self._reading_thread = ThreadPoolExecutor(1, "sotlab-reader")

    async def start(self, needed_layers: Collection[int]) -> None:
        """Load the model or connect to it. `needed_layers` are hooked whatever the config says."""
        if self.model.config.url:
            await self._connect()
        else:
            await self._load(needed_layers)
        if self.reader:
            self.speller = local_speller(self.reader.chat.tokenizer)
            self.takes_raw_text = not self.reader.chat.tokenizer.chat_template
        if self.model.config.variant:
            self.cannot_read = (
                "Activations cannot be read: `variant` changes the model, and only vLLM runs that."
            )

    async def read(self, work: Callable[[Reader], Result]) -> Result:
        """Run `work(reader)` off the loop, one job at a time, so that replies stream on."""
        if self.cannot_read or not self.reader:
            raise UserError(self.cannot_read)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._reading_thread, work, self.reader)

    def check_layer(self, layer: int) -> None:
        """Refuse a layer that this engine cannot steer or probe."""
        if layer not in self.layers:
            hooked = ", ".join(map(str, self.layers))
            raise UserError(
                self.cannot_steer
                or f"Layer {layer} cannot be steered or probed here. These can: {hooked}."
            )

    async def close(self) -> None:
        self._reading_thread.shutdown(wait=False, cancel_futures=True)
        await self.model.close()

    async def _load(self, needed_layers: Collection[int]) -> None:
        files, named = self.model.files, self.model.config.engine.steer_layers
        is_vllm = self.engine_kind == "vllm"
        # vLLM compiles its hooks in, so it gets every layer that the page may ask for.
        self.layers = sorted({*named, *needed_layers} if named and is_vllm else range(files.depth))
        for layer in self.layers:
            self.model.expect_steering(layer)
        # vLLM has taken the GPU's memory by the time that anything is read.
        self.reader = _reader(_on_cpu(files) if is_vllm else files)
        self.fingerprint, self.width = files.fingerprint, (await started_engine(self.model)).width

    async def _connect(self) -> None:
        config, engine = self.model.config, await started_engine(self.model)
        assert isinstance(engine, ServerEngine)
        self.name, served = engine.name, engine.served
        if served is None or not served.steer_layers:
            self.cannot_steer = (
                f"{config.url} cannot steer or probe, so only the plain reply is shown. Start it "
                "with `sotlab serve MODEL --layer N`."
            )
        if served is None:
            self.cannot_read = "Nor can activations be read, since its weights are not known."
            return
        self.fingerprint, self.width = served.weights, served.width
        self.layers = served.steer_layers
        # A URL alone names no weights to copy, so the server's tokenizer must do.
        if config.name == config.url:
            self.speller = await server_speller(engine.tokenizer)
            hello = await engine.tokenizer.render(user_turn("Hello"), config.template_args)
            self.takes_raw_text = hello is None
            self.cannot_read = (
                "A server gives no activations, so no vector can be made from pairs, and no "
                "residual norm measured. To read them from a copy of the weights on this machine, "
                f"start with: sotlab play {self.name} model.engine.url={config.url}"
            )
            return
        files = locate(config, served.weights)
        if files.fingerprint != served.weights:
            raise UserError(f"{config.url} serves other weights than those in {config.name}.")
        self.reader = _reader(_on_cpu(files))


def _on_cpu(files: ModelFiles) -> ModelFiles:
    engine = files.config.engine.model_copy(update={"device": "cpu"})
    return replace(files, config=files.config.model_copy(update={"engine": engine}))


def _reader(files: ModelFiles) -> Reader:
    return Reader(files.config, _files=files)
