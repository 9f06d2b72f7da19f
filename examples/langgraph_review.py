"""A hand-built LangGraph graph whose interrupt waits for a person, across restarts.

Run it, answer the review that it names (`ukemi review answer ID yes`), and run it again. It writes
`checkpoints.db` and `.ukemi/` in the working directory.
"""

from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import ukemi
from ukemi.integrations.langchain import Recovery


class Refund(TypedDict, total=False):
    order: str
    cents: int
    verdict: str


def price(state: Refund) -> Refund:
    print("Looking up the price.")  # once: the second run starts after this node
    return {"cents": 1250}


def decide(state: Refund) -> Refund:
    agreed = interrupt(f"Refund {state['cents']} cents for order {state['order']}?", response_schema=bool)
    return {"verdict": "refunded" if agreed else "declined"}


builder = StateGraph(Refund).add_sequence([price, decide]).add_edge(START, "price")


@ukemi.task(once_per="order")
def handle(order: str) -> str:
    with SqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
        graph = Recovery.resumable(builder.compile(checkpointer=checkpointer))
        return graph.invoke({"order": order})["verdict"]


if __name__ == "__main__":
    (outcome,) = handle.map(["7"])
    print(outcome.value or outcome.state)
