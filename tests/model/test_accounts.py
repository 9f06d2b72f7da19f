"""Whose key a request goes out under, where it goes, and who shares a bench."""

import copy

import openai
import pytest

import ukemi
from tests.model.asking import ask, connect, request
from ukemi import Target
from ukemi.errors import SettingsError
from ukemi.testing import Provider

PAID = Target("paid", api_key="key-of-the-fallback")


def keys(provider):
    return [sent.key for sent in provider.requests]


def test_a_fallbacks_key_does_not_follow_a_copy_to_another_endpoint(ukemi_provider):
    client = ukemi.wrap(connect("chat", ukemi_provider.url), fallbacks=[PAID])
    with Provider() as elsewhere:
        elsewhere.fail("no_credit")
        assert ask(client.with_options(base_url=elsewhere.base_url), "chat", request("chat")).error
    assert keys(elsewhere) == ["key-of-the-primary"]


@pytest.mark.parametrize(("key", "spends"), [("key-of-a-tenant", False), ("key-of-the-primary", True)])
def test_wrapping_again_gives_another_key_no_claim_on_a_fallback(key, spends, ukemi_provider):
    ukemi_provider.fail("no_credit")
    client = ukemi.wrap(connect("chat", ukemi_provider.url), fallbacks=[PAID])
    ask(ukemi.wrap(client.with_options(api_key=key)), "chat", request("chat"))
    assert keys(ukemi_provider) == [key] + ["key-of-the-fallback"] * spends


@pytest.mark.parametrize("format", ["chat", "messages"])
def test_a_shallow_copy_recovers_under_its_own_key(format, ukemi_provider, clock):
    client = ukemi.wrap(connect(format, ukemi_provider.url))
    ask(client, format, request(format))
    twin = copy.copy(client)
    twin.api_key = "key-of-a-tenant"
    ukemi_provider.fail("overloaded")
    assert not ask(twin, format, request(format)).error
    assert keys(ukemi_provider) == ["key-of-the-primary", "key-of-a-tenant", "key-of-a-tenant"]


@pytest.mark.parametrize(
    "tenant",
    [
        lambda name: {"project": name},
        lambda name: {"organization": name},
        lambda name: {"default_headers": {"Ocp-Apim-Subscription-Key": name}},
    ],
    ids=["project", "organization", "a proxy's key"],
)
def test_one_tenants_empty_account_does_not_bench_another(tenant, ukemi_provider):
    ukemi_provider.fail("no_credit")
    client = ukemi.wrap(connect("chat", ukemi_provider.url))
    heard = [ask(client.with_options(**tenant(name)), "chat", request("chat")) for name in "aab"]
    assert ([bool(each.error) for each in heard], len(ukemi_provider.requests)) == ([True, True, False], 2)


@pytest.mark.parametrize("fallback", ["backup", Target("backup", api_key="key-of-the-fallback")])
def test_a_client_tied_to_an_azure_deployment_really_moves(fallback, ukemi_provider):
    ukemi_provider.fail("unknown_model", model="tied", always=True)
    bare = openai.AzureOpenAI(azure_endpoint=ukemi_provider.url, azure_deployment="tied", api_key="k", api_version="v")
    assert not ask(ukemi.wrap(bare, fallbacks=[fallback]), "chat", request("chat")).error
    assert ukemi_provider.requests[-1].path == "/openai/deployments/backup/chat/completions?api-version=v"


def test_headers_that_would_never_be_sent_are_refused():
    with pytest.raises(SettingsError, match="its own api_key or base_url"):
        Target("backup", headers={"x-route": "eu"})
