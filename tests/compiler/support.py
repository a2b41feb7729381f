"""Ways to run one function that must all agree, and the comparison between them."""

import platform

import numpy as np

import tinygrad_xor as tx
from tinygrad_xor.compiler import Compiled
from tinygrad_xor.compiler.native.backend import NativeBackend
from tinygrad_xor.compiler.native.target import Target, host
from tinygrad_xor.trees import flatten

TARGETS = {"host": host()}
if platform.machine() in ("x86_64", "AMD64"):
    TARGETS["baseline x86-64"] = Target(host().triple, "x86-64", "")
    if {"+avx2", "+fma"} <= set(host().features.split(",")):
        TARGETS["AVX2"] = Target(host().triple, "x86-64", "+avx,+avx2,+fma")

_CANARY, _MARGIN = 0xA5, 128


def _fenced(array):
    room = np.full(array.nbytes + 2 * _MARGIN, _CANARY, np.uint8)
    inside = np.ndarray(array.shape, array.dtype, room, _MARGIN)
    inside[...] = array
    return room, inside


class Fenced(NativeBackend):
    """Runs on copies with canaries round them, and between the buffers of the scratch space."""

    def run(self, arrays, start, stop):
        constants, scratch, links = self.extras
        scratch[:] = _CANARY
        rooms, copies = zip(*map(_fenced, (*arrays, constants, scratch)), strict=True)
        self.extras = *copies[-2:], links
        try:
            super().run(copies[:-2], start, stop)
        finally:
            self.extras = constants, scratch, links
            for room in rooms:
                assert (room[:_MARGIN] == _CANARY).all()
                assert (room[len(room) - _MARGIN :] == _CANARY).all()
            assert (copies[-1][self._gaps()] == _CANARY).all()
            for position, (array, copy) in enumerate(zip(arrays, copies, strict=False)):
                if position in self.binding.outputs:
                    array[...] = copy
                else:
                    assert array.tobytes() == copy.tobytes()

    def _gaps(self):
        is_gap = np.ones(self.plan.scratch_size, bool)
        for view in (view for kernel in self.plan.kernels for view in kernel.writes):
            if (root := view.buffer.root).array is None:
                is_gap[root.offset : root.offset + root.nbytes] = False
        return is_gap


def compile_for(fn, way):
    if way == "numpy":
        return tx.compile(fn, backend="numpy")
    return Compiled(fn, lambda program, binding: Fenced(program, binding, TARGETS[way]))


WAYS = ["numpy", *TARGETS]


def numbers(x):
    return x.numpy() if isinstance(x, tx.Tensor) else np.asarray(x)


def assert_same(actual, expected, ulps=200):
    """Equal structures, shapes and dtypes; NaNs in the same places; floats equal up to rounding."""
    (actual, layout), (expected, wanted) = flatten(actual), flatten(expected)
    assert layout == wanted
    for got, want in zip(actual, expected, strict=True):
        if not isinstance(want, tx.Tensor | np.ndarray):
            assert got == want
            continue
        got, want = numbers(got), numbers(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        tolerance = ulps * np.finfo(want.dtype).eps
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def check(fn, *calls, way="host", ulps=200):
    """Compile `fn`, and compare it with itself on each tuple of arguments."""
    compiled = compile_for(fn, way)
    for args in calls:
        with np.errstate(all="ignore"):
            expected = fn(*(tx.Tensor(x) if isinstance(x, np.ndarray) else x for x in args))
        assert_same(compiled(*args), expected, ulps)
    return compiled


def with_gradients(fn, argnums=0):
    """`fn`'s result, and the gradient of a weighted sum of it."""

    def weighted(*args):
        out = fn(*args)
        weights = np.cos(np.arange(out.size)).reshape(out.shape).astype(out.dtype)
        return (out * weights).sum(), out

    return tx.grad(weighted, argnums, has_aux=True)


def training_step(model, loss_fn, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def state_of(model, optimizer):
    grads = [None if p.grad is None else p.grad.detach() for p in model.parameters()]
    return model.state_dict(), grads, optimizer.state_dict()["state"]
