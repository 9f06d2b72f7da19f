"""Tasks a second on Temporal with one, two and four workers, and ukemi's cost beside a bare workflow."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import psutil
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

import ukemi
from tests.databases import PostgresServer
from tests.support import eventually
from tests.temporal import jobs
from tests.temporal.server import TemporalServer
from ukemi._journal.database import open_journal
from ukemi._tasks.operations import count_tasks

SLOTS, TRIVIAL_TASKS, ROUNDS, WAIT_S, WAITS_FOR_EACH_SLOT = 4, 200, 3, 1.0, 8
ROOT = Path(__file__).parents[1]


@activity.defn
async def nothing(task_id: str) -> None: ...


@workflow.defn(sandboxed=False)
class Bare:
    @workflow.run
    async def run(self, task_id: str) -> None:
        await workflow.execute_activity(nothing, task_id, start_to_close_timeout=timedelta(minutes=1))


async def serve_bare(address):
    client = await Client.connect(address)
    await Worker(
        client, task_queue="bare", workflows=[Bare], activities=[nothing], max_concurrent_activities=SLOTS
    ).run()


async def run_bare(client, count):
    waiting, handles = iter(range(count)), []

    async def start():
        for _ in waiting:
            handles.append(await client.start_workflow(Bare.run, "x", id=uuid.uuid4().hex, task_queue="bare"))

    await asyncio.gather(*(start() for _ in range(16)))
    for handle in handles:
        await handle.result()


async def run_ukemi(client, count):
    """Until the workflows have closed too, as for the bare ones."""
    ids = await asyncio.to_thread(run_tasks, count, 0)
    for task_id in ids:
        await client.get_workflow_handle(f"bench/{task_id}").result()


def run_tasks(count, seconds):
    def succeeded():
        return count_tasks(open_journal()).get("succeeded", 0)

    goal = succeeded() + count
    ids = [jobs.waits.submit(seconds).id for _ in range(count)]
    eventually(lambda: time.sleep(0.05) or succeeded() >= goal, 600)
    return ids


@contextmanager
def running(*command):
    process = subprocess.Popen([sys.executable, "-m", *command], cwd=ROOT, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def ukemi_worker():
    return running("ukemi", "worker", jobs.__file__, "--concurrency", str(SLOTS))


def cost(work):
    """Seconds on the clock, and of CPU in this process and all that it has started, the servers included."""

    def cpu():
        return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children(recursive=True)])

    began, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - began, cpu() - used


def compare(temporal):
    runs = {"bare": run_bare, "ukemi": run_ukemi}
    costs = {name: [] for name in runs}
    with running("benchmarks.bench_temporal", temporal.address), ukemi_worker():
        for count in [20, *[TRIVIAL_TASKS] * ROUNDS]:
            for name, run in runs.items():
                costs[name].append(cost(lambda run=run, count=count: temporal.ask(lambda client: run(client, count))))
    (bare_time, bare_cpu), (time_, cpu) = ([min(each) for each in zip(*costs[name][1:], strict=True)] for name in runs)
    for name, seconds, used in (("bare workflow", bare_time, bare_cpu), ("ukemi task", time_, cpu)):
        print(f"{name:14} {TRIVIAL_TASKS / seconds:6.1f} a second, {used / TRIVIAL_TASKS * 1e3:5.1f} ms of CPU each")
    print(f"ukemi takes {time_ / bare_time:.2f} times the time, and {cpu / bare_cpu:.2f} times the CPU")
    return max(time_ / bare_time, cpu / bare_cpu) <= 1.5


def scale(stack):
    workers = 0
    for wanted in (1, 2, 4):
        while workers < wanted:
            stack.enter_context(ukemi_worker())
            workers += 1
        for _ in range(2):  # until every worker has started its child processes
            run_tasks(workers * SLOTS * 3, WAIT_S)
        count = workers * SLOTS * WAITS_FOR_EACH_SLOT
        seconds, _ = cost(lambda count=count: run_tasks(count, WAIT_S))
        print(f"{workers} workers: {count / seconds:5.1f} tasks a second, of {workers * SLOTS / WAIT_S:.0f} possible")


def main():
    with PostgresServer(fsync=True) as postgres, TemporalServer() as temporal, tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "ukemi.toml")
        settings.write_text(f'journal = "{postgres.url()}"\n{temporal.settings("bench")}')
        os.environ["UKEMI_CONFIG"] = str(settings)
        ukemi.configure()
        met = compare(temporal)
        with ExitStack() as stack:
            scale(stack)
    return met


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(serve_bare(sys.argv[1]))
    sys.exit(0 if main() else "the target of 1.5 times a bare workflow was missed")
