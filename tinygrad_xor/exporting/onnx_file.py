"""A traced model as an ONNX graph."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .. import __version__
from ..errors import UnsupportedError
from ..ops.op import Primitive
from ..staging.program import Instruction, Program, Var
from ..trees import Structure
from .free_batch import Size
from .onnx_ops import NODES
from .tracing import Traced

_OPSET = helper.make_opsetid("", 18)
_INT, _BOOL = np.dtype(np.int64), np.dtype(bool)
_END = 2**62  # beyond any axis
_MOST_BYTES = 2**31 - 2**24  # that one protocol buffer holds, with room for the nodes


def _code(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _described(name: str, var: Var) -> Any:
    sizes = [
        n if type(n) is int else "batch" if n == Size(1, 0) else repr(n).replace("n", "batch")
        for n in var.shape
    ]
    return helper.make_tensor_value_info(name, _code(var.dtype), sizes)


class _Builder:
    """Each method named after an op adds that op's nodes, and returns the name of its result."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.names: dict[Var, Any] = {}
        self.batch = ""  # the name of its size, a single number
        self._fresh = (f"{prefix}{i}" for i in itertools.count())

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [out := next(self._fresh)], **attributes))
        return out

    def constant(self, values: Any, dtype: Any = _INT) -> str:
        self.weights.append(numpy_helper.from_array(np.array(values, dtype), next(self._fresh)))
        return self.weights[-1].name

    def integers(self, values: Any) -> str:
        """One or a row of them, which may grow with the batch."""
        row = np.array(values, object)
        factors, offsets = (
            np.reshape(
                [getattr(x, part, x * own if type(x) is int else 0) for x in row.flat], row.shape
            )
            for part, own in (("factor", 0), ("offset", 1))
        )
        if not factors.any():
            return self.constant(offsets)
        grown = self.node("Mul", self.batch, self.constant(factors))
        return self.node("Add", grown, self.constant(offsets))

    def value(self, arg: Any, dtype: np.dtype | None = None) -> str:
        if isinstance(arg, Size):
            return self._cast(self.integers(arg), _INT, dtype)
        if not isinstance(arg, Var):
            with np.errstate(over="ignore"):
                return self.constant(arg, dtype)
        if arg not in self.names:
            self.names[arg] = self.constant(arg.constant, arg.dtype)
        return self._cast(self.names[arg], arg.dtype, dtype)

    def _cast(self, name: str, source: np.dtype, dtype: np.dtype | None) -> str:
        return (
            name if dtype is None or dtype == source else self.node("Cast", name, to=_code(dtype))
        )

    def run(self, program: Program) -> list[str]:
        for step in program.instructions:
            name = step.op.name
            if isinstance(step.op, Primitive) or not (name in NODES or hasattr(self, f"op_{name}")):
                raise _refusal(step)
            self.names[step.out] = getattr(self, f"op_{name}", self._plain)(step, *step.args)
        return list(map(self.value, program.outputs))

    def _plain(self, step: Instruction, *args: Any) -> str:
        """ONNX promotes no dtypes, and does no arithmetic on booleans."""
        name, dtype = step.op.name, step.out.dtype
        if dtype == _BOOL and not name.startswith("logical"):
            dtype = np.result_type(
                *(getattr(x, "dtype", 1 if type(x) is Size else x) for x in args)
            )
            dtype = np.dtype(float) if name == "isnan" and dtype.kind != "f" else _wide(dtype)
            out = self.node(NODES[name], *(self.value(x, dtype) for x in args))
            is_test = name not in ("add", "multiply", "maximum", "minimum", "absolute", "matmul")
            return out if is_test else self._cast(out, dtype, _BOOL)
        return self.node(NODES[name], *(self.value(x, dtype) for x in args))

    def op_astype(self, step: Instruction, x: Var) -> str:
        return self.value(x, step.out.dtype)

    op_identity = op_detach = op_astype

    def op_where(self, step: Instruction, condition: Any, *choices: Any) -> str:
        dtype = _wide(step.out.dtype)
        picked = self.node(
            "Where", self.value(condition, _BOOL), *(self.value(x, dtype) for x in choices)
        )
        return self._cast(picked, dtype, step.out.dtype)

    def op_remainder(self, step: Instruction, x: Any, y: Any) -> str:
        if step.out.dtype.kind == "f":  # for which ONNX has only C's sign
            raise _refusal(step)
        return self.node("Mod", self.value(x, step.out.dtype), self.value(y, step.out.dtype))

    def op_softmax(self, step: Instruction, x: Var) -> str:
        kind = "Softmax" if step.op.name == "softmax" else "LogSoftmax"
        return self.node(kind, self.value(x), axis=step.settings["axis"][0])

    op_log_softmax = op_softmax

    def op_sum(self, step: Instruction, x: Var) -> str:
        dtype, axes = _wide(step.out.dtype), step.settings["axis"]
        out, keepdims = self.value(x, dtype), int(step.settings["keepdims"])
        if axes:
            out = self.node(
                f"Reduce{step.op.name.title()}", out, self.integers(axes), keepdims=keepdims
            )
        return self._cast(out, dtype, step.out.dtype)

    def op_max(self, step: Instruction, x: Var) -> str:
        out, axes = self.op_sum(step, x), step.settings["axis"]
        if x.dtype.kind != "f" or not axes:
            return out
        # ONNX Runtime's extremes pass over a NaN, which a sum of magnitudes does not.
        sizes, keepdims = self.value(x, _wide(x.dtype)), int(step.settings["keepdims"])
        total = self.node("ReduceL1", sizes, self.integers(axes), keepdims=keepdims)
        total = self._cast(total, _wide(x.dtype), x.dtype)
        return self.node("Where", self.node("IsNaN", total), total, out)

    op_min = op_max

    def op_argmax(self, step: Instruction, x: Var) -> str:
        kind, keepdims = f"Arg{step.op.name[3:].title()}", int(len(x.shape) == len(step.out.shape))
        return self.node(
            kind, self.value(x, _wide(x.dtype)), axis=step.settings["axis"], keepdims=keepdims
        )

    op_argmin = op_argmax

    def op_cumsum(self, step: Instruction, x: Var) -> str:
        return self.node(
            "CumSum", self.value(x, step.out.dtype), self.integers(step.settings["axis"])
        )

    def op_arange(self, step: Instruction, start: Var) -> str:
        return self.node("Range", *map(self.integers, (0, step.settings["stop"], 1)))

    def _reshaped(self, name: str, shape: Any) -> str:
        return self.node("Reshape", name, self.integers(shape), allowzero=1)

    def op_reshape(self, step: Instruction, x: Var) -> str:
        return self._reshaped(self.value(x), step.out.shape)

    def op_transpose(self, step: Instruction, x: Var) -> str:
        axes = step.settings["axes"]
        return self.node("Transpose", self.value(x), perm=axes) if len(axes) > 1 else self.value(x)

    def op_broadcast_to(self, step: Instruction, x: Any) -> str:
        return self.node("Expand", self.value(x, step.out.dtype), self.integers(step.out.shape))

    def op_concatenate(self, step: Instruction, *pieces: Var) -> str:
        names = (self.value(piece, step.out.dtype) for piece in pieces)
        return self.node("Concat", *names, axis=step.settings["axis"])

    def op_getitem(self, step: Instruction, x: Var, *arrays: Var) -> str:
        if arrays:
            raise _refusal(step)
        starts, stops, steps = zip(*_bounds(step.settings["key"], x.shape), (0, 0, 0), strict=True)
        cut = [self.integers(row[:-1]) for row in (starts, stops, range(len(steps)), steps)]
        return self._reshaped(
            self.node("Slice", self.value(x), *cut) if x.shape else self.value(x), step.out.shape
        )

    def op_scatter_add(self, step: Instruction, x: Var, *arrays: Var) -> str:
        """Zeros round a block, as padding makes."""
        margins = None if arrays else _margins(step.settings["key"], step.out.shape)
        if margins is None:
            raise _refusal(step)
        before, inside, after = zip(*margins, strict=True)
        block = self._reshaped(self.value(x, _wide(x.dtype)), inside)
        return self._cast(
            self.node("Pad", block, self.integers(before + after)), _wide(x.dtype), x.dtype
        )

    def op_gather(self, step: Instruction, x: Var, *indices: Var) -> str:
        if len(indices) == 1:
            return self.node("Gather", self.value(x), self.value(indices[0]))
        shape = step.out.shape[: max(len(index.shape) for index in indices)]
        wide = (self.node("Expand", self.value(index), self.integers(shape)) for index in indices)
        columns = [self._reshaped(index, (*shape, 1)) for index in wide]
        return self.node("GatherND", self.value(x), self.node("Concat", *columns, axis=-1))

    def op_pick(self, step: Instruction, results: Var) -> str:
        return self.names[results][step.settings["index"]]

    def op_scan(self, step: Instruction, *operands: Var) -> list[str]:
        """What is fixed comes from the graph outside. A count of the turns gives the length."""
        body = step.settings["body"]
        carries, scanned, fixed = body.parts(list(map(self.value, operands)))
        turns = self.node("Range", *map(self.integers, (0, body.length, 1)))
        inputs = body.program.inputs[: body.carried + body.scanned]
        self.names |= dict(zip(inputs, self._fresh, strict=False))
        self.names |= dict(zip(body.program.inputs[len(inputs) :], fixed, strict=True))
        outer, self.nodes = self.nodes, []
        results = [self.node("Identity", name) for name in self.run(body.program)]
        given = [_described(self.names[var], var) for var in inputs]
        given.append(_described(next(self._fresh), Var((), _INT)))
        made = list(map(_described, results, body.program.outputs, strict=True))
        graph, self.nodes = helper.make_graph(self.nodes, next(self._fresh), given, made), outer
        names, stacks = (
            list(itertools.islice(self._fresh, len(results))),
            len(results) - body.carried,
        )
        ways = {"scan_input_directions": [int(body.reverse)] * (body.scanned + 1)}
        ways |= {"scan_output_directions": [int(body.reverse)] * stacks} if stacks else {}
        how = {"body": graph, "num_scan_inputs": body.scanned + 1, **ways}
        self.nodes.append(helper.make_node("Scan", [*carries, *scanned, turns], names, **how))
        return names


