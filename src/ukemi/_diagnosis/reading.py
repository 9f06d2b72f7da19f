"""Splits an error into statements, down through nested JSON and reprs, and leaves out what is not evidence.

A prompt that is quoted back, a source line, a test's name, a path and a header's name say nothing about the failure.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import chain

from ukemi._diagnosis.phrases import Passage, Span
from ukemi._diagnosis.words import is_class_name, tokens, words_of

_LONGEST_QUOTE = 300
_MESSAGE_KEYS = frozenset(("message", "msg", "detail", "details", "error", "error_description", "text", "raw"))

# Fields that hold the caller's or the model's own words. The value ends at a quote that is escaped as its first was.
_ECHO = re.compile(
    r"""(?<=["' (])(?:failed_generation|input_value|input|prompt|query|arguments|flagged_input|llm_output|raw(?==))"""
    r"""(?:\\{0,7}["']: ?|=)(\\{0,7}["']).*?(?:(?<!\\)\1(?=[,})\]\s])|$)"""
    r"""|(?<=["'])(?:messages|input|body)\\{0,7}["']: ?\[\{.*?(?:\}\]|$)"""
    r"""|(?<=["'])input\\{0,7}["']: ?\{.*?(?:\}|$)|input_value=.*?(?:, input_type|$)"""
    r"""|\[(?:SQL|parameters): (?s:.*?)(?:\]$|\Z)""",
    re.M,
)
_ESCAPE = re.compile(r"""\\{1,16}(?:u[0-9a-fA-F]{4}|[nrt"'/])""")
_UNESCAPED = {"n": "\n", "r": "", "t": " "}
_NOT_EVIDENCE = re.compile(
    r"^(?:[ \t]{0,40}File \".*(?:\n {4}.*){0,4}"  # a Python frame, with its source
    r"|[ \t]{1,40}at \S.*"  # a frame of JavaScript, Java or .NET
    r"|[ \t>]{0,12}\d{0,6} {1,3}[|\u2502](?: .*)?$|-{1,8}> {0,3}\d.*|> {3}.*|LINE \d{1,6}: .*"  # quoted source
    r"|[ \t]{0,12}(?:Compiling|Checking|Collecting|Downloaded|Installing collected|Requirement already|Using cached"
    r"|Successfully|=== RUN|--- PASS|PASS|ok  |[\u2713\u2714\u221a]|npm (?:WARN|warn) deprecated|\+ )(?!.*(?:rror|ailed)).*"
    r"|.{0,200}?(?:(?:Deprecation|Future|User)Warning: | PASSED\b| \.\.\. ok$).*)",
    re.M,
)
_KEY = re.compile(r"""["']([\w@.-]{1,60})["'] ?: ?|\n""")
_HEADER = re.compile(r"\s{0,8}(?:x-|access-control-|anthropic-|ratelimit|retry-after|keep-alive|cache-control)", re.I)
_NAMES = re.compile(
    r"(?<![\w./\\-])(?:\w{2,10}://[^\s\"']*"  # a URL
    r"|[\w.@~:-]{0,80}[/\\][\w.@-]{0,80}[/\\][\w./\\@-]*|[\w./\\-]{1,120}\.(?:py|[jt]sx?|go|rs|json|txt|md|log|csv)\b"
    r"|test_\w+|Test[A-Z_]\w*|\w{1,40}=(?:\d|None|False|null)[\w.]*)"
    r"|(?:(?<=[a-z] )|(?<=Error: ))(?<!code )(?<!type )(?<!rror )(?<!ason )(?<!with )(?<!rned )(?<!atus )"
    r"[\"'`](?![^\"'`\s]{0,40}(?:token|tool|message|role|think|reason|content|key|user|assistant|system|format|input))"
    r"[a-z][\w.-]{0,80}[\"'`]"  # a quoted name, unless it is a part of a model request
    r"|(?<=[Tt]ool )(?!tool)[a-z]{1,30}[_-][\w-]+"
)
_TAG = re.compile(r"<(style|script)\b.*?(?:</\1>|\Z)|<[!/]?[a-zA-Z][^<>]{0,500}>", re.S)


class Reading:
    """`text` is what is left for numbers and dates to be read from; `passage` is its words."""

    __slots__ = ("_starts", "_tokens", "classes", "passage", "statements", "text")

    def __init__(self, text: str) -> None:
        if '"' in text or "'" in text or "[SQL" in text:
            text = _ECHO.sub("", text)
        if "\\" in text:
            text = _ESCAPE.sub(_unescape, text)
        if "\n" in text:
            text = _NOT_EVIDENCE.sub("", text)
        if "</html>" in text or "<html" in text or "<HTML" in text:
            text = _TAG.sub("\n", text)
        self.text = text
        self.statements: list[tuple[str, str]] = []  # a JSON key, or "" for prose, and what stands after it
        self.classes: list[str] = []  # exception classes that the text names
        self._starts: list[int] = []
        self._tokens: list[list[str]] = []
        words: list[str] = []
        parts = _KEY.split(text)
        for key, said in zip(chain([""], parts[1::2]), parts[::2], strict=True):
            found = tokens(_evidence_in(key or "", said))
            if found:
                self.statements.append((key or "", said))
                self._starts.append(len(words))
                self._tokens.append(found)
                words += chain.from_iterable(map(words_of, found))
                if "Error" in said or "Exception" in said:
                    self.classes += filter(is_class_name, found)
        self.passage = Passage(words)

    def quote(self, span: Span | None = None) -> str:
        """The statement that holds `span`, if that is a sentence; else the innermost message, or the last line."""
        held = self.statements[bisect_right(self._starts, span[0]) - 1] if span else None
        messages = [said for key, said in self.statements if key in _MESSAGE_KEYS and " " in _trim(said)]
        if held and (not messages or (" " in _trim(held[1]) and held[0])):
            return _trim(held[1])
        prose = [said for key, said in self.statements if not key] or [self.text]
        troubled = [said for said in prose if "error" in said.lower()]
        return _trim((messages or troubled or prose)[-1])

    def wording(self, span: Span) -> str:
        """The words of `span` as they were written."""
        statement = bisect_right(self._starts, span[0]) - 1
        place, written = self._starts[statement], []
        for token in chain.from_iterable(self._tokens[statement:]):
            if place >= span[1]:
                break
            place += len(words_of(token))
            if place > span[0]:
                written.append(token)
        # Words in a gap may be the pieces of a secret, which could not be recognised once taken apart.
        return " ".join(written if len(written) <= 5 else [*written[:2], "...", written[-1]])


def _evidence_in(key: str, said: str) -> str:
    if _HEADER.match(key or said):
        return ""
    if key.lower().endswith("reason") or said.startswith(("true", "True")):
        said = f"{key} {said}"
    return _NAMES.sub(" name ", said) if " " in said or "/" in said or not key else said


def _unescape(found: re.Match[str]) -> str:
    escaped = found[0].lstrip("\\")
    if escaped[0] != "u":
        return _UNESCAPED.get(escaped, escaped)
    code = int(escaped[1:], 16)
    return "" if 0xD800 <= code <= 0xDFFF else chr(code)


def _trim(said: str) -> str:
    """A statement without the punctuation of the structure around it."""
    said = " ".join(said[: 4 * _LONGEST_QUOTE].split()).lstrip("{[").rstrip(",{[ ")
    if said[:1] in ("'", '"'):
        said = said[1:].rstrip("}] ").removesuffix(said[0]).rstrip("}]").removesuffix(said[0])
    return said
