"""The frameworks' own approvals, retries, handoffs and guardrails work as they do without ukemi."""

import asyncio

import agents
import pydantic_ai
import pytest
from pydantic_ai.models.fallback import FallbackModel

import ukemi
from tests.integrations.frameworks import OpenAIAgents, PydanticAI
from tests.integrations.reviews import answer
from ukemi.integrations.openai_agents import Recovery as Runner
from ukemi.integrations.pydantic_ai import Recovery
from ukemi.testing import Reply, ToolCall


def refunding(provider):
    provider.script = lambda sent: sent.tool_results[-1] if sent.tool_results else ToolCall("refund", {"order": "7"})


def refund(order: str) -> str:
    return "Refunded."


def pydantic_agent(provider, *tools, recovery=True):
    output = [str, pydantic_ai.DeferredToolRequests]
    model = PydanticAI().model("chat", provider)
    return pydantic_ai.Agent(model, tools=tools, output_type=output, capabilities=[Recovery()] * recovery)


def test_a_pydantic_ai_approval_outside_a_task(provider):
    refunding(provider)
    agent = pydantic_agent(provider, pydantic_ai.Tool(refund, requires_approval=True))
    paused = agent.run_sync("Go.")
    results = paused.output.build_results(approve_all=True)
    assert agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results).output == "Refunded."


def test_an_approval_that_a_tool_asks_for_leaves_its_sibling_run_once(provider, journal_here):
    notes = []

    def refund(ctx: pydantic_ai.RunContext, order: str) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return "Refunded."

    def note(order: str) -> str:
        notes.append(order)
        return "Noted."

    calls = Reply(tool_calls=[ToolCall("note", {"order": "7"}), ToolCall("refund", {"order": "7"})])
    provider.script = lambda sent: " ".join(sorted(sent.tool_results)) or calls

    @ukemi.task(once_per="ticket")
    async def handle(ticket: str):
        return (await pydantic_agent(provider, note, refund).run(ticket)).output

    with pytest.raises(ukemi.errors.TaskIncomplete):
        asyncio.run(handle("T1"))
    answer(journal_here, "approve")
    assert asyncio.run(handle("T1")) == "Noted. Refunded."
    assert notes == ["7"]


def test_deferred_requests_are_no_result_for_a_task(provider, journal_here):
    refunding(provider)
    agent = pydantic_agent(provider, pydantic_ai.Tool(refund, requires_approval=True), recovery=False)

    @ukemi.task
    def handle(ticket: str):
        return agent.run_sync(ticket).output

    assert handle.map(["T1"])[0].state == "paused_for_review"


def test_model_retry_keeps_its_own_limit(provider):
    def refund(order: str) -> str:
        raise pydantic_ai.ModelRetry("Give the whole number.")

    provider.script = lambda _: ToolCall("refund", {"order": "7"})
    with pytest.raises(pydantic_ai.exceptions.ToolRetriesExceeded):
        pydantic_agent(provider, refund).run_sync("Go.")
    assert "Give the whole number." in provider.requests[1].tool_results[0]


def test_a_fallback_model_becomes_the_chain(provider):
    provider.fail("overloaded", always=True, model="primary")
    model = FallbackModel(*(PydanticAI().model("chat", provider, name) for name in ("primary", "backup")))
    assert pydantic_ai.Agent(model, capabilities=[Recovery()]).run_sync("Go.").response.model_name == "backup"
    assert len(provider.requests) == 4


def sdk_agent(provider, name="agent", **options):
    return agents.Agent(name, model=OpenAIAgents().model("responses", provider), **options)


