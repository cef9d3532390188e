"""The training settings that a built-in world brings with it."""

import functools
import tomllib
from importlib.resources import files
from typing import Any


@functools.cache
def tuned(family: str, *names: str) -> tuple[dict[str, Any], ...]:
    """Return those of `worlds/FAMILY/tuned/NAME.toml` that exist, for `World.settings`."""
    paths = (files("pocketrl.worlds") / family / "tuned" / f"{name}.toml" for name in names)
    return tuple(tomllib.loads(path.read_text("utf-8")) for path in paths if path.is_file())
