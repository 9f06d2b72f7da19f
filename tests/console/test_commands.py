import json
import subprocess

import httpx
import pytest
from typer.testing import CliRunner

import ukemi
from tests.console.support import asks, printed_link, running, stopped
from tests.support import eventually
from ukemi._cli import build
from ukemi._console.server import listen
from ukemi._reviews.people import BadMember
from ukemi.errors import SettingsError


def users(*arguments):
    result = CliRunner().invoke(build(["users"]), ["users", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_people_and_tokens_are_managed_from_the_command_line(console):
    users("add", "ana", "--role", "operator")
    users("add", "ana", "--role", "reviewer")
    users("add", "ana", "--role", "owner", "--workspace", "acme")
    users("duty", "ana", "on")
    assert json.loads(users("--json")) == [
        {"name": "ana", "workspace": "acme", "role": "owner", "on_duty": False},
        {"name": "ana", "workspace": "default", "role": "reviewer", "on_duty": True},
    ]
    tokens = [users("token", "ana", "--label", label).removesuffix("\n") for label in ("ci", "cron", "pager")]

    def statuses():
        asked = (console.nobody().get("/metrics", headers={"authorization": f"Bearer {token}"}) for token in tokens)
        return [answer.status_code for answer in asked]

    assert statuses() == [200, 200, 200]
    users("revoke", next(each["id"] for each in json.loads(users("tokens", "--json")) if each["label"] == "ci"))
    users("revoke", tokens[1])
    users("remove", "ana", "--workspace", "acme")
    assert statuses() == [401, 401, 200]
    users("revoke", "ana")
    assert statuses() == [401, 401, 401]
    assert users("link", "ana").startswith("http://127.0.0.1:8480/login?invite=")
    users("remove", "ana")
    assert json.loads(users("list", "--json")) == []


def test_mistakes_are_named(sqlite_location):
    ukemi.configure(journal=sqlite_location)
    users("add", "ana", "--role", "owner")
    for arguments, cause in {
        ("token", "ben"): "nobody called 'ben'",
        ("add", "a b", "--role", "owner"): "cannot be a name",
        ("add", "ben", "--role", "owner", "--workspace", ""): "workspace's name",
        ("duty", "ana", "on", "--workspace", "acme"): "not a member",
        ("revoke", ""): "no token",
    }.items():
        with pytest.raises(BadMember, match=cause):
            users(*arguments)
    with listen("127.0.0.1", 0) as taken, pytest.raises(SettingsError, match="already in use"):
        listen(*taken.getsockname())


@pytest.mark.slow
def test_the_first_start_prints_a_link_and_the_server_moves_reviews_on(toml, sqlite_location):
    toml(f"journal = '{sqlite_location}'\n[console]\nreassign_after = 0.1")
    users("add", "ana", "--role", "reviewer", "--workspace", "acme")
    users("duty", "ana", "on", "--workspace", "acme")
    review_id = stopped(asks, "acme").review_id
    with running("serve", "--port", "0", stderr=subprocess.PIPE) as first, httpx.Client(trust_env=False) as client:
        inbox = client.get(printed_link(first), follow_redirects=True)
        assert "Account: admin" in inbox.text
        eventually(lambda: "with the owners" in client.get(inbox.url.join(f"/reviews/{review_id}")).text)
        first.terminate()
        assert "Traceback" not in first.stderr.read()
    assert first.returncode == 0
    with running("serve", "--port", "0") as second:
        assert "ukemi console on" in second.stdout.readline()
        assert "ukemi users link" in second.stdout.readline()
