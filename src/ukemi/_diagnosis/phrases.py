"""The small language that rules are written in. Matching is over words, with bounded gaps, so nothing backtracks.

rate limit          these words in a row, in any case, spelling of an identifier, tense or number
key|access_token    either one; an underscore joins several words into one choice
#                   any number
..  ...             a gap of up to 3 words, or of up to 12
quota & per day     both, anywhere in the text
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from ukemi._diagnosis.words import NUMBER, words_in

T = TypeVar("T")
Span = tuple[int, int]

_GAPS = {"..": 3, "...": 12}
_COMMON = frozenset(
    words_in(
        "error not no can fail request model message type code valid exceed limit token api in on with or and at by "
        "from try again tool call max use rate must content status server"
    )
)


class Passage:
    """Words, and where each one stands."""

    __slots__ = ("places", "present", "words")

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.places: dict[str, list[int]] = {}
        for place, word in enumerate(words):
            self.places.setdefault(word, []).append(place)
            if word.isdigit():
                self.places.setdefault(NUMBER, []).append(place)
        self.present = set(self.places)


class _Slot(NamedTuple):
    keys: frozenset[str]  # the rarest word of each choice: one of them must be present
    choices: dict[str, list[tuple[list[str], int]]]  # by key: the choice's words, and the key's place among them

    def spans(self, passage: Passage) -> Iterator[Span]:
        for key in self.keys & passage.present:
            for words, offset in self.choices[key]:
                for place in passage.places[key]:
                    start = place - offset
                    if len(words) == 1 or passage.words[start : start + len(words)] == words:
                        yield start, start + len(words)


class Phrase:
    __slots__ = ("clauses", "keys")

    def __init__(self, source: str) -> None:
        self.clauses = [_clause(part) for part in source.split("&")]
        if not all(self.clauses):
            raise ValueError(f"the phrase {source!r} has a part with no word to match")
        self.keys = sorted((slot.keys for clause in self.clauses for _, slot in clause), key=_commonness)

    def find(self, passage: Passage) -> Span | None:
        """Where the phrase's first clause stands, if all of it holds."""
        for keys in self.keys:
            if keys.isdisjoint(passage.present):
                return None
        first = _find(self.clauses[0], passage)
        return first if first and all(_find(clause, passage) for clause in self.clauses[1:]) else None


class Index(Generic[T]):
    """Many phrases, of which only those that share a rare word with the text are tried."""

    def __init__(self, entries: Iterable[tuple[Phrase, T]]) -> None:
        self._by_word: dict[str, list[tuple[frozenset[str], int, Phrase, T]]] = {}
        for order, (phrase, value) in enumerate(entries):
            for word in phrase.keys[0]:
                self._by_word.setdefault(word, []).append((phrase.keys[:2][-1], order, phrase, value))

    def matches(self, passage: Passage) -> list[tuple[T, Span]]:
        """In the order in which the phrases were given."""
        present = passage.present
        likely = {
            order: (phrase, value)
            for word in self._by_word.keys() & present
            for second, order, phrase, value in self._by_word[word]
            if not second.isdisjoint(present)
        }
        return [(value, span) for _, (phrase, value) in sorted(likely.items()) if (span := phrase.find(passage))]


def _clause(source: str) -> list[tuple[int, _Slot]]:
    clause, gap = [], 0
    for part in source.split():
        if part in _GAPS:
            gap += _GAPS[part]
        elif (slot := _slot(part)).keys:
            clause.append((gap, slot))
            gap = 0
    return clause


@lru_cache(maxsize=4096)
def _slot(source: str) -> _Slot:
    choices: dict[str, list[tuple[list[str], int]]] = {}
    for choice in source.split("|"):
        if words := [NUMBER] if choice == NUMBER else words_in(choice):
            key = max(words, key=lambda word: (word not in _COMMON, len(word)))
            choices.setdefault(key, []).append((words, words.index(key)))
    return _Slot(frozenset(choices), choices)


def _commonness(keys: frozenset[str]) -> int:
    return len(keys) + 12 * len(keys & _COMMON) + 100 * (NUMBER in keys)


def _find(clause: Sequence[tuple[int, _Slot]], passage: Passage) -> Span | None:
    starts = {end: start for start, end in sorted(clause[0][1].spans(passage))}  # of the matches so far, by their end
    for gap, slot in clause[1:]:
        starts = {
            end: starts[before]
            for start, end in sorted(slot.spans(passage))
            for before in range(start - gap, start + 1)
            if before in starts
        }
        if not starts:
            return None
    return min(((start, end) for end, start in starts.items()), default=None)
