"""The one workflow. Its code must never change: Temporal replays running workflows against it, across upgrades."""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "ukemi.task", "ukemi.advance", "wake"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_ROUNDS = 100  # then it starts afresh, which keeps its history short


@workflow.defn(name=WORKFLOW, sandboxed=False)
class TaskWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, task_id: str) -> None:
        for _ in range(_ROUNDS):
            self._woken = False
            delay = await workflow.execute_activity(
                ACTIVITY,
                task_id,
                start_to_close_timeout=timedelta(days=365),  # ukemi's watchdog ends a stuck attempt
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                # The activity never raises, so these retries cover only a lost worker.
                retry_policy=RetryPolicy(initial_interval=timedelta(seconds=1), backoff_coefficient=1),
            )
            if delay is None and not self._woken:
                return  # finished, or paused: a paused task is only a row
            if delay:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=delay)
        workflow.continue_as_new(task_id)
