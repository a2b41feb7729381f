"""Code for matrix products and transposes, which work on blocks that fit the registers."""

from collections.abc import Callable
from functools import partial

from . import access
from .ir import Function, Index, Vector
from .kernels import Product, Transpose
from .views import View

_NEAR = 1 << 16  # bytes that stay in or close to the first cache


def _at(code: Function, pointer: str, view: View, axis: int, index: Index) -> str:
    return code.moved(pointer, index, view.strides[axis] * view.dtype.itemsize)


def _over_batches(
    code: Function, views: list[View], pointers: list[str], body: Callable[..., None], axis: int = 0
) -> None:
    """Run `body(*pointers)` on each matrix."""
    if axis == len(views[0].shape) - 2:
        return body(*pointers)

    def turn(i: Index, carried: list[Vector]) -> None:
        moved = [_at(code, p, view, axis, i) for p, view in zip(pointers, views, strict=True)]
        _over_batches(code, views, moved, body, axis + 1)

    code.repeat(views[0].shape[axis], turn)


def _over_blocks(code: Function, length: int, size: int, body: Callable[[Index], None]) -> None:
    """Run `body(start)` on blocks that cover `length`. The last overlaps, rather than be short."""

    def turn(i: Index, carried: list[Vector]) -> None:
        start = code.scaled(i, size)
        body(code.at_most(start, length - size) if length % size else start)

    code.repeat(-(-length // size), turn)


def emit_product(code: Function, product: Product, pointers: dict[View, str]) -> None:
    a, b, out = product.a, product.b, product.out
    rows, columns = out.shape[-2:]
    lanes, registers = code.target.lanes(out.dtype), code.target.registers
    vectors = min(-(-columns // lanes), registers // 8)
    # Each row of a block reuses what was loaded of `b`, which matters most where that is far away.
    is_far = b.shape[-2] * columns * out.dtype.itemsize > _NEAR
    sums = registers * 3 // 4 if is_far or registers <= 16 else registers // 2
    most = min(sums // vectors, 8)
    height = -(-rows // -(-rows // most))  # as even as can be, so that little is done twice
    full = vectors * lanes
    panels, rest = divmod(columns, full)

    def matrix(left: str, right: str, result: str) -> None:
        def block(column: Index, width: int, row: Index) -> None:
            corner = _at(code, _at(code, result, out, -1, column), out, -2, row)
            starts = _at(code, left, a, -2, row), _at(code, right, b, -1, column), corner
            _block(code, product, starts, height, width)

        def panel(column: Index, width: int = full) -> None:
            _over_blocks(code, rows, height, partial(block, column, width))

        if is_far and panels >= 16 and columns > rows:  # so that the cores share out `b`, not `a`
            return _over_blocks(code, columns, full, panel)
        if panels:
            code.loop(0, panels, lambda i, carried: panel(code.scaled(i, full)))
        if rest:
            panel(columns - rest, rest)

    _over_batches(code, [a, b, out], [pointers[a], pointers[b], pointers[out]], matrix)


def _block(
    code: Function, product: Product, starts: tuple[str, str, str], rows: int, columns: int
) -> None:
    """One block of the result, summed in registers."""
    (left, right, result), dtype = starts, product.out.dtype
    lanes = min(code.target.lanes(dtype), access.round_up(columns))
    spans = [range(start, min(start + lanes, columns)) for start in range(0, columns, lanes)]

    def add_outer_product(k: Index, sums: list[Vector]) -> list[Vector]:
        column, row = _at(code, left, product.a, -1, k), _at(code, right, product.b, -2, k)
        pieces = [access.load(code, row, dtype, span, lanes) for span in spans]
        updated: list[Vector] = []
        for i in range(rows):
            entry = access.load(code, column, dtype, [i * product.a.strides[-2]], lanes)
            for piece in pieces:
                updated.append(entry.intrinsic("fmuladd", piece, sums[len(updated)]))
        return updated

    zeros = [code.constant(0, dtype, lanes)] * (rows * len(spans))
    sums = code.loop(0, product.a.shape[-1], add_outer_product, zeros)
    for position, total in enumerate(sums):
        i, j = divmod(position, len(spans))
        access.store(total, _at(code, result, product.out, -2, i), spans[j])
    while len(sums) > 1:  # an infinity or a NaN in any of the sums shows in their total
        sums = [*sums[2:], sums[0] + sums[1]]
    code.live = lanes
    code.stop_unless(sums[0].is_finite())


def emit_transpose(code: Function, transpose: Transpose, pointers: dict[View, str]) -> None:
    source, out = transpose.source, transpose.out
    rows, columns = out.shape[-2:]
    size = min(code.target.lanes(out.dtype), 8, access.round_up(min(rows, columns)))
    height, width, half = min(rows, size), min(columns, size), size // 2
    riffles = [[start + i // 2 + (i % 2) * size for i in range(size)] for start in (0, half)]

    def matrix(here: str, there: str) -> None:
        def block(row: Index, column: Index) -> None:
            start = _at(code, _at(code, here, source, -2, row), source, -1, column)
            columns_at = [_at(code, start, source, -1, min(j, width - 1)) for j in range(size)]
            lines = [access.load(code, at, out.dtype, range(height), size) for at in columns_at]
            for _ in range(
                size.bit_length() - 1
            ):  # riffling the halves log2(size) times transposes
                pairs = zip(lines[:half], lines[half:], strict=True)
                lines = [a.pick(order, b).fenced() for a, b in pairs for order in riffles]
            corner = _at(code, _at(code, there, out, -2, row), out, -1, column)
            for i in range(height):
                access.store(lines[i], _at(code, corner, out, -2, i), range(width))

        _over_blocks(
            code, rows, height, lambda row: _over_blocks(code, columns, width, partial(block, row))
        )

    _over_batches(code, [source, out], [pointers[source], pointers[out]], matrix)
