"""vLLM in this process's event loop. It batches whatever is waiting."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from sotlab.engines.calls import Reply, Request
from sotlab.engines.chat import Chat
from sotlab.engines.files import ModelFiles
from sotlab.engines.vllm_engine.arguments import (
    check_layout,
    engine_arguments,
    import_vllm,
    timed_start,
)
from sotlab.engines.vllm_engine.client import IF_OUT_OF_MEMORY, VllmClient
from sotlab.errors import EngineError, UserError

_SHUTDOWN_SECONDS = 20


class VllmEngine:
    """Starts vLLM with hooks on `layers`, and generates on it."""

    def __init__(self, files: ModelFiles, layers: Sequence[int]) -> None:
        with timed_start(files.config.name):
            self._start(files, layers)

    def _start(self, files: ModelFiles, layers: Sequence[int]) -> None:
        vllm = import_vllm()
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        chat = Chat(files)
        self._scratch = TemporaryDirectory(prefix="sotlab-")
        arguments = engine_arguments(files, chat, layers, Path(self._scratch.name))
        try:
            config = vllm.AsyncEngineArgs(**arguments).create_engine_config(UsageContext.LLM_CLASS)
            if layers:
                check_layout(config)
            self.llm = AsyncLLM.from_vllm_config(config, disable_log_stats=True)
        except (ValueError, RuntimeError) as error:
            # vLLM raises ValueError for settings that it refuses.
            kind = UserError if isinstance(error, ValueError) else EngineError
            advice = "" if kind is UserError else f" {IF_OUT_OF_MEMORY}"
            raise kind(f"vLLM did not start {files.config.name}: {error}{advice}") from error
        try:
            self.client = VllmClient(self.llm, chat, layers)
        except BaseException:
            self.llm.shutdown(timeout=_SHUTDOWN_SECONDS)  # Nobody has this engine to close yet.
            raise
        self.width: int | None = self.client.width
        self.is_float16 = self.client.is_float16

    async def generate(self, request: Request) -> Reply:
        return await self.client.generate(request)

    async def close(self) -> None:
        # The weights and the cache live in child processes, and go with them.
        self.llm.shutdown(timeout=_SHUTDOWN_SECONDS)
        self._scratch.cleanup()
        del self.llm, self.client
