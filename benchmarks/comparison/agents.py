"""One agent, built in four ways. Each builder returns a function from a ticket's text to the final answer."""

import functools
import json

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents import middleware as langchain
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from pydantic_ai.capabilities import ModelFallback, RetryOnModelErrors
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import ukemi
from benchmarks.comparison.tickets import BACKUP, PRIMARY
from ukemi.integrations.langchain import Recovery as LangChainRecovery
from ukemi.integrations.openai_agents import Recovery as AgentsRecovery
from ukemi.integrations.pydantic_ai import Recovery as PydanticRecovery

PLAIN, OWN_RETRIES, UKEMI = SETUPS = ("as it comes", "own retries", "with ukemi")
_ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}


def sdk_loop(setup, url, tools):
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=5 if setup == OWN_RETRIES else 2)
    by_name = {tool.__name__: tool for tool in tools}
    offered = [{"type": "function", "function": {"name": name, "parameters": _ORDER}} for name in by_name]
    if setup == UKEMI:
        client = ukemi.wrap(client, fallbacks=[BACKUP])
        toolbox = ukemi.Toolbox([ukemi.tool(idempotent=True)(tools[0]), tools[1]])

    def result_of(call):
        if setup == UKEMI:
            return toolbox.call(call.name, call.arguments).content
        try:
            return by_name[call.name](**json.loads(call.arguments))
        except Exception as error:
            if setup == PLAIN:
                raise
            return f"Error: {error!r}"

    def run(text):
        messages = [{"role": "user", "content": text}]
        for _ in range(10):
            message = client.chat.completions.create(model=PRIMARY, messages=messages, tools=offered).choices[0].message
            if not message.tool_calls:
                return message.content or message.refusal or ""
            messages.append(message.to_dict())
            for call in message.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result_of(call.function)})
        raise RuntimeError("out of turns")

    return run


def pydantic_agent(setup, url, tools):
    provider = OpenAIProvider(base_url=url, api_key="none")
    model, backup = (OpenAIChatModel(name, provider=provider) for name in (PRIMARY, BACKUP))
    options = {}
    if setup == OWN_RETRIES:
        options = {"capabilities": [ModelFallback(backup), RetryOnModelErrors()], "retries": 3}
        tools = [_asking_for_a_retry(tool) for tool in tools]
    elif setup == UKEMI:
        options = {"capabilities": [PydanticRecovery(fallbacks=[backup], idempotent=["find_order"])]}
    agent = pydantic_ai.Agent(model, tools=tools, **options)
    return lambda text: agent.run_sync(text).output


def _asking_for_a_retry(tool):
    @functools.wraps(tool)
    def asking(order: str) -> str:
        try:
            return tool(order)
        except TimeoutError as error:  # it may have worked, so it is reported, and no retry is asked for
            raise pydantic_ai.exceptions.ToolFailed(repr(error)) from error
        except OSError as error:
            raise pydantic_ai.ModelRetry(repr(error)) from error

    return asking


def langchain_agent(setup, url, tools):
    model, backup = (ChatOpenAI(model=name, base_url=url, api_key="none") for name in (PRIMARY, BACKUP))
    middleware = []
    if setup == OWN_RETRIES:
        middleware = [
            langchain.ModelFallbackMiddleware(backup),
            langchain.ModelRetryMiddleware(on_failure="error"),
            _errors_to_the_model,
            langchain.ToolRetryMiddleware(tools=["find_order"]),
        ]
    elif setup == UKEMI:
        middleware = [LangChainRecovery(fallbacks=[backup], idempotent=["find_order"])]
    agent = create_agent(model, tools, middleware=middleware)
    return lambda text: str(agent.invoke({"messages": [("user", text)]})["messages"][-1].text)


@langchain.wrap_tool_call
def _errors_to_the_model(request, handler):
    try:
        return handler(request)
    except OSError as error:
        return ToolMessage(f"Error: {error!r}", tool_call_id=request.tool_call["id"], status="error")


def openai_agent(setup, url, tools):
    client = openai.AsyncOpenAI(base_url=url, api_key="none")
    model, backup = (agents.OpenAIChatCompletionsModel(name, client) for name in (PRIMARY, BACKUP))
    config = agents.RunConfig(tracing_disabled=True)
    if setup == OWN_RETRIES:
        when = agents.retry_policies
        statuses = when.http_status([408, 409, 429, 500, 502, 503, 504])
        policy = when.any(when.provider_suggested(), when.retry_after(), when.network_error(), statuses)
        config.model_settings = agents.ModelSettings(retry=agents.ModelRetrySettings(max_retries=5, policy=policy))
        config.tool_not_found_behavior = "return_error_to_model"
    runner = AgentsRecovery(fallbacks=[backup], idempotent=["find_order"]) if setup == UKEMI else agents.Runner
    agent = agents.Agent("support", model=model, tools=[agents.function_tool(tool) for tool in tools])
    return lambda text: runner.run_sync(agent, text, run_config=config).final_output


BUILDERS = {
    "OpenAI SDK loop": sdk_loop,
    "Pydantic AI": pydantic_agent,
    "LangChain": langchain_agent,
    "OpenAI Agents SDK": openai_agent,
}
