"""`check_layer`: the pair of plain NumPy functions that a course sets as homework."""

import contextlib
import copy
import functools
import itertools
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ArgumentError, UnsupportedError
from ..functional.random import preserved_random_state
from ..numpy_api.convert import to_array
from ..ops import Array
from ..places import signature
from .arguments import CheckedArguments, kind_of, parameter_names
from .check import FormulaCheck
from .compare import signed_weights
from .gradients import running
from .outcomes import CheckError, GradientError, Report


def check_layer(
    forward: Callable[..., Any], backward: Callable[..., Any], *args: Any, rtol: float | None = None
) -> Report:
    """Check `backward(dout, cache)` against `out, cache = forward(*args)`, for a random `dout`.

    `backward` returns a gradient for each array of floats in `args`, in their order. Both may write
    in place. `rtol` is the share of a gradient by which it may be off.

    >>> def forward(x, w):
    ...     return x @ w, (x, w)
    >>> def backward(dout, cache):
    ...     x, w = cache
    ...     return dout @ w.T, x.T @ dout
    >>> print(tx.testing.check_layer(forward, backward, np.ones((4, 3)), np.eye(3, 2)))
    Gradients match finite differences (18 entries).
    """
    for function in (forward, backward):
        if not callable(function):
            raise UnsupportedError(
                f"check_layer takes two functions first, not a {type(function).__name__}. "
                "Write check_layer(forward, backward, x, w, b)."
            )
    layer = _Layer(forward, backward, args)
    arguments = CheckedArguments(layer.loss, tuple(layer.arrays))
    for variable, position in zip(arguments.variables, layer.checked, strict=True):
        variable.name = layer.names[position]
    with running(forward, arguments, rtol) as runner:
        runner = runner.of(lambda: layer.loss(*arguments.as_given()))

        def judge(formula: Any) -> Report:
            return FormulaCheck.of(layer.loss, formula, arguments, runner).judge()

        try:
            return replace(judge(layer.gradients), skipped=layer.left_out)
        except GradientError as error:
            if not (hint := _hint(layer, judge)):
                raise
            verdict = str(error).partition("\nHint:")[0]
            raise GradientError(f"{verdict}\nHint: {hint}", argument=error.argument) from None


def _hint(layer: _Layer, judge: Callable[[Any], Report]) -> str | None:
    """The slips that only a layer can make."""
    try:
        once, twice = (layer.gradients(*layer.arrays, scale=scale) for scale in (1.0, 2.0))
    except GradientError:
        return None
    if _flat(once).any() and np.array_equal(_flat(once), _flat(twice)):
        return "dout is ignored. The chain rule multiplies by it."
    names = [layer.names[i] for i in layer.checked]
    for i, j in itertools.combinations(range(len(names)), 2):
        with contextlib.suppress(CheckError):
            judge(functools.partial(_swapped, layer, i, j))
            return f"{names[i]} and {names[j]} are swapped. Return {', '.join(names)}."
    return None


def _swapped(layer: _Layer, i: int, j: int, *arrays: Array) -> tuple[Array, ...]:
    found = list(layer.gradients(*arrays))
    found[i], found[j] = found[j], found[i]
    return tuple(found)


