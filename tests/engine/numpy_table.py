"""Calls of every NumPy function and Tensor method, written as they would be for arrays.

A row is the text of a call. Its variables stand for arrays of the shapes in `SHAPES`.
"""

import ast

import numpy as np

SHAPES = {
    "s": (), "v": (3,), "w": (3,), "u": (6,), "col": (2, 1), "A": (2, 3), "B": (3, 2),
    "M": (3, 3), "T": (2, 3, 2), "S": (2, 2, 2), "E": (0, 3),
}  # fmt: skip
CONSTANTS = {"np": np, "mask": np.array([[True, False, True], [False, False, True]])}


def each(template, *fillings):
    return [template.replace("#", filling) for filling in fillings]


def cross(template, functions, *fillings):
    return [row for name in functions for row in each(template.replace("?", name), *fillings)]


def names(text):
    return text.split()


UNARY = names("""
    absolute arccos arcsin arcsinh arctan arctanh ceil conjugate copy cos cosh deg2rad degrees exp
    exp2 expm1 fabs floor isfinite isinf isnan log log10 log1p log2 logical_not negative positive
    rad2deg radians real reciprocal rint sign sin sinh sqrt square tan tanh
""")
BINARY = names("""
    add arctan2 divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
    logical_and logical_or logical_xor maximum minimum multiply not_equal power remainder subtract
""")
OPERATORS = names("+ - * / ** % // < <= > >= == !=")
REDUCTIONS = names("sum mean prod max min var std all any")
ONE_AXIS = ["", "axis=None", "0", "axis=-1", "np.int64(1)"]
MANY_AXES = [*ONE_AXIS, "(2, 0)", "axis=(-1,), keepdims=True", "keepdims=True", "axis=()"]

INDICES = [
    "1", "-1, 0", "np.int64(1)", "1, 2, 0", ":", "::-1", "1:, ::2", "5:", "..., 0", "None", "()",
    ":, None, ..., None", "[1, 0, 1]", "[]", "[[0], [1]], [0, 2]", "[0, 0], :, [1, 1]", "range(2)",
    "0, :, [1, 0]", "np.array(1)", "np.array([1, 1], np.uint8)", "mask", "mask, 0", "True",
    "[True, False]", "T > 0.5", "np.ix_([1], [2, 2])", ":, (0, 2)", "np.nonzero(mask)",
    "A.argmax(0), 1", ":, [v.argmax(), w.argmin()]", ":, : v.argmax() + 1",
]  # fmt: skip

EINSUMS = [
    "'ij,jk->ik', A, B", "'ij,jk', A, B", "'ba', A", "'ii', M", "'ii->i', M", "'ij->', A",
    "'i,i', v, w", "'i,j', v, w", "'ij,ij->i', A, col", "'bij,bjk->bik', T, S", "'iii', S",
    "'...j,jk->...k', T, A", "'i...,...->...', T, B", "'ij,jk,kl -> li', A, M, B", "',i', s, v",
    "'i,ij,j', v, M, w, optimize=True", "'ij->ij', A", "'ij,kj->ik', E, A", "'iji,j->ij', T, v",
]  # fmt: skip

