"""The transport for aiobotocore, whose endpoint has coroutines where botocore's has functions."""

import asyncio
import sys
from inspect import isawaitable
from typing import Any

from aiobotocore.awsrequest import AioAWSResponse
from aiobotocore.endpoint import AioEndpoint
from botocore.hooks import first_non_none_response

from partiql.botocore_adapter.transport import (
    Attempt,
    InProcessEndpoint,
    LazyResponse,
    event_name,
    is_encoded,
)
from partiql.engine.values.model import Json


class AioResponse(LazyResponse, AioAWSResponse):  # type: ignore[misc]
    """A response whose `content` is awaited, as aiobotocore expects."""


class AioInProcessEndpoint(InProcessEndpoint, AioEndpoint):  # type: ignore[misc]
    response_class = AioResponse

    async def make_request(self, model: Any, request: Json) -> Any:
        await _checkpoint()  # As over a socket, other tasks get a turn during each call.
        if is_encoded(request):
            return await self._send_request(request, model)
        attempt = self._attempt(1, model, request)
        while attempt.failed and await self._needs_retry(*attempt):
            attempt = self._attempt(attempt.number + 1, model, request)
        return attempt.result()

    async def _get_response(self, request: Any, model: Any, context: Json) -> Any:
        """aiobotocore's own goes through `convert_to_response_dict`, which suites that use moto
        replace with a function that understands only moto's replies."""

        async def emit(event: str, **arguments: Any) -> Any:
            return await self._event_emitter.emit(event_name(event, model), **arguments)

        result = received = parsed = failure = None
        try:
            answer = first_non_none_response(await emit("before-send", request=request))
            response = answer or self._send(request)
        except Exception as error:
            failure = error
        else:
            if isawaitable(content := response.content):
                await content
            received, custom = LazyResponse.as_dict(response, model), dict[str, Any]()
            await emit(
                "before-parse",
                operation_model=model,
                response_dict=received,
                customized_response_dict=custom,
            )
            result = response, (parsed := self._parse(model, received) | custom)
        await emit(
            "response-received",
            response_dict=received,
            parsed_response=parsed,
            context=context,
            exception=failure,
        )
        return result, failure

    async def _needs_retry(self, *attempt: Any) -> Any:
        return self._skip_delay(await self._ask_retry_handlers(Attempt(*attempt)))


async def _checkpoint() -> None:
    try:
        asyncio.get_running_loop()
        sleep = asyncio.sleep
    except RuntimeError:
        sleep = sys.modules["trio"].sleep  # The only other loop that aiobotocore runs on.
    await sleep(0)
