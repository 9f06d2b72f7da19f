"""Tasks for real workers. They leave notes, and wait for files, in the working directory."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import ukemi


def note(name, text):
    with Path(name).open("a") as file:
        file.write(f"{text}\n")


def wait_for(name):
    note("waiting", os.getpid())
    while not Path(name).exists():
        time.sleep(0.02)


def die_once(name):
    if not Path(name).exists():
        Path(name).touch()
        os.kill(os.getpid(), signal.SIGKILL)


@ukemi.tool(once_per="ticket")
def pay(ticket: str) -> str:
    note("paid", ticket)
    return "paid"


@ukemi.tool
def send_mail() -> str:
    note("sent", "mail")
    return "sent"


@ukemi.task
def plain(n: int) -> list[int]:
    return [n, os.getpid()]


@ukemi.task
async def on_a_loop() -> int:
    return id(asyncio.get_running_loop())


@ukemi.task
def asks() -> str:
    return ukemi.ask("Which?", ["this", "that"])


@ukemi.task
def gated(ticket: str) -> int:
    wait_for("go")
    pay(ticket)
    return os.getpid()


@ukemi.task
def in_steps() -> str:
    def work(name):
        ukemi.step(name, lambda: note("steps", name))
        die_once(f"after {name}")

    ukemi.step("outer", lambda: work("inner"))
    pay("T1")
    work("last")
    return "done"


@ukemi.task
def mails_then_dies() -> None:
    send_mail()
    die_once("after mail")


@ukemi.task(once_per="n")
def kills(n: int) -> int:
    time.sleep(0.3)
    if n == 0:
        os._exit(3)
    time.sleep(0.3)
    return n


@ukemi.task
def exits() -> None:
    sys.exit(0)


@ukemi.task(policy=ukemi.Policy(watchdog=1))
def never_lets_go() -> None:
    note("pids", os.getpid())
    note("pids", subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
    re.match(r"(a+)+$", "a" * 60 + "b")


@ukemi.task
def chats(n: int) -> str:
    from openai import OpenAI

    client = ukemi.wrap(OpenAI(base_url=os.environ["MODEL_URL"], api_key="dummy-key-for-tests"))
    answer = client.chat.completions.create(model="m", messages=[{"role": "user", "content": str(n)}])
    return answer.choices[0].message.content


@ukemi.task(every=os.environ.get("TICK_EVERY"))
def ticks() -> None:
    note("ticks", "tick")


if __name__ == "__main__":
    print([outcome.state for outcome in kills.map(range(4))])
