"""A call gets the same treatment with the loop and without it, and what it is given or returns stays whole."""

import asyncio
import dataclasses
import datetime
import decimal
import functools
import io
import signal
import uuid
from types import MappingProxyType
from typing import Annotated, NamedTuple

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

import ukemi
from ukemi import Toolbox, tool
from ukemi.errors import FatalError, LimitExceeded, ToolError

EACH_PATH = pytest.mark.parametrize("options", [{}, {"max_concurrency": 9}], ids=["shortcut", "loop"])


@pytest.fixture(params=["direct", "async", "call", "acall"])
def door(request, clock):
    """Makes a tool of a function, and gives one that calls it by keywords, and returns its value or raises."""

    def door(function, **options):
        async def awaited(**arguments):
            return function(**arguments)

        awaited.__wrapped__ = function
        made = tool(name="it", **options)(awaited if request.param.startswith("a") else function)
        box = Toolbox([made])

        def call(**arguments):
            if request.param in ("direct", "async"):
                return asyncio.run(made(**arguments)) if request.param == "async" else made(**arguments)
            result = box.call("it", arguments)
            if result.is_error:
                raise result._error
            return result.value

        return call

    return door


@EACH_PATH
def test_inside_a_dispatch_a_tool_that_declares_nothing_stops_a_repeat(door, options):
    sent = []
    send = door(lambda text: sent.append(text) or "sent", **options)
    send(text="warm")

    @ukemi.recover
    def agent():
        send(text="hello")
        raise TimeoutError

    with pytest.raises(TimeoutError):
        agent()
    assert sent == ["warm", "hello"]


@EACH_PATH
def test_inside_a_scope_failures_count_successes_clear_them_and_the_deadline_holds(door, options, clock):
    runs = []

    def look(key: str) -> str:
        runs.append(key)
        if key == "bad":
            raise FatalError("no")
        return key

    look = door(look, idempotent=True, **options)
    look(key="warm")
    with ukemi.scope(workspace="acme") as turn:
        for error in (FatalError, FatalError, FatalError, ToolError):
            with pytest.raises(error):
                look(key="bad")
        assert turn.report.outcome == "escalated"
        assert look(key="good") == "good" and turn.report.outcome == "recovered"
    with ukemi.scope(deadline=5), pytest.raises(LimitExceeded):
        clock.advance(6)
        look(key="late")
    assert runs == ["warm", "bad", "bad", "bad", "good"]


@EACH_PATH
def test_a_repeat_gets_the_whole_list_and_the_same_made_up_id(door, options):
    class Order(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    seen = []

    def drain(ids: list[int]) -> int:
        seen.append(ids.pop())
        if len(seen) in (2, 3):
            raise TimeoutError
        return 1

    def save(order: Order) -> int:
        return drain([order.id])

    for function, arguments in ((drain, {"ids": [1, 2, 3]}), (save, {"order": {}})):
        seen.clear()
        call = door(function, idempotent=True, **options)
        call(**arguments), call(**arguments)
        assert len(seen) == 4 and seen[1] == seen[2] == seen[3]


def test_a_file_that_an_attempt_has_read_is_not_sent_again_empty(clock):
    bodies = []

    @tool(idempotent=True)
    def upload(file) -> int:
        bodies.append(file.read())
        raise TimeoutError

    with pytest.raises(TimeoutError):
        upload(io.StringIO("text"))
    assert bodies == ["text"]


@EACH_PATH
def test_the_guard_leaves_a_result_as_it_was(options):
    @dataclasses.dataclass
    class Page:
        rows: object

    with ukemi.scope():
        page, power = (tool(**options)(each) for each in (lambda: Page(row for row in "ab"), lambda: 10**5000))
        assert [list(page().rows) for _ in range(2)] == [["a", "b"]] * 2
        assert power() == power() == 10**5000


def test_a_model_is_not_told_that_lazy_work_was_done(ask):
    assert "has to return a list" in ask(tool(name="lazy")(lambda: map(print, "ab"))).content


@dataclasses.dataclass(slots=True)
class Slotted:
    ok: bool = False


class Named(NamedTuple):
    ok: bool = False


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize("value", [Slotted(), Named(), Open(ok=False), MappingProxyType({"ok": False})])
def test_an_error_is_found_in_any_kind_of_record(door, value):
    call = door(lambda: value)
    for _ in range(2):
        with pytest.raises(ToolError, match="reports an error"):
            call()


class Login(BaseModel):
    pin: SecretStr

    @model_validator(mode="after")
    def refuse(self):
        raise ValueError("locked")


@pytest.mark.parametrize("arguments", [{"pin": "hunter2"}, {"password": ["hunter2"]}, {"login": {"pin": "hunter2"}}])
def test_a_secret_that_fails_validation_is_not_quoted(ask, caplog, arguments):
    def enter(pin: Annotated[SecretStr, Field(min_length=9)] = None, password: str = "", login: Login = None): ...

    result = ask(enter, arguments)
    assert result.is_error and "hunter2" not in result.content + caplog.text


@EACH_PATH
def test_a_decorator_below_gets_the_arguments_as_the_caller_gave_them(options):
    def shapes(function):
        return functools.wraps(function)(lambda *args, **kwargs: [len(args), *kwargs])

    class Shop:
        @tool(**options)
        @shapes
        def find(self, name: str, page: int): ...

    for _ in range(2):
        assert Shop().find("a", page=1) == [2, "page"]
        assert Toolbox([Shop().find]).call("find", {"name": "a", "page": 1}).value == [1, "name", "page"]


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (dict[str, int], {"a": "5"}, {"a": 5}),
        (list[int | None], ["5"], [5]),
        (tuple[int, int], [1, 2], (1, 2)),
        (set[int], [1], {1}),
        (list[datetime.date], ["2024-01-02"], [datetime.date(2024, 1, 2)]),
        (list[decimal.Decimal], ["1.5"], [decimal.Decimal("1.5")]),
        (list[uuid.UUID], [str(uuid.UUID(int=1))], [uuid.UUID(int=1)]),
        (list[signal.Signals], [2], [signal.SIGINT]),
        (Annotated[int, Field(strict=False)], "5", 5),
    ],
)
def test_a_result_is_converted_on_every_call(annotation, value, expected):
    def give():
        return value

    give.__annotations__["return"] = annotation
    give = tool(give)
    assert repr([give(), give()]) == repr([expected] * 2)
