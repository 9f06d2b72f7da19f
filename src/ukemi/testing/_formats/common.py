"""What the formats share."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from ukemi.testing._script import ToolCall

_PIECE = re.compile(r"\s*\S{1,16}|\s+")


def pieces(text: str) -> list[str]:
    """A stream sends about a word at a time."""
    return _PIECE.findall(text)


def event(data: Mapping[str, Any], *, named: bool = True) -> bytes:
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return "" if content is None else str(content)


def read_call(name: str, arguments: str, call_id: str) -> ToolCall:
    try:
        parsed = json.loads(arguments)
    except ValueError:
        parsed = None
    return ToolCall(name, parsed if isinstance(parsed, dict) else arguments, call_id)


def sign(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
