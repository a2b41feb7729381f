"""Writing a file whole, or not at all."""

import contextlib
import errno
import os
import shutil
from pathlib import Path
from typing import Any

from .errors import Error, UnsupportedError


class FileError(Error, OSError):
    """The system could not read or write a file."""


class MissingFile(FileError, FileNotFoundError):
    """A file or its folder does not exist."""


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


def write_whole(data: bytes, path: Any) -> None:
    """Write beside the file and then rename, so that it is never seen half written."""
    place = checked_path(path)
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
