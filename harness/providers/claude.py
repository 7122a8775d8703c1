"""The model behind the anthropic SDK, streamed. Importing the SDK is slow, so only executing a run imports this."""

import contextlib
import math

import anthropic
import httpx2

from harness.errors import NoCredentials
from harness.providers.model import Json, ModelFailure
from harness.text import describe

_RETRYABLE_STATUSES = (408, 409, 429)
_RETRYABLE_IN_STREAM = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")


class Claude:
    def __init__(self) -> None:
        try:
            # The loop retries, so that each attempt is recorded.
            self._client = anthropic.AsyncAnthropic(max_retries=0)
        except anthropic.AnthropicError as error:
            raise NoCredentials(f"The model's credentials cannot be used: {error}") from None
        if not (self._client.api_key or self._client.auth_token or self._client.credentials):
            raise NoCredentials(
                "There is no API key for the model, so nothing was started. Set ANTHROPIC_API_KEY, "
                "and ANTHROPIC_BASE_URL too for another Messages server."
            )

    async def respond(self, request: Json) -> Json:
        stream = None
        try:
            async with self._client.messages.stream(**request) as stream:
                message = await stream.get_final_message()
            # Unlike model_dump, to_dict keeps unknown blocks and adds no nulls, so the content can be sent back.
            return message.to_dict(mode="json", warnings=False)
        except Exception as error:
            usage: Json = {}
            if stream is not None:
                with contextlib.suppress(Exception):  # the stream broke before it named any
                    usage = stream.current_message_snapshot.usage.to_dict(mode="json")
            raise _failure(error, usage, streaming=stream is not None) from error


def _failure(error: Exception, usage: Json, *, streaming: bool) -> ModelFailure:
    if not isinstance(error, anthropic.APIStatusError):
        retryable = streaming or isinstance(error, anthropic.APIConnectionError)
        cause = f" ({describe(error.__cause__)})" if error.__cause__ else ""
        sent = retryable and not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        return ModelFailure(describe(error) + cause, retryable=retryable, usage=usage, cost_unknown=sent)
    status, headers = error.status_code, error.response.headers
    if status == 200:
        retryable = error.type in _RETRYABLE_IN_STREAM
    elif (told := headers.get("x-should-retry")) in ("true", "false"):
        retryable = told == "true"
    else:
        retryable = status >= 500 or status in _RETRYABLE_STATUSES
    overflow = status == 413 or (status == 400 and "prompt is too long" in error.message)
    where = "In mid-reply" if status == 200 else f"HTTP {status}"
    return ModelFailure(
        f"{where}, {error.type or 'error'}: {error.api_message or error.message}",
        retryable=retryable or overflow,
        overflow=overflow,
        retry_after_seconds=_seconds(headers.get("retry-after", "")),
        usage=usage,
    )


def _seconds(header: str) -> float | None:
    try:
        return seconds if 0 <= (seconds := float(header)) < math.inf else None
    except ValueError:
        return None
