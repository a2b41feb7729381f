"""The checkpoint file: arrays in safetensors, and a little JSON in its header."""

import errno
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Error
from ..files import FileError, MissingFile, checked_path, write_whole

FORMAT, VERSION = "tinygrad_xor", 2


class CheckpointError(Error, ValueError):
    """A file is not a checkpoint that can be read, or not one of the objects at hand."""


@dataclass
class Contents:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # numbers, text, and nests of those
    parts: dict[str, list[str]] = field(default_factory=dict)  # each object's role and class


def write(contents: Contents, path: Any) -> None:
    from safetensors.numpy import save

    header = {"format": FORMAT, "format_version": str(VERSION)}
    header |= {"values": json.dumps(contents.values), "parts": json.dumps(contents.parts)}
    header["checksums"] = json.dumps(_checksums(header, contents.arrays))
    write_whole(save(contents.arrays, header), path)


def read(path: Any) -> Contents:
    from safetensors import SafetensorError, safe_open

    place = checked_path(path)
    if not place.exists():
        raise MissingFile(errno.ENOENT, f"There is no file {str(path)!r}.")
    try:
        with safe_open(place, "numpy") as file:
            header = file.metadata() or {}
            contents = _parsed(header)
            contents.arrays = _arrays(file, place)
    except SafetensorError as error:
        raise CheckpointError(f"{_why_unreadable(place)} ({error})") from error
    except OSError as error:
        raise FileError(f"Could not read {str(path)!r}: {error}") from error
    if "checksums" in header or (header.get("format"), header.get("format_version")) == (
        FORMAT,
        "2",
    ):
        _verify(header, contents.arrays)
    return contents


def _checksums(header: dict[str, str], arrays: dict[str, np.ndarray]) -> dict[str, int]:
    """A CRC-32 for each array with its dtype and shape, and one for our part of the header."""
    text = json.dumps([header.get(key) for key in ("format", "format_version", "values", "parts")])
    sums = {"__metadata__": zlib.crc32(text.encode())}
    for name, array in arrays.items():
        start = zlib.crc32(f"{array.dtype.name}{list(array.shape)}".encode())
        sums[name] = zlib.crc32(
            np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data, start
        )
    return sums


def _verify(header: dict[str, str], arrays: dict[str, np.ndarray]) -> None:
    try:
        written = dict(json.loads(header["checksums"]))
    except KeyError, TypeError, ValueError:
        written = {}
    for name, checksum in _checksums(header, arrays).items():
        if written.get(name) != checksum:
            what = "Its header" if name == "__metadata__" else f"Its array {name!r}"
            raise CheckpointError(
                f"{what} is damaged: it does not match its checksum. Copy the file again, or use "
                "an earlier one. If you edited it, save it without our metadata."
            )


def _arrays(file: Any, place: Path) -> dict[str, np.ndarray]:
    from safetensors import deserialize

    dtypes = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    raw = dict(deserialize(place.read_bytes())) if "BF16" in dtypes.values() else {}
    arrays = {}
    for name, dtype in dtypes.items():
        if dtype == "BF16":  # which NumPy lacks: it is the upper half of a float32
            bits = np.frombuffer(raw[name]["data"], "<u2").astype(np.uint32) << 16
            arrays[name] = bits.view(np.float32).reshape(raw[name]["shape"])
        elif dtype.startswith(("F16", "F32", "F64", "I", "U", "BOOL")):
            arrays[name] = np.array(file.get_tensor(name))
        else:
            raise CheckpointError(f"{name!r} has dtype {dtype}. Save it as float32.")
    return arrays


def _parsed(header: dict[str, str]) -> Contents:
    if header.get("format") != FORMAT:  # another library's file, which can only be a model's
        return Contents(parts={"": ["model", ""]})
    if (version := header.get("format_version")) not in [*map(str, range(1, VERSION + 1))]:
        raise CheckpointError(
            f"It has format version {version}, and this release reads up to {VERSION}. "
            "If it comes from a newer release, upgrade tinygrad_xor."
        )
    try:
        values, parts = dict(json.loads(header["values"])), json.loads(header["parts"])
        return Contents({}, values, {name: [role, kind] for name, (role, kind) in parts.items()})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"Its header is damaged ({error!r}).") from error


def _why_unreadable(place: Path) -> str:
    with open(place, "rb") as file:
        start = file.read(9)
    if len(start) < 9 or start.endswith(b"{"):
        return "It is truncated or damaged. Copy it again, or use an earlier one."
    if start.startswith((b"PK", b"\x80")):
        return (
            "It is a pickle or a zip archive, as from torch.save, and not a safetensors file. "
            "In PyTorch, use safetensors.torch.save_file(model.state_dict(), path)."
        )
    return "It is not a safetensors file."
