"""An OpenAI Agents SDK agent that recovers from an overloaded provider, a retired model and a flaky tool.

It needs no key: the model is scripted. To use a real one, give `Agent` its name and drop the test provider.
"""

from agents import Agent, OpenAIResponsesModel, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import ukemi
from ukemi.integrations.openai_agents import Recovery
from ukemi.testing import Provider, ToolCall

set_tracing_disabled(True)
hiccups = [ConnectionResetError("Connection reset by peer")]


@function_tool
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
    client = AsyncOpenAI(base_url=server.base_url, api_key="none")

    agent = Agent("support", model=OpenAIResponsesModel("large", client), tools=[find_order])
    runner = Recovery(fallbacks=[ukemi.Target("small")], idempotent=["find_order"])
    with ukemi.scope() as turn:
        print(runner.run_sync(agent, "Where is order 7?").final_output)
    print(turn.report)
