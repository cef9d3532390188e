"""One training run, on a worker that shares no disk with the coordinator."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from pocketrl.api import train
from pocketrl.api.reporting import readdress
from pocketrl.cluster import files
from pocketrl.cluster.tasks import abandoned, on_own_cpu
from pocketrl.training.runs.folder import Folder


def train_here(
    keywords: dict[str, Any], inputs: files.Files, destination: str
) -> dict[str, files.File]:
    """Train beside `inputs`, and return the files of a run's folder at `destination`."""
    with (
        files.scratch_folder(inputs) as folder,
        tempfile.TemporaryDirectory() as out,
        inside(folder),
        on_own_cpu(),
    ):
        train(**keywords, out=out, callback=lambda progress: not abandoned())
        readdress(Folder(out), destination)
        return files.read_files(Path(out), files.files_under(Path(out)))


@contextmanager
def inside(folder: Path) -> Iterator[None]:
    """Work in a folder, and then forget its modules: the next sweep may bring other versions."""
    home, known = str(folder.resolve()), set(sys.modules)
    sys.path.insert(0, home)
    try:
        with chdir(folder), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            yield
    finally:
        local = [name for name in sys.modules.keys() - known if _is_under(sys.modules[name], home)]
        sys.path.remove(home)
        for name in local:
            del sys.modules[name]


def _is_under(module: object, home: str) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(place.startswith(home + os.sep) for place in places)
