"""`Plan`: everything that decides a run, as it is recorded in the run's folder."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from typing import Any

from pocketrl.base.checks import count, number
from pocketrl.base.errors import PocketError
from pocketrl.training.algorithms import build_settings
from pocketrl.training.settings import Settings

FORMAT_VERSION = 2
LIBRARIES = ("pocketrl", "numpy", "numba", "gymnasium", "jax")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The run ends at the first of `steps`, `minutes` and a confirmed mean return of `until`."""

    world: str
    algo: str
    settings: Settings
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    seeds: int | None = None  # how many runs were asked for, where this is one of several
    steps: int | None = None
    minutes: float | None = None
    until: float | None = None
    started_from: str | None = None

    def __post_init__(self) -> None:
        count("The seed", self.seed, low=0)
        if self.minutes is not None and not number("minutes", self.minutes) > 0:
            raise PocketError(f"minutes must be above 0, not {self.minutes!r}.")
        if self.until is not None:
            number("until", self.until)

    def progress(self, steps: float, seconds: float) -> float:
        """Return the share of the budget that is spent."""
        by_time = seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(max(steps / self.steps if self.steps else 0.0, by_time), 1.0)

    def to_dict(self) -> dict[str, Any]:
        values = {**vars(self), "settings": asdict(self.settings)}
        return as_stored({"format": "pocketrl run", "version": FORMAT_VERSION, **values})

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Plan":
        values = {name: data[name] for name in cls.__dataclass_fields__}
        settings = dict(data["settings"])
        if data["version"] == 1 and (terms := settings.pop("terms", 0)):  # it was a setting of ES
            settings["network_options"] = {"terms": terms}
        return cls(**{**values, "settings": build_settings(data["algo"], settings)})


def as_stored(value: Any) -> Any:
    """Return a value as JSON keeps it. Of an option that is an object, only the type is kept."""

    def plain(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        is_array = hasattr(type(item), "tolist")  # which a class such as np.uint8 is not
        return item.tolist() if is_array else f"<{type(item).__name__}>"

    return json.loads(json.dumps(value, default=plain))


def versions() -> dict[str, str]:
    """Return the versions that a result may depend on."""
    from importlib.metadata import version

    found = {name: version(name) for name in LIBRARIES}
    return {"python": platform.python_version(), "machine": platform.machine(), **found}
