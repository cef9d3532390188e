"""The output folder of `dew run` or of a sweep, and the results that it waits for."""

import shutil
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import locket

from pocketrl.base.errors import PocketError
from pocketrl.cluster.dispatch import NoWorkers
from pocketrl.cluster.files import Files, write_files

LOCK, PARTIAL = ".lock", ".partial"
SPELL = 0.2  # seconds of one wait, which Ctrl-C cannot end on Windows


class ResultStore(ExitStack):
    """An output folder, held by one coordinator. Each result appears in it whole, or not at all."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        if path.is_file() or (path.is_dir() and any(path.iterdir()) and not (path / LOCK).exists()):
            raise PocketError(f"{path} holds other files. Choose a new or empty folder as --out.")
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._back: SimpleQueue[tuple[Any, Future[Any]]] = SimpleQueue()
        try:
            self.enter_context(locket.lock_file(str(path / LOCK), timeout=0))
        except locket.LockError:
            raise PocketError(
                f"Another run is writing to {path}. Wait for it, or stop it."
            ) from None
        self.callback(shutil.rmtree, path / PARTIAL, ignore_errors=True)

    def expect(self, label: Any, future: Future[Any]) -> None:
        future.add_done_callback(lambda done: self._back.put((label, done)))

    def take(self) -> tuple[Any, Future[Any]]:
        """Wait for the next expected job to end, and return its label and its future."""
        while True:
            with suppress(Empty):
                label, future = self._back.get(timeout=SPELL)
                break
        if isinstance(error := future.exception(), NoWorkers):
            raise PocketError(f"{error} What has finished is kept: repeat the command.") from error
        return label, future

    def put(self, name: str, files: Files) -> None:
        partial, target = self.path / PARTIAL, self.path / name
        shutil.rmtree(partial, ignore_errors=True)
        write_files(partial / "new", files, durably=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            target.rename(partial / "old")
        (partial / "new").rename(target)
