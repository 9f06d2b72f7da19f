"""The shared fault scenarios, through each framework's own agent loop."""

import json

import pytest

import ukemi
from tests.integrations.frameworks import FRAMEWORKS, MODES, Job
from tests.model.scenarios import CALL, STALL_POLICY, TEXT, cases
from ukemi.testing import no_waiting

# These start from a history in a provider's own format, which a framework does not take.
RAW_HISTORIES = {
    "call with no result",
    "orphaned result",
    "reasoning of another model",
    "overflow in a tool run",
    "one huge tool output",
}
NO_TEMPERATURE = ("unsupported parameter", "unsupported value")  # Pydantic AI does not send it to this model
QUICK = ("unknown tool", "overflow", "cut after content")


def every():
    for framework in FRAMEWORKS:
        for case in cases():
            for mode in MODES:
                name = case.scenario.name
                if (framework.name, case.format) == ("pydantic_ai", "messages") and name in NO_TEMPERATURE:
                    continue
                if case.format in framework.formats and case.stream == (mode == "stream") and name not in RAW_HISTORIES:
                    quick = name in QUICK and case.format == "chat" and mode != "async"
                    marks = [] if quick else [pytest.mark.slow]
                    yield pytest.param(framework, case, mode, marks=marks, id=f"{framework.name}-{case}-{mode}")


def settings_for(framework, case):
    """The scenario's parameters, as the framework sends them."""
    extra = {name: value for name, value in case.scenario.options.items() if name not in ("schema", "tool")}
    settings = {}
    if "cap" in extra:  # left to itself, a framework may already use the newer name
        (extra if "renamed_parameter" in case.scenario.faults else settings)["max_tokens"] = extra.pop("cap")
    if extra and framework.name == "langchain":
        return settings | {"model_kwargs": {"extra_body": extra}}
    return settings | ({"extra_body": extra} if extra else {})


def history_in(asked):
    """With the roles alternating, since a framework may merge two turns of the user's."""
    turns = [(turn["role"], turn["content"]) for turn in asked.get("messages") or asked["input"]]
    return [turn for turn, later in zip(turns, [*turns[1:], ("", "")], strict=True) if turn[0] != later[0]]


@pytest.mark.parametrize(("framework", "case", "mode"), list(every()))
def test_scenario(framework, case, mode, ukemi_provider):
    scenario, provider, looked_up = case.scenario, ukemi_provider, []

    def lookup(city: str) -> str:
        looked_up.append(city)
        return "It is in Japan."

    asked = case.arrange(provider)
    if scenario.reply is CALL:
        provider.script = lambda request: TEXT if request.tool_results else CALL
    history = history_in(asked)
    fallbacks = [
        ukemi.Target(each) if isinstance(each, str) else each for each in scenario.fallbacks(provider, case.format)
    ]
    job = Job(
        framework.model(case.format, provider),
        history,
        tools=[lookup] if scenario.options.get("tool") else [],
        recovery={"fallbacks": fallbacks, "policy": ukemi.Policy(**STALL_POLICY) if scenario.stalls else None},
        settings=settings_for(framework, case),
        schema=bool(scenario.options.get("schema")),
    )
    answer = error = None
    with no_waiting() as clock, ukemi.scope() as turn:
        try:
            answer = framework.run(job, mode)
        except Exception as raised:
            error = raised

    sent = provider.requests[: -1 if scenario.reply is CALL else None]
    expected = scenario.requests if isinstance(scenario.requests, range) else [scenario.requests]
    if scenario.as_it_came:  # the framework has its own view of such an answer, and may ask again
        assert len(sent) >= expected[0]
        assert answer != scenario.reply
        assert error is None or type(error).__module__ != "builtins", error
        assert {request.model for request in sent} == {"primary"}
        assert turn.report.attempts or scenario.name == "prose cut at the cap"
        assert len(sent) == 1 or scenario.name not in ("refusal", "filtered answer")
        return
    assert len(sent) in expected, error
    assert scenario.check(sent)
    assert all(wait >= least - 0.5 for wait, least in zip(clock.waits, scenario.waits, strict=False))
    assert len(clock.waits) >= len(scenario.waits)
    if scenario.fails:
        assert error is not None
        assert ukemi.explain(error).id
        assert TEXT.startswith("".join(job.streamed))
        return
    assert error is None
    if job.schema:
        assert json.loads(answer) == json.loads(scenario.reply)
    else:
        assert answer == TEXT
        assert looked_up == ["Kyoto"] * (scenario.reply is CALL)
        assert "".join(job.streamed) == TEXT * case.stream