@pytest.mark.parametrize("through", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_the_agent_that_is_handed_to_recovers_too(provider, through):
    billing = sdk_agent(provider, "billing")
    front = sdk_agent(provider, handoffs=[through(billing)])
    billing.handoffs.append(front)
    provider.reply(ToolCall("transfer_to_billing"), "Done.")
    provider.fail("error_body", after=1)
    result = Runner().run_sync(front, "Go.")
    assert (result.last_agent.name, result.final_output) == ("billing", "Done.")
    assert type(billing.model) is agents.OpenAIResponsesModel
    provider.fail("server_error", always=True)
    with pytest.raises(Exception, match="500"):
        Runner().run_sync(result.last_agent, "More.")
    assert len(provider.requests) == 6


@pytest.mark.parametrize("stored", [False, True])
def test_an_agents_sdk_approval_outside_a_task(provider, stored):
    refunding(provider)

    async def run():
        agent = sdk_agent(provider, tools=[agents.function_tool(refund, needs_approval=True)])
        state = (await Runner().run(agent, "Go.")).to_state()
        state = await agents.RunState.from_string(agent, state.to_string()) if stored else state
        state.approve(state.get_interruptions()[0])
        provider.fail("error_body")
        return (await Runner().run(agent, state)).final_output

    assert asyncio.run(run()) == "Refunded."


def test_a_resumed_run_has_its_context_and_its_session(provider, journal_here):
    class Shop:
        name = "north"

    def refund(ctx: agents.RunContextWrapper, order: str) -> str:
        return ctx.context.name

    refunding(provider)
    session = agents.SQLiteSession("one")

    @ukemi.task(once_per="ticket")
    def handle(ticket: str):
        agent = sdk_agent(provider, tools=[agents.function_tool(refund, needs_approval=True)])
        return Runner().run_sync(agent, ticket, context=Shop(), session=session).final_output

    handle.map(["T1"])
    answer(journal_here, "approve")
    assert handle.map(["T1"])[0].value == "north"
    assert len(asyncio.run(session.get_items())) == 4


def test_a_guardrail_is_not_retried(provider):
    @agents.output_guardrail
    def never(context, agent, output):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        ukemi.recover(Runner().run_sync)(sdk_agent(provider, output_guardrails=[never]), "Go.")
    assert len(provider.requests) == 1


def test_a_tools_own_error_function_keeps_its_words(provider):
    def refund(order: str) -> str:
        raise KeyError(order)

    refunding(provider)
    tool = agents.function_tool(refund, failure_error_function=lambda _, error: f"Mine: {error!r}")
    assert Runner().run_sync(sdk_agent(provider, tools=[tool]), "Go.").final_output == "Mine: KeyError('7')"


def test_a_hand_built_tool_and_a_model_named_by_the_runs_provider(provider):
    async def invoke(context, arguments):
        raise KeyError("7")

    refunding(provider)
    provider.fail("error_body")
    tool = agents.FunctionTool("refund", "", {"type": "object", "properties": {"order": {"type": "string"}}}, invoke)
    config = agents.RunConfig(model_provider=agents.OpenAIProvider(base_url=provider.base_url, api_key="none"))
    result = Runner().run_sync(agents.Agent("agent", model="large", tools=[tool]), "Go.", run_config=config)
    assert "KeyError" in result.final_output


def test_an_mcp_servers_tool_recovers(provider):
    from mcp import types

    class Server(agents.mcp.MCPServer):
        name, calls = "shop", 0

        async def list_tools(self, *_, **__):
            return [types.Tool(name="refund", input_schema={"type": "object", "properties": {"order": {}}})]

        async def call_tool(self, *_, **__):
            self.calls += 1
            if self.calls == 1:
                raise ConnectionResetError("Connection reset by peer")
            return types.CallToolResult(content=[types.TextContent(type="text", text="Refunded.")])

        connect = cleanup = list_prompts = get_prompt = None

    refunding(provider)
    agent = sdk_agent(provider, mcp_servers=[server := Server()])
    assert "Refunded." in Runner(idempotent=["refund"]).run_sync(agent, "Go.").final_output
    assert server.calls == 2


def test_a_question_that_an_inner_agent_swallows_still_pauses_the_task(provider, journal_here):
    def refund(order: str) -> str:
        return ukemi.ask("Which shop?")

    def script(sent):
        arguments = {"input": "Go."} if sent.tools == ["inner"] else {"order": "7"}
        return sent.tool_results[-1] if sent.tool_results else ToolCall(sent.tools[0], arguments)

    provider.script = script

    @ukemi.task(once_per="ticket")
    def handle(ticket: str):
        inner = sdk_agent(provider, "inner", tools=[agents.function_tool(refund)])
        return Runner().run_sync(sdk_agent(provider, tools=[inner.as_tool("inner", "")]), ticket).final_output

    assert handle.map(["T1"])[0].state == "paused_for_review"
    answer(journal_here, "north")
    assert handle.map(["T1"])[0].value == "north"
