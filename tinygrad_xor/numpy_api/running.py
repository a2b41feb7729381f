"""Running an op on raw arrays, with NumPy's complaints put into our words."""

import numpy as np
from numpy import ndarray

from ..errors import ArgumentError, Error, OutOfRangeError, ShapeError, UnsupportedError
from ..ops import Array, Op
from ..ops.op import Primitive
from .convert import to_array

# glibc hands freed memory back to the system, and faults it in again at the next step, which can
# take five times as long as the arithmetic. Once it has freed a block this large, it keeps 60 MB.
np.empty(30 * 2**20, np.uint8)


def run(op: Op, args: list[Array], settings: dict[str, Array]) -> ndarray:
    if type(op) is Primitive:  # which may reuse its last result
        return to_array(op.on_copies(*args, **settings))
    try:
        out = op.forward(*args, **settings) if settings else op.forward(*args)
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        if isinstance(error, Error):
            raise
        raise refusal(op, args, error) from error
    return out if type(out) is ndarray else np.asarray(out)


def refusal(op: Op, args: list[Array], error: Exception) -> Error:
    shapes = " and ".join(str(np.shape(arg)) for arg in args)
    if isinstance(error, IndexError):
        return OutOfRangeError(f"Bad index into a Tensor of shape {np.shape(args[0])}: {error}.")
    if isinstance(error, np.linalg.LinAlgError):
        return _not_solvable(op.known_as or op.name, args[0], shapes, error)
    if not isinstance(error, ValueError) or "Integers to negative" in str(error):
        dtypes = " and ".join(np.asarray(arg).dtype.name for arg in args)
        return UnsupportedError(f"{op.name} cannot work on {dtypes}; try .astype(float). {error}")
    if op.name == "matmul":
        cause = (
            "The last axis of the first must match the second-to-last axis of the second, and any "
            "batch axes must broadcast. Is a transpose missing?"
        )
    elif "broadcast" in str(error) and op.elementwise:
        cause = "Counted from the right, each pair of lengths must be equal or hold a 1."
    else:
        cause = f"NumPy says: {error}"
    return ShapeError(f"{op.name} cannot work on shape{'s' * (len(args) > 1)} {shapes}. {cause}")


def _not_solvable(name: str, matrix: Array, shapes: str, error: Exception) -> Error:
    if np.ndim(matrix) < 2 or (name not in ("svd", "pinv") and len(set(matrix.shape[-2:])) > 1):
        return ShapeError(f"{name} needs a square matrix or a stack of them, not {shapes}.")
    if not np.isfinite(matrix).all():
        return ArgumentError(f"{name} got a matrix that holds a NaN or an infinity. {error}.")
    if name == "cholesky":
        return ArgumentError(
            "cholesky needs a positive definite matrix, and this one's lowest eigenvalue is "
            f"{np.linalg.eigvalsh(matrix).min():.3g}. If that is only rounding, add a small "
            "multiple of np.eye(n)."
        )
    return ArgumentError(
        f"{name} needs a matrix of full rank, unlike this one of shape {matrix.shape}. {error}. "
        "Add a small multiple of np.eye(n), or use np.linalg.lstsq."
    )
