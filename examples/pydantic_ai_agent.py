"""A Pydantic AI agent that recovers from an overloaded provider, a retired model and a flaky tool.

It needs no key: the model is scripted. To use a real one, give `Agent` its name and drop the test provider.
"""

import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import ukemi
from ukemi.integrations.pydantic_ai import Recovery
from ukemi.testing import Provider, ToolCall

pydantic_ai.BANNER_ENABLED = False
hiccups = [ConnectionResetError("Connection reset by peer")]


def find_order(order: str) -> str:
    """Say where an order is."""
    if hiccups:
        raise hiccups.pop()
    return f"Order {order} arrives on Friday."


with Provider() as server:
    server.script = lambda asked: (
        asked.tool_results[-1] if asked.tool_results else ToolCall("find_order", {"order": "7"})
    )
    server.fail("overloaded").fail("unknown_model", model="large", always=True)
    provider = OpenAIProvider(base_url=server.base_url, api_key="none")

    agent = pydantic_ai.Agent(
        OpenAIChatModel("large", provider=provider),
        tools=[find_order],
        capabilities=[Recovery(fallbacks=[ukemi.Target("small")], idempotent=["find_order"])],
    )
    with ukemi.scope() as turn:
        print(agent.run_sync("Where is order 7?").output)
    print(turn.report)
