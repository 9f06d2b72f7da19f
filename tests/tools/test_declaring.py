import asyncio
import functools
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import anthropic
import openai
import pytest
from pydantic import Field

import ukemi
from ukemi import Toolbox, tool
from ukemi.errors import ToolError
from ukemi.testing import ToolCall


def find_order(order_id: Annotated[str, Field(description="As on the invoice")], limit: int = 5) -> str:
    """Look an order up."""
    return f"{order_id}:{limit}"


async def later(order_id):
    return order_id


def test_a_tool_keeps_its_name_docstring_and_signature():
    decorated = tool(timeout=1)(find_order)
    assert (decorated.__name__, decorated.__doc__) == ("find_order", "Look an order up.")
    assert inspect.signature(decorated) == inspect.signature(find_order)
    assert inspect.iscoroutinefunction(tool(later)) and not inspect.iscoroutinefunction(decorated)


@pytest.mark.slow
def test_the_guide_runs_and_prints_what_it_shows(tmp_path):
    page = (Path(__file__).parents[2] / "docs/tools.md").read_text()
    script, shown = ("".join(re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("python", "text"))
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path) == shown


def test_decorating_loads_nothing_heavy():
    program = """
import sys, ukemi
@ukemi.tool(once_per="a", timeout=1, isolate=True, max_concurrency=1, advice={"EMPTY": "x"}, approve=lambda a: True)
async def pay(a: int): ...
print(sorted({"asyncio", "pydantic", "pydantic_core", "sqlalchemy", "jsonschema"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"timout": 1}, "no option 'timout'"),
        ({"timeout": 0}, "timeout must be a number above 0"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"max_concurrency": 1.5}, "whole number"),
        ({"idempotent": "no"}, "True or False"),
        ({"once_per": "order"}, "must name arguments"),
        ({"once_per": []}, "must name arguments"),
        ({"once_per": True}, "once_per takes"),
        ({"once_per": "order_id", "reconcile": find_order}, "reconcile and settle go together"),
        ({"keep": 5}, "need once_per"),
        ({"once_per": "order_id", "fallbacks": [find_order]}, "do not combine"),
        ({"fallbacks": [tool(once_per="order_id")(find_order)]}, "do not combine"),
        ({"memory_mb": 5}, "isolate=True"),
        ({"permission": lambda user: True}, r"arguments of find_order\(order_id, limit\)"),
        ({"permission": later}, "has to be async too"),
        ({"permission": True}, "expected a function"),
        ({"advice": {"EMTPY": "x"}}, "matches no code"),
    ],
)
def test_misuse_is_refused_when_decorating(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        tool(**options)(find_order)


def test_a_generator_function_is_refused():
    with pytest.raises(TypeError, match="generator"):
        tool(lambda: (yield))


@pytest.mark.parametrize(
    "hook",
    [
        lambda limit: limit == 5,
        lambda a, b: (a, b) == ("A", 5),
        lambda *given: given == ("A", 5),
        lambda **given: given == {"order_id": "A", "limit": 5},
        lambda: True,
    ],
)
def test_a_hook_gets_the_validated_arguments_that_it_names(hook):
    assert tool(permission=hook)(find_order)(limit="5", order_id="A") == "A:5"


def test_every_kind_of_parameter_is_passed_on():
    @tool
    def gather(a: int, /, b: int, *rest: int, c: int = 3, **more: int):
        return a, b, rest, c, more

    assert gather(1, "2", 9, d="4") == gather(1, 2, 9, d=4) == (1, 2, (9,), 3, {"d": 4})
    for bad in (lambda: gather(1, 2, b=2), lambda: tool(find_order)("a", 1, 2)):
        with pytest.raises(ToolError):
            bad()


def test_methods_and_annotations_that_cannot_be_resolved():
    class Shop:
        @tool
        def sell(self, item: "Unknown", count: "int") -> "Unknown":  # noqa: F821
            return [self, item, count]

        @tool
        @staticmethod
        def hours():
            return 9

    shop = Shop()
    box = Toolbox([shop.sell, shop.hours])
    assert shop.sell("a", "2") == box.call("sell", {"item": "a", "count": 2}).value == [shop, "a", 2]
    assert list(box.schemas("messages")[0]["input_schema"]["properties"]) == ["item", "count"]
    assert box.call("sell", {"self": 1, "item": "a", "count": 2}).is_error and box.call("hours").value == 9


def test_a_toolbox_refuses_what_it_could_not_serve():
    decorated = tool(find_order)
    for tools, complaint in [
        ([decorated, find_order], "two tools"),
        ([lambda: 1], "models cannot call"),
        ([functools.wraps(decorated)(lambda order_id: None)], "put @tool on top"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            Toolbox(tools)


def test_an_async_tool_is_served_by_call_only_where_no_loop_runs():
    box = Toolbox([later])

    async def inside():
        with pytest.raises(RuntimeError, match="acall"):
            box.call("later", {"order_id": 1})

    asyncio.run(inside())
    assert box.call("later", {"order_id": 1}).value == 1


def test_the_schemas_serve_each_sdk(ukemi_provider):
    box, asked = Toolbox([find_order]), [{"role": "user", "content": "Where is A?"}]
    ukemi_provider.reply(*[ToolCall("find_order", {"order_id": "A"})] * 3)
    client = openai.OpenAI(base_url=ukemi_provider.base_url, api_key="k")
    chat = client.chat.completions.create(model="m", messages=asked, tools=box.schemas("chat"))
    function = chat.choices[0].message.tool_calls[0].function
    (item,) = client.responses.create(model="m", input=asked, tools=box.schemas("responses")).output
    client = anthropic.Anthropic(base_url=ukemi_provider.url, api_key="k")
    (block,) = client.messages.create(model="m", max_tokens=99, messages=asked, tools=box.schemas("messages")).content
    calls = [(function.name, function.arguments), (item.name, item.arguments), (block.name, block.input)]
    assert [box.call(*call).content for call in calls] == ["A:5"] * 3
    assert [request.tools for request in ukemi_provider.requests] == [["find_order"]] * 3
    assert box.schemas("messages")[0] == {
        "name": "find_order",
        "description": "Look an order up.",
        "input_schema": {
            "type": "object",
            "properties": {
                "order_id": {"type": "string", "description": "As on the invoice"},
                "limit": {"type": "integer", "default": 5},
            },
            "required": ["order_id"],
            "additionalProperties": False,
        },
    }


@pytest.mark.slow
def test_frameworks_register_an_effect_and_hand_it_their_context(ledger):
    import agents
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import tool as langchain_tool
    from pydantic_ai import Agent, RunContext

    paid = []

    @tool(once_per="ticket")
    def refund(context: RunContext[object], ticket: str) -> str:
        """Refund a ticket."""
        paid.append(context.deps)
        return "paid"

    @tool(once_per="ticket")
    def credit(ticket: str, config: RunnableConfig) -> str:
        """Credit a ticket."""
        paid.append(config["tags"])
        return "paid"

    @tool
    def note(context: agents.RunContextWrapper[object], ticket: str) -> str:
        return ticket

    for who in ("first", "second"):
        Agent("test", tools=[refund]).run_sync("go", deps=who)
        langchain_tool(credit).invoke({"ticket": "T"}, {"tags": [who]})
    assert paid == ["first", ["first"]]
    assert list(agents.function_tool(note).params_json_schema["properties"]) == ["ticket"]
    assert ukemi.Toolbox([note]).schemas("messages")[0]["input_schema"]["required"] == ["ticket"]
