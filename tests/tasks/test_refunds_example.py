import runpy
from pathlib import Path

import pytest

from tests.support import eventually
from tests.tasks.processes import machine_in

FOLDER = Path(__file__).parents[2] / "examples" / "refunds"
SCRIPT = str(FOLDER / "refunds.py")
stand_ins = runpy.run_path(str(FOLDER / "stand_ins.py"))
OWED = sorted(f"{ticket} re_{ticket} {order['cents']}" for ticket, order in stand_ins["ORDERS"].items())

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "ukemi.toml").write_text((FOLDER / "ukemi.toml").read_text())
    with machine_in(tmp_path, "") as machine:
        machine.env.pop("OPENAI_BASE_URL", None)
        yield machine


def paid(machine):
    return machine.lines(".ukemi/payments.log")


def reported_done(machine, script):
    return {line.split()[0] for line in machine.log(script).splitlines() if " succeeded Refunded: " in line}


def test_faults_a_timeout_a_kill_and_no_credit_end_in_one_review(machine, ukemi_provider):
    provider, model = ukemi_provider, {"OPENAI_BASE_URL": ukemi_provider.base_url, "OPENAI_API_KEY": "dummy-key"}
    provider.script = stand_ins["script"]
    provider.fail("overloaded", rate=0.05, seed=1).fail("rate_limit", after=20).fail("reset", after=40)

    killed = machine.start(SCRIPT, **model)
    eventually(lambda: len(paid(machine)) >= 2)
    killed.kill()
    killed.wait()
    assert machine.json("tasks", "--state", "running"), "the kill came while tasks were running"

    script = machine.start(SCRIPT, **model)
    eventually(lambda: len(paid(machine)) >= 25, 120)
    provider.heal()
    provider.fail("no_credit", always=True)
    assert script.wait(150) == 1
    assert sum(request.fault == "no_credit" for request in provider.requests) <= 8
    [review] = machine.json("review", "list")
    done = reported_done(machine, script)
    assert (review["error"]["cause"], len(done) + review["waiting"]) == ("quota", 50)
    assert done <= {line.split()[0] for line in paid(machine)} and len(done) < 50

    provider.heal()
    assert machine.ukemi("review", "retry", review["id"]).returncode == 0
    script = machine.start(SCRIPT, **model)
    assert script.wait(150) == 0
    assert f"{len(done)} reused, {50 - len(done)} ran; 50 succeeded." in machine.log(script)
    assert (sorted(paid(machine)), len(reported_done(machine, script))) == (OWED, 50)
    assert machine.json("review", "list") == []
    [slow] = [each for each in machine.json("effects", "list") if each["key"] == stand_ins["SLOW_TICKET"]]
    assert slow["error"], "that refund timed out"


def test_it_runs_as_its_docstring_says(machine):
    assert machine.start(SCRIPT).wait(150) == 1
    [review] = machine.json("review", "list")
    machine.ukemi("review", "retry", review["id"])
    assert machine.start(SCRIPT).wait(150) == 0
    assert sorted(paid(machine)) == OWED
