import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ukemi._diagnosis import redact as module
from ukemi._diagnosis.engine import diagnose
from ukemi._diagnosis.redact import MASK, redact, remember_secret

SECRET = "Zq7xW9pLm2Rt5Vb8Kd3Hs6"
HIDING_PLACES = [
    f"https://api.test/v1?key={SECRET}&alt=json",
    f"https://api.test/v1?page=2&access_token={SECRET}",
    f"https://api.test/a?X-Amz-Signature={SECRET}",
    f"postgresql://app:{SECRET}@db.test/shop",
    f"redis://:p@ss{SECRET}@cache.test",
    f"https://{SECRET}@git.test/repo",
    f"Authorization: Bearer {SECRET}",
    f"{{'authorization': 'Basic {SECRET}=='}}",
    f"Authorization: {SECRET}",
    f"[(b'authorization', b'Bearer {SECRET}')]",
    f"[(b'x-api-key', b'{SECRET}')]",
    f"x-api-key: {SECRET}",
    f"Ocp-Apim-Subscription-Key: {SECRET}",
    f"Cookie: theme=dark; session={SECRET}",
    f'{{"api_key": "{SECRET}"}}',
    f'{{"token": "{SECRET}"}}',
    f'{{"accessToken": "{SECRET}"}}',
    f'{{"password": "two words {SECRET}"}}',
    json.dumps(json.dumps({"client_secret": SECRET})),
    f"Client(api_key='{SECRET}')",
    f"OPENAI_API_KEY={SECRET}",
    f"host=db password={SECRET} user=app",
    f"deploy --token {SECRET} --fast",
    f"Incorrect API key provided: {SECRET}.",
    *(f"the key {prefix}{SECRET} failed" for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_", "AIza")),
    f"line one\\nsk-{SECRET}",
    f"ya29.{SECRET}",
    f"eyJhbGciOiJIUzI1NiJ9.{SECRET}.c2ln",
    f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    f"https://hooks.slack.com/services/T0/B0/{SECRET}",
    f"https://api.test/bot12345678:{SECRET}{SECRET}/sendMessage",
]


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(module, "_known", {})


@pytest.mark.parametrize("text", HIDING_PLACES)
def test_whatever_is_shaped_like_a_secret_is_masked(text):
    masked = redact(text)
    assert SECRET not in masked
    assert MASK in masked
    assert redact(masked) == masked


@pytest.mark.parametrize("text", HIDING_PLACES)
def test_a_diagnosis_holds_no_secret(text):
    for failure in (text, f"Connection refused: {text}", f"{'word ' * 55}timed out {text}", RuntimeError(text)):
        found = diagnose(failure)
        assert SECRET[:8] not in f"{found} {found._facts}"


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096 and max_output_tokens: 100000",
        '{"prompt_tokens": "1200", "key": "ticket-17", "idempotency_key": "refund-17"}',
        "Invalid API key: please check your settings",
        "The password: required",
        "Bearer authentication is needed",
        "Unexpected token: identifier",
        "https://api.test:8443/v1/users/@me?page=2",
        "git@git.test:shop/api.git",
        "the task-scheduler and disk-usage-report in Asia",
        "request 6c1e0b52-77aa-4c1d-9e3f-0123456789ab at commit 3fa91c2b70e4d8",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_a_remembered_secret_is_masked_in_any_shape():
    remember_secret("correct horse/battery")
    remember_secret("correct horse/battery staple")
    remember_secret("none")
    text = "correct horse/battery staple, correct%20horse%2Fbattery, none"
    assert redact(text) == f"{MASK}, {MASK}, none"


def test_a_remembered_secret_is_not_quoted_as_evidence():
    remember_secret("plain-words-here")
    found = diagnose("The API key plain-words-here is invalid")
    assert (found.cause, found.evidence) == ("auth", 'the wording "API key ... is invalid"')
    assert "plain" not in found.root_cause


def test_the_secrets_remembered_are_bounded():
    for number in range(1100):
        remember_secret(f"client-{number:05}")
    assert redact("client-00000 client-01099") == f"client-00000 {MASK}"


@given(st.text(), st.text(min_size=8), st.text())
def test_no_remembered_secret_survives(before, secret, after):
    remember_secret(secret)
    assert secret not in redact(before + secret + after) or secret in MASK
