"""Tasks for the chaos run and the benchmark. The bank is a file, which knows nothing of the ledger."""

import os
import random
import time
from pathlib import Path

import ukemi

BANK = Path("bank")


def find_payment(ticket: str) -> str | None:
    return "paid" if BANK.exists() and ticket in BANK.read_text().split() else None


@ukemi.tool(once_per="ticket", reconcile=find_payment, settle=0.5)
def pay(ticket: str) -> str:
    time.sleep(random.uniform(0, 0.1))
    with BANK.open("a") as bank:
        bank.write(f"{ticket}\n")
    time.sleep(random.uniform(0, 0.1))
    return "paid"


@ukemi.task(once_per="ticket", policy=ukemi.Policy(backoff="immediate"))
def refund(ticket: str) -> str:
    ukemi.step("look it up", lambda: time.sleep(random.uniform(0, 0.3)))
    return pay(ticket)


@ukemi.task
def waits(seconds: float) -> int:
    time.sleep(seconds)
    return os.getppid()


@ukemi.task
def fails_once(private: str) -> str:
    if ukemi.current().number == 1:
        raise ukemi.errors.RetryableError(f"could not reach {private}", after=1)
    return f"{private} and {ukemi.ask('Go on?', ['yes'])}"
