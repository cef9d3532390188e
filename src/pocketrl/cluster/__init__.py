"""Real jobs on real devices: Dask carries them, and a planner says where they go.

A worker imports only `worker`, `tasks`, `commands` and what they use, none of which needs a
simulator. `placement` alone touches the ledger.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pocketrl.cluster.executor import DewExecutor, NoWorkers, WorkersLost

__all__ = ["DewExecutor", "NoWorkers", "WorkersLost"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    from pocketrl.base.errors import needs_extra

    with needs_extra("cluster"):
        return getattr(import_module(f"{__name__}.executor"), name)
