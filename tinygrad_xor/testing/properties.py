"""All that an op must satisfy, checked on one set of operands."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.tensor import wrap
from ..compiler import compile
from ..errors import Error
from ..ops import Array, Op
from ..transforms.derivatives import vjp
from .compare import signed_weights
from .gradients import check_gradients
from .outcomes import GradientError


class Case:
    """An op and its operands. Each method checks one property, or raises `GradientError`."""

    def __init__(self, op: Callable[..., Any], operands: Any, settings: dict[str, Any]) -> None:
        self.op, self.settings = op, settings
        self.name = getattr(op, "name", None) or getattr(op, "__name__", repr(op))
        self.arrays = [as_tensor(x).numpy() for x in operands]
        self.floats = [i for i, x in enumerate(self.arrays) if x.dtype.kind == "f"]
        self.out = self.call(*self._leaves(self.arrays))
        weights = signed_weights(np.random.default_rng(0), self.out.shape)
        self.seed = np.asarray(weights, self.out.dtype if self.out.requires_grad else float)

    def call(self, *floats: Any) -> Tensor:
        """The op, with `floats` in place of its float operands."""
        given = dict(zip(self.floats, floats, strict=True))
        operands = [given[i] if i in given else Tensor(x) for i, x in enumerate(self.arrays)]
        return as_tensor(self.op(*operands, **self.settings))

    @np.errstate(all="ignore")
    def check(
        self, reference: Callable[..., Any] | None = None, order: int = 2, compiled: bool = True
    ) -> None:
        self.memory()
        self.forward(reference)
        self.dtype()
        self.gradients(order)
        self.strides()
        if order > 1:
            self.rules_on_tensors()
        if compiled:
            self.compiled()

    def forward(self, reference: Callable[..., Any] | None) -> None:
        if reference is not None:
            wanted = reference(*(x.copy() for x in self.arrays), **self.settings)
            self._require_close([self.out], [wanted], "differs from its reference")

    def dtype(self) -> None:
        narrow = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in self.arrays]
        found = self.call(*self._leaves(narrow)).dtype
        if self.floats and found.kind == "f" and found != self.settings.get("dtype", np.float32):
            raise self._failure(f"turns float32 into {found}. Look for a float64 array or scalar")

    def memory(self) -> None:
        """No operand changes, and nothing that is handed out shares memory with anything else."""
        raw = [x.copy() for x in self.arrays]
        if isinstance(self.op, Op):
            self.op.forward(*raw, **self.settings)
        leaves, seed = self._leaves(self.arrays), Tensor(self.seed)
        out = self.call(*leaves)
        first = out.numpy()
        for i, x in (*enumerate(raw), *zip(self.floats, (x._value for x in leaves), strict=True)):
            if not np.array_equal(x, self.arrays[i], equal_nan=True):
                raise self._failure(f"changes its operand {i} in place")
        if out.requires_grad:
            self._backward(out, seed)
        after = [x._value for x in (out, seed, *leaves)]
        before = [first, self.seed, *(self.arrays[i] for i in self.floats)]
        if not all(
            np.array_equal(*pair, equal_nan=True) for pair in zip(after, before, strict=True)
        ):
            raise self._failure("has a rule that changes g, out or an operand in place")
        gradients = [leaf.grad._value for leaf in leaves if leaf.grad is not None]
        for i, gradient in enumerate(gradients):
            if any(np.shares_memory(gradient, other) for other in (*gradients[:i], *after)):
                raise self._failure("gives a gradient that shares memory with another array")

    def gradients(self, order: int) -> None:
        if not order or not self.floats or self.out.dtype.kind != "f":
            return
        # With a factor after the op, `g` varies too, as it does in a network.
        leaves = [*self._leaves(self.arrays), Tensor(self.seed, requires_grad=True)]
        check_gradients(lambda *xs: self.call(*xs[:-1]) * xs[-1], *leaves, order=order)

    def strides(self) -> None:
        apart = [np.stack([x, x], -1).T.copy().T[..., 0] for x in self.arrays]
        found = self._both_passes(apart)
        self._require_close(found, self._both_passes(self.arrays), "depends on memory layout")

    def rules_on_tensors(self) -> None:
        if self.out.requires_grad:
            found = vjp(self.call, *self._leaves(self.arrays))[1](self.seed)
            wanted = self._both_passes(self.arrays)[1:]
            self._require_close(found, wanted, "has rules that differ on Tensors and on arrays")

    def compiled(self) -> None:
        op, settings, floats, seed = self.op, self.settings, self.floats, self.seed
        has_gradient = self.out.requires_grad

        def both_passes(*operands: Tensor) -> list[Any]:
            def partial(*chosen: Tensor) -> Any:
                given = dict(zip(floats, chosen, strict=True))
                return op(*[given.get(i, x) for i, x in enumerate(operands)], **settings)

            if not has_gradient:
                return [op(*operands, **settings)]
            out, pull_back = vjp(partial, *[operands[i] for i in floats])
            return [out, *pull_back(seed)]

        try:
            found = compile(both_passes)(*self.arrays)
        except Error as error:
            raise self._failure(f"cannot be compiled: {error}") from error
        self._require_close(found, self._both_passes(self.arrays), "differs when it is compiled")

    def _backward(self, out: Tensor, seed: Any) -> None:
        try:
            out.backward(seed)
        except Exception as error:
            raise self._failure(f"has a rule that fails with {error!r}") from error

    def _leaves(self, arrays: list[Array]) -> list[Tensor]:
        leaves = [wrap(arrays[i].copy("K")) for i in self.floats]
        for leaf in leaves:
            leaf.requires_grad = True
        return leaves

    def _both_passes(self, arrays: list[Array]) -> list[Any]:
        leaves = self._leaves(arrays)
        out = self.call(*leaves)
        if not out.requires_grad:
            return [out]
        self._backward(out, self.seed)
        return [out, *(np.zeros(x.shape, x.dtype) if x.grad is None else x.grad for x in leaves)]

    def _require_close(self, found: Any, wanted: Any, fault: str) -> None:
        dtypes = [x.dtype for x in (self.out._value, *self.arrays) if x.dtype.kind == "f"]
        tolerance = 300 * max((np.finfo(dtype).eps for dtype in dtypes), default=0)
        for a, b in zip(found, wanted, strict=True):
            a, b = as_tensor(a).numpy(), as_tensor(b).numpy()
            scale = np.abs(b[np.isfinite(b)] * 1.0).max(initial=1)
            if a.shape != b.shape or not np.allclose(a, b, 0, tolerance * scale, equal_nan=True):
                raise self._failure(f"{fault}: {a!r} against {b!r}")

    def _failure(self, fault: str) -> GradientError:
        return GradientError(
            f"{self.name} {fault}.", self.name, root=self.out, marks={self.out: fault[:40]}
        )
