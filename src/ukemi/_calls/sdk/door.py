"""Sends each attempt through the SDK's own `request`, so that its signing, routing, hooks and middleware all apply."""

from __future__ import annotations

import copy
import json
from collections.abc import Awaitable
from types import ModuleType
from typing import Any

from ukemi._calls.model.door import Door, ProviderError, Reply, Route
from ukemi._calls.sdk.replies import AsyncSDKReply, SDKReply
from ukemi._wire.wire import Json

# With this header the SDKs return the response unparsed: read (`raw`), or not yet read (`stream`).
RAW = "X-Stainless-Raw-Response"
# Of a call's own headers, only these say what is asked rather than who asks, and go on to another endpoint.
_SHARED_HEADERS = ("x-stainless-", "anthropic-beta", "openai-beta", "____stainless_override_cast_to")


class SDKDoor(Door):
    """One call. A route's link is the caller's client, or a function that gives the target's own."""

    reply_type = SDKReply

    def __init__(self, sdk: ModuleType, client: Any, cast_to: Any, options: Any, body: Json | None, how: Json) -> None:
        """`body` is None for a request that is passed through as it is."""
        self._sdk = sdk
        self._client = client
        self._cast_to = cast_to
        self._options = options
        self._body = body
        self._how = how

    def send(self, route: Route, body: Json, seconds: float | None) -> Reply | Awaitable[Reply]:
        client, options, own_timeout = self._prepared(route, body, seconds)
        return self._reply(type(client).request(client, self._cast_to, options, **self._how), own_timeout)

    def error(self, failure: ProviderError, reply: Reply) -> Exception:
        assert isinstance(reply, SDKReply)
        error: Exception
        if failure.timed_out:
            error = self._sdk.APITimeoutError(request=reply.http.request)
            return error
        try:
            body = json.loads(failure.body)
        except (ValueError, RecursionError):
            body = failure.body.decode(errors="replace")
        # The status stays as it was, as it does when the SDK itself meets an error under 200.
        error = self._client._make_status_error(failure.message, body=body, response=reply.http)
        return error

    def _prepared(self, route: Route, body: Json, seconds: float | None) -> tuple[Any, Any, Any]:
        client = route.link if route.link is self._client else route.link()
        asked = self._options
        headers = dict(asked.headers or {})
        changes: Json = {"max_retries": 0}
        if self._body is not None:
            changes |= {"json_data": body, "extra_json": None}
            if client is not self._client:
                headers = {name: value for name, value in headers.items() if name.lower().startswith(_SHARED_HEADERS)}
                changes["params"] = {}
            if seconds is not None and headers.get(RAW) != "true":
                headers[RAW] = "stream"  # the body is then read piece by piece, against the clock
            headers.setdefault(RAW, "raw")
        own = asked.timeout if not isinstance(asked.timeout, self._sdk.NotGiven) else self._client.timeout
        if seconds is not None:
            own = own if hasattr(own, "read") else self._sdk.Timeout(own)
            changes["timeout"] = self._sdk.Timeout(
                **{name: min(limit or seconds, seconds) for name, limit in own.as_dict().items()}
            )
        elif client is not self._client:
            changes["timeout"] = own
        options = copy.copy(asked)
        options.__dict__.update(changes, headers=headers)
        return client, options, own if seconds is not None else None

    def _reply(self, result: Any, own_timeout: Any) -> Reply:
        if self._body is None or not hasattr(result, "http_response"):  # middleware may answer from a cache
            return Passed(result)
        return self.reply_type(result, self._translate, own_timeout)

    def _translate(self, error: Exception, request: Any) -> Exception:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if "TimeoutException" in kinds:
            error = self._sdk.APITimeoutError(request=request)
        elif "RequestError" in kinds or isinstance(error, OSError):
            error = self._sdk.APIConnectionError(request=request)
        return error


class AsyncSDKDoor(SDKDoor):
    reply_type = AsyncSDKReply

    async def send(self, route: Route, body: Json, seconds: float | None) -> Reply:
        client, options, own_timeout = self._prepared(route, body, seconds)
        return self._reply(await type(client).request(client, self._cast_to, options, **self._how), own_timeout)


class Passed(Reply):
    """What the SDK returned, which recovery does not look into."""

    opaque = True

    def __init__(self, result: Any) -> None:
        super().__init__(200, {}, b"")
        self.result = result
