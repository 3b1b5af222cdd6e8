"""Regular expressions. RE2 never backtracks, so a search takes time in proportion to its text."""

import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions.function import typed
from partiql.engine.expressions.operators import bounded_text, check_text_length, check_value_count

MAX_PATTERN = 10_000
MAX_SEARCH_STEPS = 200_000_000
"""The length of a text times the size of the compiled pattern."""
MAX_MATCHING_SECONDS = 2
"""Finding every match is many searches, each of which may read to the end of the text."""

_FLAGS = {
    "c": ("case_sensitive", True),
    "i": ("case_sensitive", False),
    "l": ("literal", True),
    "s": ("dot_nl", True),
    **dict.fromkeys("mnp", ("dot_nl", False)),
}


@lru_cache(maxsize=64)
def _compile(pattern: str, flags: str) -> tuple[Any, int]:
    import re2  # type: ignore[import-untyped]

    if len(pattern) > MAX_PATTERN:
        raise ValidationException(f"A regular expression has over {MAX_PATTERN:,} characters")
    options = re2.Options()
    options.log_errors = False
    for flag in flags:
        if flag not in _FLAGS:
            hint = "The flags are i, c, s and l, and g in regexp_replace."
            raise ValidationException(f"Unknown regular expression flag: {flag!r}").with_hint(hint)
        setattr(options, *_FLAGS[flag])
    try:
        regex = re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:100]
        raise ValidationException(f"Invalid regular expression: {reason}") from None
    return regex, regex.programsize


def _regex(content: str, pattern: str, flags: str) -> Any:
    regex, size = _compile(pattern, flags)
    if size * len(content) > MAX_SEARCH_STEPS:
        raise ValidationException("The regular expression is too large for so long a string")
    return regex


def _matches(content: str, pattern: str, flags: str) -> Iterator[Any]:
    deadline, previous = time.thread_time() + MAX_MATCHING_SECONDS, None
    for count, match in enumerate(_regex(content, pattern, flags).finditer(content), 1):
        check_value_count(count)
        if not count % 16 and time.thread_time() > deadline:
            raise ValidationException(
                f"A regular expression took over {MAX_MATCHING_SECONDS} seconds on one string"
            )
        if match.span() != previous:  # the library can give an empty match twice
            previous = match.span()
            yield match


def _group(match: Any, group: int) -> str | None:
    if not 0 <= group <= match.re.groups:
        raise ValidationException(f"The regular expression has no group {group}")
    found: str | None = match.group(group)
    return found


def _extract(content: str, pattern: str, group: int = 0, flags: str = "") -> str:
    match = _regex(content, pattern, flags).search(content)
    return (match and _group(match, group)) or ""


def _extract_all(content: str, pattern: str, group: int = 0, flags: str = "") -> list[str | None]:
    return [_group(match, group) for match in _matches(content, pattern, flags)]


def _replace(content: str, pattern: str, replacement: str, flags: str = "") -> str:
    # The odd pieces are what follows a backslash: a group's number, or another backslash.
    template = re.split(r"\\([0-9\\])", replacement)
    pieces: list[str] = []
    length = end = 0
    for match in _matches(content, pattern, flags.replace("g", "")):
        if pieces and match.end() == end:
            continue  # an empty match that touches the one before
        pieces.append(content[end : match.start()])
        for n, piece in enumerate(template):
            pieces.append((_group(match, int(piece)) or "") if n % 2 and piece != "\\" else piece)
            check_text_length(length := length + len(pieces[-1]))
        end = match.end()
        if "g" not in flags:
            break
    return bounded_text("".join(pieces) + content[end:])


def _split(content: str, pattern: str, flags: str = "") -> list[str]:
    parts, end = [], 0
    for match in _matches(content, pattern, flags):
        if match.end() > match.start() or end < match.start() < len(content):
            parts.append(content[end : match.start()])
            end = match.end()
    return [*parts, content[end:]] if content or pattern else []


PATTERN_FUNCTIONS = [
    typed("regexp_matches(s: text, pattern: text, flags?: text) -> boolean",
        "Whether the pattern matches anywhere. Also written `s ~ pattern`.",
        lambda s, pattern, flags="": bool(_regex(s, pattern, flags).search(s)), "regexp_like"),
    typed("regexp_full_match(s: text, pattern: text, flags?: text) -> boolean",
        "Whether it matches the whole string.",
        lambda s, pattern, flags="": bool(_regex(s, pattern, flags).fullmatch(s))),
    typed("regexp_extract(s: text, pattern: text, group?: int, flags?: text) -> text",
        "The first match, or one of its groups; `''` if there is none.", _extract),
    typed("regexp_extract_all(s: text, pattern: text, group?: int, flags?: text) -> list of text",
        "Likewise, of every match.", _extract_all),
    typed("regexp_replace(s: text, pattern: text, new: text, flags?: text) -> text",
        r"Replaces the first match, or all with the flag `g`. `\1` in `new` is a group.", _replace),
    typed("regexp_split_to_array(s: text, pattern: text, flags?: text) -> list of text",
        "The parts between matches.", _split, "string_split_regex"),
]  # fmt: skip