ROWS = [
    # Entry by entry
    *cross("np.?(#)", UNARY, "A", "s", "E"),
    *cross("np.?(#)", BINARY, "col, v", "s, 2", "0.5, E"),
    *[row for sign in OPERATORS for row in (f"A {sign} v", f"2 {sign} s")],
    *each("# * v", "np.float64(2)", "np.float32(2)", "np.int8(2)", "True", "[1, 2, 3]", "mask"),
    *each("#(v - 0.5)", "abs", "-", "+", "np.abs", "np.sign"),
    *each("np.#(v > 0.5, w > 0.5)", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *each("(v > 0.5) # (w > 0.5)", "&", "|", "^"),
    "np.arccosh(A + 1)", "np.invert(v > 0.5)", "~(v > 0.5)", "(v - 1) ** 3", "(v - 1) ** -2",
    "np.right_shift((v * 100).astype(int), 2)", "(v * 100).astype(int) >> 2",
    *each("np.where(#)", "mask, A, v", "v > 0.5, v, 0", "v > 0.5, 1, 0", "mask, s, [1, 2, 3]"),
    *each("np.clip(A, #)", "0.3, 0.6", "None, v", "a_min=s, a_max=None", "min=0.5", "None, None"),
    "A.clip(0.3, 0.6)", "A.clip(max=0.5)", "np.round(A, 1)", "np.around(A * 99, -1)", "A.round()",
    "np.isclose(v, w, atol=0.3)", "np.isclose(v, [v[0], 0, 1])", "np.allclose(v, v + 1e-12)",
    "np.array_equal(v, w)", "np.array_equal(v, [*v])", "np.copy(a=v)", "A.copy()",
    "np.astype(A, np.float64)", "A.astype(float)", "(A * 9).astype(int)", "A.astype('bool')",
    "np.zeros_like(A)", "np.ones_like(a=A, dtype=int)", "np.full_like(A, 2, shape=4)",
    "np.iscomplexobj(A)",
    "np.empty_like(A).shape", "np.shape(A)", "np.ndim(s)", "np.size(A)", "np.size(A, 1)",
    "np.result_type(A, np.float32) == A.dtype", "T.shape, T.ndim, T.size, len(T)",
    # Reductions
    *cross("T.?(#)", REDUCTIONS, *MANY_AXES),
    *cross("np.?(#)", REDUCTIONS, "s", "a=A, axis=1", "E, 1"),
    *each("np.#(E, 0)", "sum", "prod", "all", "any", "cumsum", "cumprod"),
    *each("np.#(A, 1, np.float64)", "sum", "mean", "prod", "var", "std", "cumsum", "cumprod"),
    *each("np.#(A, axis=0, keepdims=True)", "amax", "amin", "ptp", "count_nonzero", "average"),
    *each("np.#(A > 0.5)", "sum", "mean", "prod", "max", "std", "cumsum", "diff", "argmax"),
    *each("np.#(v - np.array([1, 0, 0]) * v[0])", "prod", "cumprod"),
    *cross("T.?(#)", names("cumsum cumprod argmax argmin"), *ONE_AXIS),
    *each("np.#(s)", "cumsum", "cumprod", "argmax", "argmin", "ptp"),
    *each("np.argmax(T, #, keepdims=True)", "None", "1"),
    *each("np.average(#)", "A, 1, v", "v, weights=w", "A, axis=0, weights=[1, 2]"),
    *each("np.diff(#)", "A", "u, 2", "A, axis=0", "v, n=0"),
    *each("np.sort(#)", "A", "A, 0", "A, axis=None"),
    "np.sum(s, 0)", "np.sum(A, out=None)", "np.var(A, ddof=1)", "A.std(1, ddof=1)",
    "np.argsort(A, 0)", "A.argsort()",
    *each("np.linalg.norm(v - 0.5, #)", *names("None 0 1 2 3 -2 0.5 np.inf -np.inf")),
    *each("np.linalg.norm(A - 0.5, #)", "None", "'fro'", "1", "-1", "np.inf", "-np.inf"),
    *each("np.linalg.norm(#)", "s", "E", "T, axis=1, keepdims=True", "T, 1, (2, 0)", "A, 3, -1"),
    # Arranging
    *each("np.reshape(#)", "A, 6", "A, (3, -1)", "A, shape=[6, 1]", "T, (4, 3), order='F'", "s, 1"),
    *each("A.reshape(#)", "3, 2", "(3, 2)", "-1", "np.array([3, 2])", "3, 2, order='F'"),
    *each("np.transpose(#)", "T", "T, (1, 2, 0)", "T, axes=[-1, 0, 1]", "s"),
    *each("T.transpose(#)", "", "1, 2, 0", "(1, 2, 0)", "None"),
    *each("np.squeeze(#)", "col", "col, -1", "col[None], axis=(0, 2)", "s"),
    *each("np.expand_dims(#)", "A, 0", "A, -1", "A, axis=(3, 0)", "s, 0"),
    *each("np.moveaxis(T, #)", "0, -1", "[0, 1], [-1, -2]", "source=2, destination=0"),
    *each("np.broadcast_to(#)", "v, (2, 3)", "col, shape=(2, 2, 3)", "s, 3", "v, (0, 3)"),
    *each("np.flip(#)", "T", "T, 1", "T, axis=(0, -1)", "s"),
    *each("np.#(A)", "ravel", "flipud", "fliplr", "matrix_transpose"),
    *each("np.#(s)", "ravel", "atleast_1d", "atleast_2d"),
    "A.ravel('F')", "A.flatten()", "T.T", "T.mT", "col.squeeze()", "np.swapaxes(T, 0, -2)",
    "T.swapaxes(0, 1)", "np.atleast_1d(A)", "np.atleast_2d(v)", "np.atleast_1d(s, v)",
    *each("np.concatenate(#)", "[A, M]", "(A, col), axis=-1", "[A, s], None", "[E, A, A]", "T"),
    *each("np.concatenate(#)", "[[1, 2], v]", "[v] * 70", "[[s, s], v]", "[v, w], dtype=float"),
    *each("np.stack(#)", "[v, w]", "(v, w), axis=-1", "[s, 1.0]", "arrays=[A]", "[v, [s, 1, s]]"),
    *each("np.hstack(#)", "[s, v, 1]", "[A, col]"),
    *each("np.append(#)", "A, s", "1, v", "A, M, axis=0"),
    "np.vstack([v, A])", "np.column_stack([v, B])", "np.hsplit(A, 3)", "np.vsplit(A, 2)",
    *each("np.split(#)", "u, 2", "u, [1, 4]", "A, 3, axis=1", "u, [4, 2, 9]", "u, [-2]"),
    "np.array_split(u, 4)", "np.hsplit(u, [2])", "[*A]", "[*np.tile(v, 25)][::9]",
    *each("np.tile(#)", "v, 2", "v, (2, 2)", "A, 2", "s, reps=[1, 2]", "A, (0, 1)"),
    *each("np.repeat(#)", "A, 2", "A, 2, axis=0", "v, [2, 0, 1]", "s, 3", "A, [2], -1", "v, 0"),
    *each("np.roll(#)", "u, 2", "A, -1", "A, shift=4, axis=1", "A, (1, 2), (0, 1)", "s, 1"),
    *each("np.pad(A, #)", "1", "(1, 2)", "((0, 1), (2, 0))", "1, constant_values=(7, 8)", "0"),
    *each("np.pad(v, (4, 1), #)", "'edge'", "'reflect'", "mode='symmetric'", "'wrap'"),
    "A.repeat(2, 1)",
    # Selecting
    *each("T[#]", *INDICES), "s[()]", "s[None]", "s[...]", "E[:, 1]", "v[v > 2]",
    *each("np.take(#)", "A, 4", "A, [[0, 0], [5, -1]]", "A, [2, 0], axis=1", "v, mask", "s, 0"),
    *each("np.take_along_axis(A, #)", "A.argsort(1), 1", "np.array([[1]]), axis=0"),
    *each("np.diag(#)", "v", "v, k=-1", "M", "A, 1", "A, 5"),
    *each("np.diagonal(#)", "M", "T, 1, 2, 1", "A, offset=-1"),
    *cross("np.?(#)", ("tril", "triu"), "M", "T, k=-1", "v, 1"),
    "A.take([1, 1], 0)", "M.diagonal()", "np.trace(M)", "T.trace(0, 0, 2)",
    # Products
    *each("np.matmul(#)", "A, B", "v, w", "A, v", "v, B", "T, A", "A, T", "v, T", "T, S", "E, B"),
    *each("np.matmul(#)", "T.mT, v", "T[:, None], S", "E.T, E"),
    *each("np.dot(#)", "A, B", "v, w", "s, A", "A, v", "T, A", "A, T", "v, [s, 1, s]", "a=v, b=B"),
    *each("np.inner(#)", "v, w", "A, M", "s, v"),
    *each("np.tensordot(#)", "T, B", "A, B, 1", "v, w, 0", "T, A, axes=([1, 0], [1, 0])"),
    *each("np.einsum(#)", *EINSUMS),
    "A @ B", "[1, 2] @ A", "A.dot(v)", "np.outer(A, v)", "np.vdot(A, B)",
    *each("np.linalg.#(M + np.eye(3) * 2)", "inv", "det", "slogdet"),
    "np.linalg.cholesky(M @ M.T + np.eye(3))",
    *each("np.linalg.#(S - np.eye(2)[::-1] * 2)", "inv", "det", "slogdet"),
    *each("np.linalg.solve(M + np.eye(3) * 2, #)", "v", "B", "T", "[1, 2, 3]"),
    *each("np.linalg.solve(S + np.eye(2) * 2, #)", "col[:, 0]", "A"),
    *cross("np.linalg.?(#)", ("eigh", "eigvalsh"), "M", "S, 'U'"),
    *cross("np.linalg.?(#)", ("pinv", "qr", "svdvals"), "M", "A", "B", "T"),
    *each("np.linalg.svd(#)", "M", "A, False", "T, full_matrices=False", "B, compute_uv=False"),
    *each("np.linalg.qr(#)", "B, 'r'", "A, mode='complete'"), "np.linalg.pinv(A / 1, rtol=None)",
    *each("np.linalg.lstsq(#)", "B, v", "B, M", "A, col, rcond=1e-5", "M, w"),
    *each("np.linalg.matrix_power(#)", "M, 0", "M, 1", "S, 5", "M + 2 * np.eye(3), -2"),
    *each("np.linalg.matrix_norm(#)", "T", "A, ord=1, keepdims=True"),
    *each("np.linalg.vector_norm(#)", "T", "A, ord=1", "T, axis=(0, 2), ord=3, keepdims=True"),
    *each("np.linalg.norm(#)", "A, 2", "B, -2", "M, 'nuc'", "T, 2, (2, 1), keepdims=True"),
    *each("np.kron(#)", "A, B", "v, A", "s, v", "T, col"), "np.linalg.cross(v, A)",
    *each("np.cross(#)", "v, w", "A, v", "B, M[:, :2], axis=0", "B, A, 0, axisc=0"),
    *each("np.einsum(#)", "A, [0, 1], B, [1, 2]", "T, [..., 3], col, [3, 9], [9, ...]"),
    "np.einsum(v, [0], [])",
    # Sampled curves, and the rest
    *cross("np.convolve(#, '?')", names("full same valid"), "u, v", "v[:2], u", "v, w", "s, v"),
    *each("np.interp(#)", "A, np.sort(u), u * u", "s, [0, 0.5, 1], v", "A, [0.3, 0.6], v[:2], 7"),
    *each("np.trapezoid(#)", "u", "A, v", "B, v, axis=0", "A, dx=s", "A, A * A"),
    *each("np.gradient(#)", "u", "A, s", "M, v, 2", "u, np.cumsum(u), edge_order=2", "T, axis=1"),
    *each("np.linspace(#)", "s, 2, 5", "v, w, 4, False, True", "0, A, 3, axis=-1", "s, 1, 1"),
    *each("np.cov(#)", "A", "v, w", "B, rowvar=False, ddof=0", "u", "A, v, bias=True"),
    *each("np.median(#)", "u", "v", "A, 1", "T, (0, 2), keepdims=True", "s"),
    *each("np.rot90(#)", "A", "T, 2, (2, 0)", "A, k=-1", "A, 4"),
    *each("np.atleast_3d(#)", "s", "v", "A", "v, T"), "np.dstack([A, A * A])", "np.dsplit(T, 2)",
    *each("np.select(#)", "[A > 0.7, A > 0.3], [A, v]", "[mask], [A * s], s"),
    "np.select([v > 0.5], [1], 2.5)",
    *cross("np.?(#)", names("fmax fmin"), "np.where(mask, A, np.nan), v", "s, 0.5", "np.nan, v"),
    *each("np.nan_to_num(#)", "A", "np.where(mask, A, [np.nan, -np.inf, 1]), nan=2, neginf=-3"),
    *each("np.sinc(#)", "A", "s * 0", "v / 50"), "np.logaddexp2(A * 9, v)",
    "np.logaddexp2(s, 1)",
    "np.partition(u, 2)[2]", "np.partition(A, [0, 1], 0)",
    "np.searchsorted(np.sort(u), A, 'right')",
]  # fmt: skip

# Methods that arrays lack, and the NumPy that they stand for.
EXTRA_METHODS = {
    **{name: getattr(np, name) for name in names("abs cos exp log sin sqrt tanh")},
    "clone": np.copy,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def variables(row):
    nodes = ast.walk(ast.parse(row))
    return sorted({node.id for node in nodes if isinstance(node, ast.Name)} & set(SHAPES))
