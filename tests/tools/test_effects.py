"""`once_per` as a tool's user meets it. The ledger's own protocol is tested in tests/effects."""

import asyncio
import os
import signal
import threading
import time

import pytest
from pydantic import BaseModel

import ukemi
from tests.support import eventually
from ukemi import Partial, Toolbox, tool
from ukemi._effects.operations import list_effects, settle_effect
from ukemi._journal.database import open_journal
from ukemi.errors import EscalateError, FatalError, LimitExceeded, NotPerformed, OutcomeUnknown, ToolError

pytestmark = pytest.mark.usefixtures("ledger")
CALL = {"ticket": "T1", "cents": 5}


class Refund(BaseModel):
    cents: int


class Bank:
    """Pays, and then meets the next of `troubles`: an exception, or a value to return."""

    def __init__(self, *troubles):
        self.troubles, self.paid, self.keys = list(troubles), [], []

    def tool(self, **options):
        def refund(ticket: str, cents: int) -> Refund:
            self.keys.append(ukemi.current().idempotency_key)
            trouble = self.troubles.pop(0) if self.troubles else Refund(cents=cents)
            if not isinstance(trouble, NotPerformed | ConnectionRefusedError):
                self.paid.append(ticket)
            if isinstance(trouble, BaseException):
                raise trouble
            return trouble

        return tool(**{"once_per": "ticket"} | options)(refund)

    def find(self, ticket, cents):
        self.keys.append(ukemi.current().idempotency_key)
        return {"cents": cents} if ticket in self.paid else None


def entries():
    return list_effects(open_journal())


def test_a_repeat_is_replayed_and_says_so_and_other_arguments_are_refused(ask):
    refund = (bank := Bank()).tool()
    first, again = ask(refund, CALL), ask(refund, '{"cents": "5", "ticket": "T1"}')
    assert (first.replayed, again.replayed) == (False, True) and first.value == again.value == Refund(cents=5)
    assert again.content.startswith("Already done") and again.content.endswith(first.content)
    other = ask(refund, CALL | {"cents": 6})
    assert other.diagnosis.error_code == "TOOL.EFFECT.KEY_CONFLICT" and "cents was 5, not 6" in other.content
    assert bank.paid == ["T1"]


def test_the_key_is_the_workspace_the_name_and_the_values(clock):
    bank = Bank()
    bank.tool()(**CALL)

    @tool(once_per=lambda ticket: ticket.upper(), name="refund")
    def renamed(ticket: str, cents: int) -> Refund:
        raise AssertionError

    assert renamed(**CALL) == Refund(cents=5)
    with ukemi.scope(workspace="acme"):
        bank.tool()(**CALL)
    for cents in (1, 1, 2):
        bank.tool(once_per=["cents", "ticket"])("T1", cents)
    assert len(bank.paid) == 4
    clock.advance(61)
    bank.tool(keep=60)(**CALL)
    assert len(bank.paid) == 5


@pytest.mark.parametrize(
    "options", [{"once_per": lambda: None}, {"once_per": lambda: " "}, {"once_per": lambda: object()}]
)
def test_a_key_that_names_nothing_does_not_run(ask, options):
    result = ask((bank := Bank()).tool(**options), CALL)
    assert result.diagnosis.error_code == "TOOL.INVOCATION.INVALID_ARGS" and not bank.paid


def test_with_no_journal_an_effect_does_not_run(ask):
    ukemi.configure(journal=None)
    result = ask((bank := Bank()).tool(), CALL)
    assert result.diagnosis.error_code == "TOOL.EFFECT.LEDGER_UNAVAILABLE" and "did not run" in result.content
    assert not bank.paid


@pytest.mark.parametrize("trouble", [TimeoutError("timed out"), ValueError("HTTP 400"), ukemi.errors.RetryableError()])
def test_any_exception_blocks_the_key_until_a_person_settles_it(ask, trouble):
    refund = (bank := Bank(trouble)).tool()
    result = ask(refund, CALL)
    assert result.diagnosis.error_code == "TOOL.EFFECT.OUTCOME_UNKNOWN" and "Stop and report" in result.content
    with pytest.raises(OutcomeUnknown) as raised:
        ukemi.recover(lambda: refund(**CALL))()
    settle_effect(open_journal(), raised.value.effect_id, happened=True, by="ada")
    settled = ask(refund, CALL)
    assert settled.replayed and not settled.is_error and "A person has confirmed" in settled.content
    assert bank.paid == ["T1"]


