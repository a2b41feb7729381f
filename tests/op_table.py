"""One row for each built-in op: how to draw valid operands and settings, and what NumPy gives.

    operands, settings = ROWS["softmax"].draw(random.Random(0), np.float32)
    ROWS["softmax"].op(*operands, **settings)

`draw` takes any `random.Random`, so Hypothesis can steer and shrink it through `st.randoms()`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.special

from tinygrad_xor.ops import OPS
from tinygrad_xor.ops.indexing import OPERAND, fill_key
from tinygrad_xor.ops.random import STRIDE

ANY, POSITIVE, UNIT, PROBABILITY = (-3, 3), (0.1, 3), (-0.9, 0.9), (0.05, 0.95)


@dataclass(frozen=True)
class Row:
    name: str
    make: Callable  # random.Random -> (operands, settings)
    reference: Callable  # the same function in NumPy, written apart from the op
    domains: tuple | None = None  # of an elementwise op: an interval, bool or int for each operand
    differentiable: bool = True  # False if its gradient is by design not its slope

    @property
    def op(self):
        return OPS[self.name]

    def draw(self, r, dtype=np.float64):
        """Arrays that the op accepts, with the floats among them in `dtype`, and its settings."""
        operands, settings = self.make(r)
        arrays = [np.asarray(x) for x in operands]
        return [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays], settings


ROWS: dict[str, Row] = {}


def row(name, make, reference=None, **traits):
    ROWS[name] = Row(name, make, reference or getattr(np, name), **traits)


def shape(r, least=0, most=3):
    return tuple(r.randint(1, 3) for _ in range(r.randint(least, most)))


def array(r, shape, domain=ANY):
    """Entries in `domain`. One float array in four is coarse, so that it holds zeros and ties."""
    count = range(math.prod(shape))
    if domain in (bool, int):
        return np.array([r.randint(0, 1 if domain is bool else 7) for _ in count], domain).reshape(
            shape
        )
    values = np.array([r.uniform(*domain) for _ in count]).round(6).reshape(shape)
    return values.round().clip(*domain) if r.randint(0, 3) == 3 else values


def broadcasts_to(r, full):
    return tuple(1 if r.randint(0, 3) == 3 else n for n in full[r.choice([0, 0, 1, 2, 3]) :])


def axes(r, x):
    return tuple(i for i in range(x.ndim) if not r.randint(0, 1))


def elementwise(name, *domains, reference=None, settings=lambda r: {}, **traits):
    def make(r):
        full = shape(r)
        return [array(r, broadcasts_to(r, full), domain) for domain in domains], settings(r)

    row(name, make, reference, domains=domains, **traits)


def along(name, reference=None, **choices):
    """An op on one array, with a tuple of axes."""

    def make(r):
        x = array(r, shape(r))
        return [x], {"axis": axes(r, x)} | {key: r.choice(among) for key, among in choices.items()}

    row(name, make, reference)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normal_cdf(x):
    return np.vectorize(lambda v: math.erfc(-v / math.sqrt(2)) / 2)(x)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def binary_cross_entropy(y, t):
    return -t * np.log(y) - (1 - t) * np.log(1 - y)


# Entry by entry

for name in [
    "absolute", "arcsinh", "arctan", "ceil", "cos", "cosh", "exp", "exp2", "expm1", "floor",
    "isfinite", "isinf", "isnan", "negative", "rint", "sign", "sin", "sinh", "square", "tanh",
]:  # fmt: skip
    elementwise(name, ANY)
for name in [
    "add", "equal", "greater", "greater_equal", "hypot", "less", "less_equal", "logaddexp",
    "maximum", "minimum", "multiply", "not_equal", "subtract",
]:  # fmt: skip
    elementwise(name, ANY, ANY)
elementwise("erf", ANY, reference=np.vectorize(math.erf))
elementwise("silu", ANY, reference=lambda x: x * sigmoid(x))
for name in ["log", "log10", "log2", "sqrt"]:
    elementwise(name, POSITIVE)
for name in ["arccos", "arcsin", "arctanh", "log1p", "tan"]:
    elementwise(name, UNIT)
for name in ["arctan2", "divide", "floor_divide", "remainder"]:
    elementwise(name, ANY, POSITIVE)
for name in ["logical_and", "logical_or", "logical_xor"]:
    elementwise(name, bool, bool)
for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "right_shift"]:
    elementwise(name, int, int)
elementwise("logical_not", bool)
elementwise("invert", int)
elementwise("arccosh", (1.1, 4))
elementwise("power", POSITIVE, ANY)
elementwise("where", bool, ANY, ANY)
elementwise("times", ANY, ANY, reference=np.multiply)
elementwise("identity", ANY, reference=np.positive)
elementwise("detach", ANY, reference=np.positive, differentiable=False)
elementwise(
    "astype",
    ANY,
    reference=lambda x, dtype: x.astype(dtype),
    settings=lambda r: {"dtype": np.dtype(r.choice(["float64", "float32"]))},
)
elementwise("relu", ANY, reference=lambda x: x * (x > 0))
elementwise(
    "leaky_relu",
    ANY,
    reference=lambda x, slope: np.maximum(x, slope * x),
    settings=lambda r: {"slope": r.choice([0.01, 0.3, 0.0])},
)
elementwise("sigmoid", ANY, reference=sigmoid)
elementwise("softplus", ANY, reference=lambda x: np.log(1 + np.exp(x)))
elementwise("normal_cdf", ANY, reference=normal_cdf)
elementwise("gelu", ANY, reference=lambda x: x * normal_cdf(x))

# SciPy's

for name, *domains in [
    ("erfinv", UNIT), ("erfcinv", (0.1, 1.9)), ("ndtri", PROBABILITY), ("erfcx", (-2, 20)),
    ("log_ndtr", (-20, 3)), ("psi", POSITIVE), ("gammaln", POSITIVE), ("gamma", POSITIVE),
    ("beta", POSITIVE, POSITIVE), ("betaln", POSITIVE, POSITIVE),
    ("i0", ANY), ("i1", ANY), ("j0", ANY), ("j1", ANY),
]:  # fmt: skip
    elementwise(name, *domains, reference=getattr(scipy.special, name))
for name, order in [("iv", "n"), ("jv", "n"), ("zeta", "s")]:
    elementwise(
        name,
        POSITIVE,
        reference=lambda x, f=name, **order: getattr(scipy.special, f)(*order.values(), x),
        settings=lambda r, order=order: {order: r.choice([2.0, 3.0])},
    )

# Losses

elementwise("squared_error", ANY, ANY, reference=lambda y, t: (y - t) ** 2)
elementwise(
    "huber",
    ANY,
    ANY,
    reference=lambda y, t, delta: np.where(
        abs(y - t) <= delta, (y - t) ** 2 / 2, delta * (abs(y - t) - delta / 2)
    ),
    settings=lambda r: {"delta": r.choice([1.0, 0.4])},
)
elementwise("binary_cross_entropy", PROBABILITY, (0, 1), reference=binary_cross_entropy)
elementwise(
    "logit_cross_entropy", ANY, (0, 1), reference=lambda z, t: binary_cross_entropy(sigmoid(z), t)
)


def _sigmoid_cross_entropy(r):
    z = array(r, shape(r))
    return [sigmoid(z), array(r, z.shape, (0, 1)), z], {}


def _cross_entropy(r):
    logits = array(r, shape(r, 1))
    return [logits, array(r, logits.shape, (0, 1))], {"axis": (r.randrange(logits.ndim),)}


def _one_hot(r):
    classes = r.randint(1, 4)
    return [array(r, shape(r), int) % classes], {"classes": classes, "dtype": np.dtype(float)}


# Its first operand must be the sigmoid of its last, so the two cannot move apart.
row(
    "sigmoid_cross_entropy",
    _sigmoid_cross_entropy,
    lambda y, t, z: binary_cross_entropy(y, t),
    differentiable=False,
)
row("cross_entropy", _cross_entropy, lambda x, t, axis: -(t * np.log(softmax(x, axis))).sum(axis))
row("one_hot", _one_hot, lambda labels, classes, dtype: np.eye(classes, dtype=dtype)[labels])

# Along axes

KEEP = [False, True]
for name in ["max", "mean", "min", "sum"]:
    along(name, keepdims=KEEP)
along("norm", lambda x, **how: np.sqrt(np.sum(x * x, **how)), keepdims=KEEP)
along("logsumexp", lambda x, **how: np.log(np.sum(np.exp(x), **how)), keepdims=KEEP)
along(
    "spread",
    lambda x, axis, eps: np.sqrt(np.mean(x * x, axis, keepdims=True) + eps),
    eps=[1e-5, 0.1],
)
along("softmax", softmax)
along("log_softmax", lambda x, axis: np.log(softmax(x, axis)))


def _one_axis(r, **settings):
    x = array(r, shape(r, 1))
    return [x], {"axis": r.randrange(x.ndim), **settings}


row("cumsum", _one_axis)
row("argmax", lambda r: _one_axis(r, keepdims=r.choice(KEEP)))
row("argmin", lambda r: _one_axis(r, keepdims=r.choice(KEEP)))
row("searchsorted", lambda r: ([np.sort(array(r, shape(r, 1, 1))), array(r, shape(r))], {}))
row("argsort", lambda r: _one_axis(r, kind="stable"))

# Shapes


def _reshape(r):
    x = array(r, shape(r))
    return [x], {"shape": r.choice([(x.size,), x.shape[::-1], (1, *x.shape)])}


def _transpose(r):
    x = array(r, shape(r))
    return [x], {"axes": tuple(r.sample(range(x.ndim), x.ndim))}


def _broadcast_to(r):
    full = shape(r)
    return [array(r, broadcasts_to(r, full))], {"shape": full}


def _concatenate(r):
    before, after = shape(r, 0, 1), shape(r, 0, 1)
    pieces = [array(r, (*before, r.randint(1, 3), *after)) for _ in range(r.randint(1, 3))]
    return pieces, {"axis": len(before)}


def _windows(r):
    size, stride = [(r.randint(1, 2), r.randint(1, 2)) for _ in range(2)]
    x = array(r, (*shape(r, 0, 1), r.randint(2, 4), r.randint(2, 4)))
    return [x], {"size": size, "stride": stride}


def windows(x, size, stride):
    rows, columns = (
        np.arange(0, n - reach + 1, step)[:, None] + np.arange(reach)
        for n, reach, step in zip(x.shape[-2:], size, stride, strict=True)
    )
    return x[..., rows[:, None, :, None], columns[None, :, None, :]]


def _overlap_add(r):
    (x,), how = _windows(r)
    return [array(r, windows(x, **how).shape)], {"stride": how["stride"], "shape": x.shape}


def added_back(values, take, shape):
    """The transpose of `take`, a function that picks entries from an array of `shape`."""
    positions = take(np.arange(math.prod(shape)).reshape(shape))
    return np.bincount(np.ravel(positions), values.ravel(), math.prod(shape)).reshape(shape)


row("reshape", _reshape, lambda x, shape: x.reshape(shape))
row("transpose", _transpose)
row("broadcast_to", _broadcast_to)
row("concatenate", _concatenate, lambda *pieces, axis: np.concatenate(pieces, axis))
row("windows", _windows, windows)
row(
    "overlap_add",
    _overlap_add,
    lambda patches, stride, shape: added_back(
        patches, lambda x: windows(x, patches.shape[-2:], stride), shape
    ),
)

# Indexing


def _getitem(r):
    x, key, arrays, picks = array(r, shape(r, 1)), [], [], shape(r, 1, 2)
    for n in x.shape[: r.randint(1, x.ndim)]:
        part = r.choice([OPERAND, slice(None, None, -1), slice(n // 2, None), r.randrange(-n, n)])
        key += [None, part] if r.randint(0, 5) == 5 else [part]
        if part == OPERAND:
            arrays.append(array(r, picks, int) % (2 * n) - n)
    return [x, *arrays], {"key": tuple(key)}


def getitem(x, *arrays, key):
    return x[fill_key(key, arrays)]


def _scatter_add(r):
    (x, *arrays), how = _getitem(r)
    return [array(r, getitem(x, *arrays, **how).shape), *arrays], how | {"shape": x.shape}


def _setitem(r):
    (x, *arrays), how = _getitem(r)
    return [x, array(r, ()), *arrays], how


def setitem(x, value, *arrays, key):
    picked = getitem(np.arange(x.size).reshape(x.shape), *arrays, key=key)
    return np.where(np.isin(np.arange(x.size), picked).reshape(x.shape), value, x)


row("getitem", _getitem, getitem)
row(
    "scatter_add",
    _scatter_add,
    lambda values, *arrays, key, shape: added_back(
        values, lambda x: getitem(x, *arrays, key=key), shape
    ),
)
row("setitem", _setitem, setitem)


def _pair(r):
    size = shape(r, 1)
    return [array(r, size), array(r, size)], {}


def _labelled(r):
    rows, classes = shape(r, 2, 2)
    return [array(r, (rows, classes)), array(r, (rows,), int) % classes], {}


row("mean_squared_error", _pair, lambda y, t: np.mean((y - t) ** 2))
row(
    "label_cross_entropy",
    _labelled,
    lambda z, labels: -np.log(softmax(z, 1)[np.arange(len(z)), labels]).mean(),
)

# Matrices


def _matrices(r, vectors=False):
    batch, (rows, inner, columns) = shape(r, 0, 1), shape(r, 3, 3)
    shapes = [(*broadcasts_to(r, batch), rows, inner), (*broadcasts_to(r, batch), inner, columns)]
    return [array(r, (inner,) if vectors and r.randint(0, 2) == 2 else s) for s in shapes], {}


def _linear(r):
    inputs, outputs = shape(r, 2, 2)
    bias = [array(r, (outputs,))] if not r.randint(0, 1) else []
    return [array(r, (*shape(r, 0, 2), inputs)), array(r, (outputs, inputs)), *bias], {}


def _invertible(r):
    n = r.randint(1, 3)
    return [array(r, (*shape(r, 0, 1), n, n), UNIT) + r.choice([4, -4]) * np.eye(n)], {}


def _positive_definite(r):
    n = r.randint(1, 3)
    return [array(r, (*shape(r, 0, 1), n, n), UNIT) + 4 * np.eye(n)], {
        "upper": r.randint(0, 1) == 1
    }


def _solve(r):
    (a,), _ = _invertible(r)
    return [a, array(r, (*broadcasts_to(r, a.shape[:-2]), a.shape[-1], r.randint(1, 3)))], {}


row("matmul", lambda r: _matrices(r, vectors=True))
row("times_matrix", _matrices, np.matmul)
row("linear", _linear, lambda x, weight, bias=0: np.einsum("...i,oi->...o", x, weight) + bias)
row("solve", _solve, lambda a, b: np.linalg.inv(a) @ b)
row(
    "cholesky",
    _positive_definite,
    lambda a, upper: np.vectorize(scipy.linalg.cholesky, signature="(n,n),()->(n,n)")(a, not upper),
)


def _distinct(r, is_tall=False, is_square=False):
    """Of full rank, with singular values well apart, and with no entry near 0 to flip a sign."""
    sides = shape(r, 2, 2)
    rows, columns = sides[:1] * 2 if is_square else sorted(sides)[::-1] if is_tall else sides
    noise = array(r, (*shape(r, 0, 1), rows, columns), (0.2, 0.6))
    return [noise + np.eye(rows, columns) * 3 * np.arange(columns, 0, -1)], {}


def _signed_like(ours, vectors):
    return vectors * np.sign(np.sum(ours * vectors, -2, keepdims=True))


@functools.partial(np.vectorize, signature="(n,n)->(m,n)")
def eigen(a):
    values, vectors = scipy.linalg.eigh(a + a.T)
    return np.vstack([values / 2, _signed_like(np.linalg.eigh(a + a.T)[1], vectors)])


@functools.partial(np.vectorize, signature="(m,n)->(k,l)")
def svd(a):
    u, s, vh = scipy.linalg.svd(a, full_matrices=False)
    return np.vstack([u, s, vh.T])


@functools.partial(np.vectorize, signature="(m,n)->(k,n)")
def qr(a):
    return np.vstack(scipy.linalg.qr(a, mode="economic"))


row("symmetric_eigen", functools.partial(_distinct, is_square=True), eigen)
row("thin_svd", _distinct, svd)
row("tall_qr", functools.partial(_distinct, is_tall=True), qr)
row("pinv", lambda r: (_distinct(r)[0], {"rcond": 1e-5}), np.linalg.pinv)
row("lower_inverse", _invertible, lambda a: np.linalg.inv(np.tril(a)))
row("inv", _invertible, np.linalg.inv)
row("log_abs_det", _invertible, lambda a: np.log(abs(np.linalg.det(a))))
row("det_sign", _invertible, lambda a: np.sign(np.linalg.det(a)))

# Checks and random numbers


def _require(r):
    values = array(r, shape(r))
    return [np.ones(values.shape, bool), values], {"message": "{} is refused."}


def split_mix(counter, shape):
    def one(i):
        bits = (int(counter) + (i + 1) * STRIDE) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return ((bits ^ bits >> 31) >> 11) / 2**53

    return np.reshape([one(i) for i in range(math.prod(shape))], shape)


row("require", _require, lambda ok, values, message: ok)
row("expect_finite", lambda r: ([array(r, shape(r))], {}), np.isfinite)
row("uniform", lambda r: ([np.uint64(r.getrandbits(64))], {"shape": shape(r)}), split_mix)
