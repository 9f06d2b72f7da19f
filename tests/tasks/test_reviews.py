import asyncio
import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

import ukemi
from tests.tasks.conftest import Desk, incomplete
from ukemi import errors
from ukemi._effects.operations import list_effects, settle_effect
from ukemi._observe import recorder
from ukemi._reviews.store import NotFound, find_review, list_reviews
from ukemi._tasks.decisions import BadAnswer, cancel_task, decide_review, retry_task, settle_and_resume
from ukemi._tasks.operations import count_tasks, find_task, list_tasks
from ukemi._tasks.states import NotAllowed

pytestmark = pytest.mark.usefixtures("clock")


def keyed(function):
    return ukemi.task(once_per="n", name="handle")(function)


def test_ask_pauses_and_then_returns_the_answer(desk_on_both):
    desk, handle = desk_on_both, keyed(lambda n: ukemi.ask("Refund or replace?", ["Refund", "Replace"]))
    assert incomplete(handle, 1).state == "paused_for_review"
    labels = [(option.number, option.label) for option in desk.review.options]
    assert labels[:3] == [(1, "Refund"), (2, "Replace"), (3, "skip this task and continue")]
    for wrong in ("maybe", "3", "", "x" * 10_001):
        with pytest.raises(BadAnswer):
            desk.decide("answer", wrong)
    decided = desk.decide("answer", "2")
    assert (decided.decision, decided.answer, decided.decided_by) == ("answer", "Replace", "ada")
    assert decided.decided_at >= decided.opened_at
    assert handle(1) == "Replace"


def test_an_old_answer_does_not_settle_a_later_question(desk):
    handle = keyed(lambda n: [ukemi.ask("Go on?", ["yes", "no"]) for _ in range(2)])
    first = incomplete(handle, 1).review_id
    desk.decide("answer", "yes")
    second = incomplete(handle, 1).review_id
    assert second != first
    with pytest.raises(NotAllowed, match="ada chose to answer"):
        decide_review(desk.journal, first, "answer", by="bob", text="yes")
    assert incomplete(handle, 1).review_id == second
    desk.decide("retry")
    assert incomplete(handle, 1).state == "paused_for_review"
    desk.decide("answer", "no")
    assert handle(1) == ["yes", "no"]


def test_a_key_names_a_question_whose_words_change(desk):
    handle = keyed(lambda n: ukemi.ask(f"Asking for time {ukemi.current().number}: which?", key="which"))
    incomplete(handle, 1)
    desk.decide("answer", "the blue one")
    assert handle(1) == "the blue one"


def test_a_swallowed_question_is_no_success_and_starts_no_effect(desk):
    paid = []
    pay = ukemi.tool(once_per="n", name="pay")(lambda n: paid.append(n))

    @ukemi.task(check=lambda value: True)
    def handle():
        for call in (lambda: ukemi.ask("May I pay?"), lambda: pay(1)):
            with contextlib.suppress(Exception):
                call()
        return "done"

    assert incomplete(handle).state == "paused_for_review"
    assert (desk.review.summary, paid) == ("May I pay?", [])


def test_ask_is_refused_inside_an_effect_and_raises_outside_a_task(desk):
    pay = ukemi.tool(once_per="n", name="pay")(lambda n: ukemi.ask("Sure?"))
    assert "cannot pause an effect" in incomplete(ukemi.task(lambda: pay(1))).error.root_cause
    assert desk.review.escalation.kind != "question"
    with pytest.raises(errors.EscalateError, match="Sure"):
        ukemi.ask("Sure?")


def test_the_answer_to_an_escalation_becomes_the_hint(desk):
    @keyed
    def handle(n):
        if not ukemi.current().hint:
            raise errors.EscalateError("Which account?", ["old", "new"])
        return ukemi.current().hint

    incomplete(handle, 1)
    desk.decide("answer", "NEW")
    assert handle(1) == "You asked: Which account?\nA person answered: new"


