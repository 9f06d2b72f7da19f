import pytest

from tests.gateway.running import in_process, toml_for


@pytest.fixture
def provider(ukemi_provider):
    return ukemi_provider


@pytest.fixture
def gateway(toml, monkeypatch, provider):
    """Starts a gateway, and returns its URL. By default its route "smart" is the provider's "primary"."""
    monkeypatch.setenv("PRIMARY_KEY", "key-of-the-primary")
    monkeypatch.setenv("BACKUP_KEY", "key-of-the-fallback")
    monkeypatch.delenv("UKEMI_GATEWAY_TOKENS", raising=False)
    started = []

    def start(*entries, upstream=None, more="", after="", host="127.0.0.1"):
        first = {"base_url": provider.base_url, "model": "primary", "api_key_env": "PRIMARY_KEY"}
        toml(more + "\n" + toml_for(smart=[first | entry for entry in entries or [{}]]) + after)
        started.append(in_process(upstream, host))
        return started[-1].__enter__()

    yield start
    for running in started:
        running.__exit__(None, None, None)
