"""Finds the world or the function that a user names, in pocketrl or in their own module."""

import re
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import gymnasium
from gymnasium.envs.registration import EnvSpec

from pocketrl.base.errors import PocketError, unknown
from pocketrl.worlds import WORLDS
from pocketrl.worlds.catalog import FILE_ADVICE

FAMILIES = {
    r"ALE/|\w+NoFrameskip-v[04]$": ("ale_py", "ale-py"),
    r"MiniGrid-|BabyAI-": ("minigrid", "minigrid"),
    r"popgym-": ("popgym", "popgym"),
}
ADVICE = {  # for a file that is given in place of a world
    ".py": "Name the environment in it too, by its id or its class: {}:MyEnv-v0",
    **FILE_ADVICE,
    ".npz": "The world comes first, and then the policy: pocketrl eval WORLD {}",
}


def load_module(module: str, name: str) -> ModuleType:
    """Import `module`, from the current folder or as a `.py` file, for the sake of `name`."""
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return import_module(module)
    except (ModuleNotFoundError, TypeError) as error:
        raise PocketError(f"Cannot load {name} from {folder}: {error}.") from error


def _load_family(env_id: str) -> None:
    """Import the package that registers a well-known family of ids."""
    for pattern, (module, package) in FAMILIES.items():
        if re.match(pattern, env_id):
            if not find_spec(module):
                raise PocketError(
                    f"{env_id} needs a package that is missing: pip install {package}"
                )
            import_module(module)


def find_world(name: str) -> EnvSpec:
    """Look up a built-in world, a Gymnasium id, `MODULE:ID`, or `MODULE:CLASS_OR_FUNCTION`."""
    if advice := ADVICE.get(Path(name).suffix.lower()):
        raise PocketError(f"{name} is not a world. {advice.format(name)}")
    module, _, env_id = name.rpartition(":")
    loaded = load_module(module, name) if module else None
    if not module and name.lower() in WORLDS and name not in gymnasium.registry:
        env_id = f"pocketrl/{name.lower()}-v0"
    if env_id not in gymnasium.registry:
        _load_family(env_id)
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    # A class that is registered too would lose its time limit and keywords, so ask for the id.
    is_registered = any(spec.name == env_id for spec in gymnasium.registry.values())
    if loaded and callable(getattr(loaded, env_id, None)) and not is_registered:
        return EnvSpec(env_id, f"{loaded.__name__}:{env_id}")
    outside = (known for known in gymnasium.registry if not known.startswith("pocketrl/"))
    mistake = unknown("world", env_id, [*WORLDS, *outside])
    own = "" if module else f", and your own is my_module:{env_id}"
    raise PocketError(f"{mistake} `pocketrl worlds` lists the built-in ones{own}.")
