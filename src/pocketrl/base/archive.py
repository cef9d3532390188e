"""The container of policy files and checkpoints: a `.npz` of plain arrays and a JSON header."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from pocketrl.base.errors import WRONG_VALUES, PocketError, refuse_newer
from pocketrl.base.text import MAX_JSON_BYTES, Place, parse_json
from pocketrl.base.writing import written_whole

PathOrFile = str | os.PathLike[str] | IO[bytes]

HEADER = "header.npy"
MAX_ARRAYS = 4096


def write_archive(target: PathOrFile, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write a file whole or not at all. `header` names its `format` and `version`."""
    if isinstance(target, str | os.PathLike):
        with written_whole(Path(target)) as file:
            write_archive(file, header, arrays)
        return
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(target, allow_pickle=False, header=text, **arrays)


def read_archive(
    source: PathOrFile, kind: str, version: int, max_bytes: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read a `pocketrl KIND` file of at most `version` that unpacks to at most `max_bytes`."""
    with open_archive(source, kind, version, max_bytes) as (header, archive):
        members = [member for member in archive.namelist() if member != HEADER]
        return header, {m.removesuffix(".npy"): _read_array(archive, m) for m in members}


@contextmanager
def open_archive(
    source: PathOrFile, kind: str, version: int, max_bytes: int
) -> Iterator[tuple[dict[str, Any], Any]]:
    """Check a file's kind, version and sizes, and yield its header and its `ZipFile`."""
    import tokenize
    import zipfile
    import zlib

    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The data"
    try:
        with zipfile.ZipFile(source) as archive:
            members = archive.infolist()
            Place(name).check_count("arrays", len(members), MAX_ARRAYS)
            # The other methods are unpacked whole, whatever size the file declares.
            if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise ValueError("NumPy does not compress like this")
            _check_size(name, sum(member.file_size for member in members), max_bytes, kind)
            _check_size(name, archive.getinfo(HEADER).file_size, MAX_JSON_BYTES, "header")
            header = parse_json(name, _read_array(archive, HEADER).tobytes())
            if header["format"] != f"pocketrl {kind}":
                raise PocketError(f"{name} is a {header['format']!s:.60} file, not a {kind} file.")
            refuse_newer(name, header["version"], version)
            yield header, archive
    except PocketError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise PocketError(f"Cannot read {name}: {error.strerror}.") from error
    except (
        *WRONG_VALUES,
        zipfile.BadZipFile,
        zlib.error,
        tokenize.TokenError,
        EOFError,
        OSError,
        RuntimeError,
        SyntaxError,
    ) as error:
        raise PocketError(
            f"{name} is not a pocketrl {kind} file, or it is cut short or damaged."
        ) from error


def _check_size(name: str, size: int, most: int, what: str) -> None:
    if size > most:
        raise PocketError(
            f"{name} unpacks to {size / 2**20:,.0f} MiB, above the limit of "
            f"{most / 2**20:,.0f} MiB for a {what}."
        )


def _read_array(archive: Any, member: str) -> np.ndarray:
    with archive.open(member) as file:
        # NumPy allocates what the array's own header claims, so check the claim first.
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(member).file_size:
            raise ValueError(f"{member} claims more data than it holds")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
