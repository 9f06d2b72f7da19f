"""Delivery and alerts in real scripts, workers and servers."""

import pytest

from tests.support import eventually, free_port
from tests.tasks.processes import machine_in

JOBS = """
import sys, ukemi

@ukemi.task(once_per="n", name="handle")
def handle(n: int) -> None:
    ukemi.ask(f"Refund order {n}?", ["yes", "no"])

if __name__ == "__main__":
    print([outcome.state for outcome in handle.map(map(int, sys.argv[1:]))], flush=True)
"""


@pytest.fixture
def machine(tmp_path, sqlite_location, receiver):
    (tmp_path / "jobs.py").write_text(JOBS)
    with machine_in(tmp_path, sqlite_location) as machine:
        yield machine


def test_a_script_sends_its_reviews_and_alerts_before_it_exits(machine, receiver):
    assert machine.start("jobs.py", "1", "2").wait() == 0
    assert sorted(receiver.types()) == ["alert.fired", "review.opened", "review.opened"]


@pytest.mark.slow
def test_a_service_that_hangs_holds_up_neither_the_tasks_nor_the_exit(machine, receiver):
    receiver.script = [receiver.hang] * 10
    script = machine.start("jobs.py", "1")
    assert script.wait(60) == 0 and "paused_for_review" in machine.log(script)
    assert "has yet to be delivered" in machine.log(script)
    assert machine.json("metrics")[0]["undelivered"][0]["waiting"] == 1


@pytest.mark.slow
def test_a_worker_sends_what_a_killed_script_was_sending(machine, receiver):
    receiver.script = [receiver.hang]
    script = machine.start("jobs.py", "1")
    eventually(lambda: receiver.requests)
    script.kill(), script.wait()
    machine.worker(module="jobs.py")
    assert eventually(receiver.types) == ["review.opened"]
    assert len({headers["webhook-id"] for _, _, headers, _ in receiver.requests}) == 1


@pytest.mark.slow
def test_a_server_and_a_worker_between_them_send_everything_once(machine, receiver):
    script = machine.start("jobs.py", "1", "2", "3", HOOK_SECRET="")
    assert script.wait() == 0 and "HOOK_SECRET" in machine.log(script) and not receiver.requests
    server = machine.start("-m", "ukemi", "serve", "--port", str(free_port()))
    eventually(receiver.types)
    worker = machine.worker(module="jobs.py")
    eventually(lambda: "worker ready" in machine.log(worker) and len(receiver.received) == 4)
    for process in (server, worker):
        process.terminate(), process.wait()
    assert sorted(receiver.types()) == ["alert.fired", *["review.opened"] * 3]


@pytest.mark.slow
def test_a_decision_on_the_command_line_reaches_the_pull_request(machine, github):
    del machine.env["UKEMI_JOURNAL"]
    (machine.folder / "jobs.py").write_text(JOBS.replace('name="handle"', 'reference=lambda n: "acme/shop#7"'))
    machine.start("jobs.py", "1").wait()
    assert "waits for an answer" in github.own()[0]
    [task] = machine.json("tasks")
    machine.ukemi("tasks", "cancel", task["id"])
    [comment] = github.own()
    assert "was cancelled" in comment


@pytest.mark.slow
def test_track_sends_the_alert_that_it_sets_off(machine, slack):
    for _ in range(3):
        assert machine.ukemi("track", "escalated").returncode == 0
    assert [message.splitlines()[0] for message in slack.messages] == ["Alert in default: escalations"]
