"""Reduces text to plain words, so that `RateLimited`, `rate_limit` and "was rate-limited" all read alike."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import chain

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # these scripts have no spaces, so each character is a word
_TOKEN = re.compile(
    r"\d{1,20}(?:[.,]\d{1,20}){1,4}|"
    rf"[^\W_{_IDEOGRAPH}]{{1,80}}(?:['\u2019](?:t|s|ve|re|ll)\b)?|[{_IDEOGRAPH}]|[<>]=?|[.;!?,](?= )"
)
# Blanks keep a phrase from running over the end of a sentence, unless it has a long gap there.
BREAK = ("",) * 4
_PAUSES = {".": BREAK, ";": BREAK[:2], "!": BREAK, "?": BREAK, ",": BREAK[:1]}
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_CLASS = re.compile(r"[A-Z]\w*(?:Error|Exception)")

# fmt: off
_FILLERS = frozenset((
    "a", "an", "the", "is", "are", "was", "were", "be", "been", "being", "am", "has", "have", "had", "do", "does",
    "did", "this", "that", "these", "those", "you", "your", "our", "we", "my", "it", "its", "their", "to", "of", "for",
    "please", "currently", "current", "specified", "given", "provided", "supplied", "yet", "any", "also",
))
_SAME_AS = {
    "cannot": "can not", "cant": "can not", "could": "can", "unable": "can not", "dont": "not", "doesnt": "not",
    "unsupported": "not supported", "unavailable": "not available", "invalid": "not valid", "notfound": "not found",
    "unauthorized": "not authorized", "unauthorised": "not authorized", "authorised": "authorized",
    "unauthenticated": "not authenticated", "unrecognized": "not recognized", "unrecognised": "not recognized",
    "recognised": "recognized", "unimplemented": "not implemented", "disallowed": "not allowed",
    "insufficient": "not enough", "sufficient": "enough", "nonexistent": "not exist", "unreachable": "not reachable",
    "timeout": "time out", "timeouts": "time out", "timedout": "time out", "ratelimit": "rate limit",
    "ratelimited": "rate limit", "apikey": "api key", "maximum": "max", "minimum": "min", "param": "parameter",
    "params": "parameter", "arg": "argument", "args": "argument", "cancelled": "cancel", "cancellation": "cancel",
    "configuration": "config", "env": "environment", "cert": "certificate", "find": "found", "ran": "run",
    "failure": "fail", "req": "request", "violation": "violate", "should": "must", "organisation": "organization",
    "org": "organization", "exhaustion": "exhaust", "concurrency": "concurrent", "mismatch": "not match",
    "mismatched": "not match", "broke": "broken", "unparseable": "can not parse", "unparsable": "can not parse",
    "login": "log in", "signin": "sign in", "auth": "authentication", "lost": "lose", "xserver": "x server",
    "inexistent": "not exist", "authenticate": "authentication", "authenticating": "authentication",
    "expiry": "expired", "spent": "spend",
}
# fmt: on
# Their stems are other words: what is "blocked" is no "block".
_KEPT_WHOLE = {"note", "loading", "deploying", "nothing", "starting", "retrying", "blocked", "rights", "supported"}


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def words_in(text: str) -> list[str]:
    return list(chain.from_iterable(map(words_of, tokens(text))))


def is_class_name(token: str) -> bool:
    return token.endswith(("Error", "Exception")) and _CLASS.fullmatch(token) is not None


def split_name(name: str) -> list[str]:
    return [word for part in _PARTS.findall(name) for word in _plain(part.lower())]


@lru_cache(maxsize=8192)
def words_of(token: str) -> tuple[str, ...]:
    """The words in one token. The name of an exception class stays whole, since it is evidence of another sort."""
    if token in _PAUSES:
        return _PAUSES[token]
    if token[0].isdigit() and not token.isalnum():
        return (token.replace(",", "").replace(".", "") + "0",)  # a fraction or a large number, and so never 0 or 429
    token, _, ending = token.replace("\u2019", "'").partition("'")
    if ending == "t":
        return (*_plain({"can": "can", "won": "will"}.get(token.lower(), token.lower()[:-1])), "not")
    if is_class_name(token) or not token.isascii():
        return _plain(token.lower())
    parts = _PARTS.findall(token)
    if not parts or sum(map(str.isdigit, parts)) > 1:  # an id, whose letters spell nothing
        return (token.lower(),)
    return tuple(split_name(token))


def _plain(word: str) -> tuple[str, ...]:
    return () if word in _FILLERS else tuple(map(_stem, _SAME_AS.get(word, word).split()))


def _stem(word: str) -> str:
    if word in _KEPT_WHOLE or len(word) < 3:
        return word
    if word.endswith("s") and not word.endswith(("ss", "us", "is")) and len(word) > 3:
        word = word[:-1]
    if word.endswith("ing") and len(word) > 4:
        word = word[:-3]
    elif word.endswith("ed") and not word.endswith("eed") and len(word) > 3:
        word = word[:-2]
    word = word.removesuffix("e")
    if word.endswith("y"):
        return word[:-1] + "i"
    return word[:-1] if word[-1] == word[-2:-1] and word[-1] in "bdgmnprt" else word
