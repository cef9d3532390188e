"""Files on their way to a job and back, and the rule that keeps them inside their folder."""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple

from pocketrl.base.errors import PocketError

MAX_BYTES = 2**30  # each way, for one job: they pass through memory
WINDOWS = os.name == "nt"
# Windows drops a name's trailing dots and spaces, reads a colon as a drive or a stream, and takes
# some names for devices, so that what is written to `aux.txt` would be lost.
UNFIT_FOR_WINDOWS = re.compile(
    r'[<>:"|?*\x00-\x1f]|[. ]$|^(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\.|$)', re.I
)


class File(NamedTuple):
    data: bytes
    executable: bool = False


Files = Mapping[str, File]  # by relative path, with forward slashes


def is_inside(name: str) -> bool:
    path = PurePath(name)
    odd = WINDOWS and any(map(UNFIT_FOR_WINDOWS.search, path.parts))
    return bool(path.parts) and not (path.anchor or ".." in path.parts or "\0" in name or odd)


def listing(folder: Path, name: str) -> list[str]:
    """Return the file `name`, or the files under that folder, relative to `folder`."""
    path = folder / name
    if not path.exists():
        raise PocketError(f"There is no {name!r} in {folder.resolve()} to send.")
    if not is_inside(name):
        raise PocketError(
            f"{name!r} cannot be sent, since it is not below {folder.resolve()}. Give a relative "
            "path with no '..', from a folder that holds everything."
        )
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [each.relative_to(folder).as_posix() for each in found if each.is_file()]


def total_size(folder: Path, names: Iterable[str]) -> int:
    size = sum((folder / name).stat().st_size for name in names)
    if size > MAX_BYTES:
        raise PocketError(
            f"One job's files hold {size >> 20:,} MiB, above the limit of {MAX_BYTES >> 20:,} MiB."
        )
    return size


def read_files(folder: Path, names: Iterable[str]) -> dict[str, File]:
    total_size(folder, names := list(names))
    return {
        name: File(
            (folder / name).read_bytes(), bool((folder / name).stat().st_mode & stat.S_IXUSR)
        )
        for name in names
    }


def digests(files: Files) -> dict[str, str]:
    return {name: hashlib.sha256(file.data).hexdigest() for name, file in files.items()}


def files_under(folder: Path) -> list[str]:
    """Return the plain files under a job's folder. A link could lead anywhere, and stays."""
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return [p.relative_to(folder).as_posix() for p in paths if stat.S_ISREG(p.lstat().st_mode)]


def write_files(folder: Path, files: Files, *, durably: bool = False) -> None:
    for name, (data, executable) in files.items():
        if not is_inside(name):
            unfit = ", or is no name on Windows" * WINDOWS
            raise PocketError(
                f"A job's file is named {name!r}, which leads out of its folder{unfit}."
            )
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)
            if durably:
                file.flush()
                os.fsync(file.fileno())
        if executable:
            path.chmod(path.stat().st_mode | stat.S_IXUSR)


@contextmanager
def scratch_folder(files: Files) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="job-", ignore_cleanup_errors=True) as folder:
        write_files(Path(folder), files)
        yield Path(folder)
