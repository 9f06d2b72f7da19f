"""A refund agent over 50 tickets. In this folder:

    python refunds.py         # credit runs out midway, and the rest waits on one review
    ukemi review              # choose to retry
    python refunds.py         # goes on from there

Kill it whenever you like: no refund is paid twice. Delete `.ukemi` to start over.
The model is scripted unless OPENAI_BASE_URL is set (then also set OPENAI_API_KEY and MODEL). No real money moves.
"""

import os
import sys

import stand_ins
from openai import OpenAI

import ukemi

MODEL = os.environ.get("MODEL", "scripted")
INSTRUCTIONS = "Look up the ticket's order, refund what was paid, and reply with the refund's id."

client = ukemi.wrap(OpenAI() if "OPENAI_BASE_URL" in os.environ else stand_ins.scripted_client())


@ukemi.tool(idempotent=True, timeout=10)
def find_order(ticket: str) -> dict[str, int | str]:
    """The order that a ticket is about."""
    return stand_ins.ORDERS[ticket]


def find_refund(ticket: str) -> str | None:
    return stand_ins.payments().get(ticket)


@ukemi.tool(once_per="ticket", reconcile=find_refund, settle=2, timeout=2)
def refund(ticket: str, cents: int) -> str:
    """Pay money back. Returns the refund's id."""
    return stand_ins.pay(ticket, cents)


tools = ukemi.Toolbox([find_order, refund])


def names_a_refund(answer: str) -> bool:
    """The reply has to give the refund's id."""
    return "re_" in answer


@ukemi.task(once_per="ticket", check=names_a_refund, policy=ukemi.Policy(max_turns=8))
def handle(ticket: str) -> str:
    request = "\n".join(filter(None, [f"Ticket {ticket}", ukemi.current().hint]))
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": request}]
    while True:
        answer = client.chat.completions.create(model=MODEL, messages=messages, tools=tools.schemas("chat"))
        message = answer.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        for call in message.tool_calls:
            result = tools.call(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content})


if __name__ == "__main__":
    outcomes = handle.map(list(stand_ins.ORDERS))
    for outcome in outcomes:
        print(outcome.item, outcome.state, outcome.value or "")
    sys.exit(any(outcome.state != "succeeded" for outcome in outcomes))
