"""What a healthy call needs to stay outside the loop. Whatever is in any doubt here goes through it."""

from __future__ import annotations

from collections.abc import Callable
from types import CoroutineType
from typing import Any, NoReturn

from pydantic_core import ArgsKwargs

from ukemi._calls.tools.results import ERROR_TEXT, TELLING_KEYS, error_in
from ukemi._calls.tools.signature import Signature
from ukemi._calls.tools.spec import Tool
from ukemi._cascade.partial import Partial

_NEVER_ERRORS = frozenset({int, float, bool, list, tuple, bytes, type(None)})


class Shortcut:
    __slots__ = ("always_plain", "breaker", "is_plain", "pack", "validate")

    def __init__(self, tool: Tool) -> None:
        shape = tool.shape
        assert isinstance(shape, Signature)
        self.breaker, self.pack = tool.breaker, ArgsKwargs
        self.validate: Callable[..., Any] = shape.check_arguments
        if not shape.takes_keywords:
            self.validate = _decline
        self.always_plain = shape.returns if any(shape.returns is kind for kind in _NEVER_ERRORS) else None
        self.is_plain = _plainness(shape.returns, shape.fits_as_it_is)


def _plainness(returns: Any, fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    is_checked = returns not in (Any, type(None))
    tells_nothing, may_be_an_error = TELLING_KEYS.isdisjoint, ERROR_TEXT.match

    def is_plain(value: Any) -> bool:
        kind = type(value)
        if kind is not returns and is_checked and not fits(value):
            return False
        if kind is str:
            return not may_be_an_error(value)
        if kind is dict:
            return tells_nothing(value) or not error_in(value)
        return kind in _NEVER_ERRORS or (kind is not Partial and kind is not CoroutineType and not error_in(value))

    return is_plain


def _decline(arguments: object, strict: bool) -> NoReturn:
    raise ValueError("these arguments have to be named first")
