"""The checkpoint file: arrays in safetensors, and a little JSON in its header."""

import contextlib
import errno
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Error, UnsupportedError

FORMAT, VERSION = "tinygrad_xor", 1


class CheckpointError(Error, ValueError):
    """A file is not a checkpoint that can be read, or not one of the objects at hand."""


class FileError(Error, OSError):
    """The system could not read or write a file."""


class MissingFile(FileError, FileNotFoundError):
    """A file or its folder does not exist."""


@dataclass
class Contents:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # numbers, text, and nests of those
    parts: dict[str, list[str]] = field(default_factory=dict)  # each object's role and class


def checked_path(path: Any) -> Path:
    """`path` with its links followed, if it names a place where a file is or can be."""
    if not isinstance(path, str | os.PathLike):
        raise UnsupportedError(
            f"The path is a str or a Path, not a {type(path).__name__}. "
            "The object comes first, as in tx.save(model, path) and tx.load(model, path)."
        )
    place = Path(os.path.realpath(path))
    if not place.parent.is_dir():
        raise MissingFile(errno.ENOENT, f"The folder {str(place.parent)!r} does not exist.")
    if place.exists() and not place.is_file():
        raise FileError(f"{str(path)!r} is a folder or a device. Name a file.")
    return place


def write(contents: Contents, path: Any) -> None:
    """Write beside the file and then rename, so that it is never seen half written."""
    from safetensors.numpy import save

    place = checked_path(path)
    header = {"format": FORMAT, "format_version": str(VERSION)}
    header |= {"values": json.dumps(contents.values), "parts": json.dumps(contents.parts)}
    data = save(contents.arrays, header)
    draft = place.with_name(f".{place.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if place.exists():
                shutil.copymode(place, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        os.replace(draft, place)
    except OSError as error:
        message = f"Could not save {str(path)!r}: {error.strerror}. Any earlier file is untouched."
        raise FileError(error.errno, message) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def read(path: Any) -> Contents:
    from safetensors import SafetensorError, safe_open

    place = checked_path(path)
    if not place.exists():
        raise MissingFile(errno.ENOENT, f"There is no file {str(path)!r}.")
    try:
        with safe_open(place, "numpy") as file:
            contents = _parsed(file.metadata() or {})
            contents.arrays = {name: _array(file, name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise CheckpointError(f"{_why_unreadable(place)} ({error})") from error
    except OSError as error:
        raise FileError(f"Could not read {str(path)!r}: {error}") from error
    return contents


def _array(file: Any, name: str) -> np.ndarray:
    dtype = file.get_slice(name).get_dtype()
    if not dtype.startswith(("F16", "F32", "F64", "I", "U", "BOOL")):
        raise CheckpointError(f"{name!r} has dtype {dtype}. Convert it to float32 before saving.")
    return np.array(file.get_tensor(name))


def _parsed(header: dict[str, str]) -> Contents:
    if header.get("format") != FORMAT:  # another library's file, which can only be a model's
        return Contents(parts={"": ["model", ""]})
    if (version := header.get("format_version")) != str(VERSION):
        raise CheckpointError(
            f"It has format version {version}, and this release reads version {VERSION}. "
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
