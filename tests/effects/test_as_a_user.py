"""The public tool and the real command, each in a process of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def python(folder, *arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_the_examples_in_the_docs_run_and_a_second_run_pays_nothing(tmp_path):
    page = (Path(__file__).parents[2] / "docs/side-effects.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    runs = [python(tmp_path, "-c", script) for _ in range(2)]
    assert [(run.returncode, run.stdout) for run in runs] == [(0, "paying T-1\n"), (0, "")], runs


KILLED_AFTER_PAYING = """
import os, signal, ukemi

@ukemi.tool(once_per="ticket")
def refund(ticket: str, cents: int) -> tuple[str, int]:
    print("paid", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

print(refund("T1", 1250))
"""


def test_kill_9_after_paying_asks_a_person_and_never_pays_again(tmp_path, journal_location):
    def run(*arguments):
        return python(tmp_path, *arguments, UKEMI_JOURNAL=journal_location)

    assert run("-c", KILLED_AFTER_PAYING).stdout == "paid\n"
    again = run("-c", KILLED_AFTER_PAYING)
    assert again.stdout == ""
    assert "OutcomeUnknown" in again.stderr and "died while it ran" in again.stderr
    [lost] = json.loads(run("-m", "ukemi", "effects", "list", "--state", "unknown", "--json").stdout)
    assert "may or may not have happened" in run("-m", "ukemi", "why", lost["id"]).stdout
    run("-m", "ukemi", "effects", "settle", lost["id"], "--happened", "--result", '["re_1", 1250]')
    assert run("-c", KILLED_AFTER_PAYING).stdout == "('re_1', 1250)\n"
