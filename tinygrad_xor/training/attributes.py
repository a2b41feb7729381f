"""The plain data that a Module keeps beside its parameters, in a form that can be stored."""

import json
import zlib
from typing import Any, NamedTuple

import numpy as np

from ..autograd import Tensor
from ..trees import frozendict

_CONTAINERS = {"tuple": tuple, "list": list}
_DICTS = {"dict": dict, "frozendict": frozendict}
_LEAVES: dict[str, Any] = {"Tensor": Tensor, "array": np.array, "number": np.ndarray.item}


class Packed(NamedTuple):
    form: str  # how the arrays are nested, as JSON
    arrays: list[np.ndarray]

    def digest(self) -> list[int]:
        return [zlib.crc32(array.tobytes()) for array in self.arrays]

    def entries(self, prefix: str) -> dict[str, np.ndarray]:
        numbered = {f"{prefix}:{i}": array for i, array in enumerate(self.arrays)}
        return {f"{prefix}:form": _bytes(self.form), **numbered}

    @classmethod
    def from_entries(cls, prefix: str, entries: dict[str, np.ndarray]) -> Packed:
        count = sum(name.rpartition(":")[0] == prefix for name in entries) - 1
        form = entries[f"{prefix}:form"].tobytes().decode()
        return cls(form, [entries[f"{prefix}:{i}"] for i in range(count)])

    def unpack(self) -> Any:
        return _build(json.loads(self.form), iter(self.arrays))


def pack(value: Any) -> Packed | None:
    """A copy of numbers, arrays, constant Tensors and NumPy generators, however nested."""
    arrays: list[np.ndarray] = []
    try:
        return Packed(json.dumps(_form(value, arrays)), arrays)
    except TypeError:
        return None


def _form(value: Any, arrays: list[np.ndarray]) -> Any:
    if type(value) in (tuple, list):
        return [type(value).__name__, [_form(part, arrays) for part in value]]
    if type(value) in _DICTS.values() and all(type(key) in (str, int) for key in value):
        return [type(value).__name__, [[key, _form(part, arrays)] for key, part in value.items()]]
    if type(value) is Tensor and not value.requires_grad:
        kind, array = "Tensor", value.numpy()
    elif isinstance(value, np.ndarray | np.generic | int | float):
        kind, array = "array" if hasattr(value, "dtype") else "number", np.array(value)
    elif isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        kind, array = "generator", _bytes(json.dumps(value.bit_generator.state))
    else:
        raise TypeError
    if array.dtype.kind not in "biuf":
        raise TypeError
    arrays.append(array)
    return [kind, None]


def _build(form: Any, arrays: Any) -> Any:
    kind, parts = form
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](_build(part, arrays) for part in parts)
    if kind in _DICTS:
        return _DICTS[kind]((key, _build(part, arrays)) for key, part in parts)
    if kind != "generator":
        return _LEAVES[kind](next(arrays))
    generator = np.random.default_rng(0)
    generator.bit_generator.state = json.loads(next(arrays).tobytes())
    return generator


def _bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