class _Layer:
    """The pair as one function, `sum(out * dout)`, and its claimed gradient."""

    def __init__(self, forward: Any, backward: Any, args: tuple[Any, ...]) -> None:
        self.forward, self.backward, self.args = forward, backward, list(args)
        names = parameter_names(forward, len(args))
        self.names = [f"d{name or f'_argument_{i}'}" for i, name in enumerate(names)]
        self.kinds = kinds = [None if isinstance(x, tuple) else kind_of(x) for x in args]
        for i in (i for i, kind in enumerate(kinds) if kind and not _is_number(args[i])):
            self.args[i] = to_array(args[i].detach() if kinds[i] == "marked" else args[i])
        self.checked: list[int] = []
        with preserved_random_state():
            outs, rng = self._run([])[0], np.random.default_rng(0)
            self.dout = [signed_weights(rng, out.shape)[()] for out in outs]
            self.checked = self._to_check(self._answers([]))
        self.arrays = [np.asarray(self.args[i], np.float64) for i in self.checked]

    def _to_check(self, answers: Any) -> list[int]:
        """The arrays of floats; and numbers or integers too, if there is a gradient for them."""
        data = [i for i, kind in enumerate(self.kinds) if kind]
        arrays = [i for i in data if not _is_number(self.args[i])]
        floats = [i for i in data if kind_of(self.args[i]) == "f"]
        usual = [i for i in arrays if i in floats] or floats or arrays
        if not usual:
            raise ArgumentError("There is nothing to check. Pass forward's arguments as well.")
        if isinstance(answers, Mapping):
            known = {name for i in data for name in (self.names[i], self.names[i][1:])}
            self._refuse([key for key, g in answers.items() if key not in known and g is not None])
            return [i for i in data if i in usual or self._pick(answers, i, 0) is not None]
        if len(answers) == len(self.args):
            given = [i for i, answer in enumerate(answers) if answer is not None]
            self._refuse([self.names[i] for i in given if i not in data])
            return sorted({*usual, *given})
        counted = (x for x in (usual, floats, arrays, data) if len(x) == len(answers))
        return next(counted, usual)

    def _refuse(self, strays: list[str]) -> None:
        if strays:
            raise ArgumentError(
                f"backward returned {strays[0]}, but forward takes no such array, so it cannot be "
                "checked. Pass each array as an argument of its own."
            )

    @property
    def left_out(self) -> tuple[str, ...]:
        """The arrays of integers that could be weights as well as labels."""
        arrays = [i for i, kind in enumerate(self.kinds) if kind and np.ndim(self.args[i]) > 1]
        return tuple(self.names[i] for i in arrays if i not in self.checked)

    def _pick(self, answers: Any, position: int, index: int) -> Any:
        if isinstance(answers, Mapping):
            return answers.get(self.names[position], answers.get(self.names[position][1:]))
        index = position if len(answers) == len(self.args) else index
        return answers[index] if index < len(answers) else None

    def _run(self, arrays: Any) -> tuple[list[np.ndarray], Callable[[Any], Any]]:
        """The outputs, and `backward` as a function of a tuple of their gradients."""
        args = copy.deepcopy(self.args)
        for position, array in zip(self.checked, arrays, strict=False):
            args[position] = array.copy()
        result = self.forward(*args)
        count = len(result) if isinstance(result, tuple) else 0
        is_spread = count > 2 and count == len(signature(self.backward).parameters)
        if count != 2 and not is_spread:
            raise GradientError(f"forward must return (out, cache), not {_described(result)}.")
        is_packed = count == 2 and isinstance(result[0], tuple)
        outs = result[0] if is_packed else result[:-1]
        if any(out is None for out in outs):
            raise GradientError("forward returned None for out.")

        def backward(douts: Any) -> Any:
            return self.backward(*((douts,) if is_packed else douts), result[-1])

        return [np.array(to_array(out), np.float64) for out in outs], backward

    def _answers(self, arrays: Any, scale: float = 1.0) -> Any:
        answers = self._run(arrays)[1](tuple(scale * part for part in self.dout))
        is_many = isinstance(answers, tuple | Mapping) or (
            isinstance(answers, list) and not all(isinstance(x, list | float) for x in answers)
        )
        return answers if is_many else [answers]

    def loss(self, *arrays: Array) -> float:
        pairs = zip(self._run(arrays)[0], self.dout, strict=True)
        return sum(float(np.sum(out * dout)) for out, dout in pairs)

    def gradients(self, *arrays: Array, scale: float = 1.0) -> Any:
        answers = self._answers(arrays, scale)
        wanted = ", ".join(self.names[i] for i in self.checked)
        if not isinstance(answers, Mapping) and len(self.checked) < len(answers) != len(self.args):
            raise GradientError(f"backward returned {len(answers)} gradients, for only {wanted}.")
        found = [self._pick(answers, position, i) for i, position in enumerate(self.checked)]
        if missing := [
            self.names[i] for i, g in zip(self.checked, found, strict=True) if g is None
        ]:
            raise GradientError(
                f"backward gave no gradient for {', '.join(missing)}. It must return {wanted}.",
                argument=missing[0],
            )
        return tuple(found) if len(found) > 1 else found[0]


def _is_number(x: Any) -> bool:
    return isinstance(x, numbers.Real)


def _flat(gradients: Any) -> np.ndarray:
    parts = gradients if isinstance(gradients, tuple) else [gradients]
    return np.concatenate([np.ravel(part) for part in parts])


def _described(result: Any) -> str:
    if isinstance(result, tuple):
        return f"a tuple of {len(result)}"
    return "None" if result is None else f"one {type(result).__name__}"
