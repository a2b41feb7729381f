"""Finding out what a piece of code touches, whether or not a Module was named to us."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..autograd import Tensor, no_grad
from ..autograd.mode import using
from ..calls import next_order
from ..functional.random import generator, preserved_random_state
from ..ops.op import quiet
from .module import Module


class Journal:
    """Notes the modules that get used and the older Tensors that get written, and can undo that."""

    def __init__(self) -> None:
        self.modules: dict[int, tuple[Module, dict[str, Any]]] = {}  # with their attributes
        self.written: dict[Tensor, Any] = {}  # with their arrays
        self.assigned: list[tuple[Module, str]] = []
        self._start = next_order()

    def enter(self, module: Module) -> None:
        if id(module) not in self.modules:
            self.modules[id(module)] = module, vars(module).copy()

    def assign(self, module: Module, attribute: str) -> None:
        if id(module) in self.modules and attribute != "training":
            self.assigned.append((module, attribute))

    def write(self, tensor: Tensor) -> None:
        if tensor.order < self._start:
            self.written.setdefault(tensor, tensor._value)

    def has_set(self, owner: Any, attribute: str) -> bool:
        """Whether a change of this switch is the journal's own doing, and not the code's."""
        return False

    def undo(self) -> None:
        for module, attributes in self.modules.values():
            vars(module).clear()
            vars(module).update(attributes)
        for tensor, array in self.written.items():
            tensor._value = array


class _Evaluating(Journal):
    def __init__(self) -> None:
        super().__init__()
        self.modes: dict[int, tuple[Module, bool]] = {}

    def enter(self, module: Module) -> None:
        super().enter(module)
        if id(module) not in self.modes:
            self.modes = {id(m): (m, vars(m)["training"]) for m in module.modules()} | self.modes
            module.eval()

    def has_set(self, owner: Any, attribute: str) -> bool:
        return attribute == "training" and id(owner) in self.modes and not vars(owner)[attribute]


@contextlib.contextmanager
def evaluating() -> Iterator[Journal]:
    """Every module that gets used inside is in evaluation mode, and what it learns is undone."""
    journal = _Evaluating()
    try:
        with using(journal=journal):
            yield journal
    finally:
        for counter in generator.named_state().values():  # noise must be new each time
            journal.written.pop(counter, None)
        journal.undo()
        for module, training in journal.modes.values():
            module.training = training


@quiet
def tried(model: Any, sample: Any, failed: Any = None) -> Any:
    """`model(sample)`, if it runs. Trying leaves its state and the random state alone."""
    with no_grad(), preserved_random_state(), evaluating():
        try:
            return model(sample)
        except AttributeError, IndexError, TypeError, ValueError:
            return failed
