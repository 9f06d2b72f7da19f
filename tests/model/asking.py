"""One request, put to a real SDK client in any wire format, streamed or not, sync or async."""

import json
import ssl
from dataclasses import dataclass, field

import anthropic
import openai

FORMATS = ("chat", "responses", "messages")
SDK_ERRORS = (openai.APIError, anthropic.APIError)
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


def connect(format, url, key="key-of-the-primary", asynchronous=False, **options):
    """A bare client for the server at `url`, which has no `/v1`."""
    sdk, name = (anthropic, "Anthropic") if format == "messages" else (openai, "OpenAI")
    kind = "Async" * asynchronous
    if "http_client" not in options:  # loading certificates would cost more than the test
        options["http_client"] = getattr(sdk, f"Default{kind}HttpxClient")(verify=_NO_CERTIFICATES)
    return getattr(sdk, kind + name)(base_url=url if sdk is anthropic else f"{url}/v1", api_key=key, **options)


def request(format, history="Hello?", *, model="primary", cap=None, schema=False, tool=False, **extra):
    """The arguments of `create`. With `tool`, `lookup` is on offer; both it and `schema` take `SCHEMA`."""
    history = [{"role": "user", "content": history}] if isinstance(history, str) else history
    arguments = {"model": model, "input" if format == "responses" else "messages": history}
    if cap or format == "messages":
        arguments["max_output_tokens" if format == "responses" else "max_tokens"] = cap or 200
    if schema:
        named = {"name": "place", "schema": SCHEMA}
        arguments |= {
            "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
            "responses": {"text": {"format": {"type": "json_schema", **named}}},
            "messages": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        }[format]
    if tool:
        function = {"name": "lookup", "parameters": SCHEMA}
        offered = {
            "chat": {"type": "function", "function": function},
            "responses": {"type": "function", **function},
            "messages": {"name": "lookup", "input_schema": SCHEMA},
        }
        arguments["tools"] = [offered[format]]
    return arguments | ({"extra_body": extra} if extra else {})


def endpoint(client, format):
    return client.chat.completions if format == "chat" else getattr(client, format)


@dataclass
class Heard:
    """What reached the caller."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments as JSON text), of whole answers only
    starts: int = 0
    error: Exception | None = None

    def whole(self, format, answer):
        if format == "chat":
            message = answer.choices[0].message
            self.text = message.content or ""
            self.calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        elif format == "responses":
            self.text = answer.output_text
            self.calls = [(item.name, item.arguments) for item in answer.output if item.type == "function_call"]
        else:
            self.text = "".join(block.text for block in answer.content if block.type == "text")
            self.calls = [(block.name, json.dumps(block.input)) for block in answer.content if block.type == "tool_use"]

    def event(self, format, event):
        if format == "chat":
            for choice in event.choices:
                self.starts += bool(choice.delta.role)
                self.text += choice.delta.content or ""
        elif event.type in ("response.created", "message_start"):
            self.starts += 1
        elif event.type == "response.output_text.delta":
            self.text += event.delta
        elif event.type == "content_block_delta":
            self.text += getattr(event.delta, "text", "")


def ask(client, format, arguments, stream=False):
    heard = Heard()
    try:
        answer = endpoint(client, format).create(**arguments, **({"stream": True} if stream else {}))
        for event in answer if stream else ():
            heard.event(format, event)
        if not stream:
            heard.whole(format, answer)
    except SDK_ERRORS as error:
        heard.error = error
    return heard


async def ask_async(client, format, arguments, stream=False):
    heard = Heard()
    try:
        answer = await endpoint(client, format).create(**arguments, **({"stream": True} if stream else {}))
        if stream:
            async for event in answer:
                heard.event(format, event)
        else:
            heard.whole(format, answer)
    except SDK_ERRORS as error:
        heard.error = error
    return heard
