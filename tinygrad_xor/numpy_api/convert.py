"""From data as users hold it to a clean array."""

from typing import Any

import numpy as np

from ..errors import Error, ShapeError, UnsupportedError

NUMBERS = (float, int, bool)  # kept as they are, since NumPy lets them adopt an array's dtype


def to_dtype(dtype: Any) -> np.dtype:
    try:
        result = np.dtype(dtype)
    except TypeError as error:
        raise UnsupportedError(f"{dtype!r} is not a NumPy dtype. Try 'float32'.") from error
    if result.kind not in "biuf":
        raise UnsupportedError(f"A Tensor holds real numbers or booleans, not {result}.")
    return result


def holds_nodes(data: Any) -> bool:
    """Whether `data` is a list, tuple or object array with Tensors or Values somewhere inside."""
    if type(data) is np.ndarray:
        return data.dtype.kind == "O" and data.ndim > 0 and holds_nodes(data.tolist())
    if not isinstance(data, (list, tuple)):
        return False
    kinds = set(map(type, data))
    if any(hasattr(kind, "__apply_op__") for kind in kinds):
        return True
    return not kinds.isdisjoint((list, tuple, np.ndarray)) and any(map(holds_nodes, data))


def to_array(data: Any) -> np.ndarray:
    """A private, contiguous copy of `data`, which holds real numbers or booleans."""
    if type(data) is np.ndarray and data.dtype.kind in "biuf" and data.dtype.isnative:
        return data.copy()
    if hasattr(type(data), "filled") and np.ma.is_masked(data):
        raise UnsupportedError("A masked array would lose its mask. Use its .filled(value).")
    if "bfloat16" in repr(getattr(data, "dtype", None)):  # PyTorch's or JAX's
        data = data.float() if hasattr(data, "float") else data.astype(np.float32)
    try:
        array = np.asarray(data).copy()
    except Error:
        raise
    except ValueError as error:
        raise ShapeError(
            f"The data is ragged: pad its rows to one length. NumPy says: {error}"
        ) from error
    if array.dtype.kind == "O":  # as from a DataFrame whose columns differ in type
        array = _from_objects(array)
    if array.dtype.kind not in "biuf":
        example = f" such as {array.flat[0]!r}" if array.size else ""
        raise UnsupportedError(
            f"A Tensor holds real numbers or booleans, not {array.dtype.name} data{example}. "
            "Encode it as numbers first."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_objects(array: np.ndarray) -> np.ndarray:
    items = array.ravel().tolist()
    for item in items:
        if hasattr(item, "__apply_op__"):
            raise UnsupportedError(
                f"An array made from {type(item).__name__}s would cut their graph. "
                "Join them with np.stack([...])."
            )
        if isinstance(item, str | bytes | np.ndarray) or not hasattr(item, "__float__"):
            raise UnsupportedError(
                f"A Tensor holds real numbers, not {item!r:.60} ({type(item).__name__}). "
                "Encode or drop such entries first."
            )
    numbers = np.array(items).reshape(array.shape)
    return numbers.astype(np.float64) if numbers.dtype.kind == "O" else numbers
