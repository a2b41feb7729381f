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
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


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
