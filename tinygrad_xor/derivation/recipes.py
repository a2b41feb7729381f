# mypy: allow-untyped-defs
"""The functions that generated source may call. Those it needs are copied into it as they stand."""

import numpy as np


def given(x, shape, dtype=np.float64):
    x = np.asarray(x, dtype)
    if x.shape != shape:
        raise ValueError(f"These formulas were derived for shape {shape}, not {x.shape}.")
    return x


def sigmoid(x):
    small = np.exp(-np.abs(x))  # at most 1, so nothing overflows
    return np.where(x < 0, small, 1) / (1 + small)


def softmax(x, axis):
    weights = np.exp(np.where(x == np.inf, 0, x - x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x, axis):
    shifted = np.where(x == np.inf, 0, x - x.max(axis, keepdims=True))
    is_top = shifted == 0  # its 1 stays out of the sum, lest it drown the rest
    rest = (np.exp(shifted) - is_top).sum(axis, keepdims=True)
    return shifted - np.log1p(rest + (is_top.sum(axis, rest.dtype, keepdims=True) - 1))


def one_hot(labels, classes, dtype):
    if not np.isin(labels, np.arange(classes)).all():
        raise ValueError(f"Class labels go from 0 to {classes - 1}.")
    return (labels[..., None] == np.arange(classes)).astype(dtype)


def times(a, b):
    """a * b, but 0 times anything is 0: an entry that gets no gradient passes none on."""
    return np.where((a == 0) | (b == 0), 0, a * b)


def times_matrix(a, b):
    """a @ b, with the products taken by `times`."""
    out = a @ b
    if not np.isnan(out).any():
        return out
    if b.ndim == 1:
        return times(a, b).sum(-1)
    return sum(times(a[..., k, None], b[..., None, k, :]) for k in range(a.shape[-1]))


def scatter_add(values, index, shape):
    """Zeros, with each value added where `index` took it from."""
    out = np.zeros(shape, values.dtype)
    np.add.at(out, index, values)
    return out


def setitem(x, index, values):
    out = np.array(x)
    out[index] = values
    return out


def windows(x, size, stride):
    patches = np.lib.stride_tricks.sliding_window_view(x, size, axis=(-2, -1))
    return patches[..., :: stride[0], :: stride[1], :, :]


def overlap_add(patches, stride, shape):
    """Add patches back where `windows` took them from."""
    out = np.zeros(shape, patches.dtype)
    rows, columns = patches.shape[-4:-2]
    for i, j in np.ndindex(patches.shape[-2:]):
        out[..., i :: stride[0], j :: stride[1]][..., :rows, :columns] += patches[..., i, j]
    return out


def log_abs_det(a):
    return np.linalg.slogdet(a)[1]


def det_sign(a):
    return np.linalg.slogdet(a)[0]


def solve(a, b):
    return np.linalg.solve(a, b)


def lower_inverse(a):
    return np.linalg.inv(np.tril(a))


def symmetric_eigen(a):
    """The eigenvalues in the first row, over their eigenvectors."""
    values, vectors = np.linalg.eigh(a / 2 + a.mT / 2)
    return np.concatenate([values[..., None, :], vectors], -2)


def thin_svd(a):
    """U, the row of singular values, and V."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vh.mT], -2)


def tall_qr(a):
    """Q over R."""
    return np.concatenate(np.linalg.qr(a), -2)


def special(name, *args):
    import scipy.special

    return getattr(scipy.special, name)(*args)


def scan(turn, carries, scanned, fixed, length, reverse):
    """The last carries, and then each turn's other results, stacked."""
    rows, count = [], len(carries)
    for i in range(length)[:: -1 if reverse else 1]:
        results = turn(*carries, *(x[i] for x in scanned), *fixed)
        carries = results[:count]
        rows.append(results[count:])
    return [*carries, *map(np.stack, zip(*rows[:: -1 if reverse else 1], strict=True))]


def require(ok, values, message):
    if not np.all(ok):
        raise ValueError(message.format(np.broadcast_to(values, np.shape(ok))[~ok][0]))
