"""Takes secrets out of text: those that ukemi was handed, and whatever is shaped like one."""

from __future__ import annotations

import re
from urllib.parse import quote

MASK = "[redacted]"
_SHORTEST_SECRET = 8  # shorter values are placeholders such as "none", and would mask ordinary words
_MOST_SECRETS = 1024  # a gateway meets a key for each client

_NAME = r"(?:api[_-]?key|access[_-]?key|private[_-]?key|secret(?:[_-]?key)?|passw(?:or)?d|(?<=[_-])token|credential)"
_VALUE = r"[^\s\"'\\&,;<>(){}\[\]]"
# Each pattern keeps its first group and masks the rest.
_SHAPES = re.compile(
    "|".join(
        [
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[\w+/=\s\\]*",
            r"(://[^\s/:@]{0,100}:)[^\s/]{1,300}(?=@)",
            r"(://)[\w-]{20,300}(?=@)",
            rf"(?i:([?&](?:key|token|auth|sig|[\w-]{{0,20}}signature)=)){_VALUE}+",
            rf"(?i:(authorization\\?[\"']?\s{{0,3}}[:=,]\s{{0,3}}b?\\?[\"']?(?:bearer|basic|token) )){_VALUE}+",
            r"(\b[Bb]earer )(?=[\w.~+/=-]{0,200}[\d_-])[\w.~+/=-]{8,}",
            r"(?i:(cookie\\?[\"']?: ?\\?[\"']?))[\w.-]{1,100}=[^\n\"']+",
            rf"(?i:({_NAME}(?:\\?[\"']\s{{0,3}}[:=]\s{{0,3}}b?\\?[\"']|\s{{0,3}}[:=]\s{{0,3}}[\"']|=))){_VALUE}{{3,}}",
            rf"(?i:((?:{_NAME}|key provided|\btoken): ))(?={_VALUE}{{0,200}}[\d_-]){_VALUE}{{6,}}",
            r"(\b)(?:sk-|[sr]k_(?:live|test)_|gsk_|xai-|hf_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|whsec_|AIza)[\w*-]{8,}",
            r"(\b)(?:AKIA|ASIA)[A-Z0-9]{16}\b",
            r"((?<![\w-]))eyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]*",
            r"(hooks\.slack\.com/services/|/api/webhooks/)[\w/-]+",
        ]
    )
)

_known: dict[str, None] = {}


def remember_secret(secret: str | None) -> None:
    """Mask this exact value from now on, whatever its shape."""
    if not secret or len(secret) < _SHORTEST_SECRET or secret in _known:
        return
    _known.update(dict.fromkeys((secret, quote(secret, safe=""))))
    for oldest in list(_known)[:-_MOST_SECRETS]:
        _known.pop(oldest, None)


def redact(text: str) -> str:
    for secret in sorted((known for known in list(_known) if known in text), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _SHAPES.sub(lambda found: found[found.lastindex or 0] + MASK, text)
