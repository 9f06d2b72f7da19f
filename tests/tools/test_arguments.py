import copy
import enum
import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import ukemi
from ukemi import Toolbox, tool
from ukemi._wire.coercion import coerce
from ukemi.errors import ToolError


class Line(BaseModel):
    sku: str
    count: int


class Tree(TypedDict):
    height: int
    branches: NotRequired[list["Tree"] | None]


class Size(enum.Enum):
    SMALL = "small"


def taking(annotation):
    def take(value):
        return [value]

    take.__annotations__["value"] = annotation
    return tool(take)


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (int, "21", 21),
        (int, 21.0, 21),
        (str, 21, "21"),
        (float, "1.5", 1.5),
        (bool, "false", False),
        (int | None, "21", 21),
        (int | str, "21", "21"),
        (list[int], '["1", 2]', [1, 2]),
        (Line, {"sku": 7, "count": "2"}, Line(sku="7", count=2)),
        (list[Tree], [{"height": "1", "branches": [{"height": "2"}]}], [{"height": 1, "branches": [{"height": 2}]}]),
        (Decimal, "12.50", Decimal("12.50")),
        (date, "2024-01-31", date(2024, 1, 31)),
        (Size, "small", Size.SMALL),
        (str, '{"a": 1}', '{"a": 1}'),
    ],
)
def test_a_value_is_converted_when_nothing_is_lost(annotation, sent, received):
    take = taking(annotation)
    for (value,) in (take(sent), take(sent), Toolbox([take]).call("take", json.dumps({"value": sent})).value):
        assert value == received and type(value) is type(received)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (int, 12.5),
        (int, "12,500"),
        (int, True),
        (int, "007"),
        (int, None),
        (float, "nan"),
        (str, 1.10),
        (str, True),
        (date, 1704067200),
        (list[int], "[1, 2"),
        (list[Line], [{"sku": "a", "count": True}]),
    ],
)
def test_a_conversion_that_would_guess_is_refused(annotation, sent):
    with pytest.raises(ToolError) as raised:
        taking(annotation)(sent)
    assert raised.value.diagnosis.error_code == "TOOL.INVOCATION.TYPE_MISMATCH"


@pytest.mark.parametrize(
    ("annotation", "sent"), [(Annotated[int, Field(gt=0)], 0), (Literal["a"], "b"), (Size, "huge")]
)
def test_a_value_outside_its_constraints_is_invalid(annotation, sent):
    result = Toolbox([taking(annotation)]).call("take", {"value": sent})
    assert result.diagnosis.error_code == "TOOL.INVOCATION.INVALID_ARGS" and "value: expected" in result.content


def test_arguments_cut_at_any_point_never_run():
    runs = []

    def refund(note: str = "", lines: list[Line] = (), cents: int = 0):
        runs.append(cents)

    whole = json.dumps({"note": 'a {"cents": 1} b', "lines": [{"sku": "a", "count": 1}], "cents": 12500})
    for wrapped in (whole, f"```json\n{whole}", json.dumps(whole)):
        for end in range(len(wrapped)):
            result = Toolbox([refund]).call("refund", wrapped[:end])
            assert result.is_error and "did not run" in result.content and not runs


@pytest.mark.parametrize(
    "sent", ['```json\n{"value": 1,}\n```', b'{"value": 1}', '"{\\"value\\": 1}"', '\ufeff{"value": 1}']
)
def test_wrapping_is_removed(sent):
    assert Toolbox([taking(int)]).call("take", sent).value == [1]


@pytest.mark.parametrize(
    "sent",
    ["{just do it}", "[1]", "null", 7, {1: 2}, b"\xff{", '{"value": NaN}', "[" * 100_000, " " * 10_000_001 + "{}"],
    ids=lambda sent: repr(sent)[:20],
)
def test_what_is_not_an_object_of_arguments_is_refused(sent):
    assert Toolbox([taking(int)]).call("take", sent).diagnosis.error_code == "TOOL.INVOCATION.INVALID_ARGS"


def test_blank_arguments_run_only_a_tool_that_takes_none():
    assert Toolbox([tool(name="now")(lambda: 1)]).call("now", "").value == 1


def test_a_conversion_is_reported_and_the_callers_arguments_stay_as_they_were():
    sent = {"value": [{"sku": "a", "count": "2"}]}
    before = copy.deepcopy(sent)
    with ukemi.scope() as scope:
        Toolbox([taking(list[Line])]).call("take", sent)
    assert sent == before and scope.report.attempts[0].change == "converted value[0].count to integer"


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["value", "sku", "count"]), inner),
    max_leaves=6,
)
_BOX = Toolbox([taking(list[Line] | int | None)])


@given(_JSON)
def test_no_arguments_make_a_toolbox_raise_or_blame_the_tool(sent):
    with ukemi.scope():
        result = _BOX.call("take", json.dumps({"value": sent}))
    assert not result.is_error or result.diagnosis.error_code.startswith("TOOL.INVOCATION.")


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$ref": "#/nowhere"},
        {"$ref": "http://127.0.0.1:9/x"},
        {"type": {}},
        {"anyOf": 3},
        {"anyOf": [True]},
    ],
)
def test_a_schema_that_cannot_be_followed_converts_nothing(schema):
    assert coerce({"a": "1"}, schema) == ({"a": "1"}, [])


def test_a_number_with_more_digits_than_a_float_holds_is_left_alone():
    assert coerce("0.12345678901234567890123", {"type": "number"})[1] == coerce("1e999", {"type": "number"})[1] == []
