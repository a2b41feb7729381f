"""`tx.save` and `tx.load`: from nests of objects to named entries, and back.

A *part* is an object with `state_dict` and `load_state_dict`: a model, an optimizer, a schedule
or a history. An entry's name is the way to it through the nest and then the part's state, with
dots between. So a model that is saved alone has just its `state_dict` keys.
"""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, as_tensor
from ..compiler.interrupts import held_interrupts
from ..errors import ArgumentError, Error, UnsupportedError
from ..files import FileError, checked_path
from ..functional.random import generator
from ..functional.state import checked_state, load_state, snapshot
from ..nn import Module
from ..numpy_api.convert import to_array
from ..optim import Optimizer, Schedule
from ..text import listed
from ..trees import AnyDict, Nest, entries, flatten
from .files import CheckpointError, Contents, read, write
from .history import History

_ROLES = {Module: "model", Optimizer: "optimizer", Schedule: "schedule", History: "history"}
_RANDOM = "__random__"


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write a safetensors file. Whatever happens meanwhile, an earlier file stays whole.

    `obj` is a model, an optimizer, a schedule, a History or a Tensor, or a dict, list or tuple of
    those and of plain values. The random state goes along with any optimizer.

    >>> import tempfile
    >>> model, twin = tx.nn.Linear(2, 1), tx.nn.Linear(2, 1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tx.save({"model": model, "epoch": 7}, f"{folder}/run.safetensors")
    ...     state = tx.load({"model": twin, "epoch": 0}, f"{folder}/run.safetensors")
    >>> state["epoch"], twin.weight.tolist() == model.weight.tolist()
    (7, True)
    """
    checked_path(path)
    contents = Contents()

    def add(name: str, entry: Any) -> None:
        if name in contents.arrays or name in contents.values or name == "__metadata__":
            raise ArgumentError(f"The name {name!r} is taken already. Rename that key.")
        if _is_part(entry):
            contents.parts[name] = [_role(entry), type(entry).__name__]
            _mapped(add, entry.state_dict(), name)
        elif isinstance(entry, Node | np.ndarray):
            contents.arrays[name] = as_tensor(entry).numpy()
        else:
            contents.values[name] = _as_json(entry)

    _mapped(add, obj)
    _mapped(add, _random_state(obj), _RANDOM)
    write(contents, path)


def load(obj: Any, path: str | os.PathLike[str]) -> Any:
    """Fill `obj` from a file and return it. If anything does not fit, nothing changes.

    `obj` has the form that was saved, or is some of it: a model alone loads from a whole
    checkpoint. See `save` for an example.
    """
    try:
        reader = _Reader(read(path), obj)
        loaded = _mapped(reader.entry, obj)
        if reader.has_random_state:
            _mapped(reader.entry, _random_state(obj), _RANDOM)
        with held_interrupts():
            reader.commit()
            if isinstance(obj, dict):
                obj.update(loaded)
            elif isinstance(obj, list):
                obj[:] = loaded
    except Error as error:
        if isinstance(error, FileError) or not isinstance(error, ValueError):
            raise
        raise CheckpointError(f"Cannot load {str(path)!r}. {error}") from error
    return obj if isinstance(obj, dict | list) else loaded


def _is_part(entry: Any) -> bool:
    return isinstance(entry, tuple(_ROLES))


def _role(part: Any) -> str:
    return next(role for kind, role in _ROLES.items() if isinstance(part, kind))


def _is_plain(entry: Any) -> bool:
    """Whether JSON can hold it. Such a nest is one entry, so it may change in length."""
    if isinstance(entry, AnyDict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in entry.items())
    if isinstance(entry, list | tuple):
        return all(map(_is_plain, entry))
    return isinstance(entry, str | int | float | np.integer | np.floating | np.bool_ | None)


def _as_json(entry: Any) -> Any:
    if isinstance(entry, AnyDict):
        return {key: _as_json(item) for key, item in entry.items()}
    if isinstance(entry, list | tuple):
        return [_as_json(item) for item in entry]
    return entry.item() if isinstance(entry, np.generic) else entry


def _joined(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)


def _mapped(function: Callable[[str, Any], Any], nest: Any, name: str = "") -> Any:
    """A copy of `nest`, with `function(name, entry)` in place of each entry."""

    def child(key: Any, item: Any) -> Any:
        inner = _joined(name, key)
        return function(inner, item) if _is_plain(item) else _mapped(function, item, inner)

    if isinstance(nest, AnyDict):
        return {key: child(key, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [child(key, item) for key, item in enumerate(nest)]
        return items if isinstance(nest, list) else getattr(nest, "_make", tuple)(items)
    if not (_is_part(nest) or isinstance(nest, Node | np.ndarray)):
        raise UnsupportedError(
            f"A checkpoint cannot hold the {type(nest).__name__}{f' at {name!r}' * bool(name)}. "
            "It takes Modules, optimizers, schedules, Histories, Tensors, Values and arrays, and "
            "dicts, lists or tuples of those and of numbers and text."
        )
    return function(name, nest)


def _random_state(obj: Any) -> dict[str, Tensor]:
    """Training goes on from an optimizer's state, and so needs the generator's too."""
    is_training = any(isinstance(entry, Optimizer) for entry in flatten(obj)[0])
    return generator.named_state() if is_training else {}


def _listed(names: list[str]) -> str:
    return listed([*map(repr, names)], most=7)


class _Reader:
    """Finds and checks what each entry is to become, and then changes them all at once."""

    def __init__(self, contents: Contents, obj: Any) -> None:
        self._saved = contents.arrays | contents.values
        self._parts = contents.parts
        self._roles = [_role(entry) for entry in flatten(obj)[0] if _is_part(entry)]
        self._changes: list[tuple[Callable[[Any], None], Any, Any]] = []  # how, to and from what
        self.has_random_state = f"{_RANDOM}.counter" in self._saved
        self._check_bare_weights(obj, "")

    def entry(self, name: str, entry: Any) -> Any:
        if _is_part(entry):
            name, before = self._name_in_file(name, entry), entry.state_dict()
            if isinstance(entry, Module):
                self._tie(entry, name)
            self._check_names(before, name)
            self._changes.append(
                (entry.load_state_dict, _mapped(self._fetch, before, name), before)
            )
        elif isinstance(entry, Node):
            live, after = {name: entry}, {name: self._fetch(name, entry)}
            self._changes.append((lambda state: load_state(live, state), after, snapshot(live)))
        else:
            return self._fetch(name, entry)
        return entry

    def _fetch(self, name: str, entry: Any) -> Any:
        if name not in self._saved:
            raise CheckpointError(f"It lacks {name!r}. It holds {_listed(list(self._saved))}.")
        if isinstance(entry, Node):
            return checked_state({name: entry}, {name: to_array(self._saved[name])})[name]
        return self._saved[name]

    def _name_in_file(self, name: str, part: Any) -> str:
        """Where either side gave a part no name, the only one in its role is meant."""
        role = _role(part)
        found = [other for other, (its_role, _) in self._parts.items() if its_role == role]
        if name not in found and self._parts:
            is_unnamed = any(n == "" or n.isdigit() for n in (name, *found))
            if len(found) == self._roles.count(role) == 1 and is_unnamed:
                name = found[0]
            elif not (name and any(key.startswith(f"{name}.") for key in self._saved)):
                held = [f"{r} {n!r}" if n else r for n, (r, _) in self._parts.items()]
                wanted = f"{role} {name!r}" if name else f"single {role}" if found else role
                raise CheckpointError(
                    f"It has no {wanted}. It holds: {', '.join(held)}. Load those, by those keys."
                )
        kind = self._parts[name][1] if name in self._parts else type(part).__name__
        if role in ("optimizer", "schedule") and kind != type(part).__name__:
            raise CheckpointError(f"Its {role} is {kind}, not {type(part).__name__}.")
        return name

    def _tie(self, model: Module, prefix: str) -> None:
        """A shared weight may be saved under any of its names, but with one value."""
        aliases: dict[int, list[str]] = {}
        for key, leaf in model.named_state().items():
            aliases.setdefault(id(leaf), []).append(_joined(prefix, key))
        for names in (names for names in aliases.values() if len(names) > 1):
            found = [self._saved[name] for name in names if name in self._saved]
            if not all(np.array_equal(found[0], other, equal_nan=True) for other in found):
                raise CheckpointError(
                    f"{_listed(names)} differ in the file, but are one shared weight in this model."
                )
            self._saved |= dict.fromkeys(names, found[0]) if found else {}

    def _check_bare_weights(self, nest: Any, name: str) -> None:
        """A list of parameters or a `state_dict` stands for a model, and must be whole too."""
        if not isinstance(nest, Nest) or (name and _is_plain(nest)):
            return
        if all(isinstance(leaf, Node) for leaf in flatten(nest)[0]):
            self._check_names(nest, name)
        else:
            for key, item in entries(nest):
                self._check_bare_weights(item, _joined(name, key))

    def _check_names(self, state: Any, prefix: str) -> None:
        wanted: dict[str, Any] = {}
        _mapped(wanted.setdefault, state, prefix)
        start = _joined(prefix, "")
        held = [n for n in self._saved if n.startswith(start) and not n.startswith(_RANDOM)]
        missing = [name for name in wanted if name not in self._saved]
        unknown = [name for name in held if name not in wanted]
        problems = [f"it lacks {_listed(missing)}"] * bool(missing)
        problems += [f"there is no place for its {_listed(unknown)}"] * bool(unknown)
        if problems:
            raise CheckpointError(
                f"The file does not fit: {', and '.join(problems)}. "
                "Build the same objects as when it was saved."
            )

    def commit(self) -> None:
        with contextlib.ExitStack() as undo:
            for put, after, before in self._changes:
                undo.callback(put, before)
                try:
                    put(after)
                except (AttributeError, LookupError, TypeError) as error:
                    raise CheckpointError(f"Its settings are damaged ({error!r}).") from error
            undo.pop_all()
