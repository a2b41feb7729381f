"""Every deliberate refusal is an `Error`, and also the built-in exception that fits."""

import numbers

_WHOLE = (int, numbers.Integral)  # `int` is the quick test


class Error(Exception):
    """The base of everything that this library refuses to do."""


class ArgumentError(Error, ValueError):
    """An argument has the right type but a value that cannot be used."""


class ShapeError(Error, ValueError):
    """Shapes do not fit together."""


class AxisError(ShapeError, IndexError):
    """An axis does not exist. As in NumPy, it is both a ValueError and an IndexError."""


class OutOfRangeError(Error, IndexError):
    """An index points outside its array."""


class UnsupportedError(Error, TypeError):
    """A type, function or option is not supported, or would cut the graph."""


class UnknownName(Error, AttributeError):
    """A name from another library, for which this one has another spelling."""


class GraphError(Error, RuntimeError):
    """A gradient was asked for where the graph cannot give one."""


class CompileError(Error, RuntimeError):
    """A function does something that a compiled program could not repeat faithfully."""


def whole_number(value: object, name: str, least: int = 1) -> int:
    """`value` as an int, if it is a count that the setting `name` can take."""
    if isinstance(value, bool) or not isinstance(value, _WHOLE) or int(value) < least:
        raise ArgumentError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)
