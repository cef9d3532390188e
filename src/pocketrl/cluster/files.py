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
    modified_ns: int | None = None


Files = Mapping[str, File]  # by relative path, with forward slashes. A folder's ends in one


def is_folder(name: str) -> bool:
    return name.endswith("/")


def is_inside(name: str) -> bool:
    path = PurePath(name)
    odd = WINDOWS and any(map(UNFIT_FOR_WINDOWS.search, path.parts))
    return bool(path.parts) and not (path.anchor or ".." in path.parts or "\0" in name or odd)


def refuse_outside(folder: Path, name: str) -> None:
    if not is_inside(name):
        raise PocketError(
            f"{name!r} cannot be sent, since it is not below {folder.resolve()}. Give a relative "
            "path with no '..', from a folder that holds everything."
        )


def listing(folder: Path, name: str, but: Path | None = None) -> list[str]:
    """Return the file `name`, or what that folder holds, relative to `folder`.

    Links are followed. `but` is the resolved path of a folder to leave out.
    """

    def walk(path: Path, above: tuple[Path, ...]) -> Iterator[str]:
        relative = path.relative_to(folder).as_posix()
        if path.is_file():
            yield relative
        elif path.is_dir() and (real := path.resolve()) != but:
            if real in above:
                raise PocketError(f"{relative!r} cannot be sent: it links to a folder above it.")
            entries = sorted(path.iterdir())
            for entry in entries:
                yield from walk(entry, (*above, real))
            if not entries and path != folder:
                yield f"{relative}/"

    if not (folder / name).exists():
        raise PocketError(f"There is no {name!r} in {folder.resolve()} to send.")
    if PurePath(name).parts or but is None:  # all of `folder` would hold the results too
        refuse_outside(folder, name)
    return list(walk(folder / name, ()))


def size_of(folder: Path, name: str) -> int:
    return 0 if is_folder(name) else (folder / name).stat().st_size


def total_size(folder: Path, names: Iterable[str]) -> int:
    size = sum(size_of(folder, name) for name in names)
    if size > MAX_BYTES:
        raise PocketError(
            f"One job's files hold {size >> 20:,} MiB, above the limit of {MAX_BYTES >> 20:,} MiB. "
            "Put them on each worker, and name them by an absolute path."
        )
    return size


def read_files(folder: Path, names: Iterable[str]) -> dict[str, File]:
    total_size(folder, names := list(names))
    return {name: File(b"") if is_folder(name) else _read(folder / name) for name in names}


def _read(path: Path) -> File:
    status = path.stat()
    return File(path.read_bytes(), bool(status.st_mode & stat.S_IXUSR), status.st_mtime_ns)


def digests(files: Files) -> dict[str, str]:
    return {
        name: hashlib.sha256(file.data).hexdigest()
        for name, file in files.items()
        if not is_folder(name)
    }


def files_under(folder: Path, *, empty_folders: bool = False) -> list[str]:
    """Return the plain files under a job's folder. A link could lead anywhere, and stays."""
    found = []
    for root, folders, names in os.walk(folder):
        here = Path(root).relative_to(folder)
        plain = (name for name in names if stat.S_ISREG(Path(root, name).lstat().st_mode))
        found += [(here / name).as_posix() for name in plain]
        if empty_folders and here.parts and not (folders or names):
            found.append(f"{here.as_posix()}/")
    return found


def write_files(folder: Path, files: Files, *, durably: bool = False) -> None:
    for name, (data, executable, modified_ns) in files.items():
        if not is_inside(name):
            unfit = ", or is no name on Windows" * WINDOWS
            raise PocketError(
                f"A job's file is named {name!r}, which leads out of its folder{unfit}."
            )
        path = folder / name
        (path if is_folder(name) else path.parent).mkdir(parents=True, exist_ok=True)
        if is_folder(name):
            continue
        with path.open("xb") as file:
            file.write(data)
            if durably:
                file.flush()
                os.fsync(file.fileno())
        if executable:
            path.chmod(path.stat().st_mode | stat.S_IXUSR)
        if modified_ns is not None:
            os.utime(path, ns=(modified_ns, modified_ns))


@contextmanager
def scratch_folder(files: Files) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="job-", ignore_cleanup_errors=True) as folder:
        write_files(Path(folder), files)
        yield Path(folder)
