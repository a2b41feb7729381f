"""A progress bar that shows itself only once a run has proved long."""

import sys
import time
from typing import Any

from .history import History

_DELAY = 1.0  # seconds


class Progress:
    def __init__(self, wanted: bool | None, total: int) -> None:
        self._wanted = bool(sys.stderr and sys.stderr.isatty()) if wanted is None else wanted
        self._due = time.perf_counter() + (0 if wanted else _DELAY)
        self._total = total
        self._bar: Any = None

    def show(self, history: History) -> None:
        if self._bar is None and self._wanted and time.perf_counter() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(total=self._total, initial=history.steps, unit="step", unit_scale=True)
        if self._bar is not None:
            self._bar.set_postfix_str(f"epoch {history.epochs} {history.latest()}", refresh=False)
            self._bar.update(history.steps - self._bar.n)

    def close(self, history: History) -> None:
        if self._bar is not None:
            self.show(history)
            self._bar.close()