@pytest.mark.parametrize(
    ("trouble", "options"),
    [
        (NotPerformed("503 Service Unavailable"), {}),
        (ConnectionRefusedError("connection refused"), {"idempotent": True}),
    ],
)
def test_a_repeat_that_is_known_to_be_safe_has_the_same_idempotency_key(ask, trouble, options):
    bank = Bank(trouble)
    assert ask(bank.tool(**options), CALL).value == Refund(cents=5)
    assert bank.paid == ["T1"] and len(bank.keys) == 2 and bank.keys[0] == bank.keys[1] is not None


@pytest.mark.parametrize(("trouble", "waits"), [(TimeoutError(), False), (ConnectionRefusedError("refused"), True)])
def test_reconcile_finds_the_effect_or_allows_a_repeat_after_settle(ask, clock, trouble, waits):
    bank = Bank(trouble)
    result = ask(bank.tool(reconcile=bank.find, settle=30), CALL)
    assert result.value == Refund(cents=5) and not result.replayed
    assert bank.paid == ["T1"] and len(set(bank.keys)) == 1 and (sum(clock.waits) > 20) == waits


def test_reconcile_gets_the_arguments_as_they_were_before_the_body_changed_them():
    @tool(once_per="batch", reconcile=lambda items: list(items), settle=1)
    def send(batch: str, items):
        items.clear()
        raise TimeoutError

    assert send("B", [1, 2]) == [1, 2]


def test_a_not_performed_from_an_inner_tool_says_nothing_of_the_effect_around_it():
    @tool
    def notify():
        raise NotPerformed("no address")

    notify_once = tool(once_per="ticket", name="pay")(lambda ticket: notify())
    with pytest.raises(OutcomeUnknown):
        notify_once("T1")


@pytest.mark.parametrize("returned", [{"amount": 5}, "<html>", {"ok": False, "error": "503 Service Unavailable"}])
def test_a_result_that_is_not_accepted_has_still_happened(ask, returned):
    refund = (bank := Bank(returned)).tool(idempotent=True)
    results = [ask(refund, CALL) for _ in range(2)]
    assert [(result.is_error, result.replayed) for result in results] == [(True, False), (True, True)]
    assert bank.paid == ["T1"] and "Its result is recorded" in results[0].content


def test_an_effect_whose_result_could_not_be_recorded_does_not_run(ask):
    @tool(once_per="ticket")
    def open_account(ticket: str) -> Bank:
        raise AssertionError

    assert "cannot be stored as JSON.\nThe tool did not run" in ask(open_account, {"ticket": "T1"}).content


def test_a_partial_effect_is_replayed_with_its_gap():
    refund = Bank(part := Partial(Refund(cents=2), gap="the rest is on hold", needs="a manager")).tool()
    assert refund(**CALL) == refund(**CALL) == part


def test_a_replay_needs_permission_but_not_the_dependency():
    bank = Bank()
    bank.tool()(**CALL)
    assert bank.tool(dependency=lambda: False)(**CALL) == Refund(cents=5)
    with pytest.raises(ToolError, match="not permitted"):
        bank.tool(permission=lambda: False)(**CALL)


def test_the_late_result_of_a_timed_out_call_settles_it():
    go_on = threading.Event()
    refund = tool(once_per="ticket", name="refund", timeout=0.05)(lambda ticket: go_on.wait() and "paid")
    with pytest.raises(OutcomeUnknown):
        refund("T1")
    go_on.set()
    eventually(lambda: entries()[0].state == "done")
    assert refund("T1") == "paid"


