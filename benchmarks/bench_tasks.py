"""Trivial tasks a second beside DBOS, both on SQLite; the same at ten times the size; and what an idle worker costs.

Each measurement has a process and a database of its own, and the contenders take turns.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import ukemi

ROUNDS, ROUND = 5, 500
SMALL, LARGE = 10_000, 100_000
NOISE = 0.9  # "the same rate", as far as a shared machine can show it
IDLE_S = 60


@ukemi.task(once_per="n")
def trivial(n: int) -> int:
    return ukemi.ask("Well?") if n < 0 else n


def with_ukemi(database):
    ukemi.configure(journal=database)
    return lambda items: [outcome.value for outcome in trivial.map(items)]


def with_dbos(database, threads):
    """Workflows called directly, with no queue to poll."""
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{database}", "log_level": "ERROR"})

    @DBOS.workflow()
    def workflow(n):
        return n

    def once(n):
        with SetWorkflowID(str(n)):
            return workflow(n)

    DBOS.launch()
    return lambda items: list((map if threads == 1 else ThreadPoolExecutor(threads).map)(once, items))


CONTENDERS = {
    "ukemi": with_ukemi,
    "DBOS, one thread": lambda database: with_dbos(database, 1),
    "DBOS, 8 threads": lambda database: with_dbos(database, 8),
}


def measure_here(name, count, database):
    run, items = CONTENDERS[name](database), list(range(count))
    run(range(count, count + 20))
    began, cpu = time.perf_counter(), time.process_time()
    values = run(items)
    rates = {"elapsed": count / (time.perf_counter() - began), "cpu": count / (time.process_time() - cpu)}
    assert values == items
    print(json.dumps(rates))


def measure(name, count):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.bench_tasks", name, str(count), f"{folder}/journal.db"]
        ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def verdict(label, ratio, met, target):
    print(f"  {label} = {ratio:.2f} (target: {target}) {'ok' if met else 'MISSED'}", flush=True)
    return met


def beside_dbos():
    rounds = [{name: measure(name, ROUND) for name in CONTENDERS} for _ in range(ROUNDS)]
    met = True
    for clock, unit in (("elapsed", "a second"), ("cpu", "a processor second")):
        rates = {name: statistics.median(each[name][clock] for each in rounds) for name in CONTENDERS}
        print(f"Tasks {unit}: " + "; ".join(f"{name} {rate:.0f}" for name, rate in rates.items()))
        ratio = rates.pop("ukemi") / max(rates.values())
        met &= verdict("ukemi / the quicker DBOS", ratio, ratio >= 1, "at least 1")
    return met


def at_scale():
    before, large, after = (measure("ukemi", count) for count in (SMALL, LARGE, SMALL))
    small = {clock: (before[clock] + after[clock]) / 2 for clock in large}
    for count, rates in ((SMALL, small), (LARGE, large)):
        print(f"{count:,} tasks: {rates['elapsed']:.0f} a second, {rates['cpu']:.0f} a processor second")
    ratio = large["cpu"] / small["cpu"]
    return verdict("large / small, by processor time", ratio, ratio >= NOISE, f"at least {NOISE}")


def fill_with_paused(database):
    """Copies of one real task and its review."""
    from ukemi._journal.database import open_journal

    ukemi.configure(journal=database)
    trivial.map([-1])
    copies = {
        "ukemi_reviews": {"id": "printf('%012x', n)"},
        "ukemi_tasks": {"id": "lower(hex(randomblob(16)))", "review_id": "printf('%012x', n)"},
    }
    with open_journal(database).write() as connection:
        for table, changed in copies.items():
            names = connection.exec_driver_sql(f"SELECT * FROM {table}").mappings().one()
            values = ", ".join(changed.get(name, f'"{name}"') for name in names)
            connection.exec_driver_sql(
                f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {LARGE - 1})"
                f" INSERT INTO {table} SELECT {values} FROM numbers, (SELECT * FROM {table} LIMIT 1)"
            )
    return open_journal(database)


def when_idle():
    from ukemi._journal.database import close_journals
    from ukemi._observe import recorder
    from ukemi._tasks.operations import count_tasks, find_task

    with tempfile.TemporaryDirectory() as folder:
        journal = fill_with_paused(database := str(Path(folder, "journal.db")))
        assert count_tasks(journal) == {"paused_for_review": LARGE}
        command = [sys.executable, "-m", "ukemi", "worker", "benchmarks.bench_tasks"]
        worker = psutil.Popen(command, env=os.environ | {"UKEMI_JOURNAL": database}, stderr=subprocess.DEVNULL)
        try:
            first = trivial.submit(1).id  # so that a child is alive, and counted
            while find_task(journal, first).state != "succeeded":
                assert worker.poll() is None
                time.sleep(0.2)
            family = [worker, *worker.children(recursive=True)]
            before = sum(sum(each.cpu_times()[:2]) for each in family)
            time.sleep(IDLE_S)
            share = (sum(sum(each.cpu_times()[:2]) for each in family) - before) / IDLE_S * 100
        finally:
            worker.terminate()
            worker.wait()
        recorder.flush()
        ukemi.configure(journal=None)
        close_journals()
    print(f"An idle worker and its child, with {LARGE:,} paused tasks:")
    return verdict("% of one core", share, share < 1, "under 1")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_here(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        sys.exit(0 if all([beside_dbos(), at_scale(), when_idle()]) else 1)
