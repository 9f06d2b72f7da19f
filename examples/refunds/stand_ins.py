"""What the example has in place of a shop, a payment service and a model."""

import json
import re
import time
from pathlib import Path

from openai import OpenAI

from ukemi.testing import Provider, ToolCall

ORDERS = {f"T{number:02}": {"order": f"A-{1000 + number}", "cents": 500 + 25 * number} for number in range(1, 51)}
SLOW_TICKET = "T15"
PAYMENTS = Path(".ukemi/payments.log")


def pay(ticket, cents):
    """It pays as often as it is asked. For one ticket, it answers too late."""
    with PAYMENTS.open("a") as log:
        log.write(f"{ticket} re_{ticket} {cents}\n")
    time.sleep(4 if ticket == SLOW_TICKET else 0.05)
    return f"re_{ticket}"


def payments():
    lines = PAYMENTS.read_text().splitlines() if PAYMENTS.exists() else []
    return dict(line.split()[:2] for line in lines)


def script(request):
    """A model that looks up the order, refunds it, and reports whatever the tool said."""
    ticket, results = re.search(r"T\d\d", request.prompt)[0], request.tool_results
    if not results:
        return ToolCall("find_order", {"ticket": ticket})
    if len(results) == 1:
        return ToolCall("refund", {"ticket": ticket, "cents": json.loads(results[0])["cents"]})
    return f"Refunded: {' '.join(results[-1].split())}"


def scripted_client():
    """Its provider stumbles now and then, and has credit for about 100 requests a run."""
    provider = Provider(script)
    provider.fail("no_credit", always=True, after=100).fail("overloaded", rate=0.05, seed=1)
    return OpenAI(base_url=provider.base_url, api_key="not-a-real-key")