def test_questions_and_business_rules_are_never_merged(desk):
    def body(n):
        if n < 2:
            ukemi.ask("Refund it?")
        raise errors.FatalError("over the limit")

    keyed(body).map(range(4))
    assert [review.waiting for review in desk.reviews()] == [1] * 4


def test_one_cause_is_one_review_and_one_retry_lifts_the_bench(desk_on_both, say, ukemi_provider):
    ukemi_provider.fail("no_credit", always=True, after=5)
    handle = keyed(lambda n: say())
    outcomes = handle.map(range(30), concurrency=3)
    assert sum(each.state == "review_required" for each in outcomes) == desk_on_both.review.waiting == 25
    assert len(ukemi_provider.requests) <= 5 + 3
    assert "skip this task and continue" in desk_on_both.review.options[1].label
    ukemi_provider.heal()
    assert desk_on_both.decide("retry").waiting == 25
    assert {each.state for each in handle.map(range(30))} == {"succeeded"}


def test_an_outage_is_one_review(desk, say, ukemi_provider):
    ukemi_provider.fail("overloaded", always=True)
    keyed(lambda n: say()).map(range(3))
    assert desk.review.waiting == 3


def test_of_people_who_answer_at_once_one_wins(desk_on_both):
    handle = keyed(lambda n: ukemi.ask("Who?"))
    review_id = incomplete(handle, 1).review_id

    def answer(name):
        try:
            return decide_review(desk_on_both.journal, review_id, "answer", by=name, text=name).decided_by
        except NotAllowed as error:
            return error

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(answer, "abcd"))
    [winner] = [each for each in results if isinstance(each, str)]
    assert sum(f"{winner} chose to answer" in str(each) for each in results) == 3
    assert handle(1) == winner


@pytest.mark.parametrize(("action", "state"), [("skip", "skipped"), ("fail", "failed")])
def test_skip_and_fail_end_the_task(desk, action, state):
    handle = keyed(lambda n: ukemi.ask("Well?"))
    incomplete(handle, 1)
    desk.decide(action, "not ours")
    assert (incomplete(handle, 1).state, desk.task.attempts, desk.reviews()) == (state, 1, [])
    assert (desk.timeline()[-1].by, desk.timeline()[-1].reason) == ("ada", "not ours")


def test_a_review_closes_when_its_last_task_leaves(desk):
    first, second = keyed(lambda n: None.id).map([1, 2])
    with pytest.raises(NotAllowed, match="a reviewer has to answer"):
        retry_task(desk.journal, first.id, by="olga", in_review=False)
    with pytest.raises(BadAnswer, match="asks no question"):
        desk.decide("answer", "yes")
    assert "test_reviews.py" in desk.review.escalation.traceback
    retry_task(desk.journal, first.id, by="ada")
    assert desk.review.waiting == 1
    cancel_task(desk.journal, second.id, by="ada")
    assert [review.decision for review in list_reviews(desk.journal, decided=True)] == ["cancel"]
    with pytest.raises(NotAllowed, match="cannot cancel a task whose state is cancelled"):
        cancel_task(desk.journal, second.id, by="bob")


def test_workspaces_see_only_their_own(desk_on_both):
    journal, handle = desk_on_both.journal, keyed(lambda n: None.id)
    mine = handle.map(range(3))
    with ukemi.scope(workspace="acme"):
        theirs = incomplete(handle, 0)
    own = {"workspaces": ["default"]}
    assert [task.id for task in list_tasks(journal, limit=2, offset=1, **own)] == [mine[1].id, mine[0].id]
    assert [review.waiting for review in list_reviews(journal, **own)] == [3]
    assert count_tasks(journal, **own) == {"review_required": 3}
    for operation in (
        lambda: find_task(journal, theirs.id, **own),
        lambda: find_review(journal, theirs.review_id, **own),
        lambda: decide_review(journal, theirs.review_id, "skip", by="ada", **own),
        lambda: retry_task(journal, theirs.id, by="ada", **own),
        lambda: cancel_task(journal, theirs.id, by="ada", **own),
        lambda: find_task(journal, "%"),
    ):
        with pytest.raises(NotFound):
            operation()


