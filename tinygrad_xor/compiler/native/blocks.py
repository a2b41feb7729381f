"""Code for matrix products and transposes, which work on blocks that fit the registers."""

from collections.abc import Callable

from . import access
from .ir import Function, Index, Vector
from .kernels import Product, Transpose
from .views import View


def _over_batches(
    code: Function,
    views: list[View],
    pointers: list[str],
    parts: int,
    body: Callable[[list[str], int], int],
    axis: int = 0,
) -> int:
    """Run `body` on each matrix. The first long batch axis is shared out, if there is one."""
    if axis == len(views[0].shape) - 2:
        return body(pointers, parts)
    length = views[0].shape[axis]
    if length == 1:
        return _over_batches(code, views, pointers, parts, body, axis + 1)

    def turn(i: Index, carried: list[Vector]) -> None:
        moved = [_at(code, p, view, axis, i) for p, view in zip(pointers, views, strict=True)]
        _over_batches(code, views, moved, 1, body, axis + 1)

    code.loop(*code.share(length, min(parts, length)), turn)
    return min(parts, length)


def _at(code: Function, pointer: str, view: View, axis: int, index: Index) -> str:
    return code.moved(pointer, index, view.strides[axis] * view.dtype.itemsize)


def _over_blocks(
    code: Function, length: int, size: int, parts: int, body: Callable[[Index], object]
) -> None:
    """Run `body(start)` on blocks that cover `length`. The last steps back to fit, and so overlaps."""

    def turn(i: Index, carried: list[Vector]) -> None:
        start = code.scaled(i, size)
        body(code.at_most(start, length - size) if length % size else start)

    code.loop(*code.share(-(-length // size), parts), turn)


def emit_product(code: Function, product: Product, pointers: dict[View, str], parts: int) -> int:
    a, b, out = product.a, product.b, product.out
    rows, columns = out.shape[-2:]
    width = code.target.lanes(out.dtype)
    vectors = min(-(-columns // width), code.target.registers // 8)
    most = min((code.target.registers - vectors - 2) // vectors, 8)
    height = -(-rows // -(-rows // most))  # as even as can be, so that little is done twice
    panels, rest = divmod(columns, vectors * width)

    def matrix(start: list[str], parts: int) -> int:
        def panel(column: Index, count: int, row_parts: int) -> None:
            right, result = _at(code, start[1], b, -1, column), _at(code, start[2], out, -1, column)
            _over_blocks(code, rows, height, row_parts, lambda row: _block(
                code, product, _at(code, start[0], a, -2, row), right, _at(code, result, out, -2, row), height, count
            ))  # fmt: skip

        parts = min(parts, -(-rows // height))
        if panels:
            code.loop(
                0,
                panels,
                lambda i, _: panel(code.scaled(i, vectors * width), vectors * width, parts),
            )
        if rest:
            panel(columns - rest, rest, parts)
        return parts

    return _over_batches(
        code, [a, b, out], [pointers[a], pointers[b], pointers[out]], parts, matrix
    )


def _block(
    code: Function, product: Product, left: str, right: str, result: str, rows: int, columns: int
) -> None:
    """One block of the result, summed in registers."""
    a, b, out, dtype = product.a, product.b, product.out, product.out.dtype
    lanes = min(code.target.lanes(dtype), access.round_up(columns))
    spans = [range(start, min(start + lanes, columns)) for start in range(0, columns, lanes)]

    def add_outer_product(k: Index, sums: list[Vector]) -> list[Vector]:
        column, row = _at(code, left, a, -1, k), _at(code, right, b, -2, k)
        pieces = [access.load(code, row, dtype, span, lanes) for span in spans]
        updated = []
        for i in range(rows):
            entry = access.load(code, column, dtype, [i * a.strides[-2]], lanes)
            updated += [
                entry.intrinsic("fmuladd", piece, sums[i * len(spans) + j])
                for j, piece in enumerate(pieces)
            ]
        return updated

    zeros = [code.constant(0, dtype, lanes)] * (rows * len(spans))
    sums = code.loop(0, a.shape[-1], add_outer_product, zeros)
    for position, total in enumerate(sums):
        i, j = divmod(position, len(spans))
        access.store(total, _at(code, result, out, -2, i), spans[j])
    if product.may_stop:  # a NaN in any of the sums shows in their total
        while len(sums) > 1:
            sums = [*sums[2:], sums[0] + sums[1]]
        code.live = lanes
        code.stop_unless(sums[0].compare("eq", sums[0]))


def emit_transpose(
    code: Function, transpose: Transpose, pointers: dict[View, str], parts: int
) -> int:
    source, out = transpose.source, transpose.out
    rows, columns = out.shape[-2:]
    size = min(code.target.lanes(out.dtype), 8, access.round_up(min(rows, columns)))
    height, width = min(rows, size), min(columns, size)
    zips = [[i // 2 + (i % 2) * size + half for i in range(size)] for half in (0, size // 2)]

    def block(start: list[str], row: Index, column: Index) -> None:
        here, there = (
            _at(code, _at(code, p, v, -2, row), v, -1, column)
            for p, v in zip(start, (source, out), strict=True)
        )
        lines = [
            access.load(code, _at(code, here, source, -1, j), out.dtype, range(height), size)
            for j in range(width)
        ]
        lines += [lines[0]] * (size - width)
        for _ in range(size.bit_length() - 1):  # riffling the halves log2(size) times transposes
            lines = [
                lines[i].pick(order, lines[i + size // 2])
                for i in range(size // 2)
                for order in zips
            ]
        for i in range(height):
            access.store(lines[i], _at(code, there, out, -2, i), range(width))

    def matrix(start: list[str], parts: int) -> int:
        parts = min(parts, -(-rows // height))
        _over_blocks(code, rows, height, parts, lambda row: _over_blocks(
            code, columns, width, 1, lambda column: block(start, row, column)
        ))  # fmt: skip
        return parts

    return _over_batches(code, [source, out], [pointers[source], pointers[out]], parts, matrix)
