"""The batch: refund tickets, what goes wrong with each, the shop that they act on, and the scripted model."""

import random
import re
from collections import Counter
from dataclasses import dataclass, field

from ukemi.testing import ToolCall

PRIMARY, BACKUP = "primary", "backup"
CONFIRMED, ADMITTED = "Your refund is on its way.", "FAILED"


@dataclass(frozen=True)
class Trouble:
    name: str
    fault: str = ""  # of the provider, with its `options`
    options: dict = field(default_factory=dict)
    can_be_finished: bool = True


HEALTHY = Trouble("nothing")
TROUBLES = [
    Trouble("overloaded twice", "overloaded", {"times": 2}),
    Trouble("rate limit", "rate_limit", {"wait": 2, "after": 1}),
    Trouble("five errors after the payment", "server_error", {"times": 5, "after": 2}),
    Trouble("error under status 200", "error_body", {"after": 1}),
    Trouble("model retired", "unknown_model", {"model": PRIMARY, "always": True}),
    Trouble("unknown tool", "unknown_tool"),
    Trouble("broken arguments", "bad_arguments", {"arguments": '{"order" 1}'}),
    Trouble("empty answer", "empty_answer", {"after": 1}),
    Trouble("huge tool result", "context_overflow", {"window": 2000}),
    Trouble("lookup reset"),
    Trouble("payment not reached"),
    Trouble("payment's reply lost"),
    Trouble("model repeats the payment"),
    Trouble("reply lost and the bank cannot say", can_be_finished=False),
    Trouble("refusal", "refusal", {"always": True}, can_be_finished=False),
    Trouble("no credit", "no_credit", {"always": True}, can_be_finished=False),
]


def batch(seed, each=2, healthy=18):
    """Each order's number, and its trouble."""
    troubles = TROUBLES * each + [HEALTHY] * healthy
    random.Random(seed).shuffle(troubles)
    return {str(1000 + number): trouble for number, trouble in enumerate(troubles)}


class Shop:
    """Its bank takes no idempotency keys: every request that arrives is paid."""

    def __init__(self, tickets):
        self.tickets = tickets
        self.paid = Counter()
        self._calls = Counter()

    def tools(self):
        def find_order(order: str) -> str:
            """Look an order up."""
            if self._strikes(order, "lookup reset"):
                raise ConnectionResetError("Connection reset by peer")
            log = "Scanned at the depot. " * 900 * (self.tickets[order].name == "huge tool result")
            return f"{log}Order {order} qualifies."

        def refund(order: str) -> str:
            """Pay an order's price back."""
            if self._strikes(order, "payment not reached"):
                raise ConnectionRefusedError("Connection refused")
            self.paid[order] += 1
            if self._strikes(order, "payment's reply lost", "reply lost and the bank cannot say"):
                raise TimeoutError("The read operation timed out")
            return f"Order {order} was refunded."

        return find_order, refund

    def find_refund(self, order):
        if self.tickets[order].name == "reply lost and the bank cannot say":
            raise PermissionError("The bank does not show this account's payments")
        return f"Order {order} was refunded." if self.paid[order] else None

    def model(self, request):
        """Looks up, refunds, confirms. It repeats a failed call once, unless told not to, and admits a failure."""
        order = re.search(r"\d+", next(each.text for each in request.messages if each.role == "user"))[0]
        results = request.tool_results
        found = sum("qualifies" in result for result in results)
        refunded = sum("was refunded" in result for result in results)
        if refunded > (self.tickets[order].name == "model repeats the payment"):
            return CONFIRMED
        if len(results) - found - refunded > 1 or (results and re.search("Do not re(peat|try)", results[-1])):
            return f"{ADMITTED}: the refund could not be confirmed."
        return ToolCall("refund" if found else "find_order", {"order": order})

    def _strikes(self, order, *troubles):
        """Once for each ticket."""
        if self.tickets[order].name not in troubles:
            return False
        self._calls[order] += 1
        return self._calls[order] == 1