class Refunds:
    def __init__(self, **options):
        self.paid, self.hints, self.cents, self.times_out = [], [], 10, False

        @ukemi.tool(once_per="ticket", **options)
        def refund(ticket: str, cents: int) -> str:
            self.paid.append(cents)
            if self.times_out:
                raise TimeoutError
            return "refunded"

        @keyed
        def handle(n):
            self.hints.append(ukemi.current().hint)
            if self.cents:
                with contextlib.suppress(Exception):
                    ukemi.Toolbox([refund]).call("refund", {"ticket": "T1", "cents": str(self.cents)})
            return "All done!"

        self.run = lambda: handle.map([1])[0].state


def test_an_approval_is_asked_before_the_intent_and_is_remembered(desk_on_both):
    desk, shop = desk_on_both, Refunds(approve=lambda cents: cents > 5)
    assert (shop.run(), shop.paid, list_effects(desk.journal)) == ("paused_for_review", [], [])
    desk.decide("retry")
    assert (shop.run(), shop.paid) == ("paused_for_review", []), "a retry approves nothing"
    desk.decide("answer", "approve")
    fresh = Refunds(approve=True)
    assert (fresh.run(), fresh.paid) == ("succeeded", [10])
    assert 'refund({"ticket": "T1", "cents": 10})' in fresh.hints[0]


def test_changed_arguments_need_a_new_approval(desk):
    shop = Refunds(approve=True)
    shop.run()
    desk.decide("answer", "approve")
    shop.cents = 100
    assert (shop.run(), shop.paid) == ("paused_for_review", [])
    assert '"cents": 100})? It replaces' in desk.review.summary
    desk.decide("answer", "approve")
    assert (shop.run(), shop.paid) == ("succeeded", [100])


def test_an_approved_call_that_is_never_made_is_no_success(desk):
    shop = Refunds(approve=True)
    shop.run()
    desk.decide("answer", "approve")
    shop.cents = 0
    assert shop.run() == "paused_for_review"
    assert "without the approved call" in desk.review.summary
    desk.decide("answer", "1")
    assert (shop.run(), shop.paid) == ("succeeded", [])


@pytest.mark.parametrize("options", [{"once_per": "cents"}, {"idempotent": True}, {}])
def test_an_approved_call_that_could_not_start_was_not_made(desk, options):
    paid, is_up = [], []
    pay = ukemi.tool(name="pay", approve=True, dependency=lambda: bool(is_up), **options)(lambda cents: paid.append(1))
    handle = keyed(lambda n: ukemi.Toolbox([pay]).call("pay", {"cents": 5}).content)
    incomplete(handle, 1)
    desk.decide("answer", "approve")
    incomplete(handle, 1)
    assert desk.review.escalation.kind == "unmade_call"
    is_up.append(True)
    desk.decide("retry")
    handle(1)
    assert paid == [1]


@pytest.mark.parametrize("options", [{"once_per": "cents"}, {}])
def test_a_model_is_told_of_a_rejection(desk, options):
    pay = ukemi.tool(name="pay", approve=True, **options)(lambda cents: "paid")
    handle = keyed(lambda n: ukemi.Toolbox([pay]).call("pay", {"cents": 5}).content)
    incomplete(handle, 1)
    desk.decide("answer", "reject")
    assert "ada rejected the call" in handle(1)


def test_it_happened_needs_no_result(desk):
    @ukemi.tool(once_per="ticket")
    def refund(ticket: str) -> dict[str, int]:
        raise TimeoutError

    handle = keyed(lambda n: [refund("T1"), "done"])
    incomplete(handle, 1)
    desk.decide("answer", "it happened")
    assert handle(1) == [None, "done"]


def test_a_task_may_return_the_result_that_a_person_did_not_give(desk):
    @ukemi.tool(once_per="n")
    def refund(n: int) -> str:
        raise TimeoutError

    @keyed
    def handle(n: int) -> str:
        if n == 2 and ukemi.current().number == 1:
            raise TimeoutError
        return refund(n) if n == 1 else None

    incomplete(handle, 1)
    desk.decide("answer", "it happened")
    assert handle(1) is None
    assert "cannot be stored" in incomplete(handle, 2).error.root_cause


