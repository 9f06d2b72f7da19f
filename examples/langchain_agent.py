"""A LangChain agent that recovers from an overloaded provider, a retired model and a flaky tool.

It needs no key: the model is scripted. To use a real one, give `create_agent` its name and drop the test provider.
"""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import ukemi
from ukemi.integrations.langchain import Recovery
from ukemi.testing import Provider, ToolCall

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

    agent = create_agent(
        ChatOpenAI(model="large", base_url=server.base_url, api_key="none"),
        tools=[find_order],
        middleware=[Recovery(fallbacks=[ukemi.Target("small")], idempotent=["find_order"])],
    )
    with ukemi.scope() as turn:
        print(agent.invoke({"messages": [("user", "Where is order 7?")]})["messages"][-1].text)
    print(turn.report)