def _wide(dtype: np.dtype) -> np.dtype:
    """ONNX Runtime has most nodes for few kinds of integer, and none for booleans."""
    return dtype if dtype.kind == "f" else _INT


def _refusal(step: Instruction) -> UnsupportedError:
    fix = (
        "Write it with functions that take Tensors"
        if isinstance(step.op, Primitive)
        else "Approximate it with other functions"
        if step.op.in_scipy
        else "Export as .py"
    )
    return UnsupportedError(
        f"Cannot export {step.op.known_as or step.op.name!r} to ONNX, which has no node for "
        f"it as it is used here. {fix}, or do that step outside the model."
    )


def _by_axes(key: Any, ndim: int) -> list[Any]:
    parts = [part for part in key if part is not None]
    at = parts.index(...) if ... in parts else len(parts)
    parts = [part for part in parts if part is not ...]
    return [*parts[:at], *[slice(None)] * (ndim - len(parts)), *parts[at:]]


def _plus(a: Any, b: Any, sign: int = 1) -> Any:
    a, b = (x if type(x) is Size else Size(0, x) for x in (a, b))
    total = Size(a.factor + sign * b.factor, a.offset + sign * b.offset)
    return total if total.factor else total.offset


def _bounds(key: Any, shape: Any) -> Iterator[tuple[Any, Any, Any]]:
    for part in _by_axes(key, len(shape)):
        if not isinstance(part, slice):
            yield part, _plus(part, 1) or _END, 1
            continue
        first, last = (0, _END) if (part.step or 1) > 0 else (-1, -_END)
        yield (
            *(end if x is None else x for x, end in ((part.start, first), (part.stop, last))),
            part.step or 1,
        )  # type: ignore[misc]


