"""Escaping that keeps text from the data inert on a terminal or a page."""

import sys
import unicodedata

# Control characters, format characters (which can reverse a line), lone surrogates and line separators.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Persian, Indic scripts and emoji sequences require these format characters.
_JOINERS = "\u200c\u200d"


def is_safe_character(character: str) -> bool:
    """Return whether `character` can be displayed without controlling the display."""
    return character in _JOINERS or unicodedata.category(character) not in _UNSAFE_CATEGORIES


def escape_control_characters(text: str) -> str:
    r"""Replace each unsafe character of `text` with its escape sequence, such as `\x1b`."""
    if text.isprintable():
        return text
    return "".join(
        character if is_safe_character(character) else character.encode("unicode_escape").decode()
        for character in text
    )


def get_stdout_encoding() -> str:
    """Return the encoding of `sys.stdout`, or UTF-8 if it declares none."""
    return getattr(sys.stdout, "encoding", None) or "utf-8"