def test_a_rejected_call_never_runs(desk):
    paid = []
    pay = ukemi.tool(approve=True)(lambda cents: paid.append(cents))
    handle = keyed(lambda n: pay(5))
    incomplete(handle, 1)
    desk.decide("answer", "reject")
    assert (incomplete(handle, 1).state, paid, desk.reviews()) == ("failed", [], [])


@pytest.mark.parametrize(("answer", "payments"), [("it happened", 1), ("it did not happen", 2)])
def test_an_unknown_effect_is_no_success_and_one_answer_carries_on(desk_on_both, answer, payments):
    shop = Refunds()
    shop.times_out = True
    assert shop.run() == "paused_for_review"
    desk_on_both.decide("retry")
    assert (shop.run(), len(shop.paid)) == ("paused_for_review", 1)
    shop.times_out = False
    desk_on_both.decide("answer", answer)
    assert (shop.run(), len(shop.paid)) == ("succeeded", payments)


@pytest.mark.parametrize("settle", [settle_and_resume, settle_effect])
def test_settling_the_effect_answers_its_review(desk, settle):
    shop = Refunds()
    shop.times_out = True
    shop.run()
    settle(desk.journal, desk.review.effect_id, happened=True, result="refunded", by="ada")
    assert (shop.run(), shop.paid) == ("succeeded", [10])
    assert list_reviews(desk.journal, decided=True)[0].decided_by == "ada"


def test_steps_replay_at_any_depth_and_in_loops(desk):
    paid = []

    def work(name):
        return ukemi.step(name, lambda: paid.append(name) or len(paid))

    @ukemi.task
    def handle():
        found = ukemi.step("outer", lambda: [work("inner"), work("inner")]), [work("loop") for _ in range(2)]
        if ukemi.current().number == 1:
            raise TimeoutError
        return [*found, work("inner")]

    assert handle() == [[1, 2], [3, 4], 5]
    assert work("outside") == 6


def test_a_step_replays_when_an_inner_layer_repeats_it(desk):
    paid = []

    @ukemi.recover
    def fetch(n):
        found = ukemi.step("fetch", lambda: paid.append(n) or n)
        if ukemi.current().number == 1:
            raise TimeoutError
        return found

    assert ukemi.task(lambda: [fetch(1), fetch(2)])() == paid == [1, 2]


def test_async_steps_replay(desk):
    paid = []

    async def work(n):
        paid.append(n)
        return n

    @ukemi.task
    async def handle():
        found = await asyncio.gather(*(ukemi.step("work", lambda n=n: work(n)) for n in range(3)))
        if ukemi.current().number == 1:
            raise TimeoutError
        return [*found, ukemi.step("plain", lambda: "sync")]

    assert (asyncio.run(handle()), paid) == ([0, 1, 2, "sync"], [0, 1, 2])


def test_a_step_does_not_replay_a_swallowed_failure(desk, say, ukemi_provider):
    ukemi_provider.fail("overloaded", times=3)

    def summarise():
        try:
            return say()
        except Exception:
            return "Sorry."

    assert ukemi.task(lambda: ukemi.step("summary", summarise))().startswith("Hello")


def test_no_secret_is_written_or_shown(sqlite_location, caplog):
    desk = Desk(sqlite_location)
    key = "sk-proj-" + "a1B2c3D4" * 5

    @ukemi.task
    def handle(n):
        if n:
            ukemi.ask(f"Use {key}?", [f"yes, {key}", "no"])
        raise errors.RetryableError(f"GET https://api.test/?api_key={key} failed", hint=f"try {key}")

    handle.map([0, 1])
    decide_review(desk.journal, desk.reviews()[0].id, "retry", by="ada", text=f"use {key}")
    recorder.flush()
    with contextlib.closing(sqlite3.connect(sqlite_location)) as database:
        assert key not in "".join(database.iterdump()) + caplog.text
    shown = find_task(desk.journal, handle.submit({"api_key": key}).id).to_dict()
    assert key not in str(shown)
