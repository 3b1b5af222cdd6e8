"""Keeps stored text from acting on the terminal or spreadsheet that shows it."""

import re

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]",
)
# Text that already starts with guards gets one more, so that taking one off is always right.
_needs_guard = re.compile(r"'*+(?:[\t\r\n]|\s*+[-=+@＝＋－＠])").match


def escape_controls(text: str) -> str:
    """Spell terminal and text-direction controls as JSON does. Tabs and line feeds stay."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def escape_json(encoded: bytes) -> str:
    """`escape_controls` for JSON, whose encoder has spelt the controls below the space."""
    text = encoded.decode()
    # Looking for a byte is far quicker than looking at each character. Each of the other controls
    # starts with one of these in UTF-8.
    if any(start in encoded for start in (0x7F, 0xC2, 0xD8, 0xE2)):
        return escape_controls(text)
    return text


def guard_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return "'" + text if _needs_guard(text) else text


def unguard_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell
