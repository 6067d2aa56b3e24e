"""A model that is loaded once and called without asyncio, from a notebook or a script."""

import asyncio
import atexit
import concurrent.futures
import os
import threading
import weakref
from collections import Counter
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar, overload

from sotlab.api.commands import interruptible
from sotlab.engines.calls import Prompt, Reply, checked_prompt, user_turn
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.interventions.intervention import Steerings
from sotlab.engines.model import Model, engine_kind, started_engine
from sotlab.engines.speaker import Draw, Speaker
from sotlab.engines.steering import Probe
from sotlab.errors import UserError
from sotlab.runs.concurrency import together
from sotlab.runs.config import validate
from sotlab.runs.hashing import digest
from sotlab.runs.journal import Journal

Result = TypeVar("Result")
Chat = str | Sequence[Mapping[str, str]]
"""A user's message, or a list of messages with `role` and `content`."""
Folder = str | os.PathLike[str]

_SECONDS_ASLEEP = 0.1
_REPLY_OPTIONS = ("prefill", "stop", "schema", "logprobs")


def load_model(
    model: ModelConfig | Folder, *, journal: Folder | None = None, **keys: Any
) -> "LoadedModel":
    """Load a model, to `generate` with it. `keys` are a model's keys, such as `dtype="int8"`.

    Its replies are kept in the folder `journal`, or else only until it is closed.
    """
    if isinstance(model, ModelConfig):
        named = model.model_dump(exclude_defaults=True)
    else:
        named = {"name": os.fspath(model)}
    return LoadedModel(validate(ModelConfig, named | keys, "load_model"), journal)


class LoadedModel:
    """A running model with blocking calls. It is freed on `close`, when dropped, or at exit.

    The engine runs on an event loop in another thread, so the caller may have a loop or none.
    """

    def __init__(self, config: ModelConfig, journal: Folder | None = None) -> None:
        self.config = config
        self._session = session = _Session(config, journal)
        try:
            self._has_chat_template = session.run(session.start())
        except BaseException:
            session.stop()  # An interrupt does not wait for the weights, which are then dropped.
            raise
        weakref.finalize(self, session.drop)
        # The last to be registered runs first, so the engine stops before its libraries do.
        atexit.register(session.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.config.name}, {'closed' if self._session.is_stopped else 'loaded'}>"

    def close(self) -> None:
        """Stop the engine and free its memory."""
        self._session.close()

    @overload
    def generate(self, prompts: Chat, **options: Any) -> Reply: ...
    @overload
    def generate(self, prompts: Iterable[Chat], **options: Any) -> list[Reply]: ...

    def generate(
        self,
        prompts: Chat | Iterable[Chat],
        *,
        steering: Steerings = None,
        probes: Probe | Sequence[Probe] = (),
        draw: Draw = 0,
        raw: bool = False,
        **options: Any,
    ) -> Reply | list[Reply]:
        """The reply to one prompt, or a list of replies to many, which are generated in batches.

        A string is a user's message. It is text to continue if `raw` is set, or if the model has no
        chat template. The same call gives the same reply, and another `draw` a fresh one. `options`
        are the keys of `Sampling`, and `prefill`, `stop`, `schema` and `logprobs`.
        """
        if self._session.is_stopped:
            raise UserError(f"{self.config.name} was closed. Load it again with load_model.")
        chats, is_one = _as_batch(prompts)
        is_raw = raw or not self._has_chat_template
        batch = [
            user_turn(chat) if isinstance(chat, str) and not is_raw else checked_prompt(chat)
            for chat in chats
        ]
        of_reply = {name: options.pop(name) for name in _REPLY_OPTIONS if name in options}
        session = self._session
        speaker = Speaker(
            session.model,
            session.journal,
            validate(Sampling, options, "generate"),
            steering,
            probes=[probes] if isinstance(probes, Probe) else probes,
        )
        calls = (
            speaker.reply(prompt, draw=its_draw, **of_reply)
            for prompt, its_draw in zip(batch, _draws(batch, draw), strict=True)
        )
        replies = session.run(together(calls))
        return replies[0] if is_one else replies


class _Session:
    """A model and its journal, with the thread whose event loop does all of their work.

    It holds no reference to the `LoadedModel`, so that one can be dropped while this runs.
    """

    def __init__(self, config: ModelConfig, journal: Folder | None) -> None:
        self._files = ExitStack()
        folder = journal or self._files.enter_context(TemporaryDirectory(prefix="sotlab-"))
        self.model = Model(config)
        self.journal = self._files.enter_context(Journal(os.fspath(folder)))
        self.is_stopped = False
        self._loop, self._stopping = asyncio.new_event_loop(), asyncio.Event()
        # A daemon, since Python waits for any other thread before it runs `atexit`.
        self._thread = threading.Thread(target=self._serve, name="sotlab-model", daemon=True)
        self._thread.start()

    async def start(self) -> bool:
        """Load the weights, and say whether the model takes chat messages."""
        model, config = self.model, self.model.config
        if engine_kind(config) == "vllm" and not config.engine.steer_layers:
            # vLLM compiles its hooks in, and any layer may be steered later.
            for layer in range(model.files.depth):
                model.expect_steering(layer)
        await started_engine(model)
        return bool(config.url or config.script or model.reader.chat.tokenizer.chat_template)

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Wait for the work. An interrupt withdraws it, and leaves the model loaded."""
        with interruptible():
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
            try:
                # A signal that another thread took would not end one long wait.
                while not future.done():
                    concurrent.futures.wait([future], _SECONDS_ASLEEP)
                return future.result()
            finally:
                future.cancel()

    def stop(self) -> None:
        """Begin to free the model, without waiting."""
        if not self.is_stopped:
            self.is_stopped = True
            self._loop.call_soon_threadsafe(self._stopping.set)

    def close(self) -> None:
        """Free the model, and wait until that is done."""
        self.stop()
        self._thread.join()

    def drop(self) -> None:
        """Free a model that is no longer used. An engine's thread must not wait for itself."""
        if threading.current_thread() is threading.main_thread():
            self.close()
        else:
            self.stop()

    def _serve(self) -> None:
        with self._files, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())
            runner.run(self.model.close())


def _as_batch(prompts: Any) -> tuple[list[Any], bool]:
    """The prompts as a list, and whether only one was given."""
    if isinstance(prompts, str):
        return [prompts], True
    if isinstance(prompts, Mapping) or not isinstance(prompts, Iterable):
        raise UserError("Give a string, a list of messages, or a list of such prompts.")
    parts = list(prompts)
    if parts and isinstance(parts[0], Mapping):
        return [parts], True
    # A column of a table holds its lists of messages as arrays.
    return [part.tolist() if hasattr(part, "tolist") else part for part in parts], False


def _draws(batch: Sequence[Prompt], draw: Draw) -> list[Draw]:
    """A draw for each prompt. A repeat gets another, so `[prompt] * 8` gives eight samples."""
    parts = [draw] if isinstance(draw, str | int) else list(draw)
    seen: Counter[str] = Counter()
    draws: list[Draw] = []
    for prompt in batch:
        repeats = seen[key := digest(prompt)]
        draws.append([*parts, "repeat", repeats] if repeats else draw)
        seen[key] += 1
    return draws
