"""`ukemi run` as a process: streams, exit codes, signals, retries and time limits."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.command.conftest import UKEMI
from tests.support import eventually

HICCUP = "echo 'npm ERR! code ECONNRESET' >&2; exit 1"


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_healthy_command_goes_through_untouched(project):
    done = project.run("sh", "-c", r"printf '\033[31mred\377\r\n'; printf warn >&2", text=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"\x1b[31mred\xff\r\n", b"warn")
    assert project.report["result"] == "passed"


def test_a_transient_failure_is_retried_with_the_same_input(project):
    script = f"wc -c; [ -e seen ] && exit; touch seen; {HICCUP}"
    done = project.run("--", "sh", "-c", script, input="x" * 300_000)
    assert (done.returncode, done.stdout.split()) == (0, ["300000", "300000"])
    assert (project.report["result"], project.steps) == ("flaky", ["retry", None])


def test_retries_end_and_the_exit_code_is_the_commands(project):
    project.write({"given": "line\n"})
    with (project.root / "given").open() as given:
        done = project.run("--", "sh", "-c", "cat; echo 'E: Could not get lock /x' >&2; exit 100", stdin=given)
    assert (done.returncode, done.stdout) == (100, "line\n" * 3)
    assert "needs a person" in done.stderr


@pytest.mark.slow
def test_a_rule_of_the_project_outranks_a_report_of_tests(project):
    rule = '[[rules]]\ncode = "COMMAND.PROCESS.BUSY"\nmatch = "emulator is booting"\n'
    project.write({"ukemi.toml": project.read("ukemi.toml") + rule})
    project.run("--", "sh", "-c", "echo 'the emulator is booting'; echo '--- FAIL: TestA (0.00s)'; exit 1")
    assert project.steps == ["retry", "retry", "escalate"]


def test_an_expected_failure_is_not_recovered(project):
    done = project.run("--expect-failure", "--fix", "touch fixed", "--", "sh", "-c", f"echo ran; {HICCUP}")
    assert (done.returncode, done.stdout, project.report["result"]) == (1, "ran\n", "expected_failure")
    assert not (project.root / "fixed").exists()


@pytest.mark.parametrize(
    ("argv", "code", "said"),
    [
        (["no-such-program"], 127, "no-such-program cannot be run"),
        pytest.param(["./ukemi.toml"], 126, "Permission denied", marks=pytest.mark.slow),
        (["sh", "-c", "kill -9 $$"], 137, "killed by signal 9"),
    ],
)
def test_exit_codes_are_those_of_a_shell(project, argv, code, said):
    done = project.run("--", *argv)
    assert (done.returncode, project.steps) == (code, ["escalate"])
    assert said in done.stderr


@pytest.mark.slow
def test_a_timeout_ends_all_that_the_command_started(project):
    script = "trap '' TERM; sleep 600 & echo $!; setsid sleep 600 & echo $!; wait"
    done = project.run("--timeout", "2", "--attempts", "1", "--", "sh", "-c", script)
    assert done.returncode == 124
    first, second = map(int, done.stdout.split())
    eventually(lambda: is_gone(first) and is_gone(second))


@pytest.mark.parametrize("name", ["TERM", pytest.param("INT", marks=pytest.mark.slow)])
def test_a_signal_is_passed_on_and_ends_recovery(project, name):
    script = f"trap 'echo ECONNRESET; exit 9' {name}; echo ready; while :; do sleep 0.1; done"

    def heed_interrupts():  # a test run in the background inherits an ignored SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with project.start("--", "sh", "-c", script, stdout=subprocess.PIPE, preexec_fn=heed_interrupts) as running:
        assert running.stdout.readline() == b"ready\n"  # so output is not held back
        running.send_signal(signal.Signals[f"SIG{name}"])
        assert (running.stdout.read(), running.wait()) == (b"ECONNRESET\n", 9)
    assert project.report["result"] == "interrupted"


@pytest.mark.slow
def test_a_signal_ends_a_wait(project):
    script = "echo 'HTTP 429 Too Many Requests: retry after 100 seconds'; exit 1"
    with project.start("--", "sh", "-c", script, stderr=subprocess.PIPE, text=True) as running:
        assert any("running again in 100.0 s" in line for line in running.stderr)
        running.terminate()
        assert running.wait() == 143
    assert project.report["result"] == "interrupted"


@pytest.mark.slow
def test_a_reader_that_leaves_ends_the_command(project):
    with project.start("--", "yes", stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.stdout.close()
        assert running.wait() == 141
    assert len(project.report["attempts"]) == 1


@pytest.mark.slow
def test_a_process_left_in_the_background_does_not_hold_the_run(project):
    daemon = int(project.run("--", "sh", "-c", "sleep 600 & echo $!").stdout)
    assert not is_gone(daemon)
    os.kill(daemon, signal.SIGKILL)


@pytest.mark.slow
def test_a_terminal_stays_a_terminal(project):
    screen, terminal = os.openpty()
    check = "import os; print(os.isatty(1), os.isatty(2))"
    assert project.start("--", sys.executable, "-c", check, stdout=terminal, stderr=terminal).wait() == 0
    assert os.read(screen, 100) == b"True True\r\n"
    os.close(screen)
    os.close(terminal)


@pytest.mark.slow
@pytest.mark.parametrize(("redirection", "code"), [("<&- >&-", 0), (">/dev/full", 1)])
def test_closed_streams_do_no_harm_and_lost_output_is_a_failure(project, redirection, code):
    assert project.call("sh", "-c", f'"$@" {redirection}', "-", *UKEMI, "run", "echo", "hi").returncode == code


@pytest.mark.slow
def test_a_report_that_cannot_be_written_stops_the_run_before_it_starts(project):
    done = project.run("--report", "ukemi.toml/report.json", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot write the report" in done.stderr
