"""The CPU that `wrap` adds to a healthy SDK call with a 2 KB prompt, over a real socket."""

import statistics
import sys
import time

import ukemi
from tests.model.asking import FORMATS, connect, endpoint, request
from ukemi.testing import Provider

PAIRS, TARGET = 300, 0.05
PROMPT = "Please tell me what you make of this. " * 54
PROSE = "This is one more word of a fairly ordinary answer. " * 5


def cost(client, format, arguments):
    """This thread's CPU time, which leaves out the provider's threads."""
    start = time.thread_time()
    answer = endpoint(client, format).create(**arguments)
    for _ in answer if arguments.get("stream") else ():
        pass
    return time.thread_time() - start


def compare(provider, format, arguments):
    """The median cost of a bare call, and the median of what the wrapped call beside it added."""
    with connect(format, provider.url) as bare:
        wrapped, pairs = ukemi.wrap(bare), []
        for number in range(PAIRS):
            order = (bare, wrapped) if number % 2 else (wrapped, bare)
            spent = {id(client): cost(client, format, arguments) for client in order}
            pairs.append((spent[id(bare)], spent[id(wrapped)] - spent[id(bare)]))
    return [statistics.median(column) for column in zip(*pairs[50:], strict=True)]


def main():
    met = True
    with Provider(record=False) as provider:
        for kind in ("call", "stream", "with a schema"):
            provider.script = lambda _, kind=kind: {"city": "Kyoto"} if kind == "with a schema" else PROSE
            for format in FORMATS:
                arguments = request(format, PROMPT, schema=kind == "with a schema")
                bare, added = compare(provider, format, arguments | ({"stream": True} if kind == "stream" else {}))
                print(
                    f"{format:10} {kind:14} bare {bare * 1e6:6.0f} µs, wrap adds {added * 1e6:4.0f} µs ({added / bare:.1%})"
                )
                met &= kind == "with a schema" or added / bare <= TARGET
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else f"the target of {TARGET:.0%} was missed")
