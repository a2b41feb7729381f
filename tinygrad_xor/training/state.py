"""A run's state: whatever its steps turn out to use or change, whether or not it is the model."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..calls import next_order
from ..functional.random import generator
from ..functional.state import clear_grad, load_state, snapshot
from ..nn import Module
from ..nn.journal import Journal
from ..optim import Optimizer
from .attributes import Packed, pack

Snapshot = dict[Hashable, Any]


class Asleep(Exception):
    """The modules that a function trains are all in evaluation mode."""


class RunState:
    """Modes, early stopping, checkpoints and resuming all go by this.

    It holds the optimizer's parameters, the modules that get used, any other Tensor that a step
    writes, and the plain data that a module changes in itself.
    """

    __unguarded__ = ()  # a traced step tells it what it touches, and takes nothing from it

    def __init__(self, model: Any, optimizer: Optimizer) -> None:
        self.model = model if isinstance(model, Module) else None
        self._optimizer, self._start = optimizer, next_order()
        self._modules: dict[int, Module] = {}
        self._written: dict[Tensor, None] = {}
        self._attributes: dict[tuple[int, str], Module] = {}
        self._first: dict[tuple[int, str], tuple[Module, str, list[int]]] = {}  # form and digest
        self._modes: list[tuple[Module, bool]] = []  # to go back to
        self._is_awake = False
        self._watch(optimizer)  # a user's own may keep more than it declares
        for module in (model, getattr(model, "__self__", None)):
            if isinstance(module, Module):
                self._add(module)

    def _add(self, outer: Module) -> None:
        self._modules[id(outer)] = outer
        for module in outer.modules():
            self._watch(module)

    def _watch(self, holder: Any) -> None:
        for name, value in vars(holder).items():
            if name != "training" and (id(holder), name) not in self._first and (x := pack(value)):
                self._first[id(holder), name] = holder, x.form, x.digest()

    def note(self, journal: Journal) -> None:
        """Take in what a step has touched."""
        for key, (module, _) in journal.modules.items():
            if key not in self._modules and (not self._is_awake or self._is_older(module)):
                self._add(module)
        for module, name in journal.assigned:
            self._modules.setdefault(id(module), module)
            self._attributes[id(module), name] = module
        self._written.update(dict.fromkeys(journal.written))
        if not self._is_awake:
            if self._sleepers():
                raise Asleep
            self._is_awake = True

    def _is_older(self, module: Module) -> bool:
        return any(leaf.order < self._start for leaf in module.named_state().values())

    def _outermost(self) -> list[Module]:
        """The model, and then the others in the order in which their weights were made."""
        inner = {id(m) for module in self._modules.values() for m in module.modules()[1:]}
        found = [m for key, m in self._modules.items() if key not in inner or m is self.model]
        ages = {id(m): min((p.order for p in m.parameters()), default=np.inf) for m in found}
        return sorted(found, key=lambda m: (m is not self.model, ages[id(m)]))

    # Modes

    def _sleepers(self) -> list[Module]:
        """What is to train but is in evaluation mode. Beside a part that trains, that is meant."""
        if self.model is not None:
            return [] if self.model.training else [self.model]
        trained, modules = set(self._optimizer.parameters()), self._outermost()
        learners = [m for m in modules if not trained.isdisjoint(m.parameters())]
        if not learners or any(vars(module)["training"] for module in learners):
            return []
        return learners + [m for m in modules if not m.parameters()]

    def wake(self) -> None:
        for sleeper in self._sleepers():
            self._modes += [(module, module.training) for module in sleeper.modules()]
            sleeper.train()
        self._is_awake |= bool(self._modes)

    def end(self) -> None:
        """Put the modes back, and clear the gradients, or the next backward() would add to them."""
        for module, training in self._modes:
            module.training = training
        self._modes, self._is_awake = [], False
        for leaf in self._leaves().values():
            clear_grad(leaf)

    # Numbers

    def _main(self) -> dict[str, Any]:
        if self.model is not None:
            return self.model.named_state()
        return {str(i): leaf for i, leaf in enumerate(self._optimizer.parameters())}

    def _rest(self) -> dict[Hashable, Any]:
        found: list[tuple[Hashable, Any]] = [(id(x), x) for x in self._optimizer.parameters()]
        for module in (m for m in self._outermost() if m is not self.model):
            found += [((id(module), name), x) for name, x in module.named_state().items()]
        found += [(id(x), x) for x in sorted(self._written, key=lambda x: x.order)]
        taken = {*self._main().values(), *generator.named_state().values()}
        firsts = {leaf: key for key, leaf in reversed(found) if leaf not in taken}
        return {key: leaf for key, leaf in found if firsts.get(leaf) == key}

    def _leaves(self) -> dict[Any, Any]:
        return {**self._main(), **self._rest()}

    def _labelled(self) -> dict[str, Any]:
        """Every module, under a name that another run of the same script would give it too."""
        holders = [m for m in self._outermost() if m is self.model or self._has_state(m)]
        found = {f"{i}.{path}": m for i, x in enumerate(holders) for path, m in x.named_modules()}
        return {"optimizer": self._optimizer, **found}

    def _has_state(self, outer: Module) -> bool:
        assigning = {key for key, _ in [*self._attributes, *self._first]}
        return bool(outer.named_state()) or not assigning.isdisjoint(map(id, outer.modules()))

    def _find_changes_in_place(self) -> None:
        """A list that grows is a log, and no state. One that keeps its form is."""
        for key, (module, form, digest) in self._first.items():
            now = None if key in self._attributes else pack(vars(module).get(key[1]))
            if now and now.form == form and now.digest() != digest:
                self._attributes[key] = module

    def snapshot(self) -> Snapshot:
        self._find_changes_in_place()
        packed = {key: pack(vars(module).get(key[1])) for key, module in self._attributes.items()}
        attributes: Snapshot = {("attribute", *key): x for key, x in packed.items() if x}
        return attributes | snapshot(self._leaves())  # type: ignore[operator]

    def restore(self, saved: Snapshot) -> None:
        load_state(self._leaves(), saved, strict=False)  # type: ignore[arg-type]
        for (key, name), module in self._attributes.items():
            if ("attribute", key, name) in saved:
                vars(module)[name] = saved["attribute", key, name].unpack()

    def bad_weights(self) -> int:
        """How many of the trained numbers are infinite or NaN."""
        leaves = self._optimizer.parameters()
        return sum(int(np.sum(~np.isfinite(as_tensor(x).numpy()))) for x in leaves)

    # In a checkpoint

    def entries(self, saved: Snapshot | None = None) -> dict[str, Any]:
        """The "main" part and the "rest", as they are or as in `saved`, in a form to store."""
        saved = self.snapshot() | (saved or {})
        labels = {id(module): label for label, module in self._labelled().items()}
        rest = {str(i): saved[key] for i, key in enumerate(self._rest())}
        for key, name in self._attributes:
            if packed := saved.get(("attribute", key, name)):
                rest |= packed.entries(f"{labels[key]}:{name}")
        return {"main": {name: saved[name] for name in self._main()}, "rest": rest}

    def has_room_for(self, names: list[str]) -> bool:
        """Whether all that these names in a stored "rest" stand for has been met."""
        labels = {name.rsplit(":", 2)[0] for name in names if not name.isdigit()}
        return sum(map(str.isdigit, names)) <= len(self._rest()) and labels <= {*self._labelled()}

    def from_entries(self, main: dict[str, Any], rest: dict[str, Any]) -> Snapshot:
        saved: Snapshot = {
            key: rest[str(i)] for i, key in enumerate(self._rest()) if str(i) in rest
        }
        modules = self._labelled()
        for prefix in (name.removesuffix(":form") for name in rest if name.endswith(":form")):
            label, name = prefix.rsplit(":", 1)
            self._attributes[id(modules[label]), name] = modules[label]
            saved["attribute", id(modules[label]), name] = Packed.from_entries(prefix, rest)
        return {**main, **saved}  # type: ignore[dict-item]
