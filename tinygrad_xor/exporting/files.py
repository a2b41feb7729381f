"""`tx.export`."""

import functools
import os
from typing import Any

from ..errors import ArgumentError, UnsupportedError
from ..files import checked_path, write_whole
from . import onnx_ops, python
from .checking import check_other_sizes
from .tracing import traced


def export(model: Any, example: Any, path: str | os.PathLike[str], *, batch_axis: int = 0) -> None:
    """Write `model` in evaluation mode, with its weights, for batches of any size.

    A path that ends in `.onnx` gets an ONNX graph, which needs the `onnx` package. One that ends in
    `.py` gets a module whose `predict` needs only NumPy. `example` is a batch as `fit` takes it.

    >>> import pathlib, runpy, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tx.export(tx.nn.MLP([2, 4, 3]), [[0, 1]], pathlib.Path(folder, "model.py"))
    ...     runpy.run_path(f"{folder}/model.py")["predict"](np.ones((5, 2))).shape
    (5, 3)
    """
    if not isinstance(path, str | os.PathLike) or isinstance(model, type) or not callable(model):
        raise UnsupportedError("export takes a Module or a function, an example batch, and a path.")
    checked_path(path)
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".py", ".onnx"):
        raise ArgumentError(f"The path must end in .onnx or .py, unlike {str(path)!r}.")
    trace = functools.partial(traced, model, example, batch_axis)
    as_onnx = _onnx_writer()(trace(onnx_ops.expanded)) if suffix == ".onnx" else None
    check_other_sizes(in_numpy := trace(python.expanded))
    write_whole(as_onnx or python.write(in_numpy), path)


def _onnx_writer() -> Any:
    try:
        from .onnx_file import write
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            "An ONNX file needs the onnx package: pip install 'tinygrad_xor[onnx]'."
        ) from error
    return write
