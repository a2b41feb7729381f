"""Words for messages and pictures."""

import unicodedata

_UNSEEN = ("Cc", "Cs", "Cn", "Zl", "Zp")


def printable(text: str) -> str:
    """`text` with what XML or a terminal cannot show spelled out, as Python would spell it."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNSEEN else c for c in text)


def listed(items: list[str], most: int = 5) -> str:
    """As in "a, b and 3 more"."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
