"""The openai client for one server, with its errors as the lab's own and free of the key."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import openai

from sotlab.engines.config import ModelConfig
from sotlab.errors import CallFailed, ContextOverflow, EngineError, UserError
from sotlab.text.secrets import keep_secret, redact

_TOO_LONG = re.compile(r"context.(?:length|size|window)|max(?:imum)?.model.len", re.IGNORECASE)
_WRONG_FIELD = re.compile(
    r"unrecognized request argument|unknown (?:name|parameter)|unsupported (?:parameter|value)",
    re.IGNORECASE,
)
_CONNECT_SECONDS = 30.0
# Never the client's default, which would send an OpenAI key to whoever is listening.
_NO_KEY = "no-api-key"


class Client:
    """The connection to one server, with its key."""

    def __init__(self, config: ModelConfig) -> None:
        settings, url = config.engine, (config.url or "").rstrip("/")
        self.url = url if urlsplit(url).path else f"{url}/v1"
        self.key = _key(settings.api_key_env) if settings.api_key_env else None
        self._model, self._timeout = config.name, settings.timeout
        self.api = openai.AsyncOpenAI(
            base_url=self.url,
            api_key=self.key or _NO_KEY,
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, _CONNECT_SECONDS)),
            max_retries=settings.retries,
        )

    @contextmanager
    def translated_errors(self) -> Iterator[None]:
        """Raise the lab's errors for the client's: `CallFailed` only where others may succeed."""
        try:
            yield
        except openai.APITimeoutError:
            raise CallFailed(f"No reply within {self._timeout:g} s.") from None
        except openai.APIConnectionError:
            raise EngineError(f"Cannot reach {self.url}. Is the server running?") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise UserError(f"{self.url} refused the key. Check engine.api_key_env.") from None
        except openai.APIError as error:
            message = self._quoted(error.message)
            if error.type == "SteeringError":
                raise UserError(f"{self.url} refused the steering. {message}") from None
            if _WRONG_FIELD.search(message):
                raise UserError(
                    f"{self.url} refused a field, so every call would fail. Change that setting, "
                    f"or name the kind of server in engine.api. {message}"
                ) from None
            if isinstance(error, openai.NotFoundError) or error.code == "model_not_found":
                raise UserError(
                    f"{self.url} does not serve {self._model!r}, so every call would fail. Check "
                    f"the URL, and that the model is not retired. {message}"
                ) from None
            if error.code == "insufficient_quota":
                raise EngineError(f"{self.url} says that the quota is used up. {message}") from None
            kind = ContextOverflow if _TOO_LONG.search(message) else CallFailed
            raise kind(f"The server refused the call. {message}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            problem = f"{type(error).__name__}: {self._quoted(str(error))}"
            raise CallFailed(
                f"The server's answer is not in OpenAI's format ({problem})."
            ) from None

    def _quoted(self, words: str) -> str:
        """A server's words without the key. They are cut last, so no piece of a key is left."""
        return redact(words.replace(self.key, "[key]") if self.key else words)[:500]


def _key(variable: str) -> str:
    """The key in that environment variable, which is from then on kept out of all output."""
    if not (key := os.environ.get(variable, "").strip()):
        raise UserError(f"engine.api_key_env names {variable}, which is not set.")
    keep_secret(key)
    if not re.fullmatch(r"[ -~]+", key):
        raise UserError(f"{variable} holds a character that no key can have. Set it again.")
    return key
