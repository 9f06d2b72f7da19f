"""What a healthy, validated `@tool` call costs beside `pydantic.validate_call`."""

import itertools
import json
import sys
import tempfile
import time
from functools import partial

import pydantic

import ukemi
from benchmarks.bench_recover import least_of_interleaved

CALLS, ROUNDS = 2000, 40
TARGET = 2.0


class Order(pydantic.BaseModel):
    id: str
    cents: int


def find_order(order_id: str, cents: int) -> dict[str, str | int]:
    return {"id": order_id, "cents": cents}


def add(a: int, b: int) -> int:
    return a + b


def greet(name: str, polite: bool = True) -> str:
    return name


def reprice(order: Order, changes: list[int]) -> Order:
    return order


ORDER = Order(id="A1", cents=500)
CASES = {
    "two numbers, a number back": (add, (1, 2), {}),
    "scalars by position, a dict back": (find_order, ("A1", 500), {}),
    "a keyword and a default, text back": (greet, (), {"name": "Ada"}),
    "a model and a list, a model back": (reprice, (), {"order": ORDER, "changes": [1, 2, 3]}),
}


def cost(call, calls=CALLS):
    call()

    def measure():
        start = time.process_time()
        for _ in range(calls):
            call()
        return (time.process_time() - start) / calls

    return measure


def in_scope(measure):
    def scoped():
        with ukemi.scope():
            return measure()

    return scoped


def compare(name, function, args, kwargs):
    decorated = {
        "ukemi": ukemi.tool(function),
        "both": pydantic.validate_call(validate_return=True)(function),
        "arguments": pydantic.validate_call(function),
    }
    measures = {who: cost(partial(each, *args, **kwargs)) for who, each in decorated.items()}
    ours, both, arguments = least_of_interleaved(measures, ROUNDS).values()
    print(f"{name}: {ours * 1e6:.2f} µs; {ours / both:.2f} of validate_call with validate_return,", end=" ")
    print(f"{ours / arguments:.2f} of it without")
    return ours / both <= TARGET


def in_task(measure):
    @ukemi.task
    def measured() -> float:
        return measure()

    return measured


def other_paths():
    """Each call has new arguments, as a conversation that makes progress has."""
    numbers = itertools.count()
    plain, timed, box = ukemi.tool(find_order), ukemi.tool(timeout=10)(find_order), ukemi.Toolbox([find_order])
    safe, checked = ukemi.tool(idempotent=True)(find_order), ukemi.tool(check=bool)(find_order)
    peer = pydantic.validate_call(validate_return=True)(find_order)

    def direct(function):
        return cost(lambda: function("A1", next(numbers)), 200)

    def from_text(answer):
        return cost(lambda: answer(f'{{"order_id": "A1", "cents": {next(numbers)}}}'), 200)

    measures = {
        "peer": direct(peer),
        "peer, from text to text": from_text(lambda text: json.dumps(peer(**json.loads(text)))),
        "inside a scope": in_scope(direct(plain)),
        "inside a task": in_task(direct(safe)),
        "Toolbox.call": from_text(lambda text: box.call("find_order", text).content),
        "with check=": direct(checked),
        "with timeout=": direct(timed),
    }
    with tempfile.TemporaryDirectory() as folder:
        ukemi.configure(journal=f"{folder}/journal.db")
        costs = least_of_interleaved(measures, ROUNDS // 2)
        ukemi.configure(journal=None)
    bare, wordy = costs.pop("peer"), costs.pop("peer, from text to text")
    for name, seconds in costs.items():
        ratio = seconds / (wordy if name == "Toolbox.call" else bare)
        print(f"{name}: {seconds * 1e6:.1f} µs; {ratio:.1f} of validate_call with validate_return")


def main():
    met = [compare(name, *case) for name, case in CASES.items()]
    other_paths()
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else "the target was missed: twice validate_call, when it checks the result too")
