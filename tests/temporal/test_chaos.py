"""Three workers and 500 tasks with effects, while workers are killed and frozen and both services restart."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support import eventually
from tests.temporal import jobs
from ukemi._tasks.operations import count_tasks
from ukemi.errors import JournalError

TASKS = 500
BLOWS = ["kill", "freeze", "postgres", "kill", "temporal", "freeze", "kill"]


def signal_family(worker, number):
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_task_is_lost_and_no_effect_happens_twice(desk, machine, postgres, temporal):
    def still_going():
        with suppress(JournalError):
            return sum(count_tasks(desk.journal).get(state, 0) for state in ("queued", "running", "waiting"))
        return TASKS

    dice, tickets = random.Random(1), [f"T{number}" for number in range(TASKS)]
    workers = [machine.worker("--concurrency", "3", module=jobs.__file__) for _ in range(3)]
    for ticket in tickets:
        jobs.refund.submit(ticket)
    for number, blow in enumerate(BLOWS, 1):
        eventually(lambda n=number: len(machine.lines("bank")) >= n * TASKS // (len(BLOWS) + 3), 240)
        eventually(lambda: all("worker ready" in machine.log(worker) for worker in workers))
        victim = dice.randrange(3)
        if blow == "kill":
            workers[victim].kill()
            workers[victim].wait()
            workers[victim] = machine.worker("--concurrency", "3", module=jobs.__file__)
        elif blow == "freeze":
            signal_family(workers[victim], signal.SIGSTOP)
            time.sleep(25 if number == 2 else 3)  # once past its leases, so that it thaws as a zombie
            signal_family(workers[victim], signal.SIGCONT)
        else:
            {"postgres": postgres, "temporal": temporal}[blow].restart()
    eventually(lambda: time.sleep(0.5) or not still_going(), 400)

    tasks, paid = desk.tasks(), Counter(machine.lines("bank"))
    print(Counter(task.state for task in tasks), Counter(task.attempts for task in tasks))
    assert sorted(task.arguments["ticket"] for task in tasks) == sorted(tickets)
    assert max(paid.values()) == 1
    for task in tasks:
        assert task.review_id or (task.state == "succeeded" and paid[task.arguments["ticket"]] == 1)
    assert sum(task.state == "succeeded" for task in tasks) >= TASKS * 0.95
    assert any(task.attempts > 1 for task in tasks), "no blow landed on a running task"
    assert [worker.poll() for worker in workers] == [None] * 3
