import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import ukemi
from tests.support import eventually
from tests.tasks.conftest import incomplete
from ukemi import errors
from ukemi._cli import build


def run(*arguments):
    result = CliRunner().invoke(build(list(arguments[:1])), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def listed(*arguments):
    return json.loads(run(*arguments, "--json"))


@pytest.fixture
def handle(desk, clock):
    @ukemi.task(once_per="ticket", task_type="refund")
    def handle(ticket):
        if ticket == "asks":
            return ukemi.ask("Refund \x1b[2Jor replace?", ["refund", "replace"])
        if ticket == "fails" and ukemi.current().hint != "Use the archive.":
            raise errors.RetryableError("The order is missing.", hint="Search by mail address.")
        return "done"

    handle.map(["fine", "asks", "fails"], concurrency=1)
    return handle


def test_a_review_states_all_that_a_person_needs(handle):
    asks, fails = listed("review", "list")
    assert listed("review") == [asks, fails] and listed("review", "--workspace", "other", "list") == []
    assert "\x1b" not in run("review") + run("review", "show", asks["id"])
    shown = run("review", "show", fails["id"][:6])
    for line in (
        *('Task        handle(ticket="fails")', "Agent       tests.tasks.test_commands.handle", "Attempts    3"),
        "Last error  AGENT.DECLARED.RETRYABLE: The order is missing.",
        *("Tried       attempt 1: ", "Why         all 3 attempts have failed", "Needed      "),
        *("1.  retry", "2.  skip this task and continue"),
    ):
        assert line in shown


def test_answers_are_recorded_and_reach_the_task(handle):
    asks, fails = listed("review", "list")
    assert "Answered: replace. 1 task is queued." in run("review", "answer", asks["id"], "2")
    run("review", "retry", fails["id"], "--guidance", "Use the archive.")
    assert [each.value for each in handle.map(["asks", "fails"])] == ["replace", "done"]
    assert (listed("review", "list"), run("review")) == ([], "No reviews are open.\n")
    decided = listed("review", "show", asks["id"])
    assert decided["decided_by"] and decided["decided_at"] and decided["options"] == []
    assert len(listed("review", "list", "--decided")) == 2
    with pytest.raises(errors.AgentTickError, match=r"already decided: .* chose to answer \(replace\)"):
        run("review", "skip", asks["id"])


def test_tasks_are_listed_filtered_cancelled_and_retried(handle):
    asks, fails = listed("review", "list")
    run("review", "fail", asks["id"], "--note", "not ours")
    run("tasks", "cancel", fails["task_id"][:12])
    assert [task["state"] for task in listed("tasks")] == ["cancelled", "failed", "succeeded"]
    assert len(listed("tasks", "list", "--state", "failed", "--state", "cancelled")) == 2
    assert len(listed("tasks", "--type", "refund", "--limit", "1")) == 1
    assert listed("tasks", "--workspace", "acme") == listed("tasks", "--type", "other", "list") == []
    assert listed("tasks", "retry", asks["task_id"])["state"] == "queued"
    assert 'queued     handle(ticket="asks")' in run("tasks")
    assert CliRunner().invoke(build(["tasks"]), ["tasks", "--state", "done"]).exit_code == 2


def test_why_shows_each_attempts_result_hint_reason_delay_and_attempts_left(handle):
    _, fails = listed("review", "list")
    run("review", "skip", fails["id"], "--note", "a duplicate")
    story = run("why", fails["task_id"][:12])
    for line in (
        *("attempt 2: AGENT.DECLARED.RETRYABLE", "Hint given: Search by mail address."),
        *("Next: retry in 20 s, because a hint can mend it; attempts left: 1", "chose to skip: a duplicate"),
    ):
        assert line in story
    assert [each["state"] for each in listed("why", fails["id"])["timeline"]] == [
        *("waiting", "waiting", "paused_for_review", "skipped")
    ]


def test_settling_an_effect_resumes_its_task(desk):
    @ukemi.tool(once_per="ticket")
    def refund(ticket: str) -> str:
        raise TimeoutError

    handle = ukemi.task(once_per="ticket", name="handle")(lambda ticket: refund(ticket))
    incomplete(handle, "T1")
    said = run("effects", "settle", desk.review.effect_id, "--happened", "--result", '"re_1"')
    assert ("1 task that waited on it is queued." in said, handle("T1")) == (True, "re_1")


def on_a_terminal(desk, arguments, typed=b""):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    env = os.environ | {"UKEMI_JOURNAL": desk.journal.location, "TERM": "xterm"}
    process = subprocess.Popen([sys.executable, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        terminal.write(typed)
        shown = b""
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:
            pass  # how Linux says that the other end has closed
    assert eventually(lambda: process.poll() is not None) and process.returncode == 0, shown
    return shown.decode()


@pytest.mark.slow
def test_bare_review_walks_through_the_open_ones_on_a_terminal(desk, handle):
    shown = on_a_terminal(desk, ["-m", "ukemi", "review"], b"9\n1\n1\nUse the archive.\n")
    assert all(text in shown for text in ("Review 2 of 2", "Type a number from 1 to 4", "No reviews are open."))
    assert [each.value for each in handle.map(["asks", "fails"])] == ["refund", "done"]


@pytest.mark.slow
def test_a_batch_shows_a_progress_bar_on_a_terminal(desk):
    assert "0/3" in on_a_terminal(desk, ["-c", "import ukemi; ukemi.task(lambda n: n).map(range(3))"])


def pasted(line, folder):
    """What a shell in `folder` prints for the command at the end of `line`."""
    command = re.search(r"(UKEMI_JOURNAL=\S+ )?ukemi review .*", line)[0]
    program = f"{shlex.quote(sys.executable)} -m ukemi review"
    shell = ["sh", "-c", command.replace("ukemi review", program)]
    return subprocess.run(shell, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_commands_work_as_printed_when_only_the_script_names_the_journal(sqlite_location, tmp_path):
    ukemi.configure(journal=sqlite_location)
    handle = ukemi.task(once_per="n", name="handle")(lambda n: ukemi.ask("By how much?", ["-1", "1"]))
    with pytest.raises(errors.TaskIncomplete) as raised:
        handle(1)
    [first] = [line for line in pasted(str(raised.value), tmp_path).splitlines() if line.startswith("1.")]
    pasted(first, tmp_path)
    assert handle(1) == "-1"


def test_a_task_without_a_key_is_not_said_to_resume_with_its_script(desk):
    outcome = incomplete(ukemi.task(name="handle")(lambda: ukemi.ask("Well?")))
    assert "would start a new task" in run("review", "answer", outcome.review_id, "yes")
