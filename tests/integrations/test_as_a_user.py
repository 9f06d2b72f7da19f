"""The examples, the skill and the comparison, run as a user would."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(*arguments, cwd=None, fails=False):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


@pytest.mark.slow
def test_the_example_recovers(framework, tmp_path):
    printed = python(EXAMPLES / f"{framework.name}_agent.py", cwd=tmp_path)
    assert printed.startswith("Order 7 arrives on Friday.")
    assert "moved to small" in printed
    assert "find_order" in printed


@pytest.mark.slow
def test_a_hand_built_graph_resumes_in_another_process(tmp_path):
    example = EXAMPLES / "langgraph_review.py"
    assert python(example, cwd=tmp_path) == "Looking up the price.\npaused_for_review\n"
    (review,) = json.loads(python("-m", "ukemi", "review", "list", "--json", cwd=tmp_path))
    assert review["summary"] == "Refund 1250 cents for order 7?"
    python("-m", "ukemi", "review", "answer", review["id"], "no", cwd=tmp_path)
    assert python(example, cwd=tmp_path) == "declined\n"


@pytest.mark.parametrize(
    ("integration", "module", "package"),
    [
        ("pydantic_ai", "pydantic_ai", "pydantic-ai-slim"),
        ("langchain", "langchain", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
    ],
)
def test_a_missing_framework_is_named(integration, module, package, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == module]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"ukemi.integrations.{integration}")
    with pytest.raises(ModuleNotFoundError, match=f"pip install --upgrade {package}"):
        __import__(f"ukemi.integrations.{integration}")


def test_the_skill_is_well_formed_and_names_real_flags():
    from typer.testing import CliRunner

    from ukemi._cli import build

    def ukemi(*arguments):
        return CliRunner().invoke(build([arguments[0]]), list(arguments), env={"COLUMNS": "200"}).output

    before, front, body = ukemi("skill").split("---\n", 2)
    fields = yaml.safe_load(front)
    assert before == ""
    assert re.fullmatch(r"[a-z]+(-[a-z]+)*", fields["name"])
    assert 0 < len(fields["description"]) <= 1024
    helps = re.sub(r"\x1b\[[\d;]*m", "", ukemi("run", "--help") + ukemi("diagnose", "--help"))
    flags = re.findall(r"--[a-z][a-z-]+", body)
    assert flags
    assert [flag for flag in flags if flag not in helps] == []


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["OpenAI SDK loop", "Pydantic AI", "LangChain", "OpenAI Agents SDK"])
def test_with_ukemi_each_ticket_of_the_comparison_is_done_or_in_review(agent):
    from benchmarks.bench_comparison import UKEMI, batch, measure, misses

    tickets = batch(seed=2, each=1, healthy=2)
    assert misses(measure(agent, UKEMI, tickets), tickets) == []
