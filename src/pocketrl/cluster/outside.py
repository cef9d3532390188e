"""Notices when a file that a job named by an absolute path is no longer what the job read."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from pocketrl.cluster.files import MAX_BYTES

MAX_ENTRIES = 2000  # of a folder, which is looked through after each job that names it
NO_DATA = ("/dev/std", "/dev/fd/", "/proc/", "/sys/")

Stamp = list[tuple[str, int, int]]  # each entry's name, size and time of change


class OutsideFiles:
    """Such a path may as well be an output or a log, so one that changes while a job runs is not
    held against that job's result."""

    def __init__(self, out: Path) -> None:
        self._out = out.resolve()
        self._digests: dict[str, tuple[Stamp, str]] = {}

    def stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        """Describe, cheaply, those that can be followed."""
        return {path: stamp for path in paths if (stamp := self._stamp(path))}

    def unchanged(self, before: Mapping[str, Stamp]) -> dict[str, str]:
        """Return the digests of those that are as they were."""
        now = self.stamps(before)
        return {path: self._digest(path, now[path]) for path in now if now[path] == before[path]}

    def digest(self, path: str) -> str | None:
        stamp = self._stamp(path)
        return self._digest(path, stamp) if stamp else None

    def _digest(self, path: str, stamp: Stamp) -> str:
        """Hash a file's content, or the stamp of a folder or of a very large file."""
        if path not in self._digests or self._digests[path][0] != stamp:
            _, size, _ = stamp[0]
            if Path(path).is_file() and size <= MAX_BYTES:
                with Path(path).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256")
            else:
                digest = hashlib.sha256(repr(stamp).encode())
            self._digests[path] = stamp, digest.hexdigest()
        return self._digests[path][1]

    def _stamp(self, path: str) -> Stamp | None:
        try:
            if f"{path}/".startswith(NO_DATA) or not os.access(path, os.R_OK):
                return None
            if self._out.is_relative_to(top := Path(path).resolve()):
                return None
            entries = [top, *itertools.islice(top.rglob("*"), MAX_ENTRIES + 1)]
            if len(entries) > MAX_ENTRIES + 1:
                return None
            stats = ((str(each), each.stat()) for each in sorted(entries) if each.exists())
            return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
        except (OSError, ValueError):  # it is no path, or something in it has just gone
            return None