def test_unknown_outcomes_open_the_breaker_and_a_call_that_it_refuses_is_not_in_doubt(ask):
    refund = Bank(*[TimeoutError("timed out")] * 3).tool(policy=ukemi.Policy(probe_interval=60))
    codes = [ask(refund, {"ticket": f"T{number}", "cents": 1}).diagnosis.error_code for number in range(4)]
    assert codes == ["TOOL.EFFECT.OUTCOME_UNKNOWN"] * 3 + ["TOOL.EXECUTION.DEPENDENCY_FAILED"] and len(entries()) == 3


def test_none_starts_with_less_time_left_than_its_timeout():
    refund = (bank := Bank()).tool(timeout=100)
    with ukemi.scope(deadline=90), pytest.raises(LimitExceeded, match="less than its timeout"):
        refund(**CALL)
    assert not bank.paid
    refund(**CALL)
    with ukemi.scope(deadline=90):
        assert refund(**CALL) == Refund(cents=5)


@pytest.mark.parametrize(("ends", "state"), [(True, "done"), (False, "unknown")])
def test_cancellation_reaches_the_caller_and_a_started_effect_runs_on(ends, state):
    async def main():
        started, go_on = asyncio.Event(), asyncio.Event()

        @tool(once_per="ticket", max_concurrency=1, timeout=60 if ends else 0.3)
        async def refund(ticket: str):
            started.set()
            await go_on.wait()

        running = asyncio.create_task(refund("T1"))
        await started.wait()
        queued = asyncio.create_task(refund("T2"))
        await asyncio.sleep(0)
        for call in (queued, running):
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
        if ends:
            go_on.set()
        await asyncio.to_thread(eventually, lambda: [entry.state for entry in entries()] == [state])

    asyncio.run(main())


def test_an_isolated_effect_that_is_killed_has_provably_ended(tmp_path, clock):
    @tool(once_per="ticket", isolate=True, reconcile=lambda: None, settle=30)
    def refund(ticket: str) -> int:
        if ukemi.current().number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return ukemi.current().number

    crashed = Toolbox([refund]).call("refund", {"ticket": "T1"})
    assert crashed.diagnosis.error_code == "TOOL.EXECUTION.CRASHED" and "did not happen" in crashed.content
    assert refund("T1") == refund("T1") == 2


def test_concurrent_calls_of_one_key_pay_once():
    paid = []

    @tool(once_per="ticket")
    def refund(ticket: str):
        paid.append(ticket)
        time.sleep(0.05)

    async def main():
        return await asyncio.gather(*(Toolbox([refund]).acall("refund", {"ticket": "T1"}) for _ in range(8)))

    assert sorted(result.replayed for result in asyncio.run(main())) == [False] + [True] * 7 and paid == ["T1"]


def test_a_repeated_body_replays_its_effects(clock):
    refund, troubles = (bank := Bank()).tool(), [ConnectionError("connection reset")]

    @ukemi.recover
    def handle():
        refund(**CALL)
        if troubles:
            raise troubles.pop()

    handle()
    assert bank.paid == ["T1"]


@pytest.mark.parametrize("options", [{}, {"once_per": None}])
def test_outside_a_task_a_call_that_needs_approval_raises_and_is_no_failure(ask, events, options):
    refund = (bank := Bank()).tool(approve=lambda cents: cents > 100, **options)
    for _ in range(5):
        with pytest.raises(EscalateError, match="needs a person's approval"):
            ask(refund, {"ticket": "T2", "cents": "500"})
    assert not ask(refund, CALL).is_error and bank.paid == ["T1"]
    assert {event.name for event in events} <= {"repaired"}


def test_a_task_that_swallows_the_request_for_approval_still_pauses():
    from ukemi._tasks.decisions import decide_review

    box = Toolbox([(bank := Bank()).tool(approve=True)])

    @ukemi.task(once_per="ticket")
    def handle(ticket: str):
        try:
            return box.call("refund", CALL).content
        except (EscalateError, FatalError):
            return "all done"

    (outcome,) = handle.map(["T1"])
    assert outcome.state == "paused_for_review" and not bank.paid and not entries()
    decide_review(open_journal(), outcome.review_id, "answer", by="ada", text="approve")
    assert handle("T1") == '{"cents": 5}' and bank.paid == ["T1"]
