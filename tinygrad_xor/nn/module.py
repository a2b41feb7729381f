"""`Module`: a function with named parameters."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import FunctionType
from typing import Any, Self

import numpy as np

from ..autograd import Node, Tensor, Value, no_grad
from ..autograd.mode import MODE, Mode, current
from ..errors import UnsupportedError
from ..functional.state import clear_grad, load_state, snapshot
from ..habits import check_keywords, with_habits
from ..numpy_api.convert import to_dtype
from ..text import counted
from ..trees import entries


class Parameter(Tensor):
    """A Tensor that a Module trains.

    >>> tx.nn.Parameter([1, 2])
    Parameter([1., 2.], requires_grad=True)
    """

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: Any = None, label: str | None = None
    ) -> None:
        super().__init__(data, True, dtype, label)
        self.requires_grad = requires_grad


class StackedParameter(Parameter):
    """The same parameter of each member of an Ensemble, along a first axis."""

    __slots__ = ()


class Buffer(Tensor):
    """A Tensor that a Module saves but does not train, such as a running mean."""

    __slots__ = ()


# The ids of what stands in the place of parameters just now, as under `functional_call`.
STAND_INS: ContextVar[frozenset[int]] = ContextVar("stand_ins", default=frozenset())


def _is_parameter(member: Any) -> bool:
    is_trainable_leaf = isinstance(member, Node) and member.op is None and member._keeps_grad
    return isinstance(member, Parameter) or is_trainable_leaf or id(member) in STAND_INS.get()


def _would_not_train(member: Any) -> bool:
    if current().in_transform:  # a stand-in, to differentiate the module by
        return False
    return isinstance(member, Tensor | np.ndarray) and not _is_parameter(member)


def _contents(name: str, member: Any) -> Iterator[tuple[str, Any]]:
    """The layers and leaves in an attribute, which may be a nest of lists, tuples and dicts."""
    if isinstance(member, Module | Node | FunctionType | np.ufunc):
        yield name, member
    elif isinstance(member, np.ndarray) and member.dtype == object:
        yield from _contents(name, member.tolist())
    else:
        for key, item in entries(member):
            yield from _contents(f"{name}.{key}", item)


@with_habits("model")
class Module:
    """The base of layers and models. Set attributes in `__init__`, and write `forward`.

    >>> class Scale(tx.nn.Module):
    ...     def __init__(self):
    ...         self.factor = tx.nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(3).item(), list(Scale().state_dict())
    (6.0, ['factor'])
    """

    def __new__(cls, *args: Any, **options: Any) -> Self:
        if options and cls.__module__.startswith(f"{__package__}."):
            check_keywords(options, besides=cls.__init__)
        module = super().__new__(cls)
        vars(module)["training"] = cls.training is not False  # type: ignore[comparison-overlap]
        return module

    @property
    def training(self) -> bool:
        """Whether dropout and batch norm act as they do in training. See `train` and `eval`."""
        if journal := current().journal:  # `forward` may have been called directly
            journal.enter(self)
        return vars(self)["training"]

    @training.setter
    def training(self, training: bool) -> None:
        vars(self)["training"] = training

    def forward(self, *args: Any, **options: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} cannot be called: give it a forward method.")

    def __call__(self, *args: Any, **options: Any) -> Any:
        mode = current()  # nodes made in `forward` note that they were made here
        if mode.journal:
            mode.journal.enter(self)
        scope = self, mode.scope
        try:
            MODE.set(Mode(mode.grad, scope, mode.watcher, mode.in_transform, mode.journal))
            return self.forward(*args, **options)
        finally:
            MODE.set(mode)

    def __setattr__(self, name: str, value: Any) -> None:
        """A parameter or buffer never drops out of `state_dict` by being assigned to."""
        old = vars(self).get(name)
        if isinstance(old, Buffer) and value is not None and not isinstance(value, Buffer):
            if getattr(value, "requires_grad", False):
                raise UnsupportedError(
                    f"{name} is a buffer, which keeps no graph. Detach its new value, or compute "
                    "it under tx.no_grad()."
                )
            value = Buffer(value)
        elif isinstance(old, Parameter) and _would_not_train(value):
            raise UnsupportedError(
                f"{name} is a parameter, and other numbers in its place would never train. "
                "To run the module on other weights, and differentiate by them, use "
                f"tx.functional_call. To start {name} afresh, write {name}.data = ..."
            )
        elif name == "requires_grad" and isinstance(value, bool):
            self.requires_grad_(value)
        elif journal := current().journal:
            journal.assign(self, name)
        super().__setattr__(name, value)

    def _members(self) -> list[tuple[str, Any]]:
        return [pair for name, member in vars(self).items() for pair in _contents(name, member)]

    def _walk(self, prefix: str = "", above: tuple[Module, ...] = ()) -> Iterator[tuple[str, Any]]:
        """Everything inside, own leaves first. What is shared comes under each of its names."""
        members = self._members()
        yield from ((prefix + name, x) for name, x in members if isinstance(x, Node))
        for name, child in members:
            if isinstance(child, Module) and all(child is not m for m in (self, *above)):
                yield prefix + name, child
                yield from child._walk(f"{prefix}{name}.", (self, *above))

    def _named(self, wanted: Any) -> list[tuple[str, Any]]:
        first: dict[int, tuple[str, Any]] = {}
        for name, member in self._walk():
            if wanted(member):
                first.setdefault(id(member), (name, member))
        return list(first.values())

    def named_parameters(self) -> list[tuple[str, Any]]:
        return self._named(_is_parameter)

    def parameters(self) -> list[Any]:
        """Every parameter, once, however it is nested or shared."""
        return [parameter for _, parameter in self.named_parameters()]

    def named_modules(self) -> list[tuple[str, Module]]:
        return [("", self), *self._named(lambda member: isinstance(member, Module))]

    def modules(self) -> list[Module]:
        return [module for _, module in self.named_modules()]

    def apply(self, function: Callable[[Module], Any]) -> Self:
        """Call `function` on every module inside, and last on this one."""
        for module in self.modules()[1:]:
            function(module)
        function(self)
        return self

    def register_buffer(self, name: str, data: Any) -> None:
        setattr(self, name, Buffer(data))

    def named_state(self) -> dict[str, Any]:
        """The live parameters and buffers, by their `state_dict` keys."""
        return {name: x for name, x in self._walk() if _is_parameter(x) or isinstance(x, Buffer)}

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot of the parameters and buffers, which later training leaves alone."""
        return snapshot(self.named_state())

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Take all of `state` or, if any of it does not fit, none of it."""
        load_state(self.named_state(), state, strict)

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            clear_grad(parameter)

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = bool(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze the parameters with `False`, and thaw them with `True`."""
        parameters = self.parameters()
        if any(isinstance(parameter, Value) for parameter in parameters):
            raise UnsupportedError(
                "A Value cannot be frozen. Leave it out of the optimizer instead."
            )
        for parameter in parameters:
            parameter.requires_grad = requires_grad
            parameter.grad = parameter.grad if requires_grad else None
        return self

    @no_grad()
    def astype(self, dtype: Any) -> Self:
        """Convert the float parameters and buffers, in place."""
        if to_dtype(dtype).kind != "f":
            raise UnsupportedError(f"Parameters must be floats, not {to_dtype(dtype)}.")
        for tensor in self.named_state().values():
            if isinstance(tensor, Tensor) and tensor.dtype.kind == "f":
                gradient, tensor.grad = tensor.grad, None
                tensor._take(tensor.astype(dtype))
                tensor.grad = gradient
        return self

    def extra_repr(self) -> str:
        """The settings to show between the brackets of `repr`."""
        return ""

    def __repr__(self) -> str:
        return self._describe(())

    def _describe(self, above: tuple[Module, ...]) -> str:
        sizes = [(np.size(p), p.requires_grad) for p in self.parameters()]
        count, frozen = sum(n for n, _ in sizes), sum(n for n, trains in sizes if not trains)
        note = f"  # {counted(count, 'parameter')}" if count else ""
        note += f", {frozen:,} frozen" if frozen else ""
        lines = []
        for name, child in self._members():
            if isinstance(child, Module) and all(child is not m for m in (self, *above)):
                lines.append(f"{name}: {child._describe((self, *above))}")
            elif isinstance(child, FunctionType | np.ufunc):
                lines.append(f"{name}: {child.__name__}")
        head = f"{type(self).__name__}({self.extra_repr()}"
        if not lines:
            return f"{head}){note}"
        return f"{head}{note}\n" + textwrap.indent("\n".join(lines), "  ") + "\n)"