def _margins(key: Any, shape: Any) -> list[tuple[Any, Any, Any]] | None:
    """For each axis, the lengths before a cut, in it and after it. None if it skips entries."""
    margins = []
    for (start, stop, step), length in zip(_bounds(key, shape), shape, strict=True):
        if step != 1:
            return None
        if type(length) is type(start) is type(stop) is int:
            start, stop, _ = slice(start, stop).indices(length)
            stop = max(start, stop)
        start, stop = (_plus(length, x) if type(x) is int and x < 0 else x for x in (start, stop))
        stop = length if stop == _END else stop
        margins.append((start, _plus(stop, start, -1), _plus(length, stop, -1)))
    return margins or None


def _paths(structure: Structure, name: str) -> Iterator[str]:
    """A dict's keys as they are, and otherwise `name` with the positions after it."""
    if structure is None:
        yield name
        return
    for position, part in enumerate(structure[2]):
        yield from _paths(
            part, str(structure[1][position]) if structure[1] else f"{name}_{position}"
        )


def _distinct(names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        name = name.encode(errors="replace").decode() or "_"
        while name in found:
            name += "_"
        found.append(name)
    return found


def write(traced: Traced) -> bytes:
    program, count = traced.program, len(traced.program.inputs)
    given = itertools.compress(_paths(traced.outputs, "output"), traced.present)
    names = _distinct([*_paths(traced.inputs, "input"), *given])
    prefixes = ("v" + "_" * n for n in itertools.count())
    builder = _Builder(next(p for p in prefixes if not any(x.startswith(p) for x in names)))
    builder.names |= dict(zip(program.inputs, names, strict=False))
    builder.batch = builder.node(
        "Gather", builder.node("Shape", names[0]), builder.constant(traced.sample.axes[0])
    )
    for result, name in zip(builder.run(program), names[count:], strict=True):
        builder.nodes.append(helper.make_node("Identity", [result], [name]))
    if (size := sum(len(weight.raw_data) for weight in builder.weights)) > _MOST_BYTES:
        raise UnsupportedError(f"The weights take {size:,} bytes, and one ONNX file holds 2 GB.")
    ends = list(map(_described, names, program.inputs + program.outputs, strict=True))
    graph = helper.make_graph(builder.nodes, "model", ends[:count], ends[count:], builder.weights)
    model = helper.make_model_gen_version(
        graph, opset_imports=[_OPSET], producer_name="tinygrad_xor", producer_version=__version__
    )
    onnx.checker.check_model(model)
    return model.SerializeToString()
