"""What a terminal is shown: a progress bar for long work, and text that it can encode."""

import sys
import time
import unicodedata
from collections.abc import Callable
from typing import Any, Self

_DELAY = 1.0  # seconds


class Progress:
    """A bar that by default shows itself only in a terminal, once the work has proved long."""

    def __init__(self, unit: str, total: int | None = None, wanted: bool | None = None) -> None:
        self._wanted = bool(sys.stderr and sys.stderr.isatty()) if wanted is None else wanted
        self._due = time.perf_counter() + (0 if wanted else _DELAY) if self._wanted else 0
        self._look = {"unit": unit, "total": total, "unit_scale": True}
        self._bar: Any = None
        self.done = 0

    def advance(self, steps: int = 1, note: Callable[[], str] = str) -> None:
        self.done += steps
        if self._bar is None and self._wanted and time.perf_counter() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(initial=self.done, **self._look)
        if self._bar is not None:
            self._bar.set_postfix_str(note(), refresh=False)
            self._bar.update(self.done - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()


_SPELLINGS = {
    "⊙": "*", "·": "*", "×": "x", "∂": "d", "ᵀ": "^T", "⁻": "-", "√": "sqrt", "∞": "inf", "±": "+-",
    "≤": "<=", "≥": ">=", "≠": "!=", "…": "...", "−": "-", "Σ": "sum", "─": "-", "│": "|",
    "├": "|", "└": "`", "→": "->", "←": "<-", "⋆": "(*)", "‖": "||", "\u0302": "hat",
}  # fmt: skip


def for_stdout(text: str) -> str:
    """`text`, with what standard output cannot encode spelled out, as for a pipe on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lost = [c for c in set(text) if c.encode(encoding, "ignore") == "".encode(encoding)]
    return text.translate({ord(c): _spelled(c) for c in lost})


def _spelled(character: str) -> str:
    name, plain = unicodedata.name(character, ""), unicodedata.normalize("NFKC", character)
    if name.startswith("GREEK") and " LETTER " in name:
        plain = name.split()[-1].lower()
    elif plain.isascii():
        plain = "^" * name.startswith("SUPERSCRIPT") + "_" * ("SUBSCRIPT" in name) + plain
    return _SPELLINGS.get(character) or plain.encode("ascii", "backslashreplace").decode()
