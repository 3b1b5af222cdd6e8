"""The transport for aiobotocore, whose endpoint has coroutines where botocore's has functions."""

import asyncio
from typing import Any

from aiobotocore.awsrequest import AioAWSResponse
from aiobotocore.endpoint import AioEndpoint

from partiql.botocore_adapter.transport import Attempt, InProcessEndpoint, Response, is_encoded
from partiql.engine.values.model import Json


class AioResponse(Response, AioAWSResponse):  # type: ignore[misc]
    """Its content is awaited."""


class AioInProcessEndpoint(InProcessEndpoint, AioEndpoint):  # type: ignore[misc]
    response_class = AioResponse

    async def make_request(self, model: Any, request: Json) -> Any:
        await asyncio.sleep(0)  # As over a socket, other tasks get a turn during each call.
        if is_encoded(request):
            return await self._send_request(request, model)
        attempt = self._attempt(1, model, request)
        while attempt.failed and await self._needs_retry(*attempt):
            attempt = self._attempt(attempt.number + 1, model, request)
        return attempt.result()

    async def _send(self, request: Any) -> Any:
        return super()._send(request)

    async def _needs_retry(self, *attempt: Any) -> Any:
        return self._skip_delay(await self._ask_retry_handlers(Attempt(*attempt)))
