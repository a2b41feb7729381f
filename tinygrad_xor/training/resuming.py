"""What `fit` writes in a checkpoint, and how a run takes it up again."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..optim import Optimizer, Schedule
from .batches import Batches
from .checkpoints import load, save
from .files import CheckpointError, read
from .history import History
from .state import Snapshot
from .steps import Steps


class Checkpoint:
    def __init__(self, path: Path, steps: Steps, schedule: Schedule | None) -> None:
        self.path, self._steps, self._schedule = path, steps, schedule
        self._first_rates = _rates(steps.optimizer)

    def _parts(self, history: History) -> dict[str, Any]:
        model, optimizer = self._steps.state.model, self._steps.optimizer
        parts = {
            "model": optimizer.parameters() if model is None else model,
            "optimizer": optimizer,
            "schedule": self._schedule,
            "history": history,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def write(self, history: History, best: Snapshot | None) -> None:
        state = self._steps.state
        extras = {"rest": state.entries()["rest"]}
        if best:
            extras["best"], extras["best_rest"] = state.entries(best).values()
        plain = {"epoch": history.epochs, "first_rates": self._first_rates}
        save(self._parts(history) | plain | {k: x for k, x in extras.items() if x}, self.path)

    def resume(self, history: History, wants_best: bool, batches: Batches) -> Snapshot | None:
        """Take up the run in the file, with the script's settings. Returns its best state."""
        saved = load({"history": History()}, self.path)["history"]
        terms = self._terms(batches) if set(saved) != set(history) else []
        wanted = [*history, *terms, *(f"val_{name}" for name in terms if "val_loss" in history)]
        if set(saved) != set(wanted):
            raise CheckpointError(
                f"The run in {str(self.path)!r} measured {list(saved)}, and this one measures "
                f"{wanted}. Resume with the same validation and metrics, and the same loss."
            )
        contents, state = read(self.path), self._steps.state
        rest, best_rest = (_under(key, contents.arrays) for key in ("rest", "best_rest"))
        if wants_best and not _under("best", contents.arrays):
            raise CheckpointError(
                f"The run in {str(self.path)!r} had no patience=, so its best epoch was not kept. "
                "Resume without patience, or load the model and start a new run."
            )
        try:
            self._find_room(list(rest), batches, is_complete="first_rates" in contents.values)
        finally:
            state.end()
        extras = {"rest": _blanks(state.entries()["rest"], rest)}
        if wants_best:
            blanks = state.entries()
            extras |= {"best": blanks["main"], "best_rest": _blanks(blanks["rest"], best_rest)}
        settings = _Settings(self._steps.optimizer, self._schedule)
        loaded = load(self._parts(history) | {k: x for k, x in extras.items() if x}, self.path)
        state.restore(state.from_entries({}, loaded.get("rest", {})))
        self._first_rates = settings.prevail(contents.values.get("first_rates"))
        return (
            state.from_entries(loaded["best"], loaded.get("best_rest", {})) if wants_best else None
        )

    def _terms(self, batches: Batches) -> list[str]:
        """The names of the loss's terms, which only a trial shows."""
        try:
            self._steps.try_out(next(batches.in_order()), batches.cut)
        finally:
            self._steps.state.end()
        return self._steps.outputs.terms[1:]

    def _find_room(self, names: list[str], batches: Batches, is_complete: bool) -> None:
        """State beside the model is found by trying steps, which are then taken back."""
        state, tries = self._steps.state, iter(batches.in_order())
        if not is_complete:  # format version 1
            self._steps.try_out(next(tries), batches.cut)
        while not state.has_room_for(names) and (rows := next(tries, None)) is not None:
            self._steps.try_out(rows, batches.cut)
        found = sum(map(str.isdigit, state.entries()["rest"]))
        if not is_complete and found:
            warnings.warn(
                f"{str(self.path)!r} is from a release that saved only model and optimizer. "
                f"{found} other Tensor(s) of this run start afresh.",
                RuntimeWarning,
                stacklevel=5,
            )
        elif found != sum(map(str.isdigit, names)) or not state.has_room_for(names):
            raise CheckpointError(
                f"Beside the model, the run in {str(self.path)!r} had {len(names)} piece(s) of "
                f"state, and this one has {found}. Resume with the same modules and loss."
            )


def _under(key: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {n.removeprefix(f"{key}."): x for n, x in arrays.items() if n.startswith(f"{key}.")}


def _blanks(ours: dict[str, Any], theirs: dict[str, np.ndarray]) -> dict[str, Any]:
    """What to load into: a Tensor's shape must fit, while an attribute is simply replaced."""
    return {
        name: ours.get(name, array) if name.isdigit() else array for name, array in theirs.items()
    }


def _rates(optimizer: Optimizer) -> list[float]:
    return [group["lr"] for group in optimizer.param_groups]


class _Settings:
    """The script's rates and settings, which count for more than those in the file."""

    def __init__(self, optimizer: Optimizer, schedule: Schedule | None) -> None:
        self._optimizer, self._schedule = optimizer, schedule
        self._rates = _rates(optimizer)
        self._groups = [dict(group.settings) for group in optimizer.param_groups]
        self._course = schedule.state_dict() if schedule else {}

    def prevail(self, first_rates: list[float] | None) -> list[float]:
        """Takes the rates that the saved run began with, if known. Returns those of this one."""
        schedule = self._schedule
        for group, settings in zip(self._optimizer.param_groups, self._groups, strict=True):
            group.update(settings)
        course = schedule.state_dict() if schedule else {}
        first_rates = first_rates or (course["base_lrs"].tolist() if schedule else None)
        is_new = not schedule or self._course["last_epoch"].item() == 0
        if first_rates and is_new and self._rates == _rates(self._optimizer):
            self._rates = first_rates  # the same optimizer again: its rate is the run's doing
            self._course |= {"base_lrs": course["base_lrs"]} if schedule else {}
        changed = [n for n, x in course.items() if not np.array_equal(x, self._course[n])]
        # In the same script, the run may have set the rate by itself since.
        if first_rates != self._rates or changed not in ([], ["last_epoch"]):
            self._set(self._rates)
            if schedule:
                self._catch_up(schedule, course["last_epoch"].item())
        return self._rates

    def _catch_up(self, schedule: Schedule, epoch: int) -> None:
        """Take the script's schedule to where the saved run is."""
        schedule.load_state_dict(self._course)
        if (ahead := schedule.last_epoch.item()) > epoch:  # the same objects, after a stop
            is_set_by_hand = not np.allclose(self._replay(schedule, ahead), self._rates, 1e-9, 0)
            rates = self._replay(schedule, epoch)
            self._set(self._rates if is_set_by_hand else rates)
        while schedule.last_epoch.item() < epoch:
            schedule.step()

    def _replay(self, schedule: Schedule, epoch: int) -> list[float]:
        schedule.last_epoch.assign(0)
        self._set(schedule.base_lrs.tolist())
        for _ in range(epoch):
            schedule.step()
        return _rates(self._optimizer)

    def _set(self, rates: list[float]) -> None:
        for group, rate in zip(self._optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
