"""vLLM's OpenAI-compatible server, with the steering worker behind it and the gate in front."""

import logging
import os
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sotlab.engines.chat import Chat
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.identity import Served, model_options
from sotlab.engines.startup_check import check_steering
from sotlab.engines.template import clock
from sotlab.engines.vllm_engine.arguments import (
    check_layout,
    check_steerable,
    engine_arguments,
    import_vllm,
)
from sotlab.engines.vllm_engine.client import VllmClient
from sotlab.engines.vllm_engine.gate import SteeringGate
from sotlab.engines.vllm_engine.keys import KeyGate, server_key
from sotlab.errors import EngineError, UserError
from sotlab.runs.concurrency import together

log = logging.getLogger(__name__)

_MOST_STOP_STRINGS = 1024


async def serve(config: ModelConfig, host: str, port: int, steering: bool = True) -> None:
    """Serve until interrupted. No request is taken before steering has passed its check."""
    key = server_key(config, host)
    if key:
        os.environ["VLLM_API_KEY"] = key  # Not as an argument, since vLLM logs those.
    os.environ.setdefault("VLLM_MAX_STOP_STRINGS", str(_MOST_STOP_STRINGS))  # Its default is 4.
    os.environ["VLLM_SYSTEM_START_DATE"] = config.date.isoformat()  # gpt-oss's route reads this.
    import_vllm()
    from starlette.middleware import Middleware
    from vllm.entrypoints.launchers.api_server import entry

    files = locate(config)
    chat = Chat(files)
    with TemporaryDirectory(prefix="sotlab-") as scratch:
        layers = steered_layers(files, chat, Path(scratch)) if steering else []
        arguments = _namespace(engine_arguments(files, chat, layers, Path(scratch)), config)
        arguments.host, arguments.port = host, port
        try:
            address, socket = entry.setup_server(arguments, reuse_port=False)
        except OSError as error:
            raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
        try:
            async with entry.build_async_engine_client(arguments) as llm:
                client = VllmClient(llm, chat, layers)
                layers = await _checked(client, layers, bool(config.engine.steer_layers))
                served = Served(
                    weights=files.fingerprint,
                    options=model_options(config),
                    steer_layers=layers,
                    width=client.width,
                    is_float16=client.is_float16,
                    template_variables=sorted(chat.template_variables),
                )
                tasks = await llm.get_supported_tasks()
                app = entry.build_app(arguments, tasks, llm.model_config)
                # Innermost, so that the key is checked before a body is read.
                app.user_middleware.append(Middleware(SteeringGate, served, client))
                if key:
                    app.user_middleware.insert(0, Middleware(KeyGate, key))
                app.middleware_stack = app.build_middleware_stack()
                await entry.init_app_state(llm, app.state, arguments, tasks)
                log.info("Serving %s at %s/v1, steering layers %s", config.name, address, layers)
                stopped = await entry.serve_http(
                    app, sock=socket, host=host, port=port, log_level="warning", access_log=False
                )
            await stopped
        except (ValueError, RuntimeError) as error:
            raise EngineError(f"vLLM could not serve {config.name}: {error}") from error
        finally:
            socket.close()


async def _checked(client: VllmClient, layers: list[int], were_asked_for: bool) -> list[int]:
    """The layers at which steering is shown to work. A default layer that fails is dropped."""
    if layers and not were_asked_for and (obstacle := await client.find_obstacle()):
        log.warning("This server will refuse steered requests. %s", obstacle)
        return []
    await together(
        check_steering(client.generate, layer, client.width, client.is_float16) for layer in layers
    )
    return layers


def steered_layers(files: ModelFiles, chat: Chat, scratch: Path) -> list[int]:
    """The layers asked for, or else the middle one if it can be hooked. No weights are loaded."""
    vllm, asked = import_vllm(), sorted(set(files.config.engine.steer_layers))
    layers = asked or [files.depth // 2]
    arguments = engine_arguments(files, chat, [], scratch)
    try:
        check_steerable(files, layers, vllm.__version__)
        check_layout(vllm.AsyncEngineArgs(**arguments).create_engine_config())
    except UserError as obstacle:
        if asked:
            raise
        log.warning("This server will refuse steered requests. %s", obstacle)
        return []
    except ValueError as error:
        raise UserError(f"vLLM could not serve {files.config.name}: {error}") from error
    return layers


def _namespace(engine: dict[str, Any], config: ModelConfig) -> Namespace:
    """The server's defaults, overlaid with our engine arguments."""
    from vllm import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    try:
        from vllm.entrypoints.common.cli_args import make_arg_parser
    except ImportError:  # Before 0.33.
        from vllm.entrypoints.launchers.cli_args import make_arg_parser

    arguments = make_arg_parser(FlexibleArgumentParser()).parse_args([])
    typed = AsyncEngineArgs(**engine)
    vars(arguments).update({name: getattr(typed, name) for name in engine})
    arguments.default_chat_template_kwargs = clock(config) | config.template_args
    return arguments
